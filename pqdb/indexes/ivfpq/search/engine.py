"""Running the search kernel: its working memory, the blocks that it asks for, and threads."""

import itertools
import threading
import time
from collections.abc import Callable

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.kernels.shapes import (
    BAD_QUERY,
    CODE_STEP,
    FEWEST_WATCHED,
    MOST_WANTED,
    Index,
    Job,
    Rows,
)
from pqdb.indexes.ivfpq.search import layout, plain
from pqdb.indexes.ivfpq.search.plan import Effort
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import loader
from pqdb.kernels.shapes import aligned
from pqdb.kernels.threads import in_chunks
from pqdb.platform.processes import usable_cores
from pqdb.rows.selection import Lists, Selection
from pqdb.rows.shapes import NEEDS_ROOM
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_KERNEL = "indexes.ivfpq.kernels.search.search"
_NO_INDEX = Index(width=0, cells=0, subspaces=0, codewords=0, code_bytes=0, blocks=0)
_MOST_KEPT_BYTES = 1 << 22  # a worker that grew past this is not kept for the next search
# Plain NumPy serves small collections until it has cost as much time as compiling would have.
_MOST_PLAIN_ROWS, _MOST_PLAIN_SECONDS = 12_800, 8.0
_plain_seconds = 0.0
_MOST_STOPS = 6


def _zeros(count: int, dtype: type) -> np.ndarray:
    array = aligned(count + -count % 64, dtype)
    array.fill(0)
    return array


class Worker:
    """One thread's working memory. Between uses it is set up for one plain query in `query`."""

    def __init__(self, dim: int, cells: Index) -> None:
        self.run = loader.kernel(_KERNEL).raw
        self.effort: Effort | None = None
        self.query, self._ends = np.empty(dim, np.float32), np.zeros(2, np.int64)
        self._hits = self._candidates = 0
        entries = cells.subspaces * cells.codewords
        self.job = Job(
            queries=self.query,
            first=0,
            count=1,
            output_ends=self._ends,
            wanted=np.empty(MOST_WANTED, np.int64),
            query=_zeros(dim, np.float64),
            centred=_zeros(dim, np.float32),
            point=_zeros(cells.width, np.float32),
            point_bytes=_zeros(cells.width, np.uint8),
            cell_scores=aligned(cells.cells + 64, np.float32),
            group_scores=aligned(cells.cells // 64 + 128, np.float32),
            raw_tables=aligned(entries, np.float32),
            tables=aligned(entries, np.uint8),
            byte_tables=_zeros(256 * (cells.code_bytes + CODE_STEP), np.uint8),
            route=np.empty(3 * cells.blocks, np.int64),
            block_scores=aligned(64, np.float32),
            batch=np.empty(320, np.int64),
            addresses=np.empty(320, np.int64),
        )
        self.address = self.job.address
        self._make_room(4096)

    def _make_room(self, size: int) -> None:
        self.job.output, self.job.output_room = np.empty(size, np.uint8), size
        self.output = self.job.output.data

    def prepare(self, effort: Effort) -> None:
        job = self.job
        if effort.k > self._hits:
            self._hits = max(effort.k, FEWEST_WATCHED)
            job.best_distances, job.best_items = np.empty(self._hits), np.empty(self._hits, np.int64)
        if effort.most_candidates > self._candidates:
            self._candidates = effort.most_candidates
            room = 2 * self._candidates + 128
            job.pool_scores = aligned(room, np.float32)
            job.pool_slots, job.pool_befores = aligned(room, np.int32), aligned(room, np.int32)
            job.seen = np.empty(16 * room, np.int32)
        for name, value, old in zip(effort._fields, effort, self.effort or [None] * len(effort), strict=True):
            if value != old:
                setattr(job, name, value)
        self.effort = effort

    @property
    def is_small(self) -> bool:
        return len(self.output) + 16 * self._hits <= _MOST_KEPT_BYTES

    def answer(
        self,
        txn: Transaction,
        index: IndexView,
        structs: tuple[Rows, Index],
        queries: np.ndarray,
        mask: np.ndarray | None,
        listed: np.ndarray | None,
        lists: Lists | None,
        resolving: threading.Lock,
    ) -> list[bytes]:
        job, ends = self.job, np.zeros(len(queries) + 1, np.int64)
        job.queries, job.count, job.output_ends = queries, len(queries), ends
        if mask is not None:
            job.masked, job.mask = True, mask.view(np.uint8)
        if listed is not None:
            job.listing, job.listed, job.listed_count = True, listed, len(listed)
        if lists is not None:
            job.lists, job.list_spans, job.choosing = lists
            job.excluding = not lists.chosen
        stops = 0
        while (status := self.run(self.address, structs[0].address, structs[1].address)) < 0:
            stops = 1 + stops * (job.first == job.written("stopped_at"))
            job.first = job.written("stopped_at")
            if status == BAD_QUERY:
                raise InvalidInput("a query is not finite, or is zero under cosine")
            if status == NEEDS_ROOM:
                done = self.output[: ends[job.first]]
                self._make_room(max(4 * len(self.output), len(queries) * (16 + 32 * job.k)))
                self.output[: len(done)] = done
                continue
            with resolving:  # a transaction serves one thread at a time
                _resolve(txn, index, job.wanted[: job.written("wanted_count")], stops)
        output, offsets = self.output[: ends[-1]].tobytes(), ends.tolist()
        job.queries, job.count, job.output_ends, job.first = self.query, 1, self._ends, 0
        job.masked = job.listing = job.excluding = job.choosing = False
        return [output[start:stop] for start, stop in itertools.pairwise(offsets)]


def _resolve(txn: Transaction, index: IndexView, wanted: np.ndarray, stops: int) -> None:
    """A query that keeps stopping, as many ties make it, gets all blocks of the kind that it asks for."""
    stored, vectors, records = index.view.stored, wanted[wanted >= 0], ~wanted[wanted < 0]
    for table, blocks, in_use in (
        (index.space.table, vectors, index.space.stored_present(txn)),
        (stored.records, records, stored.live(txn)),
    ):
        if len(blocks) == MOST_WANTED or (len(blocks) and stops > _MOST_STOPS):
            table.resolve_all(txn, in_use)
        table.resolve(txn, blocks.tolist())


def _structs(txn: Transaction, index: IndexView, effort: Effort) -> tuple[Rows, Index]:
    cells = _NO_INDEX if effort.exact else layout.kernel_index(txn, index, effort.by_slot)
    return layout.kernel_rows(txn, index, not effort.exact), cells


def _idle_workers(index: IndexView, effort: Effort) -> list[Worker]:
    return index.remember("head", ("workers", effort.exact), list)


def _take_worker(index: IndexView, effort: Effort, cells: Index) -> Worker:
    try:
        worker = _idle_workers(index, effort).pop()
    except IndexError:
        worker = Worker(index.space.dim, cells)
    if worker.effort is not effort:
        worker.prepare(effort)
    return worker


def stays_plain(index: IndexView) -> bool:
    is_small = index.count < _MOST_PLAIN_ROWS and not index.state.model
    return is_small and _plain_seconds < _MOST_PLAIN_SECONDS and not loader.is_ready(_KERNEL)


def _search_plainly(
    txn: Transaction,
    index: IndexView,
    query: np.ndarray,
    k: int,
    allowed: Selection | None,
    excluded: np.ndarray | None,
) -> bytes:
    global _plain_seconds
    started, mask = time.perf_counter(), index.space.present(txn) if allowed is None else allowed.mask.copy()
    if excluded is not None:
        mask[excluded] = False
    found = plain.search(txn, index, query, k, np.flatnonzero(mask))
    _plain_seconds += time.perf_counter() - started
    return found


def _forms(allowed: Selection | None, effort: Effort, rows: Rows) -> tuple[np.ndarray | None, ...]:
    """The allowed rows as a mask and as a list, each only if the kernel will read it."""
    if allowed is None:
        return None, None
    if not (effort.by_slot or (effort.exact and allowed.is_listed)):
        return allowed.mask, None
    return allowed.mask if rows.tail_count or rows.loose_count else None, allowed.slots


def search(
    txn: Transaction,
    index: IndexView,
    queries: np.ndarray,
    effort: Effort,
    allowed: Selection | None = None,
    lists: Lists | None = None,
    threads: int | None = None,
) -> list[bytes]:
    """Packed hits for checked queries."""
    found: list[bytes] = []
    while len(found) < len(queries) and stays_plain(index) and not (lists and lists.chosen):
        excluded = lists.row(len(found)) if lists else None
        found.append(_search_plainly(txn, index, queries[len(found)], effort.k, allowed, excluded))
    done = len(found)
    if done == len(queries):
        return found
    structs, resolving, space, stored = (
        _structs(txn, index, effort),
        threading.Lock(),
        index.space,
        index.view.stored,
    )
    if len(queries) > 1 and len(queries) * max(effort.candidates, effort.k) > len(space.table.addresses):
        # Most blocks will be wanted, and each stop for one repeats a query.
        if not effort.estimates:
            space.table.resolve_all(txn, space.stored_present(txn))
        if not effort.bare:
            stored.records.resolve_all(txn, stored.live(txn))
    mask, listed = _forms(allowed, effort, structs[0])

    def work(start: int, stop: int) -> list[bytes]:
        part, worker = slice(done + start, done + stop), _take_worker(index, effort, structs[1])
        answers = worker.answer(
            txn, index, structs, queries[part], mask, listed, lists and lists.part(part), resolving
        )
        if worker.is_small:
            _idle_workers(index, effort).append(worker)
        return answers

    if len(queries) == 1:
        return work(0, 1)
    threads = 1 if txn.writable else threads or usable_cores()  # a write transaction stays on its thread
    chunk = _queries_a_chunk(index, effort, lists, len(queries) // (8 * threads))
    return found + [hits for part in in_chunks(work, len(queries) - done, chunk, threads) for hits in part]


def trace(
    txn: Transaction, index: IndexView, effort: Effort, steps: int
) -> Callable[[np.ndarray, Lists | None], tuple[list[bytes], np.ndarray, np.ndarray]]:
    """A function, for any thread, from queries to their pools, oddities and rows scanned by step."""
    structs = _structs(txn, index, effort)

    def run(queries: np.ndarray, lists: Lists | None) -> tuple[list[bytes], np.ndarray, np.ndarray]:
        worker = Worker(index.space.dim, structs[1])
        worker.prepare(effort)
        worker.job.trace = True
        worker.job.oddities = np.zeros((len(queries), 4), np.float32)
        worker.job.rows_by_step = np.zeros(steps, np.int64)
        pools = worker.answer(txn, index, structs, queries, None, None, lists, threading.Lock())
        return pools, worker.job.oddities, worker.job.rows_by_step

    return run


def _queries_a_chunk(index: IndexView, effort: Effort, lists: Lists | None, most: int) -> int:
    """A chunk is a few milliseconds' work, so that threads share it evenly and Ctrl-C is prompt."""
    dim = index.space.dim
    if lists is not None and lists.chosen:
        work = effort.k * dim
    elif effort.exact:
        work = index.count * dim
    else:
        work = min(effort.scan_rows, index.count) * 16 + effort.candidates * dim
    return max(1, min(most, 128, (1 << 25) // max(work, 1)))


class Lookup:
    """A search with no filter, ready to repeat on one index with the least Python for each call."""

    def __init__(self, txn: Transaction, index: IndexView, effort: Effort) -> None:
        self._effort, self._structs = effort, _structs(txn, index, effort)
        self._rows, self._index = (struct.address for struct in self._structs)
        self._idle, self.shape = _idle_workers(index, effort), (index.space.dim,)
        self.space = index.space.blocks

    def __call__(self, txn: Transaction, view: View, query: np.ndarray) -> bytes:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = Worker(len(query), self._structs[1])
        if worker.effort is not self._effort:
            worker.prepare(self._effort)
        worker.query[...] = query
        size = worker.run(worker.address, self._rows, self._index)
        if size >= 0:
            found = worker.output[:size].tobytes()
        else:
            queries, index = worker.query[None], IndexView.of(view, self.space.owner)
            (found,) = worker.answer(txn, index, self._structs, queries, None, None, None, threading.Lock())
            if not worker.is_small:
                return found
        self._idle.append(worker)
        return found
