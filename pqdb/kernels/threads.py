"""Run kernels on several threads. Numba's own pools are unsafe under fork or concurrent callers."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

from pqdb.platform import locks, signals
from pqdb.platform.processes import usable_cores

Result = TypeVar("Result")
_CHUNKS_A_THREAD = 16  # between two calls of a pace
# Not `threading.local`, which green threads share if it was made before they were patched in.
_pace: ContextVar[Callable[[], int] | None] = ContextVar("pace", default=None)
_is_in_chunk = ContextVar("is_in_chunk", default=False)


@contextlib.contextmanager
def paced(pace: Callable[[], int]) -> Iterator[None]:
    """On this thread, `pace()` is called between chunks. It may wait or raise, and gives a thread count."""
    try:
        _pace.set(pace)
        yield
    finally:
        _pace.set(None)


def in_chunks(
    work: Callable[[int, int], Result], count: int, chunk: int, threads: int | None = None
) -> list[Result]:
    """The results of `work(start, stop)` over range(count), in order.

    No worker outlives the call, even on Ctrl-C, because workers read memory that the caller's
    transaction keeps alive. A nested call stays on its thread.
    """
    starts, pace = range(0, count, chunk), _pace.get()
    if pace is None or len(starts) < 2 or _is_in_chunk.get():
        return _run(work, starts, count, threads)
    results: list[Result] = []
    while rest := starts[len(results) :]:
        share = min(pace(), threads or count)
        chunks = 1 if share == 1 else share * _CHUNKS_A_THREAD
        results += _run(work, rest[:chunks], count, share)
    return results


def _run(work: Callable[[int, int], Result], starts: range, count: int, threads: int | None) -> list[Result]:
    chunk = starts.step
    helpers = 0 if len(starts) < 2 else min(threads or usable_cores(), len(starts)) - 1
    if not helpers or _is_in_chunk.get():
        return [work(start, min(start + chunk, count)) for start in starts]
    pending = list(reversed(starts))
    results: dict[int, Result] = {}
    failures: list[BaseException] = []

    def drain() -> None:
        _is_in_chunk.set(True)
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
            _is_in_chunk.set(False)

    def assist(busy: locks.Lock) -> None:
        with busy:  # one that starts late finds no work left, or a failure, and reads nothing
            drain()

    started: list[locks.Lock] = []
    try:
        for _ in range(helpers):
            started.append(locks.Lock())
            signals.start_thread(assist, started[-1])  # if that fails, this thread does the work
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
