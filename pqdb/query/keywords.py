"""Ranking rows by their words."""

import itertools
from collections.abc import Iterator

import numpy as np

from pqdb.indexes.text.corpus import Query
from pqdb.indexes.text.view import corpus_of
from pqdb.kernels.threads import in_chunks
from pqdb.query import scored
from pqdb.query.request import Request
from pqdb.rows.selection import Scope
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_QUERIES_AT_ONCE = 64
_ENTRIES_WORTH_THREADS = 100_000  # a query; under that, threads mostly wait for the interpreter's lock


def queries_of(txn: Transaction, view: View, request: Request) -> Iterator[Query]:
    corpus, texts = corpus_of(txn, view), request.texts or ()
    for number, text in enumerate(texts):
        yield corpus.query(txn, text, request.statistics[number] if request.statistics else None)


def retrieve(query: Query, k: int, scope: Scope, number: int) -> tuple[np.ndarray, np.ndarray]:
    """`Query.best` among the rows that one query of a request may find."""
    allowed, excluded = scope.allowed, None if scope.excluded is None else scope.excluded.row(number)
    if allowed is not None and query.is_quicker_to_score(allowed.count):
        slots = (allowed.slots if excluded is None else np.setdiff1d(allowed.slots, excluded)).astype(
            np.int64
        )
        scores = query.scores(slots)
        least = np.partition(scores, -k)[-k] if len(scores) > k else 0
        chosen = np.flatnonzero(scores >= least if least else scores)
        return slots[chosen], scores[chosen]
    if excluded is None or not len(excluded):
        return query.best(k, None if allowed is None else allowed.mask.view(np.uint8))
    mask = np.ones(query.corpus.slot_limit, np.uint8) if allowed is None else allowed.mask.astype(np.uint8)
    mask[excluded] = 0
    return query.best(k, mask)


def each_best(
    txn: Transaction, view: View, request: Request, scope: Scope, k: int
) -> Iterator[tuple[Query, bytes]]:
    """Each query, with its best k rows as packed hits."""
    queries = queries_of(txn, view, request)
    for start in range(0, request.queries, _QUERIES_AT_ONCE):
        some = list(itertools.islice(queries, _QUERIES_AT_ONCE))
        is_light = sum(query.entries for query in some) < _ENTRIES_WORTH_THREADS * len(some)

        def work(
            place: int, _: int, some: list[Query] = some, start: int = start
        ) -> tuple[np.ndarray, np.ndarray]:
            return retrieve(some[place], k, scope, start + place)

        found = in_chunks(work, len(some), 1, 1 if is_light else request.threads)
        for query, (slots, scores) in zip(some, found, strict=True):
            yield query, scored.best_hits(txn, view, slots, scores, k)
