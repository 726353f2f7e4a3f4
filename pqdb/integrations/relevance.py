"""Distances as relevances from 0 to 1, strictly in rank order, whatever the vectors' lengths."""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from pqdb.integrations.deferred import DeferredCollection
from pqdb.values.forms import FORMS

_SAMPLED_ROWS = 32
_UNIT_TOLERANCE = 0.02  # models that normalise in half precision miss 1 by less
_MARGIN = 1e-7  # room beside 0 and 1 in which the cosines beyond them keep their order


def _of_unit_vectors(metric: str, distance: float) -> float:
    cosine = {"cosine": 1 - distance, "dot": -distance, "l2": 1 - distance * distance / 2}[metric]
    if cosine < _MARGIN:
        return _MARGIN / (1 + _MARGIN - cosine)
    if metric == "dot" and cosine > 1 - _MARGIN:
        return 1 - _MARGIN / (cosine + _MARGIN)
    return min(cosine, 1.0)


def _of_any_vectors(metric: str, length: float, distance: float) -> float:
    """Measured in the query's length, so that scaling every vector changes nothing."""
    if metric == "l2":
        return 1 / (1 + distance / length)
    product = -distance / length**2
    return 1 - 0.5 / (1 + product) if product > 0 else 0.5 / (1 - product)


def of_score(score: float) -> float:
    """For a score of several parts, which is about 0 to 1 in a hybrid search without boosts."""
    return _of_unit_vectors("dot", -score)


def relevance(rows: DeferredCollection, length: float = 1.0) -> Callable[[float], float]:
    """The function for a query of this length. It does not depend on k or on a filter."""
    if rows.existing() is None or (info := rows.info()).metric == "cosine":
        return functools.partial(_of_unit_vectors, "cosine")
    if info.metric == "hamming":
        return lambda distance: 1 - distance / info.dim
    sample = (
        ()
        if not FORMS[info.keep].has_vectors
        else map(rows.vector_of, itertools.islice(rows.scan(None), _SAMPLED_ROWS))
    )
    lengths = np.array(
        [length, *(np.linalg.norm(each.astype(np.float64)) for each in sample if each is not None)]
    )
    if (abs(lengths - 1) < _UNIT_TOLERANCE).all():
        return functools.partial(_of_unit_vectors, info.metric)
    return functools.partial(_of_any_vectors, info.metric, length or 1.0)
