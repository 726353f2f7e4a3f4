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


def drop_vectors(local: Local, space: Any) -> Tasks:
    return {options.space_name(local.spaces, space): Trainer.drop_vectors}
