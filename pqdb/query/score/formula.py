"""A score as the sum of its parts: each space, the text and each boost. `Scorer` works it out in NumPy."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.indexes.columns.points import Points, on_sphere, points_of
from pqdb.query import scope
from pqdb.query.request import Examples, Request, widened
from pqdb.query.retrievers.base import Retriever
from pqdb.query.retrievers.matrices import MatrixRetriever
from pqdb.query.retrievers.text import TextRetriever
from pqdb.query.retrievers.vector import VectorRetriever
from pqdb.rows.cache import Cache
from pqdb.rows.candidates import Candidates
from pqdb.rows.head import Head
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.boosts import PLACE, Term, gains_by_factor
from pqdb.values.filters import Filter
from pqdb.values.metrics import METRICS, Share
from pqdb.values.places import RADIUS

# Over a half, so that a row with all the query's words beats one without any whose cosine is higher by 1.
TEXT_WEIGHT = 0.55
Column = Points | np.ndarray  # what a boost reads: its field's points, or its filter's mask
_BM25 = Share(0.0, 1.0)
_VALUES_AT_ONCE = 1 << 18
_MOST_MASKS, _MOST_MASK_BYTES, _LONGEST_KEPT_FILTER = 64, 8 << 20, 1 << 16
_ROUNDING = 1e-12  # of a score


def _mask_of(txn: Transaction, view: View, where: Filter) -> np.ndarray:
    """Not to be changed. The same few filters tend to boost many searches, so the latest are remembered."""
    size = max(1, min(_MOST_MASKS, _MOST_MASK_BYTES // (view.slot_limit + 1)))
    masks: Cache[str, np.ndarray] = view.remember("boosted rows", lambda: Cache(size))
    key = repr(where)
    mask = masks.get(key)
    if mask is None:
        mask = scope.matches(txn, view, where).mask
        if len(key) <= _LONGEST_KEPT_FILTER:
            masks.put(key, mask)
    return mask


def column_of(txn: Transaction, view: View, term: Term) -> Column:
    if term.where is None:
        return points_of(txn, view, term.field, term.reading)
    return _mask_of(txn, view, term.where)


def _values(term: Term, column: Column, slots: np.ndarray) -> np.ndarray:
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


class Formula:
    """The score of requests of one shape."""

    def __init__(self, head: Head, request: Request) -> None:
        self.spaces = [
            (MatrixRetriever if head.spaces[name].multi else VectorRetriever)(head, name, request)
            for name in request.vectors
        ]
        self.has_matrices = any(head.spaces[name].multi for name in request.vectors)
        self.text = None if request.texts is None else TextRetriever(request)
        self.retrievers: list[Retriever[Any]] = [*self.spaces, self.text] if self.text else [*self.spaces]
        self.weights = [request.weights.get(name, 1.0) for name in request.vectors]
        self._text_weight = (request.text_weight or TEXT_WEIGHT) if request.is_hybrid else None
        # With one space and a text, or a text alone, a row must have a vector or a word to be a hit.
        self.needs_either = self.text is not None and len(self.spaces) < 2
        # What a row gets from each space where it has no vector; minus infinity if it is then no hit.
        self.absent = [
            0.0 if self.needs_either or (len(self.spaces) > 1 and space.metric.is_product) else -math.inf
            for space in self.spaces
        ]
        # Whether a boost with "times" divides a score below 0, which is minus a distance.
        self.divides = self.text is None and any(space.metric is METRICS["l2"] for space in self.spaces)
        self._usual_shares = None if self.text else self.space_shares((), 1.0)

    def space_shares(self, vectors: Sequence[Any], factor: float) -> list[Share]:
        """Each space's score, or beside a text its similarity, times its weight."""
        shares = []
        for place, space in enumerate(self.spaces):
            weight = factor * self.weights[place]
            if self._text_weight is None:
                shares.append(space.metric.score(weight))
            else:
                shares.append(space.similarity(vectors[place], weight * (1 - self._text_weight)))
        return shares

    def shares(self, request: Request, number: int, queries: Sequence[Any]) -> list[Share]:
        """For one of the request's queries, which is given as each retriever takes it."""
        if self._usual_shares and request.factors is None:
            return self._usual_shares
        shares = self.space_shares(queries, 1.0 if request.factors is None else request.factors[number])
        if self.text is not None:
            weight = self._text_weight
            shares.append(_BM25 if weight is None else self.text.similarity(queries[-1], weight))
        return shares

    def bounds(self, request: Request) -> tuple[float, float]:
        """The least score and the greatest distance of a hit."""
        if request.min_score == -math.inf and request.max_distance == math.inf:
            return -math.inf, math.inf
        if not self.retrievers:  # with boosts alone, `min_score` stands for both bounds
            return -widened(-request.min_score, 0), math.inf
        first = self.retrievers[0]
        return -widened(-request.min_score, 0), widened(request.max_distance / first.unit, first.best_score)


class Scorer:
    """The whole score of given rows, for one of a request's queries, which is checked."""

    def __init__(
        self,
        formula: Formula,
        txn: Transaction,
        view: View,
        request: Request,
        number: int,
        queries: Sequence[Any],
    ) -> None:
        self._formula, self._txn, self._view, self._request = formula, txn, view, request
        self._queries, self._shares = queries, formula.shares(request, number, queries)
        self._columns = [column_of(txn, view, term) for term in request.boost]
        self._examples = request.examples[number] if request.examples else None

    def best(self, slots: np.ndarray, k: int, known: Mapping[int, np.ndarray] = {}) -> bytes:
        """The best k of some sorted, live slots, as packed hits. `known` is as for `scores`."""
        txn, view = self._txn, self._view
        details, scores, are_hits = map(np.concatenate, zip(*self._in_pages(slots, known), strict=True))
        best = Candidates(slots[are_hits], -scores[are_hits]).best(txn, view, k)
        return best.fetch(txn, view) + details[slots.searchsorted(best.slots)].tobytes()

    def scores(self, slots: np.ndarray, known: Mapping[int, np.ndarray] = {}) -> np.ndarray:
        """Of some live slots; minus infinity for no hit. `known` has distances in some spaces, by place."""
        pages = [np.where(are_hits, scores, -np.inf) for _, scores, are_hits in self._in_pages(slots, known)]
        return np.concatenate(pages)

    def hits_among(self, slots: np.ndarray) -> np.ndarray:
        """Those of some live slots that could be hits."""
        return slots[np.concatenate([are_hits for _, _, are_hits in self._in_pages(slots)])]

    def as_hits(self, slots: np.ndarray, with_details: bool) -> bytes:
        """Some live slots as packed hits, even those that no search would find."""
        details, scores, _ = map(np.concatenate, zip(*self._in_pages(slots), strict=True))
        hits = Candidates(slots, -scores if with_details else details[:, 0]).fetch(self._txn, self._view)
        return hits + details.tobytes() if with_details else hits

    def _in_pages(
        self, slots: np.ndarray, known: Mapping[int, np.ndarray] = {}
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        txn, view, text = self._txn, self._view, self._formula.text
        bm25 = None if text is None else -text.distances(txn, view, self._queries[-1], slots)
        values_a_row = sum(map(len, self._queries[: len(self._formula.spaces)])) + len(self._columns) + 8
        values_a_row += len(self._examples.weights) if self._examples else 0
        step = max(64, _VALUES_AT_ONCE // values_a_row)
        for start in range(0, len(slots) or 1, step):
            page = slice(start, start + step)
            given = {place: distances[page] for place, distances in known.items()}
            yield self._details(slots[page], None if bm25 is None else bm25[page], given)

    def _details(
        self, slots: np.ndarray, bm25: np.ndarray | None, known: Mapping[int, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' details as in packed hits, their scores, and which could be hits."""
        formula, request, is_out = self._formula, self._request, np.zeros(len(slots), bool)
        if self._examples:
            distances, shares, is_out = self._by_best_example(self._examples, slots)
        else:
            spaces = zip(formula.spaces, self._queries, strict=False)
            distances = [
                known[place] if place in known else space.distances(self._txn, self._view, query, slots)
                for place, (space, query) in enumerate(spaces)
            ]
            shares = self._shares
        parts = []
        for own, share, absent in zip(distances, shares, formula.absent, strict=False):
            has_vector = own < np.inf
            parts.append(np.where(has_vector, share.at(np.where(has_vector, own, 0)), absent))
        if bm25 is not None:
            if formula.needs_either:
                is_out |= (bm25 == 0) & (distances[0] == np.inf if distances else True)
            distances.append(-bm25)
            parts.append(self._shares[-1].gain * bm25)
        scores = sum(parts[1:], parts[0]) if parts else np.zeros(len(slots))
        for term, column in zip(request.boost, self._columns, strict=True):
            gain = term.weight * _values(term, column, slots)
            if term.multiplies:
                gain = gains_by_factor(scores, gain, formula.divides)
            parts.append(gain)
            scores = scores + gain
        distance, (min_score, max_distance) = distances[0] if distances else -scores, formula.bounds(request)
        is_out |= (scores == -np.inf) | (scores < min_score) | (distance > max_distance)
        return np.column_stack([distance, *parts]), scores, ~is_out

    def _by_best_example(
        self, examples: Examples, slots: np.ndarray
    ) -> tuple[list[np.ndarray], list[Share], np.ndarray]:
        """For each space, the rows' distances to their best liked examples, and those examples' shares.

        Also which rows are closer to an unliked example than to every liked one.
        """
        formula, txn, liked = self._formula, self._txn, len(examples.weights)
        vectors = [examples.vectors[space.name] for space in formula.spaces]
        each_example = [
            formula.space_shares([own[number] for own in vectors], weight)
            for number, weight in enumerate(examples.weights.tolist())
        ]
        tables = np.array(each_example).transpose(1, 2, 0)  # by space: bases, gains and whether squared
        closeness, merits = np.zeros((len(slots), len(vectors[0]))), np.zeros((len(slots), liked))
        stored = []
        for space, weight, own, table in zip(formula.spaces, formula.weights, vectors, tables, strict=True):
            has = space.space(self._view).has(txn, slots)
            rows = space.space(self._view).read(txn, slots[has])
            matrix = space.metric.distance_matrix(rows.astype(np.float64), own.astype(np.float64))
            closeness[has] += weight * (space.best_score - matrix)
            merits[has] += Share(table[0], table[1], table[2, 0]).at(matrix[:, :liked])
            stored.append((has, rows))
        chosen, distances = merits.argmax(axis=1), []
        for space, own, (has, rows) in zip(formula.spaces, vectors, stored, strict=True):
            distances.append(np.full(len(slots), np.inf))
            distances[-1][has] = space.metric.distances(rows, own[chosen[has]])
        shares = [Share(table[0, chosen], table[1, chosen], table[2, 0]) for table in tables]
        lead = closeness[:, liked:].max(axis=1, initial=-np.inf) - closeness[:, :liked].max(axis=1)
        return distances, shares, lead > _ROUNDING * np.abs(closeness).max(axis=1)
