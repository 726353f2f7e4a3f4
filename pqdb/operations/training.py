"""The calls that train, tune and shrink a space's index."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.ivfpq.training import policy
from pqdb.indexes.ivfpq.training.trainer import Trainer
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.indexes.maxsim import fitting
from pqdb.indexes.maxsim import state as maxsim
from pqdb.indexes.maxsim.trainer import Trainer as MatrixTrainer
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.inputs import options
from pqdb.query.local import Local
from pqdb.query.source import require_one_vector, require_vectors
from pqdb.rows.access import Place
from pqdb.rows.head import Shape, VectorBlocks
from pqdb.rows.index import Progress
from pqdb.rows.view import SpaceView

_MOST_TUNING_QUERIES, _FEWEST_TUNING_QUERIES = 5000, 20
Tasks = dict[str, Callable[[Any], None]]  # by space; each takes the space's trainer


def trainer_of(place: Place, space: VectorBlocks, progress: Progress | None) -> Trainer | MatrixTrainer:
    return (MatrixTrainer if space.multi else Trainer)(place, space.owner, progress)


def _can_be_indexed(shape: Shape) -> bool:
    return maxsim.can_be_indexed(shape) if shape.multi else shape.measure.can_be_indexed


def _has_enough(space: SpaceView) -> bool:
    if space.blocks.multi:
        return MatrixView(space).state.vectors >= fitting.FEWEST_SAMPLES
    return not space.form.is_dropped and space.count >= policy.fewest_rows(IndexView(space).settings)


def train(local: Local, space: Any) -> Tasks:
    """Of several spaces, all that can be trained unless one is named."""
    asked = (
        list(local.spaces) if space is None and local.spaces else [options.space_name(local.spaces, space)]
    )
    indexed = [name for name in asked if _can_be_indexed(local.spaces[name])]  # others are searched exactly
    names = [name for name in indexed if _has_enough(local.space(name))] or indexed[:1]
    for name in names:
        require_vectors(local, name, "train()")
    return dict.fromkeys(names, methodcaller("train"))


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
    name = _not_of_hashes(local, space, "drop_vectors()")
    require_one_vector(local, name, "drop_vectors()")
    return {name: Trainer.drop_vectors}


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
