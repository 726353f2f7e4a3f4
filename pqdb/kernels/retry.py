"""Running a kernel that may stop to ask for something, since it can neither allocate nor read the store."""

from collections.abc import Callable

NEEDS_BLOCKS, NEEDS_ROOM = -1, -2  # why a kernel stopped early


def until_done(run: Callable[[], int], supply: Callable[[int], object]) -> int:
    """What `run()` returns, once that is not negative. After each stop, `supply` is given the reason."""
    while True:
        result = run()
        if result >= 0:
            return result
        supply(result)
