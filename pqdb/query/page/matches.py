"""The matches of a search: every row that could be a hit, if k were large enough."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.query import scope
from pqdb.query.filtering import text_queries
from pqdb.query.plan import plan_for
from pqdb.query.request import Request
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows.selection import EVERY_ROW, Scope, Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def with_text(txn: Transaction, view: View, request: Request, vectors: Sequence[np.ndarray]) -> Sequence[Any]:
    """One query as each retriever takes it, from its vectors."""
    return vectors if request.texts is None else [*vectors, *text_queries(txn, view, request)]


def queries_of(txn: Transaction, view: View, request: Request) -> Sequence[Any]:
    """The same for the one query of a request."""
    return with_text(txn, view, request, [rows[0] for rows in request.vectors.values()])


def _with_parts(
    txn: Transaction, view: View, formula: Formula, queries: Sequence[Any], mask: np.ndarray
) -> None:
    """Clear the rows that lack a vector which their score needs."""
    for retriever, absent in zip(formula.spaces, formula.absent, strict=True):
        space = retriever.space(view)
        if not space.is_whole and (absent == -math.inf or formula.needs_either):
            has_part = space.present(txn)
            if formula.needs_either:
                has_part[queries[-1].matches(False)] = True
            mask[: len(has_part)] &= has_part


def is_bounded(request: Request) -> bool:
    return request.min_score > -math.inf or request.max_distance < math.inf or request.examples is not None


def _slots_with_words(
    txn: Transaction, view: View, request: Request, words: Any, selected: Scope
) -> np.ndarray:
    if selected is EVERY_ROW:
        return words.matches(False)
    if selected.allowed is None or selected.excluded is not None:
        return words.matches(False, selected.mask(txn, view))
    # With `match_all`, the scope has only rows with all the words.
    return selected.allowed.slots if request.match_all else words.matches(False, selected.allowed.mask)


def _matches_in(
    txn: Transaction, view: View, formula: Formula, request: Request, queries: Sequence[Any], selected: Scope
) -> Selection:
    if formula.text is not None and not formula.spaces:
        found = Selection(view, slots=_slots_with_words(txn, view, request, queries[0], selected))
    else:
        mask = selected.mask(txn, view)
        _with_parts(txn, view, formula, queries, mask)
        found = Selection(view, mask=mask)
    if not is_bounded(request):
        return found
    scorer = Scorer(formula, txn, view, request, 0, queries)
    return Selection(view, slots=scorer.hits_among(np.sort(found.slots).astype(np.int64)))


def matching_slots(
    txn: Transaction, view: View, formula: Formula, request: Request, queries: Sequence[Any], selected: Scope
) -> np.ndarray:
    """int32, for one query whose scope is known."""
    if formula.text is not None and not formula.spaces and not is_bounded(request):
        return _slots_with_words(txn, view, request, queries[0], selected)
    return _matches_in(txn, view, formula, request, queries, selected).slots


def matches(txn: Transaction, view: View, request: Request) -> Selection:
    """For a request of one query. Under a bound, every row that passes the filter is scored."""
    formula, selected = plan_for(view, request).formula, scope.select(txn, view, request).of_query(0)
    return _matches_in(txn, view, formula, request, queries_of(txn, view, request), selected)
