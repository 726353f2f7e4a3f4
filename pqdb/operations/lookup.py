"""A search with no options but its effort, with the least Python for each call."""

from typing import Any

import numpy as np

from pqdb import inputs, options
from pqdb.arrays import whole_number
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search.nearest import prepared
from pqdb.indexes.text.view import corpus_of
from pqdb.operations import searching
from pqdb.query import fusion, scored
from pqdb.query.local import Local
from pqdb.query.pipeline import need_of
from pqdb.results import BM25, Hits
from pqdb.rows.access import view_of
from pqdb.rows.view import SpaceView
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.filters import query_text

_FLOAT32 = np.dtype(np.float32)
_MOST_REMEMBERED, _MOST_HITS = 256, 1 << 31


def look_up(
    txn: Transaction, environment: Environment, name: str, query: Any, asked: tuple[Any, ...]
) -> Hits:
    """`asked` is the space, k, recall, nprobe and candidates.

    They are checked once for each view, and a float32 query by the kernel.
    """
    view = view_of(environment, txn, name)
    lookup = view.lookups.get(asked)
    if lookup is None:
        local, given = (
            Local(txn, view, name),
            dict(zip(("recall", "nprobe", "candidates"), asked[2:], strict=True)),
        )
        space, request = options.space_name(local.spaces, asked[0]), options.request(asked[1], given)
        request.vectors = {space: inputs.query(query, local.spaces[space])}
        local.check(request)
        lookup = prepared(txn, local.space(space), need_of(request))
        if lookup is None:
            return searching.answer(local, request)[0]
        if len(view.lookups) > _MOST_REMEMBERED:
            view.lookups.clear()
        view.lookups[asked] = lookup
    shape = lookup.space
    if type(query) is not np.ndarray or query.dtype is not _FLOAT32 or query.shape != lookup.shape:
        query = inputs.query(query, shape)[0]
    try:
        return Hits(lookup(txn, view, query), shape.metric)
    except InvalidInput:
        inputs.query(query, shape)  # says what is wrong with it
        raise


def look_up_text(txn: Transaction, environment: Environment, name: str, text: Any, k: int) -> Hits:
    view, k = view_of(environment, txn, name), min(k, _MOST_HITS)
    query = corpus_of(txn, view).query(txn, query_text(text, "text"))
    return Hits(scored.best_hits(txn, view, *query.best(k), k), BM25)


def look_up_both(
    txn: Transaction, environment: Environment, name: str, vector: Any, text: Any, asked: tuple[Any, ...]
) -> Hits:
    view, k = view_of(environment, txn, name), min(whole_number(asked[1], "k"), _MOST_HITS)
    query, depth = corpus_of(txn, view).query(txn, query_text(text, "text")), fusion.depth_for(k)
    space = SpaceView(view, view.head.spaces[options.space_name(view.head.spaces, asked[0])])
    if type(vector) is not np.ndarray or vector.dtype is not _FLOAT32 or vector.shape != (space.dim,):
        vector = inputs.query(vector, space.blocks)[0]
    by_vector = look_up(txn, environment, name, vector, (asked[0], depth, *asked[2:]))._packed
    by_text = scored.best_hits(txn, view, *query.best(depth), depth)
    return Hits(fusion.fused(txn, space, vector, query, by_vector, by_text, k)[0], space.metric)
