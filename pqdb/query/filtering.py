"""A filter on one view: the columns answer most of it, and the text index the conditions on words."""

from typing import Any

import numpy as np

from pqdb.indexes.columns import matching
from pqdb.indexes.columns.conditions import Condition
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.text import matching as text_matching
from pqdb.indexes.text.corpus import Query
from pqdb.indexes.text.lookup import look_up
from pqdb.indexes.text.view import corpus_of
from pqdb.query.request import Request
from pqdb.rows.selection import Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter, Words


def _rows_with(context: Context, words: Words) -> Selection:
    txn, view, columns = context
    return Selection(view, mask=text_matching.rows_with(txn, corpus_of(txn, view), words, columns.size))


def _values_with(context: Context, words: Words, values: list[Any]) -> np.ndarray:
    return text_matching.values_with(context.txn, corpus_of(context.txn, context.view).scheme, words, values)


_TEXT_INDEX = matching.TextIndex(_rows_with, _values_with)


def condition(context: Context, where: Filter, among: Selection | None = None) -> Condition:
    """The rows that meet the filter, and are among some if those are given."""
    return matching.condition(context, where, _TEXT_INDEX, among)


def text_queries(txn: Transaction, view: View, request: Request) -> list[Query]:
    """The request's texts, looked up in the index."""
    corpus = corpus_of(txn, view)
    queries = [look_up(txn, corpus, text, request.prefix, request.typos) for text in request.texts or ()]
    if request.statistics is not None:
        for query, statistics in zip(queries, request.statistics, strict=True):
            query.adopt(statistics)
    return queries
