"""The matches in the order of some fields. The score breaks ties, and then the id."""

from collections.abc import Sequence

from pqdb.indexes.columns import ordering
from pqdb.indexes.columns.conditions import Given
from pqdb.indexes.columns.ordering import SortKey
from pqdb.query import scope
from pqdb.query.found import Found
from pqdb.query.page.matches import matches, queries_of
from pqdb.query.plan import plan_for
from pqdb.query.request import Request
from pqdb.rows import packed
from pqdb.rows.selection import Scope, Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import unpack_metadata
from pqdb.values.paths import value_at


def merge(parts: Sequence[bytes], order: Sequence[SortKey], k: int) -> bytes:
    """The first k of several lists of packed hits."""
    hits = packed.merge(parts, sum(map(packed.count, parts)) or 1)
    rows = list(map(unpack_metadata, packed.metadata(hits)))
    columns = [
        [ordering.sort_value(value_at(row, key.field), key.descending) for row in rows] for key in order
    ]
    return packed.take(hits, ordering.sorted_places(list(range(len(rows))), order, columns)[:k])


def rank(txn: Transaction, view: View, request: Request) -> Found:
    """The fields settle most of the first k rows. The ranker scores those, and picks among the tied rest."""
    found, context, ranker = Found(), scope.context_of(txn, view), plan_for(view, request).ranker
    for number in range(request.queries):
        own = request.one(number)
        rows, queries, parts = matches(txn, view, own), queries_of(txn, view, own), [packed.EMPTY]
        count = min(request.k, rows.count)
        for slots in ordering.first_and_tied(context, request.order, Given(context.columns, rows), count):
            if len(slots):
                hits, _, steps = ranker.rank(txn, view, own, queries, Scope(Selection(view, slots=slots)))
                parts.append(hits)
                found.steps += steps
        found.add(merge(parts, request.order, request.k), rows.count > request.k)
    return found
