"""Haystack's filters as a `where`."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

from haystack.dataclasses import Document
from haystack.errors import FilterError
from haystack.utils.filters import document_matches_filter

from pqdb.integrations.deferred import spellings
from pqdb.integrations.haystack.documents import CONTENT, DATES, META, moment_of

Where = dict[str, Any]
EveryDocument = Callable[[], Iterable[Document]]
_ATTRIBUTES = {field.name for field in dataclasses.fields(Document)}
_ORDERINGS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_NO_ROW: Where = {"$id": {"$in": []}}


def _parts(filter: Any, *keys: str) -> list[Any]:
    for key in keys:
        if not isinstance(filter, dict) or key not in filter:
            raise FilterError(f"{key!r} is missing in the filter {filter!r}")
    return [filter[key] for key in keys]


def as_where(filter: Any, every_document: EveryDocument) -> Where:
    if isinstance(filter, dict) and "field" in filter:
        return _comparison(filter, every_document)
    operator, conditions = _parts(filter, "operator", "conditions")
    if operator not in ("AND", "OR", "NOT"):
        raise FilterError(f"conditions are joined by AND, OR or NOT, got {operator!r}")
    parts = [as_where(condition, every_document) for condition in conditions]
    return {"$not": {"$and": parts}} if operator == "NOT" else {f"${operator.lower()}": parts}


def _among_dates(field: str) -> str:
    return DATES + field.removeprefix(META)


def _one_of(field: str, values: list[Any]) -> Where:
    """To Haystack, a field that is missing is None."""
    if field == "id":
        return {"$id": {"$in": spellings([value for value in values if isinstance(value, str)])}}
    moments = [None if field == CONTENT else moment_of(value) for value in values]
    parts: list[Where] = []
    if others := [value for value, moment in zip(values, moments, strict=True) if moment is None]:
        parts.append({field: {"$in": others}})
    if any(moments):
        parts.append({_among_dates(field): {"$in": list(filter(None, moments))}})
    if any(value is None for value in values):
        parts.append({field: {"$exists": False}})
    return {"$or": parts} if parts else _NO_ROW


def _ordering(field: str, operator: str, value: Any) -> Where:
    if value is None:
        return _NO_ROW
    if (moment := moment_of(value)) is not None:
        return {_among_dates(field): {_ORDERINGS[operator]: moment}}
    if isinstance(value, str | list | dict):
        raise FilterError(f"{operator} compares numbers, dates and dates as ISO text, got {value!r}")
    return {field: {_ORDERINGS[operator]: value}}


def _comparison(filter: dict[str, Any], every_document: EveryDocument) -> Where:
    field, operator, value = _parts(filter, "field", "operator", "value")
    if "." not in field and field not in _ATTRIBUTES:
        field = f"{META}.{field}"
    if operator in _ORDERINGS:
        return _ordering(field, operator, value)
    if operator not in ("==", "!=", "in", "not in"):
        raise FilterError(f"there is no comparison {operator!r}")
    values = [value] if operator in ("==", "!=") else value
    if not isinstance(values, list):
        raise FilterError(f"{operator!r} needs a list, got {value!r}")
    is_plain_field = field in ("id", CONTENT) or field.startswith(f"{META}.")
    if not is_plain_field or any(isinstance(each, list | dict) for each in values):
        # A `where` compares neither whole lists nor vectors, so Haystack tests every document itself.
        ids = [document.id for document in every_document() if document_matches_filter(filter, document)]
        return _one_of("id", ids)
    return _one_of(field, values) if operator in ("==", "in") else {"$not": _one_of(field, values)}
