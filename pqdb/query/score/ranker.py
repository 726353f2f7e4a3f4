"""Running the ranking kernel: its arguments, its working memory, and the blocks that it asks for."""

import math
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns.points import Points
from pqdb.indexes.ivfpq.search.plan import USUAL_MISSED, Need
from pqdb.indexes.ivfpq.search.probe import probe_of
from pqdb.kernels import loader
from pqdb.kernels.abi import Struct, address_of, kind_of
from pqdb.query import scored
from pqdb.query.found import Step
from pqdb.query.score.formula import Formula, Share
from pqdb.query.score.kernels.structs import MATCH, NEAR, PLACE, PLAIN, WORDS, Part, Ranking, Term
from pqdb.rows.selection import Selection, mask_size
from pqdb.rows.structs import NEEDS_ROOM
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values import boosts

KERNEL = "query.score.kernels.threshold.rank"
EVERY_ROW, BEST_ROWS = "the whole score of every row", "the whole score, from each part's best rows"
_FIRST_ROOM, _MOST_KEPT_ROOM = 1 << 14, 1 << 18
_MOST_STOPS = 12  # for blocks, before all are checked
_PROBING_COST = 15_000  # nanoseconds, as in `plan.Costs`


def _packer(record: type[Struct], stop: str | None = None) -> struct.Struct:
    """Packs the fields before `stop` from numbers and addresses, and zeroes the rest. A Struct is slower."""
    names = list(record.annotations)
    given = names[: names.index(stop)] if stop else names
    kinds = "".join("d" if kind_of(record.annotations[name]) == "float" else "q" for name in given)
    return struct.Struct(f"{kinds}{8 * (len(names) - len(given))}x")


_TERM, _PART, _RANKING = _packer(Term), _packer(Part, "cut"), _packer(Ranking, "failure")
_FAILURE, _SCANNED = map(list(Ranking.annotations).index, ("failure", "scanned"))


class _Workspace:
    """One thread's memory for the kernel. Of the room for rows, only what a query reaches is ever touched."""

    def __init__(self, *sizes: int) -> None:
        self.sizes = slots, terms, parts, room, output = sizes
        self.slots, hits = np.empty(2 * room + 128, np.int64), np.empty(output, np.uint8)
        by_level: tuple[np.ndarray, ...] = (
            np.empty(slots, np.uint8),
            np.empty(256 * terms, np.uint8),
            np.empty(256 * terms),
            np.empty(256),
        )
        by_row = (
            self.slots,
            np.empty(room + 64),
            np.empty(room + 64),
            np.empty(2 * room + 128),
            np.empty(room + 64),
        )
        self.memory = *map(address_of, by_level), room, *map(address_of, by_row), address_of(hits), output
        self.output = hits.data
        own: tuple[np.ndarray, ...] = (
            np.empty(_RANKING.size // 8, np.int64),
            np.empty(_PART.size * parts + 1, np.uint8),
        )
        buckets = np.empty(slots, np.uint8)
        self._arrays = by_level, by_row, own, buckets
        (self.ranking, self.parts), self.addresses = (each.data for each in own), list(map(address_of, own))
        self.buckets = address_of(buckets)


class _Kept(threading.local):
    workspace: _Workspace | None = None

    def at_least(self, *sizes: int) -> _Workspace:
        found = self.workspace
        if found is None or any(map(int.__gt__, sizes, found.sizes)):
            found = _Workspace(*map(max, sizes, sizes if found is None else found.sizes))
            if sizes[-2] <= _MOST_KEPT_ROOM and sizes[-1] <= 8 * _MOST_KEPT_ROOM:
                self.workspace = found
        return found


_kept = _Kept()


def packed_term(term: boosts.Term, column: Points | np.ndarray) -> bytes:
    """Good for as long as the column is."""
    if not isinstance(column, Points):
        return _TERM.pack(MATCH, term.weight, 0, address_of(column), 0, 0, 0, 0, 0, 0)
    weight, _, reading, origin, half, _ = term
    if reading != boosts.PLACE:
        return _TERM.pack(NEAR if origin else PLAIN, weight, *column.addresses, half, sum(origin), 0, 0)
    lat, lon = map(math.radians, origin)
    point = math.cos(lat) * math.cos(lon), math.cos(lat) * math.sin(lon), math.sin(lat)
    return _TERM.pack(PLACE, weight, *column.addresses, half, *point)


def seeks_far(formula: Formula, space: str) -> bool:
    """No index finds the farthest rows under l2."""
    return formula.spaces[space].metric == "l2" and formula.request.weights.get(space, 1) < 0


class Question(NamedTuple):
    """One query. Its vectors are float32 and contiguous, and must be sound unless `Ranker.checks` them."""

    vectors: Sequence[np.ndarray]
    shares: Sequence[Share]
    terms: bytes
    allowed: Selection | None = None
    excluded: np.ndarray | None = None  # int64 slots
    bm25: np.ndarray | None = None  # padded as a mask is
    per_bm25: float = 0.0


class Ranker:
    """Ready for any number of questions on one view, to which it does not refer, about so many rows."""

    def __init__(self, formula: Formula, rows: int) -> None:
        txn, view, request, spaces = formula.txn, formula.view, formula.request, formula.spaces
        self._k, self._size, self._run = (
            min(request.k, view.count) + 1,
            mask_size(view),
            loader.kernel(KERNEL).raw,
        )
        self.fewest_rows = (
            _PROBING_COST * len(spaces) // (sum(60 + each.dim // 8 for each in spaces.values()) or 1)
        )
        is_exact = bool(spaces) and (request.exact or rows < self.fewest_rows)
        need = Need(
            self._k,
            request.recall,
            None,
            request.nprobe,
            request.candidates,
            request.like_rows,
            request.parts,
        )
        self._probes = [
            probe_of(
                txn,
                space,
                need if space.keep == "codes" or not (is_exact or seeks_far(formula, name)) else None,
            )
            for name, space in spaces.items()
        ]
        self._owners = [space.blocks.owner for space in spaces.values() if space.keep != "codes"]
        self._wholes = [space.is_whole for space in spaces.values()]
        unindexed = [
            space.count for probe, space in zip(self._probes, spaces.values(), strict=True) if not probe.cells
        ]
        self._exhaustive, self.checks = is_exact or 4 * sum(unindexed) > rows, not unindexed
        missed = min([probe.missed for probe in self._probes], default=USUAL_MISSED)
        effort = (
            self._exhaustive,
            missed,
            request.nprobe is not None,
            min(request.candidates or 0, self._size),
        )
        self._settings = formula.needs_either, formula.min_score, formula.max_distance, *effort
        self._records = view.kernel_records(txn)
        self._live = view.remember(
            "padded live", lambda: np.pad(view.live(txn), (0, self._size - view.slot_limit))
        )
        self._live_address = address_of(self._live)

    @property
    def is_current(self) -> bool:
        return all(probe.is_current for probe in self._probes)

    def _try(
        self, txn: Transaction, view: View, question: Question, work: _Workspace, lock: threading.Lock
    ) -> int:
        vectors, shares, terms, allowed, excluded, bm25, per_bm25 = question
        if bm25 is not None:
            terms = _TERM.pack(WORDS, per_bm25, address_of(bm25), work.buckets, 0, 0, 0, 0, 0, 0) + terms
        place, workers = 0, []
        for probe, vector, share, is_whole in zip(self._probes, vectors, shares, self._wholes, strict=True):
            job = 0
            if probe.cells:
                worker = probe.search(txn, view, vector if share.gain >= 0 else -vector, lock)
                job = worker.job.address
                workers.append((probe, worker))
            least = -math.inf if is_whole else share.absent
            _PART.pack_into(work.parts, place, address_of(vector), *share, least, job, *probe.fields)
            place += _PART.size
        mask = self._live_address if allowed is None else address_of(allowed.mask)
        left_out = (0, 0) if excluded is None else (address_of(excluded), len(excluded))
        counts = self._k, len(vectors), len(terms) // _TERM.size, self._size
        _RANKING.pack_into(work.ranking, 0, *counts, mask, *left_out, *self._settings, *work.memory)
        size = self._run(work.addresses[0], self._records.address, work.addresses[1], terms)
        for probe, worker in workers:
            probe.release(worker)
        return size

    def _resolve(
        self, txn: Transaction, view: View, allowed: Selection | None, work: _Workspace, stops: int
    ) -> None:
        needs_vectors, first, last = work.ranking[_FAILURE : _FAILURE + 3]
        slots = work.slots[first:last]
        if not needs_vectors:
            scored.read_records(txn, view, slots)
            return
        if self._exhaustive or stops > _MOST_STOPS:
            slots = np.flatnonzero(self._live if allowed is None else allowed.mask)
        slots = slots[slots < view.head.slots]
        for space in (SpaceView(view, view.head.space(owner)) for owner in self._owners):
            space.table.row_addresses(txn, slots[space.stored_present(txn)[slots]])

    def __call__(
        self, txn: Transaction, view: View, question: Question, lock: threading.Lock
    ) -> tuple[bytes, bool, Step]:
        """The hits, whether there are more, and the work. `lock` guards the transaction."""
        sizes = self._size, len(question.terms) // _TERM.size + 1, len(self._probes)
        room, output, stops = _FIRST_ROOM + 8 * self._k, 1 << 16, 0
        while (
            size := self._try(txn, view, question, work := _kept.at_least(*sizes, room, output), lock)
        ) < 0:
            if size != NEEDS_ROOM:
                with lock:
                    self._resolve(txn, view, question.allowed, work, stops := stops + 1)
            elif work.ranking[_FAILURE]:
                room = 8 * work.sizes[-2]
            else:
                output = 4 * work.sizes[-1]
        scanned, measured, more = work.ranking[_SCANNED : _SCANNED + 3]
        rows = view.count if question.allowed is None else question.allowed.count
        step = Step(EVERY_ROW if self._exhaustive else BEST_ROWS, 1, rows, scanned, measured)
        return work.output[:size].tobytes(), bool(more), step
