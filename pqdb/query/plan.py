"""Plans. A request's shape decides how its rows are ranked, so that is worked out once and kept."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pqdb.indexes.text.spans import Wording
from pqdb.indexes.text.view import language_of
from pqdb.query import scope
from pqdb.query.found import BM25, Found, Layout, Ranking
from pqdb.query.hybrid.fusion import Fusion
from pqdb.query.request import Request
from pqdb.query.retrievers.base import Ranker
from pqdb.query.score.engine import WeightedSum
from pqdb.query.score.examples import BestExample
from pqdb.query.score.formula import Formula
from pqdb.query.score.staged import Staged
from pqdb.rows import packed
from pqdb.rows.head import Head, Shape
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_TEXTS_AT_ONCE = 512  # each is held as its lists in the index while it is searched


def layout_of(spaces: Mapping[str, Shape], request: Request, language: str | None = None) -> Layout:
    """A part is named after its space or field, or is `text` or `where`. A repeated name gets a number."""
    names = list(request.vectors)
    metric, bit_count = (spaces[names[0]].metric, spaces[names[0]].bit_count) if names else (BM25, 0)
    others = [] if request.texts is None else ["text"]
    for wanted in others + [term.field or "where" for term in request.boost]:
        name, number = wanted, 1
        while name in names:
            name, number = f"{wanted} {number + 1}", number + 1
        names.append(name)
    wording = None if request.texts is None else Wording(language, request.prefix, request.typos)
    return Layout(metric, tuple(names), request.fields, bit_count, wording=wording)


def _ranker_for(formula: Formula, request: Request) -> Ranker:
    """The simplest that can work out the request's score."""
    if request.examples is not None:
        return BestExample(formula, _rank_batch)
    if not request.boost:
        if len(formula.retrievers) == 1 and formula.weights in ([], [1]) and request.factors is None:
            return formula.retrievers[0]
        if (
            request.is_hybrid
            and len(formula.spaces) == 1
            and formula.weights[0] > 0
            and not formula.has_matrices
        ):
            return Fusion(formula)
    return Staged(formula) if formula.has_matrices else WeightedSum(formula)


class Plan:
    """For all requests of one `Request.shape` and the same spaces, on the views of one head."""

    def __init__(self, head: Head, request: Request) -> None:
        self.formula = formula = Formula(head, request)
        self.layout = layout_of(head.spaces, request, language_of(head))
        self.ranker = _ranker_for(formula, request)
        self.reads_fields = bool(request.boost) or request.texts is not None
        self.dims = [(head.spaces[name].dim,) for name in request.vectors]  # the shape of each query vector
        self._text, self._lazy_hits = formula.text, request.k if self.ranker.tests_rows_lazily else 0

    def rank_one(
        self, txn: Transaction, view: View, request: Request, vectors: Sequence[np.ndarray]
    ) -> Ranking:
        """Select the rows that one query may find, and rank them. `vectors` stand for the request's own."""
        queries = vectors if self._text is None else [*vectors, *self._text.queries(txn, view, request)]
        selected = scope.select(txn, view, request, self._lazy_hits)
        return self.ranker.rank(txn, view, request, queries, selected)


def plan_for(view: View, request: Request) -> Plan:
    key = request.shape(), tuple(request.vectors)
    return view.plans.get(key) or view.plans.put(key, Plan(view.head, request))


def _rank_batch(txn: Transaction, view: View, request: Request, selected: Scope) -> Found:
    return plan_for(view, request).ranker.rank_batch(txn, view, request, selected)


def rank(txn: Transaction, view: View, request: Request) -> Found:
    """Each query's best k rows by the whole score."""
    count = request.queries
    if request.where_each is None and request.exclude_each is None and count == 1:
        vectors = [rows[0] for rows in request.vectors.values()]
        hits, more, steps = plan_for(view, request).rank_one(txn, view, request, vectors)
        return Found([hits], [more], steps)
    if request.where_each is None and count <= _batch_size(request):
        return _rank_batch(txn, view, request, scope.select(txn, view, request))
    found = Found([packed.EMPTY] * count, [False] * count)
    for numbers in _batches(request):
        own = request.only(numbers).but(where=request.filter_of(numbers[0]), where_each=None)
        found.put(numbers, rank(txn, view, own))
    return found


def _batch_size(request: Request) -> int:
    if request.texts is None:
        return request.queries
    # With `match_all` each text has rows of its own to choose from, and near words have lists in memory.
    return 1 if request.match_all or request.prefix or request.typos else _TEXTS_AT_ONCE


def _batches(request: Request) -> Iterator[list[int]]:
    """The numbers of queries that are ranked together: those that share a filter, or so many texts."""
    if request.where_each is None:
        size = _batch_size(request)
        for start in range(0, request.queries, size):
            yield list(range(start, min(start + size, request.queries)))
        return
    sharing: dict[int, list[int]] = {}
    for number, where in enumerate(request.where_each):
        sharing.setdefault(id(where), []).append(number)
    yield from sharing.values()
