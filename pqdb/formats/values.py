"""Ids and metadata as text: on the command line, in JSON and in tables."""

import base64
import datetime
import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np

from pqdb.values.metadata import Id

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_MICROSECOND = datetime.timedelta(microseconds=1)
_TAGS: dict[str, Callable[[Any], Any]] = {
    "$date": datetime.date.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$timedelta": lambda seconds: int(Decimal(str(seconds)).scaleb(6)) * _MICROSECOND,
    "$decimal": lambda digits: Decimal(str(digits)),
    "$bytes": lambda text: base64.b64decode(text, validate=True),
    "$float": float,
    "$dict": dict,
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
    return str(id) if is_plain else json.dumps(id, ensure_ascii=False)


def tagged(value: Any) -> Any:
    """The value with whatever JSON lacks written as a one-key object, which `from_json` undoes."""
    if isinstance(value, dict):
        plain = {name: tagged(item) for name, item in value.items()}
        return {"$dict": list(plain.items())} if len(plain) == 1 and plain.keys() <= _TAGS.keys() else plain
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
        try:
            return _TAGS[pairs[0][0]](pairs[0][1])
        except (TypeError, ValueError, ArithmeticError):  # another program's tag, such as MongoDB's $date
            pass
    fields = dict(pairs)
    if len(fields) < len(pairs):
        last = {name: place for place, (name, _) in enumerate(pairs)}
        repeated = next(name for place, (name, _) in enumerate(pairs) if last[name] != place)
        raise ValueError(f"the key {repeated!r} appears twice in one object")
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_untagged)
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def to_json(value: Any) -> str:
    return _ENCODER.encode(tagged(value))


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
    return f"[{', '.join(number_texts(vector))}]"
