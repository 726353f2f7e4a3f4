"""The filters that LangChain's `SelfQueryRetriever` writes, as a `where`."""

import datetime
from typing import Any

from langchain_core.structured_query import (
    Comparator,
    Comparison,
    Operation,
    Operator,
    StructuredQuery,
    Visitor,
)

from pqdb.integrations.deferred import DeferredCollection
from pqdb.values import keys

Where = dict[str, Any]
_DATE_TYPES = {"date": datetime.date, "datetime": datetime.datetime}


def _as_text(value: Any) -> Any:
    """The parser marks a date as {"date": text, "type": "date"}."""
    return value[value["type"]] if isinstance(value, dict) else value


def _as_date(value: Any) -> Any:
    return _DATE_TYPES[value["type"]].fromisoformat(_as_text(value)) if isinstance(value, dict) else value


def _condition(field: str, name: str, values: list[Any]) -> Where:
    if name in ("eq", "in", "ne", "nin"):
        return {field: {"$in" if name in ("eq", "in") else "$nin": values}}
    return {"$or": [{field: {"$contains" if name == "contain" else f"${name}": value}} for value in values]}


class _OnDates(dict[str, Any]):
    """A condition on a date, which documents may hold either as a date or as its text."""

    field: str
    on_text: Where
    on_dates: Where

    @classmethod
    def of(cls, field: str, name: str, values: list[Any]) -> "_OnDates":
        texts, dates = list(map(_as_text, values)), list(map(_as_date, values))
        both = cls(_condition(field, name, texts + dates))
        both.field = field
        both.on_text, both.on_dates = _condition(field, name, texts), _condition(field, name, dates)
        return both


def fitted(where: Any, rows: DeferredCollection) -> Any:
    """The filter without the form of a date that its field never has, which pqdb would warn of."""
    if isinstance(where, _OnDates):
        if not rows.holds(where.field, keys.MOMENTS):
            return where.on_text
        return dict(where) if rows.holds(where.field, keys.TEXT) else where.on_dates
    if isinstance(where, _Combined):
        ((operator, parts),) = where.items()
        if operator == "$not":
            return {"$not": fitted(parts, rows)}
        return {operator: [fitted(part, rows) for part in parts]}
    return where


class _Combined(dict[str, Any]):
    """An `$and`, `$or` or `$not` that the translator made, and that may contain `_OnDates`."""


class PqdbTranslator(Visitor):
    """Pass one as `structured_query_translator`."""

    allowed_operators = tuple(Operator)
    allowed_comparators = tuple(each for each in Comparator if each != Comparator.LIKE)

    def visit_operation(self, operation: Operation) -> dict[str, Any]:
        parts = [argument.accept(self) for argument in operation.arguments]
        if operation.operator == Operator.NOT:
            return _Combined({"$not": _Combined({"$or": parts})})
        return _Combined({f"${operation.operator.value}": parts})

    def visit_comparison(self, comparison: Comparison) -> dict[str, Any]:
        self._validate_func(comparison.comparator)
        name, field, value = comparison.comparator.value, comparison.attribute, comparison.value
        values = value if isinstance(value, list) else [value]
        if any(isinstance(each, dict) for each in values):
            return _OnDates.of(field, name, values)
        return _condition(field, name, values)

    def visit_structured_query(self, structured_query: StructuredQuery) -> tuple[str, dict[str, Any]]:
        filter = structured_query.filter
        return structured_query.query, {} if filter is None else {"filter": filter.accept(self)}
