"""Jobs that run on threads of their own, which exist only while there are jobs.

They are not daemons, so a program that ends without closing its databases lets them finish.
"""

import _thread
import atexit
import contextlib
import math
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from pqdb.kernels import threads
from pqdb.platform import locks, processes
from pqdb.rows.access import Place
from pqdb.store import mapping, registry
from pqdb.store.interrupts import contextmanager

Key = tuple[Any, ...]  # an environment, a collection and a lane; the first one or two name several jobs
_MOST_THREADS = 4  # each may hold a training's sample
_TRY_AGAIN = 0.5  # seconds


class Stopped(BaseException):
    """Ends a job that must give way. It starts again later."""


class _Mark:
    """Kept by a worker's thread alone, so it goes only when that has ended."""


class Job:
    def __init__(self, place: Place, lane: Any, work: Callable[["Job"], bool]) -> None:
        """`work` returns whether it is done, or else is tried again."""
        self.place, self.lane, self.work = place, lane, work
        self.key: Key = place.environment, place.number, lane
        self.asks = 0  # one that comes while it runs makes it run again
        self.start_at = self.retry_at = 0.0
        self.thread: int | None = None
        self.is_parked = False
        self.reads_since: int | None = None  # `Environment.replaced` when its open read began

    @property
    def holds(self) -> list[bool]:
        """For each caller that waits for it, whether that wants it stopped."""
        return [stop for scope, stop in _holds.copy().values() if self.key[: len(scope)] == scope]

    def pace(self) -> int:
        """Called between steps. Returns how many cores the next may use."""
        if _forking.locked():
            self._park()
        if any(holds := self.holds) or _was_interrupted():
            raise Stopped
        cores = processes.usable_cores()
        return cores if holds else max(1, cores // 2 // max(1, len(_workers)))

    def _park(self) -> None:
        """Stand still for a fork, with any open read counting as a snapshot. A write is finished first."""
        environment = self.place.environment
        holders = environment.sessions.holders | environment.reads.holders
        own = {txn for txn, thread in holders.items() if thread == self.thread}
        if not any(txn.writable for txn in own):
            environment.snapshots |= own
            self.is_parked = True
            with _forking:
                self.is_parked = False
                environment.snapshots -= own

    @property
    def is_computing(self) -> bool:
        writing = (write.owner.thread for write in self.place.environment.writers.writes[:])
        return self.thread is not None and not self.is_parked and self.thread not in writing


_lock, _forking = locks.RLock(), locks.Lock()
_jobs: dict[Key, Job] = {}
_holds: dict[object, tuple[Key, bool]] = {}
_workers: set[threading.Thread] = set()  # those that will look for a job again
_own, _marks = threading.local(), weakref.WeakSet[_Mark]()
_wake: queue.SimpleQueue[None] = queue.SimpleQueue()


def is_exiting() -> bool:
    return not threading.main_thread().is_alive()


def _was_interrupted() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and is_exiting()


def jobs_of(scope: Key) -> list[Job]:
    return [job for key, job in _jobs.copy().items() if key[: len(scope)] == scope]


def ask(place: Place, lane: Any, work: Callable[[Job], bool], delay: float = 0.0) -> Job:
    """Have `work` run after a delay, which replaces any earlier one."""
    job = Job(place, lane, work)
    with _lock:
        job = _jobs.setdefault(job.key, job)
        is_sooner = time.monotonic() + delay < job.start_at
        job.asks, job.start_at = job.asks + 1, time.monotonic() + delay
    if job.asks == 1 or is_sooner or not _workers:
        _dispatch()
    return job


def forget(job: Job, asks: int) -> None:
    """Unless it has been asked for again since it had that many asks."""
    with _lock:
        if job.asks == asks and _jobs.get(job.key) is job:
            del _jobs[job.key]


def _await_rest(scope: Key, patience: float = math.inf) -> None:
    deadline = time.monotonic() + patience
    while any(job.thread is not None for job in jobs_of(scope)) and time.monotonic() < deadline:
        time.sleep(0.001)


@contextmanager
def held(scope: Key, *, stop: bool) -> Iterator[None]:
    """None of these jobs runs meanwhile. Those under way are stopped, or else finish on all cores."""
    hold = object()
    try:
        with _lock:
            _holds[hold] = scope, stop
        _await_rest(scope)
        yield
        del _holds[hold]
    finally:
        _holds.pop(hold, None)
        _dispatch()
    while not _jobs and (_workers or _marks):  # Ctrl-C in `threading.enumerate` could leave its lock held
        time.sleep(0.0002)


def _dispatch() -> None:
    with _lock:
        for _ in _workers:
            _wake.put(None)
        wanted = min(_MOST_THREADS, sum(not job.holds for job in _jobs.values()))
        has_enough = _start_workers(wanted - len(_workers))
    if not has_enough and not _workers:
        _serve()


def _start_workers(count: int) -> bool:
    return all(_start_worker() for _ in range(count))


def _start_worker() -> bool:
    if is_exiting() and threading.current_thread() is threading.main_thread():
        return False  # in an exit handler, after which nothing would wait for it
    worker, outcome = threading.Thread(target=_work, name=__name__, daemon=False), queue.SimpleQueue[bool]()

    def start() -> None:  # aside, since Ctrl-C inside threading's Python code can leave a lock held
        _workers.add(worker)
        try:
            worker.start()
        except RuntimeError:
            _workers.discard(worker)
        outcome.put(worker in _workers)

    try:
        _thread.start_new_thread(start, ())
    except RuntimeError:
        return False
    return outcome.get()


def _work() -> None:
    _own.mark = _Mark()
    _marks.add(_own.mark)
    try:
        _serve()
    finally:
        _workers.discard(threading.current_thread())


def _waiting() -> list[Job]:
    return [job for job in _jobs.values() if job.thread is None and not job.holds]


def _serve() -> None:
    while True:
        with _lock:
            waiting = _waiting()
            if not waiting or _was_interrupted():
                _workers.discard(threading.current_thread())
                return
            job = min(waiting, key=lambda job: max(job.start_at, job.retry_at))
            delay, asks = max(job.start_at, job.retry_at) - time.monotonic(), job.asks
            job.thread = threading.get_ident() if delay <= 0 else None
        if delay > 0:
            with contextlib.suppress(queue.Empty):
                _wake.get(timeout=delay)
            continue
        try:
            with contextlib.suppress(Stopped), threads.paced(job.pace):
                if job.work(job) or is_exiting():
                    forget(job, asks)
                else:
                    job.retry_at = time.monotonic() + _TRY_AGAIN
        finally:
            job.thread = None


def _before_fork() -> None:
    """A child could not recover the locks of a library, such as BLAS, that a job was inside."""
    _forking.acquire()
    deadline, forker = time.monotonic() + mapping.PATIENCE, threading.get_ident()
    while any(job.is_computing and job.thread != forker for job in jobs_of(())):
        if time.monotonic() > deadline:
            return
        time.sleep(0.001)


def _after_fork_in_child() -> None:
    global _lock, _forking, _wake
    _lock, _forking, _wake = locks.RLock(), locks.Lock(), queue.SimpleQueue()
    for inherited in (_jobs, _holds, _workers, _marks):
        inherited.clear()


@atexit.register
def _stop_all() -> None:
    """Jobs are left only if Ctrl-C ended the wait for them. No kernel may run while Python shuts down."""
    _holds[_stop_all] = (), True
    _await_rest((), 2)
    del _holds[_stop_all]


# Jobs must stand still before the registry locks their databases, and the later hook runs first.
registry.around_fork(_before_fork, lambda: _forking.release(), _after_fork_in_child)
