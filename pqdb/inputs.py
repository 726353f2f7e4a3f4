"""Checking what users pass to the API, once. A refusal names the row or option, and the cause."""

import contextlib
import difflib
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.arrays import describe, float_rows, is_column, numeric_array, python_list, real_number, whole_number
from pqdb.errors import InvalidInput
from pqdb.quantize.product import checked_bits
from pqdb.query import filters
from pqdb.query.request import Request
from pqdb.storage.catalog import Settings
from pqdb.storage.writer import MOST_ROWS
from pqdb.values.metadata import Id, pack_metadata, plain_scalar

MOST_DIMENSIONS, MOST_ID_BYTES, MOST_NAME_BYTES, MOST_CELLS = 65_536, 1024, 255, 1 << 20
_METRICS = {"l2": "l2", "euclidean": "l2", "cosine": "cosine", "dot": "dot", "ip": "dot"}
_FLOAT16 = np.finfo(np.float16)


def _text_bytes(text: str, name: str, row: int | None = None) -> int:
    try:
        return len(text.encode())
    except UnicodeEncodeError:
        raise InvalidInput(f"{describe(text)} is not valid Unicode", argument=name, row=row) from None


def collection_name(name: Any) -> str:
    if not isinstance(name, str) or not 0 < _text_bytes(name, "name") <= MOST_NAME_BYTES:
        raise InvalidInput(
            f"a collection's name is a str of 1 to {MOST_NAME_BYTES} bytes, got {describe(name)}"
        )
    return str(name)


def flag(value: Any, name: str) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InvalidInput(f"{name} must be True or False, got {describe(value)}")
    return bool(value)


def callback(progress: Any) -> Any:
    if progress is not None and not callable(progress):
        raise InvalidInput(f"progress must be a function of (stage, done, total), got {describe(progress)}")
    return progress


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


def settings(dim: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The options that were passed to `create_collection`, checked."""
    dim = whole_number(dim, "dim", 1, MOST_DIMENSIONS)
    checks: dict[str, Any] = {
        "metric": metric_name,
        "keep": lambda value: _choice(value, "keep", {"float32": "float32", "float16": "float16"}),
        "recall": recall_target,
        "subspaces": lambda value: whole_number(value, "subspaces", 1, dim),
        "bits": checked_bits,
        "nlist": lambda value: whole_number(value, "nlist", 1, MOST_CELLS),
        "auto_train": lambda value: flag(value, "auto_train"),
    }
    return {"dim": dim} | {name: checks[name](value) for name, value in given.items() if value is not None}


def is_one_id(ids: Any) -> bool:
    if isinstance(ids, str | bytes | bytearray | memoryview):
        return True
    return getattr(ids, "ndim", 1) == 0 or not (isinstance(ids, Iterable) or is_column(ids))


def checked_id(id: Any, name: str, row: int | None = None) -> Id:
    id = plain_scalar(id)
    if type(id) is int and -(2**63) <= id < 2**63:
        return id
    if type(id) is str and 0 < _text_bytes(id, name, row) <= MOST_ID_BYTES:
        return id
    expected = f"a signed 64-bit int or a str of 1 to {MOST_ID_BYTES:,} UTF-8 bytes"
    raise InvalidInput(f"an id is {expected}, got {describe(id)}", argument=name, row=row)


def id_list(ids: Any, name: str = "ids") -> list[Id]:
    if type(ids) is not list and is_one_id(ids):
        return [checked_id(ids, name)]
    if isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind == "i" and not np.ma.is_masked(ids):
        return ids.tolist()
    if isinstance(ids, range) and ids[MOST_ROWS:]:
        raise InvalidInput(f"{name}: {describe(ids)} is longer than the limit of {MOST_ROWS:,} rows")
    ids = python_list(ids, name)
    kinds = set(map(type, ids))
    if kinds == {int}:
        with contextlib.suppress(struct.error):
            struct.pack(f"{len(ids)}q", *ids)  # the quickest check of their range
            return ids
    if kinds == {str} and all(ids) and max(map(len, ids)) <= MOST_ID_BYTES and all(map(str.isascii, ids)):
        return ids
    return [checked_id(id, name, row) for row, id in enumerate(ids)]


def paired_ids(ids: Any) -> list[Id]:
    """Ids that go with vectors or metadata by position."""
    if isinstance(ids, set | frozenset) and len(ids) > 1:
        raise InvalidInput("ids must be in the order of their rows, and a set has no order; pass a list")
    return id_list(ids)


def examples(given: Any, name: str) -> list[Id] | np.ndarray:
    """A flat sequence as ids, and rows as an array of vectors."""
    if len(getattr(given, "shape", ())) > 1:
        return numeric_array(given, None, name)
    items = given if is_one_id(given) else python_list(given, name)
    if isinstance(items, list) and items and not is_one_id(items[0]):
        return numeric_array(items, None, name)
    return id_list(items, name)


def _are_sound(values: Any, dim: int) -> bool:
    """Whether they are float32 rows that need no converting and no closer look, found in one pass."""
    if type(values) is not np.ndarray or values.dtype != np.float32 or values.shape[1:] != (dim,):
        return False
    if not values.flags.c_contiguous:
        return False
    squares = np.einsum("ij,ij->i", values, values)
    return bool(((squares > 0) & (squares < np.inf)).all())


def vectors(values: Any, settings: Settings, name: str) -> np.ndarray:
    if _are_sound(values, settings.dim):
        return values
    given = numeric_array(values, settings.dim, name)
    rows = float_rows(given, settings.dim, name)
    may_underflow = given.dtype.kind == "f" and given.dtype.itemsize > 4
    if (may_underflow or settings.metric == "cosine") and not (is_nonzero := rows.any(axis=1)).all():
        zeros = np.flatnonzero(~is_nonzero)
        if len(lost := zeros[given.reshape(rows.shape)[zeros].any(axis=1)]):
            problem = "every value is too small for float32; scale them up"
            raise InvalidInput(problem, argument=name, row=int(lost[0]))
        if settings.metric == "cosine":
            problem = "a zero vector has no direction, which cosine needs"
            raise InvalidInput(problem, argument=name, row=int(zeros[0]))
    return rows


def query(values: Any, settings: Settings) -> np.ndarray:
    rows = vectors(values, settings, "query")
    if len(rows) != 1:
        raise InvalidInput(
            f"query must be one vector of {settings.dim} values, got {len(rows)}; see search_many"
        )
    return rows


def vectors_to_keep(values: Any, settings: Settings, count: int) -> np.ndarray:
    """float32, already rounded to what the collection keeps."""
    rows = vectors(values, settings, "vectors")
    if len(rows) != count:
        raise InvalidInput(f"expected one vector for each of {count} ids, got {len(rows)}")
    if settings.keep != "float16" or not count:
        return rows
    sizes = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    misfits = (sizes > _FLOAT16.max) | ((sizes < _FLOAT16.smallest_normal) & (sizes > 0))
    if misfits.any():
        raise InvalidInput(
            f"its largest value is {sizes[misfits.argmax()]:g}, and "
            f'keep="float16" holds {_FLOAT16.smallest_normal:g} to {_FLOAT16.max:g}',
            advice='use keep="float32"',
            argument="vectors",
            row=int(misfits.argmax()),
        )
    with np.errstate(under="ignore"):
        return rows.astype(np.float16).astype(np.float32)


def metadata_list(metadata: Any, count: int) -> list[Any]:
    if isinstance(metadata, Mapping):
        if count != 1:
            raise InvalidInput(f"expected a list with metadata for each of {count} ids, got one dict")
        return [metadata]
    if is_one_id(metadata):
        raise InvalidInput(f"metadata must be a dict for each id, got {describe(metadata)}")
    rows = python_list(metadata, "metadata")
    if len(rows) != count:
        raise InvalidInput(f"expected metadata for each of {count} ids, got {len(rows)}")
    return rows


def packed_row(metadata: Any, row: int) -> bytes:
    try:
        return pack_metadata(metadata)
    except InvalidInput as error:
        raise error.at("metadata", row) from None


def packed_metadata(metadata: Any, count: int) -> list[bytes | None]:
    if metadata is None:
        return [None] * count
    return [
        None if each is None else packed_row(each, row)
        for row, each in enumerate(metadata_list(metadata, count))
    ]


def refuse_repeats(ids: Sequence[Id]) -> None:
    if len(set(ids)) < len(ids):
        first_rows: dict[Id, int] = {}
        for row, id in enumerate(ids):
            if first_rows.setdefault(id, row) != row:
                raise InvalidInput(
                    f"{id!r} repeats row {first_rows[id]}",
                    advice="upsert lets the last win",
                    argument="ids",
                    row=row,
                )


def field_name(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a field's name, got {describe(value)}")
    return value


def field_names(values: Any, name: str) -> list[str]:
    names = [values] if is_one_id(values) else python_list(values, name)
    return [field_name(each, f"each of {name}") for each in names]


def where_filter(where: Any) -> filters.Filter | None:
    return None if where is None else filters.parse(where)


_SEARCH_OPTIONS: dict[str, Any] = {
    "where": filters.parse,
    "among": lambda ids: id_list(ids, "among").copy(),  # an iterator outlives the call
    "exclude": lambda ids: id_list(ids, "exclude").copy(),
    "recall": recall_target,
    "exact": lambda value: flag(value, "exact"),
    "diversity": lambda value: real_number(value, "diversity", 0, 1),
    "group_by": lambda value: field_name(value, "group_by"),
    "per_group": lambda value: whole_number(value, "per_group"),
    "nprobe": lambda value: whole_number(value, "nprobe"),
    "candidates": lambda value: whole_number(value, "candidates"),
}


def request(k: Any, options: Mapping[str, Any]) -> Request:
    for name in options.keys() - _SEARCH_OPTIONS.keys():
        closest = difflib.get_close_matches(name, _SEARCH_OPTIONS, 1, 0)[0]
        raise InvalidInput(f"unknown search option {name!r}; the closest is {closest!r}")
    checked = {name: _SEARCH_OPTIONS[name](value) for name, value in options.items() if value is not None}
    if checked.get("per_group", 1) != 1 and "group_by" not in checked:
        raise InvalidInput("per_group needs group_by, the field whose values are the groups")
    return Request(min(whole_number(k, "k"), 1 << 31), **checked)


def distance_limit(metric: str, max_distance: Any, min_score: Any) -> float:
    """The bound as a distance, a rounding error wider so that a distance from an earlier call lies inside."""
    if (max_distance is None) == (min_score is None):
        raise InvalidInput("pass exactly one of max_distance and min_score")
    if min_score is None:
        limit = real_number(max_distance, "max_distance")
    else:
        limit = (metric == "cosine") - real_number(min_score, "min_score")
    return limit + 1e-14 * (1 if metric == "cosine" else min(abs(limit), 1e300))
