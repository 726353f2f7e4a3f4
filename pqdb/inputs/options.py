"""Checking the options of collections and of searches, once."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import numpy as np

from pqdb import types
from pqdb.errors import InvalidInput
from pqdb.indexes.maxsim import state as maxsim
from pqdb.inputs import page
from pqdb.inputs.arguments import collection_name, field_name, flag, wanted_fields
from pqdb.inputs.ids import own_ids
from pqdb.inputs.models import Model, StoredModel, model_of
from pqdb.quantize.product import checked_bits
from pqdb.query import cursor
from pqdb.query.request import Request, widened
from pqdb.rows.cache import Cache
from pqdb.rows.head import DEFAULT_SPACE, main_space
from pqdb.values import boosts, filters
from pqdb.values.arrays import MOST_DIMENSIONS, describe, is_column, real_number, whole_number
from pqdb.values.forms import FORMS
from pqdb.values.metrics import METRICS, Hamming, Metric
from pqdb.values.scalars import plain_scalar

MOST_CELLS, MOST_SPACES = 1 << 20, 256
_MOST_HITS = 1 << 31  # more than a collection has rows
_MATCHES = {"any": "any", "all": "all"}
_METRICS = {alias: name for name, metric in METRICS.items() for alias in (name, *metric.aliases)}
_FORMS = {name: name for name, form in FORMS.items() if form.can_be_chosen}
_LEAST_COMPRESSION, _MOST_COMPRESSION = 2, 32
_NOT_OF_AN_INDEX = "dim", "model", "multi"
_NOT_FOR_HASHES = "keep", "compress", "subspaces", "bits", "nlist"


def recall_target(recall: Any) -> float:
    if real_number(recall, "recall", 0, 1) == 0:
        raise InvalidInput("recall must be above 0 and at most 1, got 0")
    return float(recall)


def _choice(value: Any, name: str, choices: Mapping[str, str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"{name} must be one of {', '.join(choices)}, got {describe(value)}")
    return choices[value]


def metric_name(value: Any) -> str:
    return _choice(value, "metric", _METRICS)


def compression(times: Any, name: str = "compress") -> float:
    factor = real_number(times, name, _LEAST_COMPRESSION, _MOST_COMPRESSION)
    return int(factor) if factor.is_integer() else factor


def index_settings(given: Mapping[str, Any], dim: int = MOST_DIMENSIONS) -> dict[str, Any]:
    """Those of a space's options that are not None, checked."""
    checks: dict[str, Any] = {
        "metric": metric_name,
        "keep": lambda value: _choice(value, "keep", _FORMS),
        "compress": compression,
        "recall": recall_target,
        "subspaces": lambda value: whole_number(value, "subspaces", 1, dim),
        "bits": checked_bits,
        "nlist": lambda value: whole_number(value, "nlist", 1, MOST_CELLS),
        "auto_train": lambda value: flag(value, "auto_train"),
    }
    for name in given.keys() - checks.keys():
        raise InvalidInput(f"unknown option {name!r}; an index takes {', '.join(checks)}")
    return {name: checks[name](value) for name, value in given.items() if value is not None}


def _check_for_matrices(settings: Mapping[str, Any]) -> None:
    if settings.get("metric") == Hamming.name:
        raise InvalidInput('multi=True does not go with metric="hamming"')
    if settings.get("bits") == 4:
        raise InvalidInput("with multi=True, bits must be 8, got 4")
    for name, most in ("subspaces", maxsim.MOST_SUBSPACES), ("nlist", maxsim.MOST_CELLS):
        if settings.get(name, 0) > most:
            raise InvalidInput(f"with multi=True, {name} must be at most {most:,}, got {settings[name]:,}")


def settings(dim: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    dim = whole_number(dim, "dim", 1, MOST_DIMENSIONS)
    checked = index_settings(given, dim)
    if checked.get("metric") == Hamming.name:
        for name in _NOT_FOR_HASHES:
            if name in checked and checked[name] != "uint8":
                raise InvalidInput(f'{name} does not apply to metric="hamming", whose rows are packed bits')
    return {"dim": dim} | checked


@dataclass(frozen=True)
class Space:
    """The length and options of one of a row's vectors, for `create_collection` and `add_space`.

    An option that is None is the collection's own. `Database.create_collection` says more about each.

    Args:
        dim: The length of each vector. Leave it out with `model`.
        model: The embedding model that makes the vectors from the rows' text.
        multi: Whether a row holds a matrix, with a vector for each token or patch. A query is then a matrix
            too, and the score is MaxSim: the sum, over the query's vectors, of the best in the row.
        metric: How vectors are compared.
        keep: The type that vectors are stored as.
        compress: How many times smaller than float32 the vectors and their index are to be.
        recall: The share of the true nearest rows that searches should find on average.
        subspaces: How many parts the index cuts a vector into.
        bits: The size of each part's code, 4 or 8.
        nlist: How many cells the index groups the rows into.
        auto_train: Whether writes train the index when that is due.

    Raises:
        InvalidInput: An option is wrong or past its limit.

    Example:
        >>> films = db.create_collection("films", spaces={"plot": 384, "taste": pqdb.Space(16, metric="dot")})
        >>> films.info().spaces["taste"].metric
        'dot'
    """

    dim: int | None = None
    _: KW_ONLY
    model: types.ModelName | Model | None = None
    multi: bool = False
    metric: types.Metric | None = None
    keep: types.Keep | None = None
    compress: float | None = None
    recall: float | None = None
    subspaces: int | None = None
    bits: types.Bits | None = None
    nlist: int | None = None
    auto_train: bool | None = None

    def __post_init__(self) -> None:
        space_settings(self, {})


def space_settings(space: Any, defaults: Mapping[str, Any]) -> dict[str, Any]:
    """The checked options that are given for a `Space` or a dimension, or else in `defaults`."""
    given = vars(space) if isinstance(space, Space) else {"dim": space}
    own = {name: value for name, value in given.items() if value is not None and name not in _NOT_OF_AN_INDEX}
    if own.get("metric") == Hamming.name:  # the collection's options are then for its other spaces
        defaults = {name: value for name, value in defaults.items() if name not in _NOT_FOR_HASHES}
    if flag(given.get("multi", False), "multi"):
        if given["model"] is not None:
            raise InvalidInput("a model gives one vector a row, so it cannot go with multi=True")
        checked = settings(given["dim"], {**defaults, **own})
        _check_for_matrices(checked)
        return checked | {"multi": True}
    if given.get("model") is not None:
        return _settings_with_model(given["dim"], model_of(given["model"]), {**defaults, **own})
    return settings(given["dim"], {**defaults, **own})


def _settings_with_model(dim: Any, model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """They may lack `dim` until the model has been loaded."""
    if given.get("metric") == Hamming.name:
        raise InvalidInput('a model gives vectors, so it cannot go with metric="hamming"')
    if isinstance(model, StoredModel):
        if dim not in (None, model.dim):
            raise InvalidInput(f"dim is {dim}, but the model {model.name!r} gives {model.dim} dimensions")
        dim = model.dim
    return (index_settings(given) if dim is None else settings(dim, given)) | {"model": model}


def spaces_settings(
    dim: Any, spaces: Any, defaults: Mapping[str, Any], has_text: bool = False, model: Any = None
) -> dict[str, dict[str, Any]]:
    if model is not None:
        if spaces is not None:
            raise InvalidInput("with spaces, each has its own model", advice="pass Space(model=...)")
        return {DEFAULT_SPACE: space_settings(Space(dim, model=model), defaults)}
    if dim is None and spaces is None and has_text:
        return {}
    if dim is not None and spaces is not None:
        raise InvalidInput("pass dim for one vector a row, or spaces for several, but not both")
    if spaces is None:
        return {DEFAULT_SPACE: space_settings(dim, defaults)}
    if not isinstance(spaces, Mapping) or not 0 < len(spaces) <= MOST_SPACES:
        expected = f"a dict of 1 to {MOST_SPACES} names, each with a dimension or a Space"
        raise InvalidInput(f"spaces must be {expected}, got {describe(spaces)}")
    return {collection_name(name, "space"): space_settings(each, defaults) for name, each in spaces.items()}


def space_name(spaces: Mapping[str, Any], given: Any) -> str:
    name = main_space(spaces) if given is None else given
    if isinstance(name, str) and name in spaces:
        return name
    if not spaces:
        raise InvalidInput("the collection holds no vectors", advice="add_space() gives it some")
    known = ", ".join(map(repr, spaces))
    if given is None:
        raise InvalidInput(f"the collection has several spaces, so name one of {known}")
    raise InvalidInput(f"there is no space {collection_name(given, 'space')!r}; the collection has {known}")


def example_spaces(spaces: Mapping[str, Any], space: Any, request: Request) -> list[str]:
    """Where stored rows are the queries: the space that is named, or else those that `weights` names."""
    if space is None and request.weights:
        return [space_name(spaces, name) for name in request.weights]
    return [space_name(spaces, space)]


def thread_count(threads: Any) -> int | None:
    return None if threads is None else whole_number(threads, "threads", 1, 1024)


def space_weights(given: Any) -> dict[str, float]:
    if not isinstance(given, dict | Mapping):
        raise InvalidInput(f"weights must be a dict of a number for each space, got {describe(given)}")
    return {
        collection_name(name, "space"): boosts.weight_of(each, f"weights[{name!r}]")
        for name, each in given.items()
    }


# For each option: the field of `Request` that it sets, and its check.
SEARCH_OPTIONS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "where": ("where", filters.parse),
    "among": ("among", partial(own_ids, "among")),
    "exclude": ("exclude", partial(own_ids, "exclude")),
    "min_score": ("min_score", lambda value: real_number(value, "min_score")),
    "max_distance": ("max_distance", lambda value: real_number(value, "max_distance")),
    "text": ("texts", lambda value: [filters.query_text(value, "text")]),
    "text_weight": ("text_weight", lambda value: real_number(value, "text_weight", 0, 1)),
    "prefix": ("prefix", lambda value: flag(value, "prefix")),
    "typos": ("typos", lambda value: flag(value, "typos")),
    "match": ("match_all", lambda value: _choice(value, "match", _MATCHES) == "all"),
    "weights": ("weights", space_weights),
    "boost": ("boost", boosts.parse),
    "fields": ("fields", wanted_fields),
    "diversity": ("diversity", lambda value: real_number(value, "diversity", 0, 1)),
    "group_by": ("group_by", lambda value: field_name(value, "group_by")),
    "per_group": ("per_group", lambda value: whole_number(value, "per_group")),
    "order_by": ("order", page.sort_keys),
    "offset": ("offset", lambda value: page.row_count(value, "offset", 0)),
    "pinned": ("pinned", page.pinned),
    "total": ("total", lambda value: flag(value, "total")),
    "facets": ("facets", page.facets),
    "after": ("after", cursor.checked),
    "recall": ("recall", recall_target),
    "exact": ("exact", lambda value: flag(value, "exact")),
    "nprobe": ("nprobe", lambda value: whole_number(value, "nprobe")),
    "candidates": ("candidates", lambda value: whole_number(value, "candidates")),
}
QUESTION_OPTIONS = "rerank", "rerank_depth", "context"  # which `texts` takes out before a search
_DICTS = dict, Mapping  # the first is quicker to test for
_DEFAULTS = Request()
_PLAIN: Cache[Any, Request] = Cache()  # those with no option, or one number such as `recall`


def is_question(values: Any) -> bool:
    """Whether one space's query, or batch of queries, is text."""
    if type(values) is np.ndarray and values.dtype.kind not in "OUT":  # objects, and NumPy's two kinds of str
        return False
    if isinstance(values, list | tuple):
        return bool(values) and isinstance(values[0], str)
    if is_column(values) and hasattr(values, "__len__") and not hasattr(values, "columns"):
        return isinstance(plain_scalar(next(iter(values), None)), str)
    return isinstance(values, str)


def has_question(query: Any) -> bool:
    if type(query) is np.ndarray or not isinstance(query, _DICTS):
        return is_question(query)
    return any(map(is_question, query.values()))


def is_for_texts(query: Any, options: Mapping[str, Any]) -> bool:
    """Whether a search has a question or one of its options."""
    if options and ("rerank" in options or "context" in options or "rerank_depth" in options):
        return True
    return query is not None and has_question(query)


def request(k: Any, options: Mapping[str, Any]) -> Request:
    """Without its vectors. An option that is None is as if not given."""
    if type(k) is np.int64:
        k = int(k)
    if type(k) is not int or not 0 < k < _MOST_HITS:
        k = min(whole_number(k, "k"), _MOST_HITS)
    key: Any = None if options else k
    if len(options) == 1:
        ((name, value),) = options.items()
        key = (k, name, value) if type(value) is float else None
    if plain := _PLAIN.get(key):
        return plain
    checked = _DEFAULTS.copy()
    checked.k = k
    for name, value in options.items():
        if name not in SEARCH_OPTIONS:
            if name in QUESTION_OPTIONS:
                raise InvalidInput(f"only a collection's search and search_many take {name}")
            closest = difflib.get_close_matches(name, [*SEARCH_OPTIONS, *QUESTION_OPTIONS], 1, 0)[0]
            raise InvalidInput(f"unknown search option {name!r}; the closest is {closest!r}")
        if value is not None:
            field, check = SEARCH_OPTIONS[name]
            setattr(checked, field, check(value))
    if checked.per_group != 1 and checked.group_by is None:
        raise InvalidInput("per_group needs group_by, the field whose values are the groups")
    is_collected = (
        checked.group_by is not None or checked.diversity or checked.order or checked.pinned or checked.offset
    )
    if not is_collected and checked.after is None and checked.text_weight not in (0, 1):
        checked.first_page_shape = checked.shape()
    if key is None:
        return checked
    checked.is_plain = options.keys() <= {"recall"}
    return _PLAIN.put(key, checked)


def distance_limit(metric: Metric, max_distance: Any, min_score: Any) -> float:
    """The bound as a distance, a rounding error wider so that a distance from an earlier call lies inside."""
    if (max_distance is None) == (min_score is None):
        raise InvalidInput("pass exactly one of max_distance and min_score")
    if min_score is None:
        limit = real_number(max_distance, "max_distance") / metric.unit
    else:
        limit = metric.best_score - real_number(min_score, "min_score")
    return widened(limit, metric.best_score)
