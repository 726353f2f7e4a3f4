"""Checking the options of a results page: its order, its facets and its pinned rows."""

from collections.abc import Iterable, Mapping
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.indexes.columns.ordering import SortKey
from pqdb.inputs.arguments import field_name, field_names, flag
from pqdb.inputs.ids import checked_id
from pqdb.query.request import Facet
from pqdb.rows.writer import MOST_ROWS
from pqdb.values import filters
from pqdb.values.arrays import describe, python_list, whole_number
from pqdb.values.keys import MOMENTS, NUMBER, value_key
from pqdb.values.metadata import Id, plain_scalar
from pqdb.values.repeated import Repeated

MOST_SORT_KEYS, MOST_FACETS, MOST_EDGES, MOST_PINNED = 32, 64, 1024, 1024
USUAL_LIMIT = 20
_FACET_KEYS = "field", "name", "limit", "ranges", "stats", "where"
_RANGED_KINDS = NUMBER + MOMENTS


def row_count(value: Any, name: str, default: int) -> int:
    if type(value) is int and 0 <= value <= MOST_ROWS:
        return value
    return default if value is None else min(whole_number(value, name, 0), MOST_ROWS)


def sort_keys(order_by: Any) -> tuple[SortKey, ...]:
    if isinstance(order_by, dict | set | frozenset):
        raise InvalidInput('order_by is a field or a list of them, with "-" before one to descend by')
    names = [order_by] if type(order_by) is str else field_names(order_by, "order_by")
    if len(names) > MOST_SORT_KEYS:
        raise InvalidInput(f"order_by has {len(names):,} fields, over the limit of {MOST_SORT_KEYS}")
    return tuple([SortKey(name.removeprefix("-"), name.startswith("-")) for name in names])


def _edges(given: Any, name: str) -> tuple[bytes, ...]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | dict | set | frozenset)
    edges = python_list(given, name) if is_list else []
    keys = tuple([value_key(plain_scalar(each)) for each in edges[: MOST_EDGES + 1]])
    kinds = {key[0] for key in keys}
    if len(keys) > MOST_EDGES or len(kinds) != 1 or min(kinds) not in _RANGED_KINDS:
        expected = f"a list of 1 to {MOST_EDGES:,} numbers, dates or datetimes, all of one kind"
        raise InvalidInput(f"{name} must be {expected}, got {describe(given)}")
    if list(keys) != sorted(set(keys)):
        raise InvalidInput(f"{name} must rise from each edge to the next, got {edges!r:.200}")
    return keys


def facet(field: Any, limit: Any, ranges: Any, stats: Any, path: str = "{}") -> Facet:
    """`path` makes an option's name into what an error calls it."""
    field, stats = field_name(field, path.format("field")), flag(stats, path.format("stats"))
    if stats and ranges is not None:
        raise InvalidInput(f"pass either {path.format('ranges')} or {path.format('stats')}, one to a facet")
    edges = () if ranges is None else _edges(ranges, path.format("ranges"))
    return Facet(field, field, row_count(limit, path.format("limit"), MOST_ROWS), edges, stats)


def _facet_of(given: Any, number: int) -> Facet:
    if type(given) is str:
        return Facet(given, given, USUAL_LIMIT)
    if not isinstance(given, dict | Mapping):
        return _facet_of(field_name(given, f"facets[{number}], unless it is a dict,"), number)
    if "field" not in given or given.keys() - _FACET_KEYS:
        expected = f"'field', and perhaps {', '.join(map(repr, _FACET_KEYS[1:]))}"
        raise InvalidInput(f"facets[{number}] must have {expected}; got the keys {list(given)[:8]!r:.200}")
    path, limit = f"facets[{number}][{{!r}}]", given.get("limit", USUAL_LIMIT)
    found = facet(given["field"], limit, given.get("ranges"), given.get("stats", False), path)
    if "name" in given:
        found = found._replace(name=field_name(given["name"], path.format("name")))
    if "where" in given:
        where = {} if given["where"] is None else given["where"]
        found = found._replace(where=filters.parse(where, name=path.format("where")))
    return found


def _facets_of(given: Any) -> tuple[Facet, ...]:
    listed = given
    if type(given) is not list:
        is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        listed = python_list(given, "facets") if is_list else [given]
    if len(listed) > MOST_FACETS:
        raise InvalidInput(f"facets has {len(listed):,} entries, over the limit of {MOST_FACETS}")
    found: dict[str, Facet] = {}
    for number, each in enumerate(listed):
        own = _facet_of(each, number)
        if found.setdefault(own.name, own) is not own:
            raise InvalidInput(f"facets names {own.name!r} twice", advice='give one of them a "name"')
    return tuple(found.values())


_REPEATED_FACETS = Repeated(_facets_of)


def facets(given: Any) -> tuple[Facet, ...]:
    return _REPEATED_FACETS.checked(given) if type(given) is list else _facets_of(given)


def pinned(given: Any) -> dict[Id, int]:
    if not isinstance(given, Mapping):
        raise InvalidInput(f"pinned must be a dict of ids and their positions, got {describe(given)}")
    if len(given) > MOST_PINNED:
        raise InvalidInput(f"pinned has {len(given):,} rows, over the limit of {MOST_PINNED:,}")
    by_position: dict[int, Id] = {}
    for key, value in given.items():
        id = checked_id(key, "pinned")
        position = whole_number(value, f"pinned[{id!r}]", 0, MOST_ROWS)
        if by_position.setdefault(position, id) != id:
            raise InvalidInput(
                f"pinned puts both {by_position[position]!r} and {id!r} at position {position}"
            )
    return {id: position for position, id in by_position.items()}
