"""A search with no options but its effort, with the least Python for each call."""

from typing import Any

import numpy as np

from pqdb import inputs, options
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.search.nearest import prepared
from pqdb.operations import searching
from pqdb.query.local import Local
from pqdb.query.pipeline import need_of
from pqdb.results import Hits
from pqdb.rows.access import view_of
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction

_FLOAT32 = np.dtype(np.float32)
_MOST_REMEMBERED = 256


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
