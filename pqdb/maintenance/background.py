"""Jobs that run on threads of their own, which exist only while there are jobs.

They are not daemons, so a program that ends without closing its databases lets them finish.
"""

import atexit
import contextlib
import math
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from pqdb.kernels import threads
from pqdb.platform import locks, processes, signals
from pqdb.rows.access import Place
from pqdb.store import mapping, registry
from pqdb.store.interrupts import contextmanager

Key = tuple[Any, ...]  # an environment, a collection and a lane; the first one or two name several jobs
_MOST_THREADS = 4  # each may hold a training's sample
_TRY_AGAIN = 0.5  # seconds before a job that found its lock taken runs again
_POLL = 0.001  # seconds between looks at whether jobs have stopped
_GREEN_TURN = 0.02  # seconds that a job on a green thread computes before it lets the others run
_EXIT_PATIENCE = 2.0  # seconds that an interrupted program waits for the current step of its jobs


class Stopped(BaseException):
    """Ends a job that must give way. It starts again later."""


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
        self._turn_ends = 0.0

    @property
    def due_at(self) -> float:
        return max(self.start_at, self.retry_at)

    @property
    def holds(self) -> list[bool]:
        """For each caller that waits for it, whether that wants it stopped."""
        return [stop for scope, stop in _holds.copy().values() if self.key[: len(scope)] == scope]

    def pace(self) -> int:
        """Called between steps. Returns how many cores the next may use."""
        if _forking.locked():
            self._park()
        if signals.are_threads_green() and time.monotonic() > self._turn_ends:
            time.sleep(_POLL)  # nothing else takes the processor from a green thread
            self._turn_ends = time.monotonic() + _GREEN_TURN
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


class _Worker:
    """A thread that runs jobs until none is left."""

    def __init__(self) -> None:
        self.wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, name=__name__, daemon=False)

    def start(self) -> bool:
        if is_exiting() and threading.current_thread() is threading.main_thread():
            return False  # in an exit handler, after which nothing would wait for it
        has_started: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def start() -> None:  # aside, since Ctrl-C inside threading's Python code can leave a lock held
            _workers.add(self)
            try:
                self.thread.start()
            except RuntimeError:
                _workers.discard(self)
            has_started.put(self.thread.ident is not None)

        return signals.start_thread(start) and has_started.get()

    def _run(self) -> None:
        _forget_ended_threads()
        _threads.add(self.thread)
        try:
            self.serve()
        finally:
            _workers.discard(self)

    def serve(self) -> None:
        while True:
            with _lock:
                waiting = _waiting_jobs()
                if not waiting or _was_interrupted():
                    _workers.discard(self)
                    return
                job = min(waiting, key=lambda job: job.due_at)
                delay, asks = job.due_at - time.monotonic(), job.asks
                if delay <= 0:
                    job.thread = threading.get_ident()
            if delay <= 0:
                _run_job(job, asks)
            else:
                with contextlib.suppress(queue.Empty):
                    self.wake.get(timeout=delay)


_lock, _forking = locks.RLock(), locks.Lock()
_jobs: dict[Key, Job] = {}
_holds: dict[object, tuple[Key, bool]] = {}
_workers: set[_Worker] = set()  # those that will look for a job again
_threads: set[threading.Thread] = set()  # the workers', until they are seen to have ended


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


def _await_idle(scope: Key, patience: float = math.inf) -> None:
    deadline = time.monotonic() + patience
    while any(job.thread is not None for job in jobs_of(scope)) and time.monotonic() < deadline:
        time.sleep(_POLL)


@contextmanager
def held(scope: Key, *, stop: bool) -> Iterator[None]:
    """None of these jobs runs meanwhile. Those under way are stopped, or else finish on all cores."""
    hold = object()
    try:
        with _lock:
            _holds[hold] = scope, stop
        _await_idle(scope)
        yield
        del _holds[hold]
    finally:
        _holds.pop(hold, None)
        _dispatch()
    while not _jobs and (_workers or _forget_ended_threads()):
        time.sleep(_POLL / 5)


def _forget_ended_threads() -> int:
    """Returns how many are left."""
    _threads.difference_update([thread for thread in _threads.copy() if not thread.is_alive()])
    return len(_threads)


def _waiting_jobs() -> list[Job]:
    return [job for job in _jobs.values() if job.thread is None and not job.holds]


def _dispatch() -> None:
    """Wake the workers, and start more. If none can be started, the caller runs the jobs."""
    with _lock:
        for worker in _workers.copy():
            worker.wake.put(None)
        wanted = min(_MOST_THREADS, sum(not job.holds for job in _jobs.values()))
        has_enough = _start_workers(wanted - len(_workers))
    if not has_enough and not _workers:
        _Worker().serve()


def _start_workers(count: int) -> bool:
    return all(_Worker().start() for _ in range(count))


def _run_job(job: Job, asks: int) -> None:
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
        time.sleep(_POLL)


def _after_fork_in_child() -> None:
    global _lock, _forking
    _lock, _forking = locks.RLock(), locks.Lock()
    for inherited in (_jobs, _holds, _workers, _threads):
        inherited.clear()


@atexit.register
def _stop_all() -> None:
    """Jobs are left only if Ctrl-C ended the wait for them. No kernel may run while Python shuts down."""
    _holds[_stop_all] = (), True
    _await_idle((), _EXIT_PATIENCE)
    del _holds[_stop_all]


# Jobs must stand still before the registry locks their databases, and the later hook runs first.
registry.around_fork(_before_fork, lambda: _forking.release(), _after_fork_in_child)
