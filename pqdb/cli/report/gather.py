"""The measurements that a report shows."""

import itertools
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

import pqdb
from pqdb.formats.batches import Progress
from pqdb.formats.values import id_text, to_json
from pqdb.inputs.options import space_name
from pqdb.values.forms import FORMS
from pqdb.values.metrics import METRICS

_MAX_POINTS, _MAX_SAMPLE_VALUES, _QUERY_TARGETS = 2000, 1 << 23, (0.8, 0.9, 0.95, 0.99)
_MAX_GROUPS, _LONGEST_TEXT = 8, 60
_KEPT_FIELDS, _FIELDS_IN_A_LABEL = 32, 3
_TRIAL_AXES, _AXIS_ITERATIONS = 8, 12  # more axes than the two that are wanted converge sooner


@dataclass
class Map:
    points: np.ndarray  # (rows, 2), along the sample's two principal axes
    explained: float  # their share of its variance
    labels: list[str]
    field: str | None
    groups: list[str | None]  # each point's value of the field, if that is among the commonest


@dataclass
class Findings:
    """Of one space."""

    info: pqdb.Info
    health: pqdb.Health
    curve: dict[float, pqdb.Evaluation]  # by recall target; empty without an index or vectors
    map: Map | None


@dataclass
class Report:
    info: pqdb.Info
    disk: dict[str, int]
    spaces: list[Findings]


def report(rows: pqdb.Collection, space: str | None, color_by: str | None, progress: Progress) -> Report:
    info = rows.info()
    names = info.spaces if space is None else [space_name(info.spaces, space)]
    spaces = [_findings(rows, info.spaces[name], color_by, progress) for name in names]
    return Report(info, (spaces[0].health if spaces else rows.health()).disk, spaces)


def _findings(rows: pqdb.Collection, info: pqdb.Info, color_by: str | None, progress: Progress) -> Findings:
    health, curve = rows.health(space=info.name), {}
    sample = _sample(rows, info, color_by, progress)
    if sample and color_by is not None and not any(color_by in each.metadata for each in sample):
        raise pqdb.InvalidInput(f"no sampled row has a field {color_by!r} to colour by")
    if info.trained and not FORMS[info.keep].is_dropped and info.count > 1:
        targets = sorted({*_QUERY_TARGETS, info.target_recall})
        for done, target in enumerate(targets):
            progress("measuring recall", done, len(targets))
            curve[target] = rows.evaluate(recall=target, space=info.name)
    return Findings(info, health, curve, _map(sample, info.metric, color_by) if sample else None)


def _short(value: Any) -> str:
    value = value[0] if isinstance(value, list) and value else value
    text = value if isinstance(value, str) else to_json(value)
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 1] + "\N{HORIZONTAL ELLIPSIS}"


def _sample(
    rows: pqdb.Collection, info: pqdb.Info, field: str | None, progress: Progress
) -> list[pqdb.Record]:
    """A uniform sample, with its metadata cut down to short texts."""
    size = min(info.count, _MAX_POINTS, _MAX_SAMPLE_VALUES // info.dim)
    chosen = np.zeros(info.count, bool)
    chosen[np.random.default_rng(0).choice(info.count, size, replace=False)] = True
    sample: list[pqdb.Record] = []
    having = (each for each in rows.scan() if info.name in each.vectors)
    for record in itertools.compress(having, chosen):
        id, vector, metadata = record.id, record.vectors[info.name], record.metadata
        names = list(itertools.islice(metadata, _KEPT_FIELDS))
        if field in metadata:
            names.append(field)
        vector = vector.mean(axis=0) if info.multi else vector.copy()
        sample.append(pqdb.Record(id, vector, {name: _short(metadata[name]) for name in names}))
        progress("sampling", len(sample), size)
    return sample


def _principal_plane(vectors: np.ndarray) -> tuple[np.ndarray, float]:
    centred = vectors - vectors.mean(axis=0)
    centred /= np.abs(centred).max() or 1
    axes = np.random.default_rng(0).normal(size=(centred.shape[1], _TRIAL_AXES))
    for _ in range(_AXIS_ITERATIONS):  # subspace iteration: a full decomposition is slow in many dimensions
        axes = np.linalg.qr(centred.T @ (centred @ axes))[0]
    left, sizes, _ = np.linalg.svd(centred @ axes, full_matrices=False)
    points = np.zeros((len(vectors), 2))
    points[:, : len(sizes)] = (left * sizes)[:, :2]
    total = float((centred**2).sum())
    return points, float((points**2).sum()) / total if total else 1.0


def _field_to_color_by(sample: list[pqdb.Record]) -> str | None:
    """The field whose few commonest values cover the most rows, and most evenly."""
    cover = {}
    for name, _ in Counter(name for each in sample for name in each.metadata).most_common(_KEPT_FIELDS):
        values = Counter(each.metadata[name] for each in sample if name in each.metadata)
        counts = [count for _, count in values.most_common(_MAX_GROUPS)]
        if len(counts) > 1 and counts[0] > 1 and 2 * sum(counts) >= len(sample):
            cover[name] = sum(counts), sum(counts[1:])
    return max(cover, key=cover.__getitem__, default=None)


def _label(record: pqdb.Record) -> str:
    fields = itertools.islice(record.metadata.items(), _FIELDS_IN_A_LABEL)
    return "\n".join([_short(id_text(record.id)), *(f"{_short(name)}: {text}" for name, text in fields)])


def _map(sample: list[pqdb.Record], metric: str, field: str | None) -> Map:
    vectors = np.array([each.vector for each in sample], np.float64)
    if metric == "hamming":
        vectors = np.unpackbits(vectors.astype(np.uint8), axis=1).astype(np.float64)
    if METRICS[metric].normalises:
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-300)
    field = _field_to_color_by(sample) if field is None else field
    values = [None if field is None else each.metadata.get(field) for each in sample]
    common = dict(Counter(filter(None, values)).most_common(_MAX_GROUPS))
    labels = list(map(_label, sample))
    return Map(
        *_principal_plane(vectors), labels, field, [each if each in common else None for each in values]
    )
