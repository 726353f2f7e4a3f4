"""The calls that describe a collection: `info`, `health` and `observed`."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.indexes.ivfpq import health as index_health
from pqdb.indexes.ivfpq.search import audit, nearest
from pqdb.indexes.ivfpq.training.ceiling import recall_and_ceiling
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.indexes.maxsim import health as matrix_health
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.inputs import options
from pqdb.inputs.models import StoredModel, stored_models
from pqdb.kernels import cpu
from pqdb.operations.schema import stored_options
from pqdb.query.local import Local
from pqdb.results import summaries
from pqdb.results.records import Health, Info, Observation
from pqdb.store import catalog, folder, keys
from pqdb.store.pages import PAGE_HEADER
from pqdb.values.forms import FORMS
from pqdb.values.metadata import unpack_metadata

_PURPOSES = {
    "vectors": ("vectors", "present", "vector sums", "codec", "matrix"),
    "ids and metadata": ("records", "patch", "id runs", "id chunk", "live"),
    "filter columns": ("column directory", "columns"),
    "codes": ("cell directory", "cells", "delta", "matrix codes"),
    "codebooks and calibration": (
        "model",
        "calibration",
        "queries",
        "training",
        "matrix model",
        "matrix queries",
    ),
    "recent writes": ("tip", "tail", "head", "part"),
}


def _file_bytes(local: Local) -> int:
    return folder.data_bytes(local.txn.file)


def _space_info(local: Local, name: str) -> Info:
    space = local.space(name)
    state, is_multi = local.view.head.vector_index(space.blocks.owner), space.blocks.multi
    if is_multi:
        recall, ceiling = matrix_health.recall_and_ceiling(local.txn, MatrixView(space))
    else:
        recall, ceiling = recall_and_ceiling(local.txn, IndexView(space))
    figures = state.figures if state.model else vars(state)
    figures = figures | getattr(state, "dropped", {})
    return Info(
        name=name,
        count=space.count,
        dim=space.blocks.given_dim,
        metric=space.metric,
        keep=space.form.shown_name,
        auto_train=state.auto_train,
        target_recall=state.recall,
        trained=bool(state.model),
        trainings=state.training_count,
        subspaces=figures["subspaces"],
        bits=figures["bits"],
        nlist=figures["nlist"],
        recall=recall,
        ceiling=ceiling,
        compress=space.blocks.compress,
        code_bytes=figures.get("code_bytes"),
        rate=figures["subspaces"] * figures["bits"] / space.dim if state.model else None,
        distortion=figures.get("distortion"),
        disk_bytes=_file_bytes(local),
        simd=cpu.simd(),
        multi=is_multi,
        vectors=matrix_health.vector_count(local.txn, MatrixView(space)) if is_multi else space.count,
        model=(local.view.head.spaces[name].model or {}).get("name"),
    )


def audits(local: Local, space: Any) -> tuple[list[audit.Check], int]:
    """The latest checks of this process's searches, and how many there were. By default of all spaces."""
    names = local.spaces if space is None else [options.space_name(local.spaces, space)]
    indexes = [IndexView(local.space(name)) for name in names if not local.spaces[name].multi]
    checks = [check for index in indexes for check in nearest.checks_of(local.txn, index)]
    return checks, sum(audit.audit_of(index).audited for index in indexes)


def observation(parts: Sequence[tuple[list[audit.Check], int]]) -> Observation:
    """From the `audits` of one collection, or of each shard."""
    if checks := [check for some, _ in parts for check in some]:
        return Observation(*audit.interval(checks), sum(count for _, count in parts))
    return Observation(None, 0.0, 1.0, 0)


def info(local: Local) -> Info:
    spaces = {name: _space_info(local, name) for name in local.spaces}
    if (main := options.main_space(spaces)) is not None:
        fields = vars(spaces[main])
    else:
        fields = dict.fromkeys(field.name for field in dataclasses.fields(Info)) | {
            "trained": any(each.trained for each in spaces.values()),
            "trainings": sum(each.trainings for each in spaces.values()),
            "vectors": sum(each.vectors for each in spaces.values()),
            "recall": min((each.recall for each in spaces.values()), default=1.0),
            "ceiling": min((each.ceiling for each in spaces.values()), default=1.0),
            "disk_bytes": _file_bytes(local),
            "simd": cpu.simd(),
        }
    text = local.view.head.index("text")
    fields = fields | {"text": dict(text.weights) if text else {}, "language": text and text.language}
    fields["expires"] = local.view.head.expires
    return dataclasses.replace(Info(**fields), name=local.name, count=local.view.count, spaces=spaces)


def _as_given(stored: dict[str, Any], model: StoredModel | None) -> options.Space:
    if not FORMS[stored["keep"]].can_be_chosen:
        stored["keep"] = "float32"
    return options.Space(model=model, **stored)


def definition(local: Local) -> dict[str, Any]:
    """The options with which `create_collection` makes a collection like this one."""
    head, text = local.view.head, local.view.head.index("text")
    models = stored_models(head.spaces)
    spaces = {
        name: _as_given(stored_options(head, space), models.get(name)) for name, space in head.spaces.items()
    }
    words = {"text": dict(text.weights), "language": text.language} if text else {}
    return (
        {"auto_train": True}
        | head.defaults
        | {"spaces": spaces or None, "metadata": unpack_metadata(head.metadata)}
        | words
        | ({} if head.expires is None else {"expires": head.expires})
    )


def automatic_training(definition: dict[str, Any]) -> set[bool]:
    """Its values over a collection and its spaces, all of which `configure` sets at once."""
    spaces = (definition.get("spaces") or {}).values()
    return {
        definition.get("auto_train", True),
        *(own.auto_train for own in spaces if own.auto_train is not None),
    }


def outline(local: Local) -> str:
    text = local.view.head.index("text")
    return summaries.outline(local.view.count, local.spaces, list(text.weights) if text else [])


def _disk_use(local: Local) -> dict[str, int]:
    txn, head = local.txn, local.view.head
    purposes = {kind: purpose for purpose, kinds in _PURPOSES.items() for kind in kinds}
    of_index = {index.owner: f"{index.kind} index" for index in head.indexes}
    own = {head.number, *catalog.parts(txn, head.number)}
    used = Counter(dict.fromkeys([*_PURPOSES, "other collections"], 0))
    for owner in own:
        for key, size in txn.sizes_between(keys.key(owner, 0), keys.key(owner + 1, 0)):
            size += PAGE_HEADER
            size += -size % txn.page_size if size > txn.page_size // 2 else 0
            used[purposes.get(keys.KIND_NAMES.get(keys.split(key)[1], "")) or of_index.get(owner, "")] += size
    if catalog.count(txn) > 1:
        used["other collections"] = max(0, txn.used_bytes() - used.total())
    return {**used, "free and overhead": max(0, _file_bytes(local) - used.total())}


def health(local: Local, space: Any) -> Health:
    if space is None and options.main_space(local.spaces) is None:
        return Health([], np.zeros(0, np.int64), np.zeros((0, 0), np.int64), _disk_use(local))
    own = local.space(options.space_name(local.spaces, space))
    if own.blocks.multi:
        matrices = MatrixView(own)
        return Health(
            matrix_health.trainings(matrices), *matrix_health.code_use(local.txn, matrices), _disk_use(local)
        )
    index = IndexView(own)
    trainings = index_health.trainings(local.txn, index.state)
    return Health(trainings, *index_health.code_use(local.txn, index), _disk_use(local))
