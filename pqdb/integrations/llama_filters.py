"""LlamaIndex's metadata filters as a `where`."""

from typing import Any

from llama_index.core.vector_stores.types import (
    FilterCondition,
    FilterOperator,
    MetadataFilter,
    MetadataFilters,
)

import pqdb
from pqdb.integrations.deferred import DeferredCollection
from pqdb.values import keys

Where = dict[str, Any]
EMPTY = "_empty_fields"  # the names of a row's fields that hold None, "" or []
_CONTENT = "_node_content"  # the node as JSON, id first, so no two rows have the same
_ORDERINGS = {
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
}


def as_where(filters: MetadataFilters | None, rows: DeferredCollection) -> Where | None:
    if filters is None or not filters.filters:
        return None
    parts = [
        as_where(part, rows) or {} if isinstance(part, MetadataFilters) else _condition(part, rows)
        for part in filters.filters
    ]
    if filters.condition == FilterCondition.NOT:
        return {"$not": {"$or": parts}}
    return {"$or" if filters.condition == FilterCondition.OR else "$and": parts}


def _one_of(field: str, values: list[Any], rows: DeferredCollection) -> Where:
    """A MetadataFilter cannot hold a bool, so it asks for one as 1 or 0.

    pqdb takes an operand of a type that the field never has for a mistake, so none is added or left in.
    """
    flags = [bool(value) for value in values if value in (0, 1)]
    if not (flags and rows.holds(field, keys.BOOL)):
        return {field: {"$in": values}}
    if not rows.holds(field, keys.NUMBER):
        values = [value for value in values if value not in (0, 1)]
    return {field: {"$in": values + flags}}


def _equal(field: str, value: Any, rows: DeferredCollection) -> Where:
    if not isinstance(value, list):
        return _one_of(field, [value], rows)
    if not value:
        return {EMPTY: field, field: {"$nin": [None, ""]}}
    # A filter sees elements, not their order, so the rows that have them all are read.
    records = rows.scan({"$and": [_one_of(field, [each], rows) for each in value]})
    same = [row.metadata[_CONTENT] for row in records if row.metadata.get(field) == value]
    return {field: {"$exists": True}, _CONTENT: {"$in": same}}


def _texts_with(field: str, part: Any, rows: DeferredCollection) -> list[str]:
    """pqdb's filters heed case, so this reads every row that has the field."""
    if not isinstance(part, str):
        raise pqdb.InvalidInput(f"a text match on {field!r} needs a str, got {part!r}")
    texts = (row.metadata.get(field) for row in rows.scan({field: {"$exists": True}}))
    return list({text for text in texts if isinstance(text, str) and part.lower() in text.lower()})


def _condition(condition: MetadataFilter, rows: DeferredCollection) -> Where:
    field, value = condition.key, condition.value
    values = value if isinstance(value, list) else [value]
    match condition.operator:
        case FilterOperator.EQ:
            return _equal(field, value, rows)
        case FilterOperator.NE:
            return {"$not": _equal(field, value, rows)}
        case FilterOperator.IN | FilterOperator.ANY:
            return _one_of(field, values, rows)
        case FilterOperator.NIN:
            return {"$not": _one_of(field, values, rows)}
        case FilterOperator.ALL:
            return {"$and": [_one_of(field, [each], rows) for each in values] or [{field: {"$exists": True}}]}
        case FilterOperator.CONTAINS | FilterOperator.TEXT_MATCH:
            return {field: {"$contains": value}}
        case FilterOperator.TEXT_MATCH_INSENSITIVE:
            return {field: {"$in": _texts_with(field, value, rows)}}
        case FilterOperator.IS_EMPTY:
            return {"$or": [{field: {"$exists": False}}, {EMPTY: field}]}
        case operator if operator in _ORDERINGS:
            return {field: {_ORDERINGS[operator]: value}}
    raise pqdb.InvalidInput(f"the filter operator {condition.operator!r} is not supported")
