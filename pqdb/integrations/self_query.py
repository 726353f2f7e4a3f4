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


def _forms(value: Any) -> list[Any]:
    """The parser marks a date as {"date": text, "type": "date"}. Documents hold either dates or that text."""
    if not isinstance(value, dict):
        return [value]
    text = value[value["type"]]
    return [text, (datetime.date if value["type"] == "date" else datetime.datetime).fromisoformat(text)]


class PqdbTranslator(Visitor):
    """Pass one as `structured_query_translator`."""

    allowed_operators = tuple(Operator)
    allowed_comparators = tuple(each for each in Comparator if each != Comparator.LIKE)

    def visit_operation(self, operation: Operation) -> dict[str, Any]:
        parts = [argument.accept(self) for argument in operation.arguments]
        if operation.operator == Operator.NOT:
            return {"$not": {"$or": parts}}
        return {f"${operation.operator.value}": parts}

    def visit_comparison(self, comparison: Comparison) -> dict[str, Any]:
        self._validate_func(comparison.comparator)
        name, field, value = comparison.comparator.value, comparison.attribute, comparison.value
        forms = [form for each in (value if isinstance(value, list) else [value]) for form in _forms(each)]
        if name in ("eq", "in", "ne", "nin"):
            return {field: {"$in" if name in ("eq", "in") else "$nin": forms}}
        return {"$or": [{field: {"$contains" if name == "contain" else f"${name}": form}} for form in forms]}

    def visit_structured_query(self, structured_query: StructuredQuery) -> tuple[str, dict[str, Any]]:
        filter = structured_query.filter
        return structured_query.query, {} if filter is None else {"filter": filter.accept(self)}
