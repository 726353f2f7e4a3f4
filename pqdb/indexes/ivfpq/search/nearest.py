"""The way in to the index for a search: the nearest rows of one space, as packed hits."""

import threading
from time import perf_counter

import numpy as np

from pqdb.indexes.ivfpq.search import engine, products
from pqdb.indexes.ivfpq.search.audit import DEEP_MISSED, audit_of
from pqdb.indexes.ivfpq.search.plan import LEAST_MISSED, UNLIMITED, Need, Plan, plan, roughly
from pqdb.indexes.ivfpq.search.worker import TALLY, UNRESTRICTED, Worker, pointers
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import packed
from pqdb.rows.selection import Lists, Scope, Selection
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction

_COLD_SEARCHES_A_CHECK = 200  # at least, since a deeper search reads several times as much from the disk
Answer = tuple[bytes, bytes, Plan]  # packed hits, the worker's memo, and the plan


def nearest(
    txn: Transaction,
    space: SpaceView,
    queries: np.ndarray,
    scope: Scope,
    need: Need,
    exact: bool = False,
    threads: int | None = None,
    work: engine.Work | None = None,
) -> list[bytes]:
    """`need` has what the caller asked for. Its `matches`, `excludes` and `caution` are worked out here."""
    started, index, allowed, lists = perf_counter(), IndexView(space), scope.allowed, scope.excluded
    if allowed is not None and not space.is_whole:
        allowed = Selection(space.view, slots=allowed.slots[space.has(txn, allowed.slots)])
    audit, chosen = audit_of(index), Plan(max(1, min(need.k, space.count)), exact=True)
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
        audit.seconds, audit.searches = audit.seconds + perf_counter() - started, audit.searches + len(found)
        if audit.searches >= audit.next_at:
            _settle(txn, index, queries, allowed, lists, need, chosen, found)
    return found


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
        missed = min(max(chosen.missed / 10, 1.01 * LEAST_MISSED), DEEP_MISSED)
        deep = plan(txn, index, need._replace(recall=1 - missed, nprobe=None, candidates=None))
        # It starts far beyond where the rule would, so that it does not share the rule's mistakes.
        deep = deep._replace(bare=True, first_rows=3 * deep.first_rows, first_candidates=deep.pool_size - 1)
        part = slice(number, number + 1)
        (hits,) = engine.search(txn, index, queries[part], deep, allowed, lists and lists.part(part))
        return hits if need.parts == 1 else packed.take(hits, range(min(chosen.own_hits, packed.count(hits))))

    if chosen.estimates:  # without the vectors there is nothing to check against
        audit_of(index).next_at = UNLIMITED
        return
    if txn.is_cold and audit_of(index).searches < _COLD_SEARCHES_A_CHECK:
        return
    allowed_miss = 1 - (index.state.recall if need.recall is None else need.recall)
    audit_of(index).settle(found, deeper, None if chosen.cells or chosen.candidates else allowed_miss)


def read_answer(answer: Answer) -> tuple[np.ndarray, engine.Work]:
    """The query, and what its search did."""
    _, memo, chosen = answer
    scanned, measured = TALLY.unpack_from(memo)
    return np.frombuffer(memo, np.float32, offset=TALLY.size), engine.Work(scanned, measured, chosen)


class Lookup:
    """A search that is ready to repeat on one view, with the least Python for each call."""

    def __init__(self, txn: Transaction, index: IndexView, need: Need) -> None:
        self._audit, self.space, self.shape = audit_of(index), index.space.blocks, (index.space.dim,)
        self._follow(txn, index, need)

    def _follow(self, txn: Transaction, index: IndexView, need: Need) -> None:
        need = need._replace(caution=self._audit.caution)
        chosen = plan(txn, index, need)
        structs = engine.structs_for(txn, index, chosen, 1)
        # One value, which another thread sees whole.
        self._ready = chosen, engine.idle_workers(index, chosen), structs, *pointers(structs)
        self._need, self._caution = need, need.caution
        self._seconds = 0.0  # of the last search that was timed, which stands for those that are not

    def again(self, query: np.ndarray) -> Answer | None:
        """For an unchecked array, without a transaction. None if more than the kernel is needed."""
        audit = self._audit
        if audit.searches + 1 >= audit.next_at or audit.caution != self._caution:
            return None
        chosen, idle, _, rows, cells = self._ready
        try:
            worker = idle.pop()
        except IndexError:
            return None
        try:
            worker.query_buffer[:] = query
        except (ValueError, TypeError, BufferError):
            size = -1
        else:
            size = worker.run(worker.address, rows, cells) if worker.plan is chosen else -1
        if size < 0:
            idle.append(worker)
            return None
        found = worker.output[:size].tobytes(), worker.memo.tobytes(), chosen
        idle.append(worker)
        audit.seconds += self._seconds
        audit.searches += 1
        return found

    def __call__(
        self,
        txn: Transaction,
        view: View,
        query: np.ndarray,
        allowed: Selection | None = None,
        lists: Lists | None = None,
    ) -> Answer:
        """`allowed` has about as many rows as the need's `matches`, and all have the space."""
        started, audit = perf_counter(), self._audit
        if audit.caution != self._caution:
            self._follow(txn, IndexView.of(view, self.space.owner), self._need)
        chosen, idle, structs, rows, cells = self._ready
        try:
            worker = idle.pop()
        except IndexError:
            worker = Worker(*structs)
        if worker.plan is not chosen:
            worker.prepare(chosen)
        worker.query[...] = query
        if allowed is lists is None:
            restriction, size = UNRESTRICTED, worker.run(worker.address, rows, cells)
        else:
            restriction = engine.restriction_of(allowed, lists, chosen, structs[0])
            worker.restrict(restriction)
            size = worker.run(worker.address, rows, cells)
        if size >= 0:
            found, memo = worker.output[:size].tobytes(), worker.memo.tobytes()
            idle.append(worker)
            self._seconds = perf_counter() - started
            audit.seconds += self._seconds
        else:
            index = IndexView.of(view, self.space.owner)
            (found,) = worker.answer(txn, index, structs, worker.query[None], restriction, threading.Lock())
            memo = worker.memo.tobytes()
            idle += [worker] * worker.is_small
            audit.seconds += perf_counter() - started
        audit.searches += 1
        if audit.searches >= audit.next_at:
            index, queries = IndexView.of(view, self.space.owner), np.ascontiguousarray(query)[None]
            _settle(txn, index, queries, allowed, lists, self._need, chosen, [found])
        return found, memo, chosen


def prepared(txn: Transaction, space: SpaceView, need: Need) -> Lookup | None:
    """A search that is ready to repeat on this view; None while NumPy serves the collection."""
    index = IndexView(space)
    return None if engine.stays_plain(index) else Lookup(txn, index, need)
