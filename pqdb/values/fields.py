"""Trimming metadata to the fields that a call asks for."""

from collections.abc import Set
from typing import Any

import msgpack


def _only(metadata: dict[str, Any], fields: Set[str]) -> dict[str, Any]:
    kept = {}
    for name, value in metadata.items():
        if name in fields:
            kept[name] = value
        elif type(value) is dict or type(value) is list:
            inside = (each for each in fields if each.startswith(f"{name}.") and each not in metadata)
            inner_fields = {each[len(name) + 1 :] for each in inside}
            if inner_fields and (part := _part_of(value, inner_fields)):
                kept[name] = part
    return kept


def _part_of(value: Any, fields: Set[str]) -> Any:
    """A list keeps those of its dicts that have one of the fields."""
    if type(value) is list:
        return [part for item in value if (part := _part_of(item, fields))]
    return _only(value, fields) if type(value) is dict else None


def trimmed(packed: bytes, fields: Set[str] | None) -> bytes:
    """Packed metadata with only those fields, or all for None. "a.b" stays nested as it was stored."""
    if fields is None:
        return packed
    kept = _only(msgpack.unpackb(packed), fields) if packed and fields else None
    return msgpack.packb(kept) if kept else b""
