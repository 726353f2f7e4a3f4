"""The way in to the index for a search: the nearest rows of one space, as packed hits."""

import struct
from array import array
from collections.abc import Set
from time import perf_counter

import numpy as np

from pqdb.indexes.ivfpq.kernels.structs import Allowed
from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.audit import DEEP_MISSED, KEEP_EVERY, Check, audit_of
from pqdb.indexes.ivfpq.search.plan import LEAST_MISSED, UNLIMITED, Need, Plan, plan, roughly
from pqdb.indexes.ivfpq.search.worker import UNRESTRICTED, Worker, pointers
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.no_transaction import require
from pqdb.rows.selection import Lists, Scope, Selection
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

_DEEPER = 10  # times fewer misses
_COLD_SEARCHES_A_CHECK = 200  # at least, since a deeper search reads several times as much from the disk
# The fields of `Allowed` from `excluding` to `lists`, which are several times quicker to set at once.
_EXCLUSION, _EXCLUSION_AT = struct.Struct("4q"), 8 * list(Allowed.annotations).index("excluding")
_SPAN = struct.Struct("2q")


def _exact_plan(need: Need, space: SpaceView) -> Plan:
    return Plan(max(1, min(need.k, space.count)), exact=True)


def nearest(
    txn: Transaction,
    space: SpaceView,
    queries: np.ndarray,
    allowed: Selection | None,
    lists: Lists | None,
    need: Need,
    exact: bool = False,
    threads: int | None = None,
    work: engine.Work | None = None,
) -> list[bytes]:
    """For a batch of checked queries. Every allowed row has the space.

    `need` has what the caller asked for. Its `matches`, `excludes` and `caution` are worked out here.
    """
    started, index = perf_counter(), IndexView(space)
    audit, chosen = audit_of(index), _exact_plan(need, space)
    if not exact:
        need = need._replace(
            matches=None if allowed is None else roughly(allowed.count),
            excludes=lists is not None and not need.like_rows,
            caution=audit.caution,
        )
        chosen = plan(txn, index, need)
    # Many queries share the reading of a few rows, which makes exact search the quickest.
    if len(queries) >= products.FEWEST_QUERIES and (chosen.exact or chosen.by_slot):
        chosen = Plan(chosen.k, exact=True)
        found = products.search(txn, index, queries, chosen.k, allowed, lists, threads)
    else:
        found = engine.search(txn, index, queries, chosen, allowed, lists, threads, work)
    if work is not None:
        work.plan = chosen
    if not exact:
        for query in queries[-audit.searches % KEEP_EVERY :: KEEP_EVERY] if allowed is lists is None else ():
            audit.keep(query, need)
        audit.seconds, audit.searches = audit.seconds + perf_counter() - started, audit.searches + len(found)
        if audit.searches >= audit.next_at:
            _settle(txn, index, queries, allowed, lists, need, chosen, found)
    return found


def _deeper(
    txn: Transaction,
    index: IndexView,
    query: np.ndarray,
    allowed: Selection | None,
    lists: Lists | None,
    need: Need,
    chosen: Plan,
) -> bytes:
    """The hits that a search for one query is judged by."""
    missed = min(max(chosen.missed / _DEEPER, 1.01 * LEAST_MISSED), DEEP_MISSED)
    deep = plan(txn, index, need._replace(recall=1 - missed, nprobe=None, candidates=None))
    # It scans, and starts far beyond where the rule would, so that it does not share the search's mistakes.
    deep = deep._replace(first_walked=0, first_rows=3 * deep.first_rows, first_candidates=deep.pool_size - 1)
    (hits,) = engine.search(txn, index, query[None], deep._replace(bare=True), allowed, lists)
    return hits if need.parts == 1 else packed.take(hits, range(min(chosen.own_hits, packed.count(hits))))


def _settle(
    txn: Transaction,
    index: IndexView,
    queries: np.ndarray,
    allowed: Selection | None,
    lists: Lists | None,
    need: Need,
    chosen: Plan,
    found: list[bytes],
) -> None:
    """Let the audit repeat some of these searches, if it has the time."""

    def deeper(number: int) -> bytes:
        if chosen.exact:
            return found[number]
        own = lists and lists.part(slice(number, number + 1))
        return _deeper(txn, index, queries[number], allowed, own, need, chosen)

    audit = audit_of(index)
    if index.space.form.is_dropped:  # such a space has no target to check against
        audit.next_at = UNLIMITED
        return
    if txn.is_cold and audit.searches < _COLD_SEARCHES_A_CHECK:
        return
    allowed_miss = 1 - (index.state.recall if need.recall is None else need.recall)
    is_fixed = chosen.cells or chosen.candidates
    audit.settle(found, deeper, None if is_fixed else allowed_miss, is_plain=allowed is lists is None)


def checks_of(txn: Transaction, index: IndexView) -> list[Check]:
    """Of this process's searches. The queries that the audit has kept are searched again now."""

    def repeat(query: np.ndarray, need: Need) -> tuple[bytes, bytes]:
        chosen = plan(txn, index, need._replace(caution=audit.caution))
        (hits,) = engine.search(txn, index, query[None], chosen._replace(bare=True))
        return hits, hits if chosen.exact else _deeper(txn, index, query, None, None, need, chosen)

    audit = audit_of(index)
    if index.space.form.is_dropped:
        audit.kept.clear()
    return audit.all_checks(repeat)


class PreparedSearch:
    """A search for one query at a time, with the least Python for each. It serves the views of one `tail`."""

    def __init__(self, txn: Transaction, space: SpaceView, need: Need, exact: bool, bare: bool) -> None:
        """The need's `matches` is about how many rows each search will allow. `bare` hits have no records."""
        index, self._owner, self._exact = IndexView(space), space.blocks.owner, exact
        self.audit = audit_of(index)
        self.caution = self.audit.caution  # once the audit raises it, the plan is out of date
        self._need = need._replace(caution=self.caution)
        self.plan = _exact_plan(need, space) if exact else plan(txn, index, self._need)
        if bare:
            self.plan = self.plan._replace(bare=True)
        self._structs = engine.structs_for(txn, index, self.plan, 1)
        self._rows, self._cells = pointers(self._structs)
        self._idle = engine.idle_workers(index, self.plan)
        self.tail, self.count = space.view.tail, space.count
        self._is_committed = not txn.written  # else its tail may be undone, and no later one begins with it
        self.outdated: Set[int] | None = None  # slots whose hits would have older metadata than the view's

    def following(self, txn: Transaction, view: View) -> "PreparedSearch | None":
        """The same for a later view with the same head, unless the writes between changed a vector."""
        tail, written = view.tail, view.tail.steps_since(self.tail)
        if not self._is_committed or written is None or self.caution != self.audit.caution:
            return None
        for slot in written:
            row, earlier = tail.rows[slot], self.tail.rows.get(slot)
            if row is None or (
                self._owner in row.vectors and (not earlier or earlier.vectors != row.vectors)
            ):
                return None
        later = object.__new__(PreparedSearch)
        later.__dict__ = self.__dict__.copy()
        later.tail, later.outdated, later._is_committed = tail, tail.logged.keys(), not txn.written
        return later

    def run(
        self,
        txn: Transaction,
        view: View,
        query: bytes,
        allowed: Selection | None,
        excluded: np.ndarray | None,
    ) -> tuple[bytes, int, int]:
        """Packed hits, the codes scanned and the vectors measured. Every allowed row has the space.

        The query has float32 values, which the kernel checks. NumPy would give up the GIL to copy them.
        """
        started, audit, chosen = perf_counter(), self.audit, self.plan
        is_audited = audit.searches + 1 >= audit.next_at and not self._exact
        if is_audited:
            require(txn)
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(*self._structs)
        if worker.plan is not chosen:
            worker.prepare(chosen)
        worker.query_bytes[:] = query
        restriction = UNRESTRICTED
        if allowed is not None:
            restriction = engine.restriction_of(allowed, None, chosen, self._structs[0])
            worker.restrict(restriction)
        if excluded is not None:
            span_and_slots = array("i", _SPAN.pack(0, len(excluded)) + excluded.tobytes())
            start = span_and_slots.buffer_info()[0]
            _EXCLUSION.pack_into(
                worker.job.allowed.words, _EXCLUSION_AT, True, False, start, start + _SPAN.size
            )
        size = worker.run(worker.address, self._rows, self._cells)
        if size >= 0:
            hits = worker.output[:size].tobytes()
        else:
            restriction = restriction._replace(lists=Scope(None, excluded).lists(1))
            hits = engine.resume(txn, view, self._owner, worker, self._idle, self._structs, restriction)
        scanned, measured = worker.tally
        if size >= 0 or worker.is_small:
            self._idle.append(worker)
        if not self._exact:
            audit.seconds += perf_counter() - started
            audit.searches += 1
            if not audit.searches % KEEP_EVERY and allowed is excluded is None:
                audit.keep(np.frombuffer(query, np.float32), self._need)
        if is_audited:
            index, lists = IndexView.of(view, self._owner), Scope(None, excluded).lists(1)
            queries = np.frombuffer(query, np.float32)[None]
            _settle(txn, index, queries, allowed, lists, self._need, chosen, [hits])
        return hits, scanned, measured
