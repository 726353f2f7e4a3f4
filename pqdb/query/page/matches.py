"""The matches of a search: every row that could be a hit, if k were large enough."""

import math
from typing import Any

import numpy as np

from pqdb.query import scope
from pqdb.query.filtering import text_queries
from pqdb.query.plan import plan_for
from pqdb.query.request import Request
from pqdb.query.score.formula import Formula, Scorer
from pqdb.rows.selection import EVERY_ROW, Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction


def queries_of(txn: Transaction, view: View, request: Request) -> list[Any]:
    """The one query of a request, as each retriever takes it."""
    vectors = [rows[0] for rows in request.vectors.values()]
    return vectors if request.texts is None else [*vectors, *text_queries(txn, view, request)]


def _with_parts(txn: Transaction, view: View, formula: Formula, queries: list[Any], mask: np.ndarray) -> None:
    """Clear the rows that lack a vector which their score needs."""
    for retriever, absent in zip(formula.spaces, formula.absent, strict=True):
        space = retriever.space(view)
        if not space.is_whole and (absent == -math.inf or formula.needs_either):
            has_part = space.present(txn)
            if formula.needs_either:
                has_part[queries[-1].matches(False)] = True
            mask[: len(has_part)] &= has_part


def matches(txn: Transaction, view: View, request: Request) -> Selection:
    """For a request of one query. Under a bound, every row that passes the filter is scored."""
    queries = queries_of(txn, view, request)
    if request.texts is not None and not request.vectors:
        allowed = scope.by_filters(txn, view, request).of_query(0)
        mask = None if allowed is EVERY_ROW else allowed.mask(txn, view)
        found = Selection(view, slots=queries[0].matches(request.match_all, mask))
    else:
        mask = scope.select(txn, view, request).of_query(0).mask(txn, view)
        _with_parts(txn, view, plan_for(view, request).formula, queries, mask)
        found = Selection(view, mask=mask)
    if request.min_score == -math.inf and request.max_distance == math.inf and request.examples is None:
        return found
    scorer = Scorer(plan_for(view, request).formula, txn, view, request, 0, queries)
    return Selection(view, slots=scorer.hits_among(np.sort(found.slots).astype(np.int64)))
