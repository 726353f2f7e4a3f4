"""What an export says of its collection, where the rows alone would not give it back."""

import re
from collections.abc import Mapping
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.inputs.options import Space

KEY = "pqdb"  # in the first row of JSON
_OPTIONS = "spaces", "text", "language", "metadata"  # of `create_collection`
_OF_SPACE = "dim", "metric", "keep"
_HEADER = re.compile(r"vectors\.(.+) \(([0-9]{1,6}), (\w+), (\w+)\)", re.DOTALL)


def column(space: str) -> str:
    return f"vectors.{space}"


def as_json(options: Mapping[str, Any]) -> dict[str, Any]:
    spaces = options.get("spaces", {})
    shapes = {name: {each: getattr(space, each) for each in _OF_SPACE} for name, space in spaces.items()}
    return {**options, "spaces": shapes} if "spaces" in options else dict(options)


def from_json(stored: Any) -> dict[str, Any]:
    """Options for `create_collection`. A ValueError if it is not what `as_json` gives."""
    try:
        options = {name: stored[name] for name in _OPTIONS if name in stored}
        if "spaces" in options:
            options["spaces"] = {name: Space(**shape) for name, shape in options["spaces"].items()}
    except (TypeError, AttributeError, InvalidInput) as error:
        raise ValueError(f"the description of its collection is garbled ({error})") from None
    return options


def header(name: str, space: Space) -> str:
    """A CSV column's name, which is all the room that the format has."""
    return f"{column(name)} ({space.dim}, {space.metric}, {space.keep})"


def of_header(cell: str) -> tuple[str, Space] | None:
    if match := _HEADER.fullmatch(cell):
        shape = dict(zip(_OF_SPACE, (int(match[2]), match[3], match[4]), strict=True))
        return match[1], from_json({"spaces": {"": shape}})["spaces"][""]
    return None


def is_header(cell: str) -> bool:
    return bool(_HEADER.fullmatch(cell))
