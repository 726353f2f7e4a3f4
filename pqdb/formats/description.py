"""What an export says of its collection, where the rows alone would not give it back."""

import re
from collections.abc import Mapping
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, normalized
from pqdb.inputs.options import Space

KEY = "pqdb"  # in the first row of JSON, and in Parquet's own metadata
FIELD_PREFIX = "metadata."  # in CSV, before a field's name that would be taken for another column's
SPACE_PREFIX = "vectors."  # before the name of a space, in that of its column
EMPTY_FIELDS = "null or empty fields"  # the CSV column that tells these from the fields that a row lacks
_COLLECTION_OPTIONS = "spaces", "text", "language", "metadata", "expires"  # of `create_collection`
_SPACE_OPTIONS = "dim", "metric", "keep"
_SPACE_HEADER = re.compile(r"vectors\.(.+) \(([0-9]{1,6}), (\w+), (\w+)\)", re.DOTALL)


def space_column(space: str) -> str:
    return SPACE_PREFIX + space


def values_a_row(space: Any) -> int:
    """In a vector that is read back, for a `Space` or its `Info`. A hash has one for each byte."""
    return -(-space.dim // 8) if space.metric == "hamming" else space.dim


def options_beside_spaces(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a collection that an export keeps. A language of None says something, unlike no metadata."""
    kept = (name for name in _COLLECTION_OPTIONS if name != "spaces" and name in definition)
    return {name: definition[name] for name in kept if definition[name] or name == "language"}


def as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    plain = dict(options)
    if "spaces" in options:
        plain["spaces"] = {
            name: {option: getattr(space, option) for option in _SPACE_OPTIONS}
            | ({"multi": True} if space.multi else {})
            for name, space in options["spaces"].items()
        }
    return plain


def from_json(stored: Any) -> dict[str, Any]:
    """Options for `create_collection`. A ValueError if it is not what `as_json` gives."""
    try:
        options = {name: stored[name] for name in _COLLECTION_OPTIONS if name in stored}
        if "spaces" in options:
            options["spaces"] = {name: Space(**shape) for name, shape in options["spaces"].items()}
    except (TypeError, AttributeError, InvalidInput) as error:
        raise ValueError(f"the description of its collection is garbled ({error})") from None
    return options


def space_header(name: str, space: Space) -> str:
    """A CSV column's name, which is all the room that the format has."""
    return f"{space_column(name)} ({space.dim}, {space.metric}, {space.keep})"


def space_of_header(cell: str) -> tuple[str, Space] | None:
    """The name and the space that `space_header` was given."""
    match = _SPACE_HEADER.fullmatch(cell)
    if match is None:
        return None
    name, dim, metric, keep = match.groups()
    options = from_json({"spaces": {name: {"dim": int(dim), "metric": metric, "keep": keep}}})
    return name, options["spaces"][name]


def needs_prefix(field: str) -> bool:
    """Whether a CSV column of this name would be taken for something other than the field."""
    while field.startswith(FIELD_PREFIX):
        field = field.removeprefix(FIELD_PREFIX)
    if field == EMPTY_FIELDS or _SPACE_HEADER.fullmatch(field):
        return True
    return normalized(field) in (*ID_NAMES, *VECTOR_NAMES, "")
