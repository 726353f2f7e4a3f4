"""Who does the work that a write has made due, and when. See docs/guide/upkeep.md."""

import atexit
import contextlib
import logging
import math
import time
import warnings
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from pqdb.errors import Busy, Error, NotFound, ReadOnly, TrainingWarning
from pqdb.maintenance import background
from pqdb.maintenance.background import Job
from pqdb.platform import processes
from pqdb.rows import expiry, writer
from pqdb.rows.access import Place
from pqdb.rows.index import Progress, UpkeepTask, Written, is_bulk
from pqdb.rows.tail import MOST_ROWS
from pqdb.rows.upkeep import ROW_TASKS
from pqdb.rows.view import View
from pqdb.store import history
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction

Result = TypeVar("Result")
_PAUSE = 0.25  # seconds without a write, after which a load counts as over
_PAUSE_PER_WRITE = 2  # and so many times as long as its last write took
# A write is throttled while upkeep lags. It sleeps for multiples of its own computing time:
_THROTTLE = 8  # for each unit of lag above 1
_MOST_THROTTLE = 4  # at most, or for `_LONGEST_SLEEP` if that is longer
_LONGEST_SLEEP = 0.04  # seconds
# Pages that writes replace are pinned while a job reads. Their limit is the larger of:
_PINNED_SHARE = 1 / 2  # of the bytes in use
_FEWEST_PINNED = 16 << 20  # bytes
_PINNED_FREELY = 1 / 4  # of that limit, below which no write is throttled
_BACKOFF = 10  # times as long as a failed job took, before it is tried again
_BUSY_RETRY, _POLL = 0.05, 0.002  # seconds
_unreported: dict[Path, list[str]] = {}  # by database, failures that no caller has been warned of
_log = logging.getLogger("pqdb")
_log.addHandler(logging.NullHandler())


class Lane(Enum):
    """Each has its own job and its own lock between processes, so that merges go on during a training."""

    TRAINING = ""
    MERGING = "-merging"

    def lock(self, place: Place, wait: bool) -> contextlib.AbstractContextManager[bool]:
        return place.environment.trainer_lock(f"{place.number}{self.value}", wait)


class Cost(NamedTuple):
    """Of a write."""

    elapsed: float  # seconds
    computing: float
    replaced: int  # bytes

    @classmethod
    def since(cls, environment: Environment, start: "Cost | None" = None) -> "Cost":
        elapsed, computing, replaced = start or (0.0, 0.0, 0)
        return cls(
            time.monotonic() - elapsed, time.thread_time() - computing, environment.replaced - replaced
        )


def _due(written: Written) -> dict[Lane, list[UpkeepTask]]:
    due: dict[Lane, list[UpkeepTask]] = {}
    for task in (*ROW_TASKS, *written.head.indexes):
        if task.is_due(written):
            due.setdefault(Lane.TRAINING if task.trains else Lane.MERGING, []).append(task)
    return due


def _due_now(place: Place) -> tuple[Written, dict[Lane, list[UpkeepTask]]]:
    """A backup gets the results of upkeep with its updates, which a write of its own would end."""
    with place.reading() as (txn, view):
        written = Written.of(view)
        return written, {} if history.is_copy(txn) else _due(written)


def _work(
    place: Place, lane: Lane, progress: Progress | None, *, wait: bool, only_brief: bool = False
) -> bool:
    """One round of what is due. Returns False, with nothing done, if somebody else is at it."""
    with lane.lock(place, wait) as is_ours:
        if is_ours:
            _run_tasks(place, lane, progress, only_brief)
        return is_ours


def _run_tasks(place: Place, lane: Lane, progress: Progress | None, only_brief: bool) -> None:
    written, due = _due_now(place)
    for task in due.get(lane, ()):
        if not only_brief or task.is_brief(written):
            started = time.monotonic()
            with contextlib.suppress(NotFound):  # its space was dropped
                task.maintain(place, progress)
            seconds = time.monotonic() - started
            _log.debug("upkeep of %r: %s took %.3f s", place.name, type(task).__name__, seconds)


def _finish(place: Place, lanes: list[Lane], progress: Progress | None, *, wait: bool) -> bool:
    """Rounds until nothing is due. It looks last without the lock, for writers who left their work to it."""
    version = None
    while True:
        written, tasks = _due_now(place)
        due = [lane for lane in tasks if lane in lanes]
        if not due or written.head.version == version:
            return True
        had_locks = [_work(place, lane, progress, wait=wait) for lane in due]
        if not all(had_locks):
            return False
        version = written.head.version


@contextmanager
def _noting_failure(place: Place, *, backoff: float = 0) -> Iterator[None]:
    """It is tried again after the next flush, and after `backoff` times as long as it took."""
    started = time.monotonic()
    try:
        yield
    except Exception as error:
        environment, now = place.environment, time.monotonic()
        if not isinstance(error, Busy | NotFound) and not environment.refusal:
            message = f"the writes are stored, but updating the index of {place.name!r} failed: {error!r}"
            _log.error("%s", message, exc_info=error)
            _unreported.setdefault(environment.path, []).append(message)
            view = environment.views.get(place.number)
            flushes = None if view is None else view.head.flushes
            environment.failed_upkeep[place.number] = flushes, now + backoff * (now - started)
        raise


def tell(path: Path, stacklevel: int) -> None:
    """Warn of the failures, on a thread of the caller's."""
    for message in dict.fromkeys(_unreported.pop(path, ())):
        warnings.warn(message, TrainingWarning, stacklevel=stacklevel + 1)


@atexit.register
def _warn_at_exit() -> None:
    for path in list(_unreported):
        tell(path, 1)


processes.in_forked_child(_unreported.clear)


class _Paced(Place):
    """For a job: it gives way between transactions, and outlasts a user's stalled `transaction()`."""

    job: Job

    @contextmanager
    def reading(self) -> Iterator[tuple[Transaction, View]]:
        self.job.pace()
        try:
            with Place.reading(self) as opened:
                self.job.reads_since = self.environment.replaced
                yield opened
        finally:
            self.job.reads_since = None

    def write(self, work: Callable[[Transaction, View], Result]) -> Result:
        while True:
            self.job.pace()
            try:
                result = super().write(work)
            except Busy:
                if self.job.holds or background.is_exiting():
                    raise
                time.sleep(_BUSY_RETRY)
                continue
            self.job.pace()
            return result


def _run(job: Job) -> bool:
    paced = _Paced(*job.place)
    paced.job = job
    try:
        with _noting_failure(job.place, backoff=_BACKOFF):
            if job.lane is Lane.MERGING:
                _delete_expired(paced)
            return _finish(paced, [job.lane], None, wait=False)
    except Exception as error:
        return not isinstance(error, Busy)


def after_write(
    place: Place, written: Written, rows: int, cost: Cost, progress: Progress | None, now: bool
) -> None:
    """With `now`, whatever is due is done before it returns, as after a bulk write."""
    environment = place.environment
    if _due(written):
        flushes, retry_at = environment.failed_upkeep.get(place.number, (None, 0.0))
        if flushes != written.head.flushes and time.monotonic() >= retry_at:
            now = now or is_bulk(rows, written.head.count) or _replaces_much(environment, rows, cost)
            step = partial(_after_commit, place, written, rows, cost, progress, now)
            environment.after_commit((place.number, now), step)
    if background.jobs_of((environment,)):
        environment.after_commit(_throttle_for_pinned_pages, partial(_throttle_for_pinned_pages, environment))
    if _unreported:
        tell(environment.path, 4)


def _replaces_much(environment: Environment, rows: int, cost: Cost) -> bool:
    """Whether one more such write, during a job's read, would pin more pages than their limit."""
    is_large = rows > MOST_ROWS and 2 * cost.replaced > _FEWEST_PINNED
    return is_large and cost.replaced > _PINNED_SHARE * _in_use(environment)


def _has_first(tasks: list[UpkeepTask], written: Written) -> bool:
    return any(task.is_first(written) for task in tasks)


def _after_commit(
    place: Place, written: Written, rows: int, cost: Cost, progress: Progress | None, now: bool
) -> None:
    environment, due = place.environment, _due(written)
    own = {lane: tasks for lane, tasks in due.items() if now or any(task.is_brief(written) for task in tasks)}
    if own:
        due = {}
        with contextlib.suppress(Exception), _noting_failure(place):
            for lane, tasks in own.items():
                takes_over = now or _has_first(tasks, written)
                key = environment, place.number, lane
                with background.held(key, stop=True) if takes_over else contextlib.nullcontext():
                    _work(place, lane, progress, wait=False, only_brief=not now)
            written, due = _due_now(place)
        tell(environment.path, 6)
    _throttle(place, _start_jobs(place, written, due, rows, cost), cost)


def _start_jobs(
    place: Place, written: Written, due: dict[Lane, list[UpkeepTask]], rows: int, cost: Cost
) -> float:
    """Returns the largest lag of those that run now."""
    is_load, lag = rows > MOST_ROWS and not place.environment.demand.is_recent, 0.0
    for lane, tasks in due.items():
        can_wait = is_load and all(task.awaits_load(written) for task in tasks)
        delay = _PAUSE + _PAUSE_PER_WRITE * cost.elapsed if can_wait else 0
        job = background.ask(place, lane, _run, delay)
        if not delay or job.thread is not None:
            lag = max(lag, *(task.lag(written) for task in tasks))
    return lag


def _throttle(place: Place, lag: float, cost: Cost) -> None:
    if lag > 1:
        longest = max(_LONGEST_SLEEP, _MOST_THROTTLE * cost.computing)
        sleep = min(_THROTTLE * (lag - 1) * cost.computing, longest)
        _log.debug("slowing a write to %r by %.1f ms, as its upkeep lags", place.name, 1000 * sleep)
        time.sleep(sleep)


def _in_use(environment: Environment) -> float:
    try:
        return environment.bytes_in_use()
    except Error:  # the write is stored, even if another thread has closed the database
        return math.inf


def _throttle_for_pinned_pages(environment: Environment) -> None:
    """No page is reused while a job reads. So give it time: more as such pages near their limit, then all."""
    for job in background.jobs_of((environment,)):
        since = job.reads_since
        pinned = 0 if since is None else environment.replaced - since
        if pinned > _PINNED_FREELY * _FEWEST_PINNED:
            share = pinned / max(_FEWEST_PINNED, _PINNED_SHARE * _in_use(environment))
            room = max(1 - share, 0.001)  # at the limit, this makes the wait half a minute
            deadline = time.monotonic() + _LONGEST_SLEEP * (share - _PINNED_FREELY) / room
            while job.reads_since == since and time.monotonic() < deadline:
                time.sleep(_POLL)


def _finish_here(place: Place, progress: Progress | None, *, wait: bool) -> None:
    """The collection's jobs are held. Failures are noted, and only Busy is raised."""
    jobs = [(job, job.asks) for job in background.jobs_of((place.environment, place.number))]
    try:
        with _noting_failure(place):
            if wait:  # also for work that another process has under way
                for lane in Lane:
                    _work(place, lane, progress, wait=True)
            _finish(place, list(Lane), progress, wait=wait)
    except Busy:
        raise
    except Exception:
        if place.environment.refusal and wait:
            raise
    for job, asks in jobs:
        background.forget(job, asks)


def _delete_expired(place: Place) -> None:
    """In short transactions. Few rows need no job, since every write to the collection deletes those."""
    with place.reading() as (txn, view):
        is_due = len(expiry.expired_slots(txn, view)) > 0 and not history.is_copy(txn)
    while is_due:
        deleted = place.write(partial(writer.delete_expired, most=writer.EXPIRED_AT_ONCE))
        is_due = deleted == writer.EXPIRED_AT_ONCE


def delete_expired_later(place: Place) -> None:
    """After a write that found too many to delete."""

    def ask() -> None:
        background.ask(place, Lane.MERGING, _run)

    place.environment.after_commit((place.number, delete_expired_later), ask)


def wait(place: Place, progress: Progress | None, readonly: bool) -> None:
    environment = place.environment
    environment.require_plain_thread("wait()")
    if not readonly:
        _delete_expired(place)
    with background.held((environment, place.number), stop=False):
        if not readonly or background.jobs_of((environment, place.number)):
            _finish_here(place, progress, wait=True)
        else:
            _wait_for_others(place)
    tell(environment.path, 3)


def _wait_for_others(place: Place) -> None:
    if place.environment.writable:  # or else it could not make the lock files
        for lane in Lane:
            with lane.lock(place, wait=True):
                pass
    if _due_now(place)[1]:
        raise ReadOnly(f"upkeep of {place.name!r} is due, and this handle was opened with readonly=True")


@contextmanager
def training(place: Place, *, replaces_it: bool) -> Iterator[None]:
    """For a call that trains or tunes. A training under way is stopped if the call replaces it."""
    _delete_expired(place)
    with (
        background.held((place.environment, place.number, Lane.TRAINING), stop=replaces_it),
        Lane.TRAINING.lock(place, wait=True),
    ):
        yield
    if Lane.TRAINING in _due_now(place)[1]:  # a training may leave work of its own for the background
        background.ask(place, Lane.TRAINING, _run)


def finish(environment: Environment) -> None:
    """Do what this process's writes have made due, except where another process is at it."""
    with contextlib.suppress(Busy, ReadOnly):
        environment.require_plain_thread("upkeep")
        for place in {job.place for job in background.jobs_of((environment,))}:
            with background.held((environment, place.number), stop=False):
                _finish_here(place, None, wait=False)


@contextmanager
def paused(environment: Environment) -> Iterator[None]:
    """For closing and compacting. Jobs start again afterwards, unless the database is closed."""
    with background.held((environment,), stop=True):
        yield
        if environment.refusal:
            for job in background.jobs_of((environment,)):
                background.forget(job, job.asks)
