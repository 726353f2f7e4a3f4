"""The calls that train, tune and shrink a space's index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.training import policy
from pqdb.indexes.ivfpq.training.trainer import Trainer
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.inputs import options
from pqdb.query.local import Local
from pqdb.query.source import require_vectors

_MOST_TUNING_QUERIES, _FEWEST_TUNING_QUERIES = 5000, 20
Tasks = dict[str, Callable[[Trainer], None]]  # by space


def train(local: Local, space: Any) -> Tasks:
    """Of several spaces, all that can be trained unless one is named."""
    indexes = {name: IndexView(local.space(name)) for name in local.spaces if space is None}
    if any(local.spaces[name].bit_count for name in indexes or [options.space_name(local.spaces, space)]):
        indexes = {name: index for name, index in indexes.items() if not index.settings.bit_count}
        if not indexes:
            return {}  # hashes are always searched exactly
    ready = [
        name
        for name, index in indexes.items()
        if index.space.form.has_vectors and index.count >= policy.fewest_rows(index.settings)
    ]
    names = ready or list(indexes)[:1] or [options.space_name(local.spaces, space)]
    require_vectors(local, names[0], "train()")
    return dict.fromkeys(names, Trainer.train)


def tune(local: Local, space: Any, queries: Any, recall: Any) -> Tasks:
    name, target = (
        options.space_name(local.spaces, space),
        None if recall is None else options.recall_target(recall),
    )
    rows = inputs.vectors(queries, local.spaces[name], "queries")
    if len(rows) < _FEWEST_TUNING_QUERIES:
        raise InvalidInput(
            f"tune needs at least {_FEWEST_TUNING_QUERIES} queries, got {len(rows)}; 1,000 do well"
        )
    require_vectors(local, name, "tune()")
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_TUNING_QUERIES)).astype(np.int64)]
    return {name: lambda trainer: trainer.tune(rows, target)}


def _not_of_hashes(local: Local, space: Any, call: str) -> str:
    name = options.space_name(local.spaces, space)
    if local.spaces[name].bit_count:
        raise InvalidInput(f'{call} does not apply to metric="hamming", whose rows are packed bits already')
    return name


def drop_vectors(local: Local, space: Any) -> Tasks:
    return {_not_of_hashes(local, space, "drop_vectors()"): Trainer.drop_vectors}


def compress(local: Local, space: Any, times: Any) -> Tasks:
    factor, name = options.compression(times, "times"), _not_of_hashes(local, space, "compress()")
    require_vectors(local, name, "compress()")
    shape = local.spaces[name]
    if shape.is_compressed and shape.compress and factor < shape.compress:
        raise InvalidInput(
            f"the rows are compressed {shape.compress:g} times already, and what they lost is gone",
            advice="write the original vectors to a new space or collection",
        )
    return {name: lambda trainer: trainer.compress(factor)}
