"""The document store. Its calls have the meanings that Haystack gives them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from haystack import Document, default_from_dict, default_to_dict
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy

import pqdb
from pqdb.aio.methods import reads, writes
from pqdb.aio.runner import Runner
from pqdb.integrations.deferred import DeferredCollection
from pqdb.integrations.haystack.documents import CONTENT, META, document_of, fields_of, meta_fields
from pqdb.integrations.haystack.filters import Where, as_where

Filters = dict[str, Any] | None
_TYPE_NAMES = {bool: "boolean", int: "int", float: "float"}  # any other is "keyword"


class PqdbDocumentStore:
    """Documents, with or without embeddings, in the database at `path`. Every write is durable on return.

    Other options, such as `metric` and `recall`, go to `Database.create_collection`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        collection_name: str = "haystack",
        *,
        readonly: bool = False,
        **options: Any,
    ) -> None:
        self._rows = DeferredCollection(
            path, collection_name, readonly, CONTENT, options, needs_vectors=False
        )
        self._rows.index_text()
        self._arguments = {"collection_name": collection_name, "readonly": readonly, **options}

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(self, path=str(self._rows.database.path), **self._arguments)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return default_from_dict(cls, data)

    @property
    def collection(self) -> pqdb.Collection | None:
        """The collection behind the store; None until the first document is written."""
        return self._rows.existing()

    def close(self) -> None:
        self._rows.close()

    def _where(self, filters: Filters) -> Where | None:
        return as_where(filters, lambda: self._documents(None)) if filters else None

    def _documents(self, where: Where | None) -> Iterator[Document]:
        return (
            document_of(row.id, row.metadata, self._rows.vector_of(row)) for row in self._rows.scan(where)
        )

    # Writing

    def write_documents(
        self, documents: list[Document], policy: DuplicatePolicy = DuplicatePolicy.NONE
    ) -> int:
        """All or nothing. By default, an id that is stored already or repeated is an error."""
        given = list(documents) if isinstance(documents, Iterable) else [None]
        if not all(isinstance(each, Document) for each in given):
            raise pqdb.InvalidInput("documents must be a list of Documents")
        with self._rows.database.transaction():
            if DuplicatePolicy(policy) != DuplicatePolicy.OVERWRITE:
                given = self._new(given, skips=DuplicatePolicy(policy) == DuplicatePolicy.SKIP)
            ids, embeddings = [each.id for each in given], [each.embedding for each in given]
            self._rows.upsert(ids, embeddings, list(map(fields_of, given)))
        return len(given)

    def _new(self, documents: list[Document], skips: bool) -> list[Document]:
        taken, new = {str(row.id) for row in self._rows.get([each.id for each in documents])}, []
        for document in documents:
            if document.id not in taken:
                taken.add(document.id)
                new.append(document)
            elif not skips:
                raise DuplicateDocumentError(f"the id {document.id!r} exists already; nothing was written")
        return new

    def update_by_filter(self, filters: dict[str, Any], meta: dict[str, Any]) -> int:
        """Set these fields in the meta of the matching documents, and return how many those are."""
        with self._rows.database.transaction():
            where = as_where(filters, lambda: self._documents(None))
            if (collection := self.collection) is None:
                return 0
            rows = list(collection.scan(where=where, fields=[META], vectors=False))
            changes = [meta_fields(row.metadata.get(META, {}) | meta) for row in rows]
            return collection.update_metadata([row.id for row in rows], changes, where=where)

    def delete_documents(self, document_ids: list[str]) -> None:
        self._rows.delete(document_ids, None)

    def delete_by_filter(self, filters: dict[str, Any]) -> int:
        with self._rows.database.transaction():  # some filters read rows
            return self._rows.delete(None, as_where(filters, lambda: self._documents(None)))

    def delete_all_documents(self) -> None:
        self._rows.clear()

    # Reading

    def count_documents(self) -> int:
        return self.count_documents_by_filter(None)

    def count_documents_by_filter(self, filters: Filters) -> int:
        where, collection = self._where(filters), self.collection
        return collection.count(where) if collection else 0

    def filter_documents(self, filters: Filters = None) -> list[Document]:
        """The matching documents, with their embeddings."""
        with self._rows.database.snapshot():
            return list(self._documents(self._where(filters)))

    def search(
        self,
        query: str | None = None,
        query_embedding: list[float] | None = None,
        *,
        filters: Filters = None,
        top_k: int = 10,
        return_embedding: bool = False,
        search_options: Mapping[str, Any] | None = None,
    ) -> list[Document]:
        """The best documents by words, by an embedding or by both. Their `score` is pqdb's.

        `search_options` are those of `Collection.search`. A `where` among them holds beside `filters`.
        """
        if query is None and query_embedding is None:
            raise pqdb.InvalidInput("a search needs a query or a query_embedding")
        options = dict(search_options or {}, fields=None)
        with self._rows.database.snapshot():
            if conditions := list(filter(None, [self._where(filters), options.pop("where", None)])):
                options["where"] = {"$and": conditions}
            if query_embedding is not None and not self._rows.has_space():
                query_embedding, options["text_weight"] = None, None
                if query is None:
                    return []
            hits = self._rows.search(
                query_embedding, top_k, **options, **({} if query is None else {"text": query})
            )
            stored = self._rows.get([hit.id for hit in hits] if return_embedding else [])
        vectors = {row.id: self._rows.vector_of(row) for row in stored}
        return [document_of(hit.id, hit.metadata, vectors.get(hit.id), hit.score) for hit in hits]

    # Summaries of the meta, which read every matching document

    def _metas(self, filters: Filters, fields: list[str]) -> Iterator[dict[str, Any]]:
        where, collection = self._where(filters), self.collection
        rows = collection.scan(where=where, fields=fields, vectors=False) if collection else ()
        return (row.metadata.get(META, {}) for row in rows)

    def _distinct_values(self, field: str, filters: Filters) -> list[Any]:
        """1, 1.0 and True count as three."""
        name = field.removeprefix(f"{META}.")
        values = (meta.get(name) for meta in self._metas(filters, [f"{META}.{name}"]))
        return list({repr(value): value for value in values if value is not None}.values())

    def count_unique_metadata_by_filter(self, filters: Filters, metadata_fields: list[str]) -> dict[str, int]:
        return {
            field.removeprefix(f"{META}."): len(self._distinct_values(field, filters))
            for field in metadata_fields
        }

    def get_metadata_fields_info(self) -> dict[str, dict[str, str]]:
        return {
            name: {"type": _TYPE_NAMES.get(type(value), "keyword")}
            for meta in self._metas(None, [META])
            for name, value in meta.items()
            if value is not None
        }

    def get_metadata_field_min_max(self, metadata_field: str) -> dict[str, Any]:
        """Both are None if the field has no values, or values that do not compare."""
        values = self._distinct_values(metadata_field, None)
        try:
            return {"min": min(values, default=None), "max": max(values, default=None)}
        except TypeError:
            return {"min": None, "max": None}

    def get_metadata_field_unique_values(
        self,
        metadata_field: str,
        search_term: str | None = None,
        from_: int = 0,
        size: int = 10,
        filters: Filters = None,
    ) -> tuple[list[Any], int]:
        """A page of the values whose text has the term, sorted by that text, and how many there are."""
        values, term = self._distinct_values(metadata_field, filters), (search_term or "").lower()
        found = sorted(
            (each for each in values if term in str(each).lower()), key=lambda each: (str(each), repr(each))
        )
        return found[from_ : from_ + size], len(found)

    # The same calls for async code, as `pqdb.open_async` makes them

    @property
    def _plain(self) -> Self:
        return self

    @property
    def _runner(self) -> Runner:
        return self._rows.runner

    write_documents_async = writes(write_documents)
    update_by_filter_async = writes(update_by_filter)
    delete_documents_async = writes(delete_documents)
    delete_by_filter_async = writes(delete_by_filter)
    delete_all_documents_async = writes(delete_all_documents)
    count_documents_async = reads(count_documents)
    count_documents_by_filter_async = reads(count_documents_by_filter)
    filter_documents_async = reads(filter_documents)
    search_async = reads(search)
    count_unique_metadata_by_filter_async = reads(count_unique_metadata_by_filter)
    get_metadata_fields_info_async = reads(get_metadata_fields_info)
    get_metadata_field_min_max_async = reads(get_metadata_field_min_max)
    get_metadata_field_unique_values_async = reads(get_metadata_field_unique_values)
