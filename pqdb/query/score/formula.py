"""A request's score over the rows of one view, and its value for given rows in plain NumPy."""

import math
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns.points import Points, on_sphere, points_of
from pqdb.indexes.ivfpq.search import plain
from pqdb.indexes.text.corpus import Query
from pqdb.indexes.text.view import corpus_of
from pqdb.query import scope
from pqdb.query.request import Examples, Request, Scale, widened
from pqdb.rows.candidates import Candidates
from pqdb.rows.selection import Scope
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.boosts import PLACE, Term
from pqdb.values.filters import Filter
from pqdb.values.places import RADIUS

_VALUES_AT_ONCE = 1 << 18
_MOST_MASKS, _MOST_MASK_BYTES = 64, 8 << 20
_UNSCALED = Scale()


class Share(NamedTuple):
    """A space adds base - gain x distance to the score."""

    base: float
    gain: float
    absent: float  # or this, where the row has no vector; minus infinity if it is then no hit


def all_distances(metric: str, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """From each float64 row to each other one, by a matrix product: for choosing, and not for reporting."""
    if metric == "l2":
        left, right = left - right[0], right - right[0]  # so that a common offset costs no precision
    dots = left @ right.T
    if metric == "dot":
        return -dots
    squares, others = np.einsum("ij,ij->i", left, left)[:, None], np.einsum("ij,ij->i", right, right)
    return (
        np.sqrt(np.maximum(squares + others - 2 * dots, 0))
        if metric == "l2"
        else 1 - dots / np.sqrt(squares * others)
    )


def _values(term: Term, column: Points | np.ndarray, slots: np.ndarray) -> np.ndarray:
    if isinstance(column, np.ndarray):
        return column[slots]
    points = column.values[slots]
    if term.reading == PLACE:
        chords = np.linalg.norm(points - on_sphere(*term.origin), axis=1)
        gaps = 2 * RADIUS * np.arcsin(np.minimum(chords / 2, 1))
    else:
        gaps = np.abs(points[:, 0] - term.origin[0]) if term.origin else points[:, 0]
    with np.errstate(over="ignore", under="ignore"):
        return (np.exp2(-gaps / term.half) if term.origin else gaps) * (column.buckets[slots] > 0)


def mask_of(txn: Transaction, view: View, where: Filter) -> np.ndarray:
    """Not to be changed. The same few filters tend to boost many searches, so the latest are remembered."""
    known: dict[str, np.ndarray] = view.remember("boosted rows", dict)
    if (mask := known.get(key := repr(where))) is None:
        if len(known) * (view.slot_limit + len(key)) > _MOST_MASK_BYTES or len(known) >= _MOST_MASKS:
            known.clear()
        mask = known[key] = scope.matches(txn, view, where).mask
    return mask


class Formula:
    def __init__(self, txn: Transaction, view: View, request: Request) -> None:
        self.txn, self.view, self.request = txn, view, request
        self.spaces = {name: SpaceView(view, view.head.spaces[name]) for name in request.vectors}
        self.corpus = None if request.texts is None else corpus_of(txn, view)
        self.columns = [  # for each term, its field's points or its filter's mask
            points_of(txn, view, term.field, term.reading)
            if term.where is None
            else mask_of(txn, view, term.where)
            for term in request.boost
        ]
        # With one space and a text, or a text alone, a row must have a vector or a word to be a hit.
        self.needs_either = self.corpus is not None and len(self.spaces) < 2
        self.min_score = -widened(-request.min_score, 0)
        is_cosine = bool(self.spaces) and self.spaces[request.space].metric == "cosine"
        self.max_distance = widened(request.max_distance, is_cosine)

    def scale(self, number: int) -> Scale:
        return self.request.scales[number] if self.request.scales else _UNSCALED

    def shares(self, number: int) -> list[Share]:
        (offset, per_vector, _), count, found = self.scale(number), len(self.spaces), []
        for name, space in self.spaces.items():
            gain, at_zero = per_vector * self.request.weights.get(name, 1.0), offset / count
            absent = (
                0.0 if self.needs_either else at_zero if count > 1 and space.metric != "l2" else -math.inf
            )
            found.append(Share(at_zero + gain * (space.metric == "cosine"), gain, absent))
        return found

    def words(self, number: int) -> Query | None:
        texts, statistics = self.request.texts or (), self.request.statistics
        if self.corpus is None:
            return None
        return self.corpus.query(self.txn, texts[number], statistics[number] if statistics else None)

    def _choose(
        self, examples: Examples, stored: list[tuple[np.ndarray, np.ndarray]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each row's best liked example, and whether it is closer to an unliked one than to all those."""
        liked = len(examples.weights)
        scores = np.zeros((len(stored[0][0]), len(examples.vectors[self.request.space])))
        for (name, space), (has, rows) in zip(self.spaces.items(), stored, strict=True):
            distances = all_distances(
                space.metric, rows.astype(np.float64), examples.vectors[name].astype(np.float64)
            )
            scores[has] += self.request.weights.get(name, 1.0) * ((space.metric == "cosine") - distances)
        lead = scores[:, liked:].max(axis=1, initial=-np.inf) - scores[:, :liked].max(axis=1)
        return (scores[:, :liked] * examples.weights).argmax(axis=1), lead > 1e-12 * np.abs(scores).max(
            axis=1
        )

    def details(
        self, number: int, slots: np.ndarray, bm25: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Live slots' details as in packed hits, and their scores: minus infinity for what is no hit."""
        request, txn, stored = self.request, self.txn, []
        for space in self.spaces.values():
            has = space.has(txn, slots)
            stored.append((has, space.read(txn, slots[has])))
        examples, weights, is_out = (
            request.examples and request.examples[number],
            1.0,
            np.zeros(len(slots), bool),
        )
        if examples:
            chosen, is_out = self._choose(examples, stored)
            weights = examples.weights[chosen]
        first, parts = [], []
        for (name, space), (has, rows), share in zip(
            self.spaces.items(), stored, self.shares(number), strict=True
        ):
            queries = examples.vectors[name][chosen[has]] if examples else request.vectors[name][number]
            distances, top = np.zeros(len(slots)), space.metric == "cosine"
            distances[has] = plain.distances(space.metric, rows, queries)
            own = (share.base - top * share.gain) + share.gain * weights * (top - distances)
            first.append(np.where(has, distances, np.inf))
            parts.append(np.where(has, own, share.absent))
        if bm25 is not None:
            first.append(-bm25)
            parts.append(self.scale(number).per_bm25 * bm25)
            if self.needs_either:
                is_out |= (bm25 == 0) & ~(stored[0][0] if stored else np.False_)
        parts += [
            term.weight * _values(term, column, slots)
            for term, column in zip(request.boost, self.columns, strict=True)
        ]
        scores = sum(parts[1:], parts[0])
        is_out |= (scores < self.min_score) | (first[0] > self.max_distance)
        return np.column_stack([first[0], *parts]), np.where(is_out, -np.inf, scores)

    def slots_in(self, selected: Scope, number: int) -> np.ndarray:
        mask = self.view.live(self.txn) if selected.allowed is None else selected.allowed.mask.copy()
        if selected.excluded is not None:
            mask[selected.excluded.row(number)] = False
        return np.flatnonzero(mask)

    def best(self, number: int, slots: np.ndarray, k: int) -> bytes:
        """The best k of some sorted, live slots, as packed hits."""
        words, examples = self.words(number), self.request.examples
        bm25 = None if words is None else words.scores(slots)
        width = sum(space.dim for space in self.spaces.values()) + len(self.columns) + 8
        step = max(64, _VALUES_AT_ONCE // (width + (len(examples[number].weights) if examples else 0)))
        pages = [slice(start, start + step) for start in range(0, len(slots) or 1, step)]
        found = [self.details(number, slots[page], None if bm25 is None else bm25[page]) for page in pages]
        details, scores = map(np.concatenate, zip(*found, strict=True))
        best = Candidates(slots[scores > -np.inf], -scores[scores > -np.inf]).best(self.txn, self.view, k)
        return best.fetch(self.txn, self.view) + details[slots.searchsorted(best.slots)].tobytes()
