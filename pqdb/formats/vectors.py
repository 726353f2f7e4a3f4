"""Reading a row's vector or matrix from lists, and a vector as NumPy, torch or PostgreSQL print one."""

import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from pqdb.values.arrays import MOST_DIMENSIONS, python_list

SPARK_VECTOR = {"type", "size", "indices", "values"}  # the struct in which Spark ML saves one
_SPARK_DENSE = 1
_WRAPPER = re.compile(r"(?:array|tensor)\((.*\])(?:,[^\[\]]*)?\)", re.DOTALL)
_SCALAR = re.compile(r"np\.[a-z]+[0-9]*\(([^()]*)\)")
_BRACKETS = {"[": "]", "(": ")", "{": "}"}
_OPENING = re.compile(
    r"\s*(array\(|tensor\(|[\[({])[\[\s]*(np\.\w+\()?"  # a bracket,
    r"[-+\u2212]?\.?[0-9][-+.0-9eE]*\)?([\s,;|]+[-+\u2212.0-9n]|\]$)"  # a number, and another or the end
)
_SHORTEST_EMBEDDING = 32  # a catalogue's own lists of numbers, such as sizes, are shorter
_TIGHT_COMMA = re.compile(r"[0-9],[0-9]")
_SPACE_BETWEEN = re.compile(r"[0-9]\s+[-0-9]")


def parse_numbers(texts: Sequence[str], decimal: str = ".", names: Sequence[str] | None = None) -> np.ndarray:
    """float64 values. A ValueError names the first text that is not a number."""
    if decimal == ".":
        try:
            if "_" not in "".join(texts):  # Python's float() would read 1_0
                return np.array(list(map(float, texts)))
        except ValueError:
            pass
    values = np.empty(len(texts))
    for place, text in enumerate(texts):
        try:
            if "_" in text or (decimal == "," and "." in text):
                raise ValueError
            values[place] = float(text.replace(decimal, ".").replace("\N{MINUS SIGN}", "-"))
        except ValueError:
            where = f"column {names[place]!r}" if names else f"value {place} of the vector"
            other = "," if decimal == "." else "."
            hint = f" with {decimal!r} as the decimal mark; see --decimal" if other in text and names else ""
            cause = f"is {reprlib.repr(text)}, not a number{hint}" if text.strip() else "is empty"
            raise ValueError(f"{where} {cause}") from None
    return values


def parse_vector(text: str) -> np.ndarray:
    """Numbers in brackets or without, between commas, semicolons, bars or spaces."""
    body = text.strip()
    if wrapped := _WRAPPER.fullmatch(body):
        body = wrapped[1]
    if "np." in body:
        body = _SCALAR.sub(r"\1", body)
    for _ in range(2):  # a matrix of one row will do
        if body[:1] in _BRACKETS:
            if body[-1] != _BRACKETS[body[0]]:
                raise ValueError(f"the vector {reprlib.repr(text)} lacks its closing bracket")
            body = body[1:-1].strip()
    if not body:
        raise ValueError("the vector is empty")
    if "..." in body or "\N{HORIZONTAL ELLIPSIS}" in body:
        raise ValueError("the vector was cut short with '...' when it was printed; save it with tolist()")
    decimal = "," if "," in body and "." not in body else "."  # unless commas separate the numbers
    for separator in ";|":
        if separator in body:
            return parse_numbers(body.split(separator), decimal)
    if "," not in body or _SPACE_BETWEEN.search(body):
        return parse_numbers(body.split(), decimal)
    if decimal == "," and ", " in body and _TIGHT_COMMA.search(body):  # 0,5, 1,25
        return parse_numbers(body.split(", "), decimal)
    return parse_numbers(body.removesuffix(",").split(","))


def _spark_vector(value: dict[str, Any]) -> np.ndarray:
    if value["type"] == _SPARK_DENSE:
        return as_vector(value["values"])
    size, indices = value["size"] or 0, value["indices"] or []
    if not all(0 <= place < size <= MOST_DIMENSIONS for place in (0, *indices)):
        raise ValueError(f"a sparse vector's indices lie within its size, of 1 to {MOST_DIMENSIONS:,}")
    vector = np.zeros(size)
    vector[indices] = value["values"]
    return vector


def as_vector(value: Any) -> np.ndarray:
    """A vector from a value of JSON, Arrow or pandas: numbers, or text that `parse_vector` reads."""
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "fiub":
        return value
    if isinstance(value, tuple) or getattr(value, "ndim", 0) > 0:
        value = python_list(value, "the vector")
    if isinstance(value, str):
        return parse_vector(value)
    if isinstance(value, dict) and value.keys() == SPARK_VECTOR:
        return _spark_vector(value)
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if is_matrix(value):
        raise ValueError(f"expected one vector, got {len(value)}; a matrix needs a space with multi=True")
    if not isinstance(value, list) or not value:
        raise ValueError(f"expected a vector, got {'nothing' if value is None else reprlib.repr(value)}")
    if set(map(type, value)) == {float}:
        return np.array(value)
    return parse_numbers(["null" if each is None else str(each) for each in value])


def as_matrix(value: Any) -> np.ndarray:
    """The vectors of a row that has many, from a list of them."""
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.dtype.kind in "fiub":
        return value
    if not is_matrix(value):
        raise ValueError(f"expected a matrix, as a list of one or more vectors, got {reprlib.repr(value)}")
    vectors = list(map(as_vector, value))
    for place, vector in enumerate(vectors):
        if len(vector) != len(vectors[0]):
            raise ValueError(f"vector {place} has {len(vector)} values, and the first {len(vectors[0])}")
    return np.stack(vectors)


def is_matrix(value: Any) -> bool:
    """Whether this is a list whose first item is a list."""
    has_items = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return has_items and len(value) > 0 and isinstance(value[0], list | tuple | np.ndarray)


def is_vector(value: Any) -> bool:
    """Whether this is plainly a list of numbers, however badly it was saved."""
    if isinstance(value, str):
        return bool(_OPENING.match(value))
    return isinstance(value, list) and bool(value) and type(value[0]) in (int, float)


def is_embedding(value: Any) -> bool:
    """Whether this is a long list of fractions, which only a model would write."""
    try:
        vector = as_vector(value)
    except ValueError:
        return False
    return len(vector) >= _SHORTEST_EMBEDDING and bool((vector != np.round(vector)).any())
