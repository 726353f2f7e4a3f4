"""Running the search kernel for some queries, on one thread or several."""

import math
from dataclasses import dataclass

import numpy as np

from pqdb.indexes.ivfpq.kernels.structs import Index, Rows
from pqdb.indexes.ivfpq.search import layout, plain
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.search.worker import KERNEL, UNRESTRICTED, Restriction, Worker
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels.fallback import Fallback
from pqdb.kernels.threads import in_chunks
from pqdb.platform import locks
from pqdb.platform.processes import usable_cores
from pqdb.rows.no_transaction import NO_TRANSACTION, require
from pqdb.rows.selection import Lists, Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_NO_INDEX = Index(width=0, cells=0, subspaces=0, codewords=0, code_bytes=0)
_NUMPY = Fallback(KERNEL)
_CELLS_A_QUERY = 64  # that could be checked in the time that one query spends stopping for its own


@dataclass
class Work:
    """What some searches did in all."""

    scanned: int = 0
    measured: int = 0
    plan: Plan | None = None
    walked: int = 0  # rows that were expanded


def structs_for(
    txn: Transaction, index: IndexView, plan: Plan, queries: float = math.inf
) -> tuple[Rows, Index]:
    """For a few `queries` the cells are left unchecked, and the kernel stops for those that it wants."""
    cells = _NO_INDEX if plan.exact else layout.kernel_index(txn, index, plan.by_slot)
    if cells.cells and queries > max(1, cells.cells // _CELLS_A_QUERY):
        index.merged_cells(txn).resolve_all(txn)
    return layout.kernel_rows(txn, index, not plan.exact), cells


def idle_workers(index: IndexView, plan: Plan) -> list[Worker]:
    return index.remember("layers", ("workers", plan.exact), list)


def resume(
    txn: Transaction,
    view: View,
    space: int,
    worker: Worker,
    idle: list[Worker],
    structs: tuple[Rows, Index],
    restriction: Restriction,
    resolving: locks.Lock | None = None,
) -> bytes:
    """Finish a worker's one query, after the kernel has stopped to ask for something."""
    if txn is NO_TRANSACTION:  # the search will begin again under one
        worker.restrict(UNRESTRICTED)
        idle.append(worker)
        require(txn)
    index, queries = IndexView.of(view, space), worker.query[None]
    return worker.answer(txn, index, structs, queries, restriction, resolving or locks.Lock())[0]


def _take_worker(index: IndexView, plan: Plan, structs: tuple[Rows, Index]) -> Worker:
    try:
        worker = idle_workers(index, plan).pop()
    except IndexError:
        worker = Worker(*structs)
    if worker.plan is not plan:
        worker.prepare(plan)
    return worker


def stays_plain(index: IndexView) -> bool:
    """Whether NumPy searches the space, in place of the kernel."""
    return not index.state.model and _NUMPY.applies(index.count)


def _search_plainly(
    txn: Transaction,
    index: IndexView,
    query: np.ndarray,
    k: int,
    allowed: Selection | None,
    excluded: np.ndarray | None,
) -> bytes:
    mask = index.space.present(txn) if allowed is None else allowed.mask.copy()
    if excluded is not None:
        mask[excluded] = False
    with _NUMPY.timed():
        return plain.search(txn, index, query, k, np.flatnonzero(mask))


def restriction_of(allowed: Selection | None, lists: Lists | None, plan: Plan, rows: Rows) -> Restriction:
    """With the allowed rows in only those forms that the kernel will read."""
    if allowed is None:
        return Restriction(None, None, lists)
    if plan.by_slot or (plan.exact and allowed.is_listed):
        has_unlisted_rows = rows.tail_count or rows.uncoded_count
        return Restriction(allowed.mask if has_unlisted_rows else None, allowed.slots, lists)
    if plan.exact or (sieve := allowed.sieve()) is None:
        return Restriction(allowed.mask, None, lists)
    return Restriction(None, None, lists, sieve)


def search(
    txn: Transaction,
    index: IndexView,
    queries: np.ndarray,
    plan: Plan,
    allowed: Selection | None = None,
    lists: Lists | None = None,
    threads: int | None = None,
    work: Work | None = None,
) -> list[bytes]:
    """Packed hits for checked queries."""
    found: list[bytes] = []
    while len(found) < len(queries) and stays_plain(index) and not (lists and lists.chosen):
        excluded = lists.row(len(found)) if lists else None
        found.append(_search_plainly(txn, index, queries[len(found)], plan.k, allowed, excluded))
    done = len(found)
    if done == len(queries):
        return found
    structs, resolving, space, stored = (
        structs_for(txn, index, plan, len(queries)),
        locks.Lock(),
        index.space,
        index.view.stored,
    )
    if len(queries) > 1 and len(queries) * max(plan.first_candidates, plan.k) > len(space.table.addresses):
        # Most blocks will be wanted, and each stop for one repeats a query.
        if not plan.estimates:
            space.table.resolve_all(txn, space.stored_present(txn))
        if not plan.bare:
            stored.records.resolve_all(txn, stored.live(txn))
    shared = restriction_of(allowed, None, plan, structs[0])

    def answer(start: int, stop: int) -> list[bytes]:
        part, worker = slice(done + start, done + stop), _take_worker(index, plan, structs)
        restriction = shared._replace(lists=lists and lists.part(part))
        answers = worker.answer(txn, index, structs, queries[part], restriction, resolving)
        if work is not None:
            with resolving:
                work.scanned += worker.tally[0]
                work.measured += worker.tally[1]
                work.walked += int(worker.job.tally[2])
        if worker.is_small:
            idle_workers(index, plan).append(worker)
        return answers

    if len(queries) == 1:
        return answer(0, 1)
    threads = 1 if txn.writable else threads or usable_cores()  # a write transaction stays on its thread
    chunk = _queries_a_chunk(index, plan, lists, len(queries) // (8 * threads if threads > 1 else 1))
    return found + [hits for part in in_chunks(answer, len(queries) - done, chunk, threads) for hits in part]


def _queries_a_chunk(index: IndexView, plan: Plan, lists: Lists | None, most: int) -> int:
    """A chunk is a few milliseconds' work, so that threads share it evenly and Ctrl-C is prompt."""
    dim = index.space.dim
    if lists is not None and lists.chosen:
        work = plan.k * dim
    elif plan.exact:
        work = index.count * dim
    else:
        work = min(4 * plan.first_rows + 256 * plan.cells, index.count) * 16 + plan.pool_size * dim
    return max(1, min(most, 512, (1 << 25) // max(work, 1)))
