"""Dotted names, which lead into nested dicts and through lists of dicts."""

from collections.abc import Iterator
from typing import Any

MISSING: Any = object()  # the value of a field that a row lacks


class Gathered(list[Any]):
    """What a name finds in the dicts of a list. Where one of them holds a list, this has its elements."""

    def __init__(self) -> None:
        super().__init__()
        self.texts: list[str] = []  # the strs that a dict holds directly, which `$contains` looks into
        self.has_lists = False  # whether some dict holds one
        self.is_aligned = False  # whether it has exactly one value from each dict

    def add(self, value: Any) -> None:
        if isinstance(value, list):
            self.extend(value)
            self.has_lists = True
        else:
            self.append(value)
        self.texts += texts_of(value)


def items_of(value: Any) -> list[Any]:
    """The elements of a list, or else the value alone."""
    if isinstance(value, list):
        return value
    return [] if value is MISSING else [value]


def texts_of(value: Any) -> list[str]:
    if type(value) is Gathered:
        return value.texts
    return [value] if type(value) is str else []


def dicts_in(items: list[Any]) -> Iterator[dict[str, Any]]:
    """Those in a list, and in the lists inside it."""
    for item in items:
        if type(item) is dict:
            yield item
        elif type(item) is list:
            yield from dicts_in(item)


def flatten(metadata: dict[str, Any]) -> dict[str, Any]:
    """The fields and, under dotted names, those inside them. A field with that very name wins."""
    nested: dict[str, Any] = {}
    for name, value in metadata.items():
        if type(value) is dict:
            for inner, item in flatten(value).items():
                nested[f"{name}.{inner}"] = item
        elif type(value) is list:
            for inner, item in _gathered(value).items():
                nested[f"{name}.{inner}"] = item
    return nested | metadata if nested else metadata


def _gathered(items: list[Any]) -> dict[str, Gathered]:
    found: dict[str, Gathered] = {}
    dicts = list(dicts_in(items))
    for each in dicts:
        for name, value in flatten(each).items():
            if name not in found:
                found[name] = Gathered()
            found[name].add(value)
    for values in found.values():
        values.is_aligned = len(values) == len(dicts) and not values.has_lists
    return found


def value_at(metadata: dict[str, Any], name: str) -> Any:
    """What `flatten` has under the name, or MISSING."""
    if name in metadata:
        return metadata[name]
    if "." not in name:
        return MISSING
    return flatten(_leading_to(metadata, name)).get(name, MISSING)


def _leading_to(metadata: dict[str, Any], name: str) -> dict[str, Any]:
    return {outer: value for outer, value in metadata.items() if name.startswith(f"{outer}.")}


def holder_of(metadata: dict[str, Any], name: str) -> tuple[dict[str, Any], str] | None:
    """The dict that holds a field, and its key there. None if the name leads into a list.

    For an absent field, it is the innermost dict that the name leads into.
    """
    if name in metadata:
        return metadata, name
    found: tuple[dict[str, Any], str] | None = metadata, name
    for outer, value in _leading_to(metadata, name).items():
        if type(value) is list:
            return None
        if type(value) is dict:
            inner = holder_of(value, name[len(outer) + 1 :])
            if inner is None:
                return None
            if inner[1] in inner[0] or (found and found[1] not in found[0]):
                found = inner
    return found


def remove(metadata: dict[str, Any], name: str) -> None:
    """Take out a field, from every dict of a list that the name leads through."""
    if name in metadata:
        del metadata[name]
        return
    for outer, value in _leading_to(metadata, name).items():
        for each in dicts_in([value]):
            remove(each, name[len(outer) + 1 :])
