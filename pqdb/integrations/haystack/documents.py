"""Haystack's documents as rows, whose fields have the names of a document's attributes."""

import datetime
import re
from typing import Any

from haystack.dataclasses import ByteStream, Document, SparseEmbedding

from pqdb.values.scalars import plain_scalar

CONTENT, META = "content", "meta"
DATES = (
    "dates"  # laid out like META, with only its dates, which Haystack writes as text but compares as times
)
_STARTS_AS_A_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}($|[Tt ])")


def moment_of(value: Any) -> datetime.datetime | None:
    """For a date, a datetime or either as ISO text. One without a time zone counts as UTC."""
    value = plain_scalar(value)
    text = value.isoformat() if isinstance(value, datetime.date) else value
    if not isinstance(text, str) or not _STARTS_AS_A_DATE.match(text):
        return None
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def _dates_in(value: Any) -> Any:
    """None or an empty container if it has none."""
    if isinstance(value, dict):
        return {name: dates for name, item in value.items() if (dates := _dates_in(item))}
    if isinstance(value, list | tuple):
        return list(filter(None, map(_dates_in, value)))
    return moment_of(value)


def meta_fields(meta: dict[str, Any]) -> dict[str, Any]:
    return {META: meta, DATES: _dates_in(meta)}


def fields_of(document: Document) -> dict[str, Any]:
    blob, sparse = document.blob, document.sparse_embedding
    fields = {
        CONTENT: document.content,
        **meta_fields(document.meta),
        "score": document.score,
        "blob": None if blob is None else {"data": blob.data, "meta": blob.meta, "mime_type": blob.mime_type},
        "sparse_embedding": None if sparse is None else sparse.to_dict(),
    }
    return {name: value for name, value in fields.items() if value not in (None, {})}


def document_of(id: int | str, fields: dict[str, Any], vector: Any, score: float | None = None) -> Document:
    blob, sparse = fields.get("blob"), fields.get("sparse_embedding")
    return Document(
        id=str(id),
        content=fields.get(CONTENT),
        meta=fields.get(META, {}),
        score=fields.get("score") if score is None else score,
        embedding=None if vector is None else vector.tolist(),
        blob=blob and ByteStream(**blob),
        sparse_embedding=sparse and SparseEmbedding.from_dict(sparse),
    )
