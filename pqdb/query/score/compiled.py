"""Running the ranking kernel: its arguments, its working memory, and the blocks that it asks for."""

import contextlib
import math
import struct
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.points import Points
from pqdb.indexes.ivfpq.search.plan import USUAL_MISSED
from pqdb.indexes.ivfpq.search.probe import Probe
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import loader
from pqdb.kernels.abi import Struct, address_of, aligned, kind_of
from pqdb.kernels.retry import NEEDS_ROOM
from pqdb.platform import locks
from pqdb.query import found
from pqdb.query.request import Request
from pqdb.query.retrievers import scored
from pqdb.query.retrievers.vector import VectorRetriever
from pqdb.query.score.formula import Column, Formula, column_of
from pqdb.query.score.kernels.structs import BATCH, MATCH, NEAR, PLACE, PLAIN, WORDS, Part, Ranking, Term
from pqdb.rows.selection import Scope, Selection, live_mask, mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values import boosts
from pqdb.values.metrics import Share

KERNEL = "query.score.kernels.threshold.rank"
EVERY_ROW, BEST_ROWS = "the whole score of every row", "the whole score, from each part's best rows"
Terms = tuple[bytes, Sequence[Column]]  # a request's boosts as the kernel reads them, and what they point to
_FIRST_ROOM, _MOST_KEPT_ROOM = 1 << 14, 1 << 18
_MOST_STOPS = 12  # for blocks, before all are checked
_PROBING_COST = 15_000  # nanoseconds, as in `plan.Costs`
_ROW_COST, _VALUES_A_NANOSECOND = 60, 8  # of measuring a row
_MOST_UNINDEXED = 1 / 4  # of the rows; with more in spaces that have no index, every row is scored
_FIRST_OUTPUT = 1 << 16  # bytes


def _packer(record: type[Struct], stop: str | None = None) -> struct.Struct:
    """Packs the fields before `stop` from numbers and addresses, and zeroes the rest. A Struct is slower."""
    names = list(record.annotations)
    given = names[: names.index(stop)] if stop else names
    kinds = "".join("d" if kind_of(record.annotations[name]) == "float" else "q" for name in given)
    return struct.Struct(f"{kinds}{8 * (len(names) - len(given))}x")


_TERM, _PART, _RANKING = _packer(Term), _packer(Part, "cut"), _packer(Ranking, "failure")
_place_of = list(Ranking.annotations).index
_FAILURE, _FIRST_WANTED, _LAST_WANTED = map(_place_of, ("failure", "first_wanted", "last_wanted"))
_SCANNED, _VECTORS, _HAS_MORE = map(_place_of, ("scanned", "vectors", "has_more"))


class _Sizes(NamedTuple):
    slots: int
    terms: int
    parts: int
    queries: int  # bytes, in all spaces
    room: int  # for candidates
    output: int  # bytes


class _Workspace:
    """One thread's memory for the kernel. Of the room for rows, only what a query reaches is ever touched."""

    def __init__(self, sizes: _Sizes) -> None:
        self.sizes = slots, terms, parts, query_bytes, room, output = sizes
        self._arrays: list[np.ndarray] = []
        self.slots, hits = np.empty(2 * room + 128, np.int64), np.empty(output, np.uint8)
        self.memory = (  # the fields of `Ranking` from `levels` to `output_room`
            self._keep(aligned(slots, np.uint8)),
            self._keep(np.empty(256 * terms, np.uint8)),
            self._keep(np.empty(256 * terms)),
            self._keep(np.empty(256, np.int64)),
            self._keep(np.empty(2 * (BATCH + 1), np.int64)),
            room,
            self._keep(self.slots),
            self._keep(aligned(room + 64, np.float64)),
            self._keep(np.empty(room + 64, np.int64)),
            self._keep(np.empty(2 * room + 128)),
            self._keep(np.empty(room + 64)),
            self._keep(hits),
            output,
        )
        ranking = np.empty(_RANKING.size // 8, np.int64)
        packed_parts = np.empty(_PART.size * parts + 1, np.uint8)
        queries = np.empty(query_bytes + 1, np.uint8)
        self.output = hits.data
        self.ranking, self.ranking_address = ranking.data, self._keep(ranking)
        self.parts, self.parts_address = packed_parts.data, self._keep(packed_parts)
        self.queries = queries.data
        self.queries_address = self._keep(queries)
        self.word_buckets = self._keep(aligned(slots, np.uint8))

    def larger_sizes(self) -> _Sizes:
        """After the kernel has run out of room, for its candidates or else for its output."""
        if self.ranking[_FAILURE]:
            return self.sizes._replace(room=8 * self.sizes.room)
        return self.sizes._replace(output=4 * self.sizes.output)

    def _keep(self, array: np.ndarray) -> int:
        self._arrays.append(array)
        return address_of(array)


class _Kept(threading.local):
    workspace: _Workspace | None = None  # which only grows
    served: _Sizes | None = None  # the latest that it was large enough for

    def at_least(self, sizes: _Sizes) -> _Workspace:
        kept = self.workspace
        if kept is not None and (self.served is sizes or all(map(int.__ge__, kept.sizes, sizes))):
            self.served = sizes
            return kept
        if kept is not None and any(map(int.__gt__, kept.sizes, sizes)):
            sizes = _Sizes(*map(max, sizes, kept.sizes))
        workspace = _Workspace(sizes)
        if sizes.room <= _MOST_KEPT_ROOM and sizes.output <= 8 * _MOST_KEPT_ROOM:
            self.workspace = workspace
        return workspace


_kept = _Kept()


def _packed(
    kind: int,
    weight: float,
    arrays: Sequence[int],
    multiplies: bool = False,
    half: float = 0.0,
    origin: Sequence[float] = (0, 0, 0),
) -> bytes:
    """A `Term`. `arrays` are the addresses of its values, buckets, boxes and sizes."""
    return _TERM.pack(kind, multiplies, weight, *arrays, half, *origin)


def _packed_words(weight: float, bm25: np.ndarray, buckets: int) -> bytes:
    return _packed(WORDS, weight, (address_of(bm25), buckets, 0, 0))


def _packed_term(term: boosts.Term, column: Column) -> bytes:
    """Good for as long as the column is."""
    if not isinstance(column, Points):
        return _packed(MATCH, term.weight, (0, address_of(column), 0, 0), term.multiplies)
    if not term.origin:
        return _packed(PLAIN, term.weight, column.addresses, term.multiplies)
    if term.reading != boosts.PLACE:
        return _packed(NEAR, term.weight, column.addresses, term.multiplies, term.half, (*term.origin, 0, 0))
    lat, lon = map(math.radians, term.origin)
    point = math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)
    return _packed(PLACE, term.weight, column.addresses, term.multiplies, term.half, point)


def _seeks_far(space: VectorRetriever, weight: float) -> bool:
    """No index finds the farthest rows under l2."""
    return weight < 0 and not space.metric.is_product


def can_rank(formula: Formula, view: View) -> bool:
    """Whether the kernel can read every space: through its index, or else by measuring its vectors."""
    return all(
        type(space) is VectorRetriever
        and (space.space(view).form.has_vectors or not _seeks_far(space, weight))
        for space, weight in zip(formula.spaces, formula.weights, strict=True)
    )


class Compiled:
    """The kernel, set up for a formula on one view, to which it does not refer, and about so many rows."""

    def __init__(self, formula: Formula, txn: Transaction, view: View, request: Request, rows: int) -> None:
        self._formula, self._run = formula, loader.kernel(KERNEL).raw
        k, size = min(request.k, view.count) + 1, mask_size(view)
        spaces = [retriever.space(view) for retriever in formula.spaces]
        row_cost = sum(_ROW_COST + space.dim // _VALUES_A_NANOSECOND for space in spaces)
        is_exact = bool(spaces) and (request.exact or rows * row_cost < _PROBING_COST * len(spaces))
        self._probes, self._floors = [], []
        for retriever, space, weight, absent in zip(
            formula.spaces, spaces, formula.weights, formula.absent, strict=True
        ):
            is_measured = space.form.has_vectors and (is_exact or _seeks_far(retriever, weight))
            self._probes.append(
                Probe(txn, IndexView(space), None if is_measured else retriever.need._replace(k=k))
            )
            self._floors.append((absent, -math.inf if space.is_whole else absent))  # as in `Part`
        unindexed = sum(
            space.count for probe, space in zip(self._probes, spaces, strict=True) if not probe.cells
        )
        self._exhaustive = is_exact or unindexed > _MOST_UNINDEXED * rows
        missed = min([probe.missed for probe in self._probes], default=USUAL_MISSED)
        self._effort = (
            self._exhaustive,
            missed,
            request.nprobe is not None,
            min(request.candidates or 0, size),
        )
        terms = len(request.boost) + (formula.text is not None)
        values = sum(space.dim + 2 * space.prepared_values for space in spaces)
        self._packers = [space.query_packer(txn) for space in spaces]
        self._counts = k, len(spaces), terms, size
        self._sizes = _Sizes(size, terms + 1, len(spaces), 4 * values, _FIRST_ROOM + 8 * k, _FIRST_OUTPUT)
        self._points = [column_of(txn, view, term) if term.where is None else None for term in request.boost]
        self._records, self._live = view.kernel_records(txn), live_mask(txn, view)
        self._live_address = address_of(self._live)
        self._latest_terms: tuple[Any, Terms] = None, (b"", ())

    def is_current(self) -> bool:
        return all(map(Probe.is_current, self._probes))

    def terms(self, txn: Transaction, view: View, request: Request) -> Terms:
        boost, latest = self._latest_terms
        if boost is request.boost:  # the input checks make one object of equal boosts
            return latest
        packed, columns = b"", []
        for number, term in enumerate(request.boost):
            column = self._points[number] or column_of(txn, view, term)
            packed += _packed_term(term, column)
            columns.append(column)
        self._latest_terms = request.boost, (packed, columns)
        return packed, columns

    def rank(
        self,
        txn: Transaction,
        view: View,
        request: Request,
        number: int,
        queries: Sequence[Any],
        terms: Terms,
        scope: Scope,
        lock: locks.Lock | None = None,
    ) -> found.Ranking:
        """One of the request's queries, as each retriever takes it. Threads that share `txn` pass a lock."""
        formula, allowed, excluded = self._formula, scope.allowed, scope.excluded
        shares, (min_score, max_distance) = formula.shares(request, number, queries), formula.bounds(request)
        bm25 = None if formula.text is None else queries[-1].all_scores(self._sizes.slots)
        if bm25 is not None and not formula.spaces and max_distance < 0:
            bm25[bm25 < -max_distance] = 0  # a hit's distance is minus its BM25
        excluded = None if excluded is None else excluded.astype(np.int64)
        fields = (  # of `Ranking`, up to its memory
            *self._counts,
            self._live_address if allowed is None else address_of(allowed.mask),
            *((0, 0) if excluded is None else (address_of(excluded), len(excluded))),
            formula.needs_either,
            formula.divides,
            min_score,
            max_distance,
            *self._effort,
        )
        work, stops = _kept.at_least(self._sizes), 0
        while True:
            packed_terms = terms[0]
            if bm25 is not None:
                packed_terms = _packed_words(shares[-1].gain, bm25, work.word_buckets) + packed_terms
            _RANKING.pack_into(work.ranking, 0, *fields, *work.memory)
            size = self._probe_and_run(txn, view, queries, shares, packed_terms, work, lock)
            if size >= 0:
                break
            if size == NEEDS_ROOM:
                work = _kept.at_least(work.larger_sizes())
            else:
                stops += 1
                with lock or contextlib.nullcontext():
                    self._read_blocks(txn, view, allowed, work, stops)
        written = work.ranking
        way = EVERY_ROW if self._exhaustive else BEST_ROWS
        step = way, 1, scope.rows(view), written[_SCANNED], written[_VECTORS], 0
        return work.output[:size].tobytes(), bool(written[_HAS_MORE]), [step]

    def _probe_and_run(
        self,
        txn: Transaction,
        view: View,
        vectors: Sequence[np.ndarray],
        shares: Sequence[Share],
        terms: bytes,
        work: _Workspace,
        lock: locks.Lock | None,
    ) -> int:
        start, workers = 0, []
        try:
            for number, probe in enumerate(self._probes):
                vector, share, job = vectors[number], shares[number], 0
                if probe.cells:
                    worker = probe.search(txn, view, vector if share.gain >= 0 else -vector, lock)
                    job = worker.job.address
                    workers.append((probe, worker))
                else:
                    self._formula.spaces[number].metric.check(vector)
                asked = self._packers[number](vector)
                work.queries[start : start + len(asked)] = asked
                part = work.queries_address + start, *share, *self._floors[number], job, *probe.fields
                _PART.pack_into(work.parts, number * _PART.size, *part)
                start += len(asked)
            return self._run(work.ranking_address, self._records.address, work.parts_address, terms)
        finally:
            for probe, worker in workers:
                probe.release(worker)

    def _read_blocks(
        self, txn: Transaction, view: View, allowed: Selection | None, work: _Workspace, stops: int
    ) -> None:
        slots = work.slots[work.ranking[_FIRST_WANTED] : work.ranking[_LAST_WANTED]]
        if not work.ranking[_FAILURE]:  # it has come as far as writing the hits
            scored.read_records(txn, view, slots)
            return
        if self._exhaustive or stops > _MOST_STOPS:
            slots = np.flatnonzero(self._live if allowed is None else allowed.mask)
        slots = slots[slots < view.head.slots]
        for space in [retriever.space(view) for retriever in self._formula.spaces]:
            if space.form.has_vectors:
                space.table.row_addresses(txn, slots[space.stored_present(txn)[slots]])
