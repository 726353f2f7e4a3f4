"""A filter on one view: the columns answer most of it, and the text index the conditions on words."""

from pqdb.indexes.columns import matching
from pqdb.indexes.columns.conditions import Condition
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.text.matching import rows_with
from pqdb.indexes.text.view import corpus_of
from pqdb.rows.selection import Selection
from pqdb.values.filters import Filter, Words


def _with_words(context: Context, words: Words) -> Selection:
    txn, view, columns = context
    return Selection(view, mask=rows_with(txn, corpus_of(txn, view), words, columns.size))


def condition(context: Context, where: Filter, among: Selection | None = None) -> Condition:
    """The rows that meet the filter, and are among some if those are given."""
    return matching.condition(context, where, _with_words, among)
