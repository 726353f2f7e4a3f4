"""Expiry. A row whose deadline has passed counts as deleted, though no commit has deleted it yet.

The *logged* view of a collection has the rows that the commits have left, expired or not. Every reader lays
its tail's deletions over the stored rows. So a call that reads is given a view whose tail also deletes the
expired rows, and needs to know nothing more. Writes and upkeep delete them for good: see
`writer.view_to_write`.
"""

import bisect
import math
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.rows.cache import lazy
from pqdb.rows.no_transaction import NO_TRANSACTION
from pqdb.rows.tail import ExpiredTail
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.deadlines import Schedule, problem_with
from pqdb.values.metadata import Id

_MOST_LAPSED = 256  # stored rows that may expire before searches give up a view


def _schedule(txn: Transaction, logged: View, now: float) -> Schedule:
    field = logged.head.expires
    latest: list[Schedule] = logged.stored.remember_until_flush(f"schedule by {field}", list)
    schedule = latest[0] if latest else None
    if schedule is None or now >= schedule.horizon:
        schedule = logged.head.index("columns").schedule(txn, logged, field, now)
        latest[:] = [schedule]
    return schedule


def _in_tail(logged: View) -> np.ndarray:
    """Whether the tail has changed each slot."""

    def mark() -> np.ndarray:
        mask = np.zeros(logged.slot_limit, bool)
        mask[logged.tail.overridden] = True
        return mask

    return logged.remember("in the tail", mark)


class Upcoming:
    """The next rows to expire after a period. Some may have been given another deadline, or deleted."""

    def __init__(self, rows: list[tuple[float, int]], horizon: float) -> None:
        """`rows` has every deadline before the horizon, with its slot, in order."""
        self.horizon = horizon
        self.deadlines = [deadline for deadline, _ in rows]
        self.by_slot = {slot: deadline for deadline, slot in reversed(rows)}  # the earlier of two wins


class Lapse(NamedTuple):
    """The rows that may have expired since the end of a period."""

    upcoming: Upcoming
    now: float

    def size(self) -> int:
        return bisect.bisect_right(self.upcoming.deadlines, self.now)

    def includes_any(self, slots: Iterable[int]) -> bool:
        by_slot = self.upcoming.by_slot
        upcoming = by_slot.keys() & slots
        return bool(upcoming) and min(map(by_slot.__getitem__, upcoming)) <= self.now


class Period:
    """A stretch of time in which no row of a logged view expires. It does not refer to that view."""

    def __init__(self, txn: Transaction, logged: View, now: float) -> None:
        self._schedule = schedule = _schedule(txn, logged, now)
        self._passed = passed = int(schedule.deadlines.searchsorted(now, "right"))
        self._in_tail = in_tail = logged.tail.deadlines
        edges = [*schedule.deadlines[max(passed - 1, 0) : passed + 1].tolist(), *in_tail.values()]
        self.start = max([edge for edge in edges if edge <= now], default=-math.inf)
        self.end = min([edge for edge in edges if edge > now] + [schedule.horizon])

        stored = schedule.slots[:passed]
        if passed and logged.tail.rows:  # the tail has the last word on its rows
            stored = stored[~_in_tail(logged)[stored]]
        recent = [slot for slot, deadline in in_tail.items() if deadline <= now]
        self.expired = np.concatenate([stored, np.array(recent, np.int32)]) if recent else stored
        self.view: View | None = None  # without them, if there are any
        if len(self.expired):
            spaces = logged.head.spaces.values()
            lost = {each.owner: SpaceView(logged, each).count_among(txn, self.expired) for each in spaces}
            self.view = View(logged.stored, ExpiredTail(logged.tail, logged.slot_limit, stored, recent, lost))

    @lazy
    def upcoming(self) -> Upcoming:
        deadlines, slots, horizon = self._schedule
        start, stop = self._passed, self._passed + _MOST_LAPSED
        rows = list(zip(deadlines[start:stop].tolist(), slots[start:stop].tolist(), strict=True))
        rows += [(deadline, slot) for slot, deadline in self._in_tail.items() if deadline >= self.end]
        return Upcoming(sorted(rows), float(deadlines[stop]) if stop < len(deadlines) else horizon)


def _now(txn: Transaction) -> float:
    """Time stands still for a transaction that only reads, so that all the calls in a snapshot agree."""
    return time.time() if txn.writable or txn is NO_TRANSACTION else txn.started


def _period(txn: Transaction, logged: View) -> Period:
    now, period = _now(txn), logged.period
    if period is None or not period.start <= now < period.end:
        period = logged.period = Period(txn, logged, now)
    return period


def expired_slots(txn: Transaction, logged: View) -> np.ndarray:
    """int32, distinct, in any order."""
    return np.empty(0, np.int32) if logged.head.expires is None else _period(txn, logged).expired


def unexpired(txn: Transaction, logged: View) -> View:
    """The view without the rows that have expired."""
    if logged.head.expires is None:
        return logged
    if txn.writable or txn is NO_TRANSACTION:
        return _period(txn, logged).view or logged
    if logged not in txn.views:  # a snapshot keeps its own, since other readers go on to later periods
        txn.views[logged] = _period(txn, logged).view or logged
    return txn.views[logged]


def logged_of(view: View) -> View:
    """Undoes `unexpired`."""
    return View(view.stored, view.tail.base) if isinstance(view.tail, ExpiredTail) else view


def recently_unexpired(txn: Transaction, logged: View) -> tuple[View, Lapse | None]:
    """`unexpired` as it was up to a few hundred expiries ago, and what has expired since, if anything."""
    now, period = _now(txn), logged.period
    if period is not None and period.start <= now:
        if now < period.end:
            return period.view or logged, None
        if now < period.upcoming.horizon:
            return period.view or logged, Lapse(period.upcoming, now)
    return unexpired(txn, logged), None


def check_deadlines(field: str, ids: Sequence[Id], metadata: Sequence[bytes | None]) -> None:
    """Refuse rows whose field holds something that is no time."""
    for id, packed in zip(ids, metadata, strict=True):
        if packed and (problem := problem_with(packed, field)):
            raise InvalidInput(f"rows expire by {field!r}, which in the row {id!r} is {problem}", field=field)
