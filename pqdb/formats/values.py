"""Ids and metadata as text: on the command line, in JSON and in tables."""

import base64
import contextlib
import datetime
import json
import math
import re
import uuid
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from pqdb.values.metadata import Id

# What can move a terminal's cursor, break a line or turn the direction of text.
CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_OBJECT_ID = re.compile(r"[0-9a-fA-F]{24}")
_MICROSECOND = datetime.timedelta(microseconds=1)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_BSON_UUID, _BSON_VECTOR = 4, 9  # subtypes of binary data
_BSON_VECTOR_TYPES = {0x27: "<f4", 0x03: "i1"}  # by the first of the two bytes before the values


def simplest_number(value: Decimal) -> int | float | Decimal:
    """An int or a float if one has all its digits, or else the Decimal."""
    if not value.is_finite():
        return float(value)
    is_int = -(2**63) <= value < 2**64 and value == int(value)
    number = int(value) if is_int else float(value)
    return number if Decimal(repr(number)) == value else value


def _date(value: str | int) -> datetime.date:
    """MongoDB uses this tag too, for a datetime as text or as milliseconds since 1970."""
    if type(value) is int:
        return _EPOCH + datetime.timedelta(milliseconds=value)
    try:
        return datetime.date.fromisoformat(value)  # type: ignore[arg-type]
    except ValueError:
        return datetime.datetime.fromisoformat(value)  # type: ignore[arg-type]


def _object_id(text: str) -> str:
    if not _OBJECT_ID.fullmatch(text):
        raise ValueError
    return text


def _bson_binary(value: dict[str, str]) -> Any:
    data, subtype = base64.b64decode(value["base64"], validate=True), int(value["subType"], 16)
    if subtype == _BSON_UUID:
        return str(uuid.UUID(bytes=data))
    if subtype == _BSON_VECTOR and data[0] in _BSON_VECTOR_TYPES:
        return np.frombuffer(data[2:], _BSON_VECTOR_TYPES[data[0]]).tolist()
    return data


# What JSON lacks is an object with one of these keys.
_TAGS: dict[str, Callable[[Any], Any]] = {
    "$date": _date,
    "$datetime": datetime.datetime.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$timedelta": lambda seconds: int(Decimal(str(seconds)).scaleb(6)) * _MICROSECOND,
    "$decimal": lambda digits: Decimal(str(digits)),
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$float": float,
    "$dict": dict,
    # MongoDB's Extended JSON, which is only read
    "$oid": _object_id,
    "$uuid": lambda text: str(uuid.UUID(text)),
    "$numberInt": lambda digits: int(str(digits)),
    "$numberLong": lambda digits: int(str(digits)),
    "$numberDouble": float,
    "$numberDecimal": lambda digits: simplest_number(Decimal(str(digits))),
    "$binary": _bson_binary,
    "$timestamp": lambda value: _EPOCH + datetime.timedelta(seconds=value["t"]),
}


def bare_id(text: str) -> Id:
    """An int if that int would be written as this very text, so `007` and `+7` stay as they are."""
    return int(text) if _PLAIN_INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else text


def parse_id(text: str) -> Id:
    """As `bare_id`, but a JSON string is the text inside it."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        try:
            return json.loads(text)
        except ValueError:
            return text
    return bare_id(text)


def id_text(id: Id) -> str:
    """What `parse_id` reads back as this id."""
    is_plain = isinstance(id, int) or (parse_id(id) == id == id.strip() and id.isprintable())
    return str(id) if is_plain else to_json(id)


def tagged(value: Any) -> Any:
    """The value with whatever JSON lacks written as a one-key object, which `from_json` undoes."""
    if isinstance(value, dict):
        plain = {name: tagged(item) for name, item in value.items()}
        looks_tagged = len(plain) == 1 and plain.keys() <= _TAGS.keys()
        return {"$dict": list(plain.items())} if looks_tagged else plain
    if isinstance(value, list | tuple):
        return [tagged(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime.date | datetime.time):
        return {f"${type(value).__name__}": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"$timedelta": str(Decimal(value // _MICROSECOND) / 1_000_000)}
    return {"$decimal": str(value)} if isinstance(value, Decimal) else value


def _untagged(pairs: list[tuple[str, Any]]) -> Any:
    if len(pairs) == 1 and pairs[0][0] in _TAGS:
        tag, value = pairs[0]
        # If the value does not fit, the key is the user's own and the object stays one.
        with contextlib.suppress(TypeError, ValueError, ArithmeticError, LookupError, AttributeError):
            return _TAGS[tag](value)
    fields = dict(pairs)
    if len(fields) < len(pairs):
        repeated, _ = Counter(name for name, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated!r} appears twice in one object")
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_untagged)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def json_escape(control: re.Match[str]) -> str:
    return f"\\u{ord(control[0]):04x}"


def to_json(value: Any) -> str:
    """Letters stay as they are, and all control characters are escaped, so that it is safe to print."""
    return CONTROLS.sub(json_escape, _ENCODER.encode(tagged(value)))


def from_json(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} at character {error.pos + 1}") from None
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def number_texts(vector: np.ndarray) -> list[str]:
    """The shortest texts that give these float32 values back, also when read as float64 first."""
    texts = vector.astype(np.float32).astype(str)
    for place in np.flatnonzero(texts.astype(np.float64).astype(np.float32) != vector):  # rounded twice
        texts[place] = f"{vector[place]:.9g}"
    return texts.tolist()


def vector_text(vector: np.ndarray) -> str:
    """Of a vector or a matrix."""
    return f"[{', '.join(number_texts(vector) if vector.ndim == 1 else map(vector_text, vector))}]"
