"""Run kernels on several threads. Numba's own pools are unsafe under fork or concurrent callers."""

import _thread
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from pqdb.platform import locks
from pqdb.platform.processes import usable_cores

Result = TypeVar("Result")
_CHUNKS_A_THREAD = 16  # between two calls of a pace
_state = threading.local()


@contextlib.contextmanager
def paced(pace: Callable[[], int]) -> Iterator[None]:
    """On this thread, `pace()` is called between chunks. It may wait or raise, and gives a thread count."""
    try:
        _state.pace = pace
        yield
    finally:
        _state.pace = None


def in_chunks(
    work: Callable[[int, int], Result], count: int, chunk: int, threads: int | None = None
) -> list[Result]:
    """The results of `work(start, stop)` over range(count), in order.

    No worker outlives the call, even on Ctrl-C, because workers read memory that the caller's
    transaction keeps alive. A nested call stays on its thread.
    """
    starts, pace = range(0, count, chunk), getattr(_state, "pace", None)
    if pace is None or len(starts) < 2 or getattr(_state, "working", False):
        return _run(work, starts, count, threads)
    results: list[Result] = []
    while rest := starts[len(results) :]:
        share = min(pace(), threads or count)
        results += _run(work, rest[: 1 if share == 1 else share * _CHUNKS_A_THREAD], count, share)
    return results


def _run(work: Callable[[int, int], Result], starts: range, count: int, threads: int | None) -> list[Result]:
    chunk = starts.step
    helpers = 0 if len(starts) < 2 else min(threads or usable_cores(), len(starts)) - 1
    if not helpers or getattr(_state, "working", False):
        return [work(start, min(start + chunk, count)) for start in starts]
    pending = list(reversed(starts))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def drain() -> None:
        _state.working = True
        try:
            while not failures:
                try:
                    start = pending.pop()
                except IndexError:
                    return
                results[start] = work(start, min(start + chunk, count))
        except BaseException as failure:
            failures.append(failure)
        finally:
            _state.working = False

    def assist(busy: locks.Lock) -> None:
        with busy:  # one that starts late finds no work left, or a failure, and reads nothing
            drain()

    # Only C-level locks and threads: Ctrl-C inside threading's Python code can leave a lock held.
    started: list[locks.Lock] = []
    try:
        for _ in range(helpers):
            started.append(locks.Lock())
            with contextlib.suppress(RuntimeError):  # at exit, no thread can be started
                _thread.start_new_thread(assist, (started[-1],))
        drain()
    except BaseException as failure:
        failures.append(failure)
    while started:
        try:
            with started[-1]:
                started.pop()
        except BaseException as failure:
            failures.append(failure)
    if failures:
        raise failures[0]
    return [results[start] for start in starts]
