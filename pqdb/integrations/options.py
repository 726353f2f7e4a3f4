"""Frameworks hand every store the same keywords, and expect it to pass over those that it has no use for."""

import difflib
from typing import Any

import pqdb
from pqdb.inputs.options import SEARCH_OPTIONS

SEARCH = tuple(name for name in SEARCH_OPTIONS if name != "fields")  # a document needs all of its own
# Other stores' ways to narrow a call. Passing over one would show or delete rows that it was to protect.
_NARROWING = ("filter", "where", "namespace", "tenant", "partition", "expr")


def understood(given: dict[str, Any], known: tuple[str, ...] = ()) -> dict[str, Any]:
    """The `known` options that are set. The rest are dropped, but for a slip that would change the answer."""
    given = {name: value for name, value in given.items() if value is not None}
    for name in given.keys() - set(known):
        if closest := difflib.get_close_matches(name, {*known, "filter"} - {name}, 1, 0.8):
            raise pqdb.InvalidInput(f"this call takes no option {name!r}; the closest is {closest[0]!r}")
        if name.endswith("ids") or any(word.removesuffix("s") in _NARROWING for word in name.split("_")):
            raise pqdb.InvalidInput(f"this call takes no option {name!r}; use a filter or a collection_name")
    return {name: value for name, value in given.items() if name in known}
