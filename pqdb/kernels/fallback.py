"""When plain NumPy does a kernel's job, so that a small collection does not wait for the compiler."""

import contextlib
import time
from collections.abc import Iterator

from pqdb.kernels import loader

SMALL_ROWS = 12_800
_COMPILING_SECONDS = 8.0  # about what a large kernel takes


class Fallback:
    """For some kernels. NumPy serves until they are compiled, or until it has cost as much as that would."""

    def __init__(self, *kernels: str) -> None:
        self._kernels, self._seconds = kernels, 0.0

    def applies(self, rows: int) -> bool:
        """Whether to use NumPy, in a collection of so many rows."""
        is_cheap = rows < SMALL_ROWS and self._seconds < _COMPILING_SECONDS
        return is_cheap and not all(map(loader.is_ready, self._kernels))

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        """Around NumPy's work."""
        started = time.perf_counter()
        yield
        self._seconds += time.perf_counter() - started
