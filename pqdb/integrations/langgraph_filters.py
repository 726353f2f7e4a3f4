"""LangGraph's filters on values and on namespaces, with the meaning that its `InMemoryStore` gives them.

A value's filter is not pqdb's: a list equals only the same list, a missing field is None, and "5" is more
than 4. So Python tests it, and pqdb only narrows the items down by their *tags*.
"""

import operator
from collections.abc import Mapping
from typing import Any

from langgraph.store.base import MatchCondition

import pqdb

_COMPARISONS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}
_LONGEST_TAG = 100  # characters of a value; longer ones are prose, which is seldom filtered by


def tags_of(fields: Mapping[str, Any]) -> list[str]:
    """Of a value or of a filter. An item that meets a filter has all of that filter's tags."""
    strs = {name: value for name, value in fields.items() if isinstance(value, str)}
    return ["=".join([str(name), value]) for name, value in strs.items() if len(value) <= _LONGEST_TAG]


def _meets_operator(value: Any, name: str, operand: Any) -> bool:
    if name in ("$eq", "$ne"):
        return (value == operand) == (name == "$eq")
    if name not in _COMPARISONS:
        raise pqdb.InvalidInput(f"a store's filter takes $eq, $ne, $gt, $gte, $lt and $lte, got {name!r}")
    try:
        return _COMPARISONS[name](float(value), float(operand))
    except (TypeError, ValueError):  # InMemoryStore raises. Here dates compare, and the rest do not match.
        is_comparable = type(value) is type(operand) and not isinstance(value, dict | list | None)
        return is_comparable and _COMPARISONS[name](value, operand)


def _meets(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        if any(name.startswith("$") for name in wanted):
            return all(_meets_operator(value, name, operand) for name, operand in wanted.items())
        return isinstance(value, dict) and meets_filter(value, wanted)
    if isinstance(wanted, list | tuple):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(_meets, value, wanted))
    return value == wanted


def meets_filter(value: Mapping[str, Any], filter: Mapping[str, Any]) -> bool:
    return all(_meets(value.get(name), wanted) for name, wanted in filter.items())


def meets_condition(namespace: tuple[str, ...], condition: MatchCondition) -> bool:
    size = len(condition.path)
    if condition.match_type not in ("prefix", "suffix"):
        raise pqdb.InvalidInput(f"match_type must be 'prefix' or 'suffix', got {condition.match_type!r}")
    if size > len(namespace):
        return False
    labels = namespace[:size] if condition.match_type == "prefix" else namespace[len(namespace) - size :]
    return all(wanted in ("*", label) for wanted, label in zip(condition.path, labels, strict=True))
