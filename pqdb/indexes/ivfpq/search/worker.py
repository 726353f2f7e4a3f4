"""One thread's working memory for the search kernel, and the calls that feed it the blocks it asks for."""

import io
import itertools
import struct
import threading
from collections import Counter
from ctypes import c_void_p as pointer
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.graph.linking import PADDING, frontier_for
from pqdb.indexes.ivfpq.kernels.graph_structs import WALK_ROOM
from pqdb.indexes.ivfpq.kernels.signal_structs import (
    SIGNALS,
    CandidateSignals,
    CellSignals,
    Rule,
    WalkSignals,
)
from pqdb.indexes.ivfpq.kernels.structs import (
    BAD_QUERY,
    BATCH,
    CODE_STEP,
    MOST_WANTED,
    POOL_SPARE,
    SAMPLE,
    WANTED_CELL,
    WANTED_GRAPH,
    Allowed,
    Best,
    Cells,
    Effort,
    Gathered,
    Groups,
    Index,
    Job,
    Pool,
    Query,
    Route,
    Rows,
    Shortlist,
)
from pqdb.indexes.ivfpq.nodes import as_bytes, no_nodes
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import loader
from pqdb.kernels.abi import address_of, aligned, aligned_copy
from pqdb.platform import package
from pqdb.rows.selection import Lists
from pqdb.rows.structs import NEEDS_ROOM
from pqdb.store.transaction import Transaction

KERNEL = "indexes.ivfpq.kernels.search.search"
WEIGHTS = "indexes/ivfpq/search/stop_rule.npy"  # written by tools/stop_rule
_FILTER = struct.Struct("7q")  # the first fields of `Allowed`
_MOST_KEPT_BYTES = 1 << 22  # a worker that grew past this is not kept for the next search
_MOST_STOPS = 6
_TURN = aligned_copy(np.zeros(8, np.int64))  # on a cache line of its own


class Restriction(NamedTuple):
    """The rows that some queries may find, in the forms that the kernel will read."""

    mask: np.ndarray | None = None
    listed: np.ndarray | None = None
    lists: Lists | None = None
    sieve: tuple[int, int] = (0, 0)


UNRESTRICTED = Restriction()


def pointers(structs: tuple[Rows, Index]) -> tuple[Any, Any]:
    return pointer(structs[0].address), pointer(structs[1].address)


@cache
def _weights() -> np.ndarray:
    return aligned_copy(np.load(io.BytesIO(package.read(WEIGHTS))).astype(np.float32))


def _zeros(count: int, dtype: type) -> np.ndarray:
    array = aligned(count + -count % 64, dtype)
    array.fill(0)
    return array


def _floats(*names: str, count: int) -> dict[str, np.ndarray]:
    return {name: _zeros(count + 16, np.float32) for name in names}


def _query(dim: int, cells: Index) -> Query:
    entries = cells.subspaces * cells.codewords
    return Query(
        vector=_zeros(dim, np.float64),
        prepared=_zeros(dim, np.float64),
        centred=_zeros(dim, np.float32),
        point=_zeros(cells.width, np.float32),
        point_bytes=_zeros(max(dim, cells.width), np.uint8),
        raw_tables=aligned(entries, np.float32),
        tables=aligned(entries, np.uint8),
    )


def _groups(count: int) -> Groups:
    return Groups(**_floats("scores", "means", "sharpness", "sizes", count=count))


def _cells(index: Index) -> Cells:
    room = max(index.cells, index.width) + SAMPLE + 64
    numbers = {name: aligned(room, np.int32) for name in ("order", "unsorted", "ranks")}
    scores = _floats("scores", "unsorted_scores", count=room) | _floats("minima", count=128)
    return Cells(groups=_groups(room), **numbers, **scores)


def _route(index: Index) -> Route:
    """Of the room for estimates, only what a query reaches is ever touched."""
    stops, estimates = np.empty(2 * index.blocks, np.int64), aligned(64 * index.blocks, np.float32)
    return Route(blocks=_groups(index.blocks), stops=stops, estimates=estimates)


def _gathered(index: Index) -> Gathered:
    return Gathered(
        codes=_zeros(64 * (index.code_bytes + CODE_STEP), np.uint8),
        offsets=_zeros(64, np.float32),
        gains=_zeros(64, np.uint16),
        addresses=np.empty(WALK_ROOM + PADDING if index.graph.vertices else 128, np.int64),
        no_node=as_bytes(no_nodes(1, index.code_bytes)),
    )


def _rule() -> Rule:
    cell_weights, walk_weights, candidate_weights = _weights()
    return Rule(
        cell_weights=cell_weights,
        cell_signals=CellSignals(),
        walk_weights=walk_weights,
        walk_signals=WalkSignals(),
        candidate_weights=candidate_weights,
        candidate_signals=CandidateSignals(),
        squashed=_zeros(SIGNALS, np.float32),
    )


class Worker:
    """Between uses it is set up for one unrestricted query in `query`."""

    def __init__(self, rows: Rows, cells: Index) -> None:
        self.run = loader.kernel(KERNEL).bare
        self.plan: Plan | None = None
        self.query, self._ends = np.zeros(rows.dim, np.float32), np.zeros(2, np.int64)
        self.query_bytes: Any = self.query.view(np.uint8).data
        self._hits = self._candidates = 0
        self.job = Job(
            queries=self.query,
            count=1,
            output_ends=self._ends,
            tally=np.zeros(3, np.int64),
            turn=_TURN,
            effort=Effort(),
            allowed=Allowed(listed_count=-1),
            query=_query(rows.dim, cells),
            best=Best(
                batch=np.empty(BATCH + 64, np.int32),
                batch_distances=np.empty(BATCH + 64),
                verdicts=np.empty(BATCH + 64, np.uint8),
                addresses=np.empty(BATCH + 64, np.int64),
                wanted=np.empty(MOST_WANTED, np.int64),
            ),
        )
        if cells.cells:
            job = self.job
            job.cells, job.route, job.gathered = _cells(cells), _route(cells), _gathered(cells)
            job.pool, job.shortlist = Pool(), Shortlist()
            job.rule = _rule()
            if cells.graph.vertices:
                job.frontier = frontier_for(cells.graph.vertices, WALK_ROOM, 64 * cells.blocks)
        self.address, self.tally = pointer(self.job.address), self.job.tally[:2].data
        self._make_room(4096)

    def _make_room(self, size: int) -> None:
        self.job.output, self.job.output_room = np.empty(size, np.uint8), size
        self.output = self.job.output.data

    def prepare(self, plan: Plan) -> None:
        if plan == self.plan:  # as filters of different sizes often have
            self.plan = plan
            return
        job = self.job
        if plan.k > self._hits:
            self._hits = plan.k
            job.best.distances, job.best.slots = np.empty(plan.k), np.empty(plan.k, np.int32)
        # A pool is refilled to twice the candidates, is cut down at twice that, and takes the heap's rows.
        room = 2 * max(2 * plan.most_candidates, plan.pool_size) + plan.k + POOL_SPARE + 192
        if not plan.exact and room > self._candidates:
            self._candidates, pool, shortlist = room, job.pool, job.shortlist
            pool.scores, shortlist.scores = aligned(room, np.float32), aligned(room, np.float32)
            pool.places, shortlist.slots = aligned(room, np.int32), aligned(room, np.int32)
            shortlist.distances, pool.seen_room = np.empty(room), 2 << room.bit_length()
            pool.seen = aligned(pool.seen_room, np.int32)
        for name, value, old in zip(plan._fields, plan, self.plan or [None] * len(plan), strict=True):
            if value != old:
                setattr(job.effort, name, value)
        self.plan = plan

    @property
    def is_small(self) -> bool:
        return len(self.output) + 16 * self._hits <= _MOST_KEPT_BYTES

    def restrict(self, restriction: Restriction) -> None:
        """Until the kernel has answered. The caller keeps its arrays alive."""
        allowed, (mask, listed, lists, (sieve, argument)) = self.job.allowed, restriction
        _FILTER.pack_into(
            allowed.words,
            0,
            0 if mask is None else address_of(mask),
            0 if listed is None else address_of(listed),
            -1 if listed is None else len(listed),
            sieve,
            argument,
            lists is not None and not lists.chosen,
            lists is not None and lists.chosen,
        )
        if lists is not None:
            allowed.lists, allowed.spans, _ = lists

    def answer(
        self,
        txn: Transaction,
        index: IndexView,
        structs: tuple[Rows, Index],
        queries: np.ndarray,
        restriction: Restriction,
        resolving: threading.Lock,
    ) -> list[bytes]:
        job, ends = self.job, np.zeros(len(queries) + 1, np.int64)
        job.queries, job.count, job.output_ends = queries, len(queries), ends
        self.restrict(restriction)
        stops, stopped_at, lists, addresses = Counter[str](), 0, restriction.lists, pointers(structs)
        scanned = restriction if job.effort.exact and not (lists and lists.chosen) else None
        while (status := self.run(self.address, *addresses)) < 0:
            if stopped_at != job.written("current"):
                stops, stopped_at = Counter(), job.written("current")
            if status == BAD_QUERY:
                raise InvalidInput("a query is not finite, or is zero under cosine")
            if status == NEEDS_ROOM:
                done = self.output[: ends[stopped_at]]
                self._make_room(max(4 * len(self.output), len(queries) * (16 + 32 * job.effort.k)))
                self.output[: len(done)] = done
                continue
            wanted = job.best.wanted[: job.best.written("wanted_count")]
            with resolving:  # a transaction serves one thread at a time
                if WANTED_GRAPH in wanted:
                    index.graph().check_more(txn)
                    job.has_asked_for_graph = True
                _resolve(txn, index, wanted[wanted != WANTED_GRAPH], scanned, stops)
        output, offsets = self.output[: ends[-1]].tobytes(), ends.tolist()
        job.queries, job.count, job.output_ends = self.query, 1, self._ends
        return [output[start:stop] for start, stop in itertools.pairwise(offsets)]


def _resolve(
    txn: Transaction, index: IndexView, wanted: np.ndarray, scanned: Restriction | None, stops: Counter[str]
) -> None:
    """Check what a query stopped for. One that keeps stopping, as many ties make it, gets all of that kind.

    `scanned` is given if the query measures every row that it allows.
    """
    stored, table = index.view.stored, index.space.table
    if len(cells := wanted[wanted >= WANTED_CELL]):
        index.merged_cells(txn).resolve(txn, (cells - WANTED_CELL).tolist())
    if len(blocks := ~wanted[wanted < 0]):
        stops["records"] += 1
        if len(blocks) == MOST_WANTED or stops["records"] > _MOST_STOPS:
            stored.records.resolve_all(txn, stored.live(txn))
        stored.records.resolve(txn, blocks.tolist())
    if len(slots := wanted[(wanted >= 0) & (wanted < WANTED_CELL)]):
        stops["vectors"] += 1
        if stops["vectors"] > 4 * _MOST_STOPS:
            table.resolve_all(txn, index.space.stored_present(txn))
        elif len(wanted) == MOST_WANTED and scanned is not None:
            present, mask, listed = index.space.stored_present(txn), scanned.mask, scanned.listed
            if listed is None and mask is not None:
                listed = np.flatnonzero(mask)
            if listed is None:
                table.resolve_all(txn, present)
            else:
                slots = listed[listed < len(present)]
                slots = slots[present[slots]]
        table.check_rows(txn, slots)
