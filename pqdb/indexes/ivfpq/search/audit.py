"""Checking a sample of this process's searches against deeper ones, and taking care after a shortfall."""

import math
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.search.plan import Need
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed

KEEP_EVERY = 89  # searches; a prime, so that it does not line up with a repeating pattern
_MOST_KEPT = 112  # the latest
DEEP_MISSED = 0.005  # the most that a deeper search may itself miss
_TIME_SHARE = 0.016  # of the time spent searching
_LONGEST_SKIP = 15  # searches, so that a repeating pattern of queries cannot line up with the audits
_LONGEST_SAVING = 2048  # searches between two looks at whether there is time for an audit
_MOST_CHECKS = 2000  # the latest
_FEWEST_WITNESSES = 30  # checks of equal weight
_MOST_A_CALL = 0.02  # seconds
_TOLERANCE, _SHORTFALL = 1.2, 7.0  # misses over this multiple of those allowed add up, to that sum
_CAUTION_STEP, _MOST_CAUTION = math.log(2), math.log(32)
_is_paused = ContextVar("is_paused", default=False)


@contextmanager
def paused() -> Iterator[None]:
    """For searches that only measure, and are not the application's own."""
    token = _is_paused.set(True)
    try:
        yield
    finally:
        _is_paused.reset(token)


class Check(NamedTuple):
    recall: float
    searches: int  # that it stands for: those since the check before
    allowed: float | None = None  # the share that it could miss, if the stop rule chose its effort
    is_plain: bool = False  # whether it had no filter and no exclusions


class Audit:
    """One for each space in a process. Threads share it without a lock: a lost update only moves a check."""

    def __init__(self) -> None:
        self.checks: deque[Check] = deque(maxlen=_MOST_CHECKS)
        # Checks as they go are too few for a narrow interval, so some plain queries wait for `observed()`.
        self.kept: deque[tuple[np.ndarray, Need]] = deque(maxlen=_MOST_KEPT)
        self._late_recalls: deque[float] = deque(maxlen=_MOST_KEPT)
        self.audited = 0
        self.caution = 0.0  # see `Need`; it never falls
        self.seconds, self.searches = 0.0, 0  # of searching since the last check, which callers add to
        self.next_at = 0  # call `settle` once `searches` reaches this
        self._settled = 0  # `searches` at the last such call
        self._credit, self._excess, self._is_armed = 0.0, 0.0, False
        self._last_cost, self._random = 2e-4, random.Random(0)

    def keep(self, query: np.ndarray, need: Need) -> None:
        if not _is_paused.get():
            self.kept.append((query.copy(), need))

    def all_checks(self, repeat: Callable[[np.ndarray, Need], tuple[bytes, bytes]]) -> list[Check]:
        """With those of the kept queries, for which `repeat` gives the usual hits and the deeper ones."""
        kept, self.kept = self.kept, deque(maxlen=_MOST_KEPT)
        for query, need in kept.copy():
            self._late_recalls.append(self._judge(*repeat(query, need), None))
            self.audited += 1
        checks, late = self.checks.copy(), self._late_recalls.copy()
        plain = [check.searches for check in checks if check.is_plain]
        if len(late) <= len(plain):
            return list(checks)
        weight = max(round(sum(plain) / len(late)), 1) if plain else KEEP_EVERY
        return [*(check for check in checks if not check.is_plain), *(Check(each, weight) for each in late)]

    def settle(
        self,
        found: Sequence[bytes],
        deeper: Callable[[int], bytes],
        allowed: float | None,
        is_plain: bool = False,
    ) -> None:
        """Check what time allows among the last call's hits. `deeper` answers its n-th query again."""
        if _is_paused.get():
            self.seconds, self.searches, self._settled, self.next_at = 0.0, 0, 0, 0
            return
        earned, self.seconds = _TIME_SHARE * self.seconds, 0.0
        a_search = earned / max(self.searches - self._settled, 1)
        self._credit = min(self._credit + earned, _MOST_A_CALL)
        # A search is picked before it runs, since a slow one would otherwise be likelier to be checked.
        is_batch, recalls = len(found) > _LONGEST_SKIP, list[float]()
        most = len(found) if is_batch or self._is_armed else 0
        while len(recalls) < most and (self._credit >= self._last_cost or not (is_batch or recalls)):
            number, started = self._random.randrange(len(found)), perf_counter()
            recalls.append(self._judge(found[number], deeper(number), allowed))
            self._last_cost = min(max(perf_counter() - started, 2e-5), _MOST_A_CALL)
            self._credit -= max(perf_counter() - started, self._last_cost)
        if recalls:
            self.checks.extend(
                Check(each, -(-self.searches // len(recalls)), allowed, is_plain) for each in recalls
            )
            self.audited, self.searches = self.audited + len(recalls), 0
        saving = max(self._last_cost - self._credit, 0) / (a_search + 1e-12)  # searches that pay for one more
        self._is_armed, self._settled = saving <= _LONGEST_SAVING, self.searches
        skip = self._random.randint(0, _LONGEST_SKIP)
        self.next_at = self.searches + 1 + int(min(saving, _LONGEST_SAVING)) + skip

    def _judge(self, found: bytes, deep: bytes, allowed: float | None) -> float:
        """The share of the deeper hits that were found, or matched in distance."""
        true = packed.distances(deep)
        if not len(true):
            return 1.0
        recall = min(int(packed.distances(found).searchsorted(true[-1], "right")) / len(true), 1.0)
        if allowed is not None:  # a cumulative sum test, in which more hits make a surer witness
            surplus = (1 - recall - _TOLERANCE * allowed) * math.sqrt(min(len(true), 10))
            self._excess = max(0.0, self._excess + surplus)
            if self._excess > _SHORTFALL:
                self.caution, self._excess = min(self.caution + _CAUTION_STEP, _MOST_CAUTION), 0.0
        return recall


def audit_of(index: IndexView) -> Audit:
    return index.remember("process", "audit", Audit)


def can_testify(checks: Sequence[Check]) -> bool:
    """Whether they are enough for a claim. A few that stand for most of the searches count as a few."""
    weights = [check.searches for check in checks]
    return bool(checks) and sum(weights) ** 2 >= _FEWEST_WITNESSES * sum(each * each for each in weights)


def interval(checks: Sequence[Check]) -> tuple[float, float, float]:
    """The mean recall of the searches that the checks stand for, and a 95% interval for it.

    A perfect and a failed search are added for the interval, since a few checks may have met no rare
    failure. Its low end allows for what the deeper searches missed.
    """
    searches = sum(check.searches for check in checks)
    mean = sum(check.recall * check.searches for check in checks) / searches
    usual = round(sum(check.searches**2 for check in checks) / searches)
    padded, searches = [*checks, Check(0.0, usual), Check(1.0, usual)], searches + 2 * usual
    centre = sum(check.recall * check.searches for check in padded) / searches
    error = 1.96 * math.hypot(*((check.recall - centre) * check.searches for check in padded)) / searches
    return mean, max(min(centre - error, mean) - DEEP_MISSED, 0.0), min(max(centre + error, mean), 1.0)
