"""A LlamaIndex vector store on a pqdb collection."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

try:
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.schema import BaseNode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
        FilterCondition,
        FilterOperator,
        MetadataFilter,
        MetadataFilters,
        VectorStoreQuery,
        VectorStoreQueryMode,
        VectorStoreQueryResult,
    )
    from llama_index.core.vector_stores.utils import metadata_dict_to_node, node_to_metadata_dict
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}; install pqdb with its [llama-index] extra", name=error.name
    ) from error

import pqdb
from pqdb.arrays import real_number
from pqdb.integrations.deferred import DeferredCollection

_DOCUMENT = "ref_doc_id"  # where node_to_metadata_dict puts the id of a node's document
_EMPTY = "_empty_fields"  # the names of those that hold None, "" or []
_OPERATORS = {
    FilterOperator.EQ: "$eq",
    FilterOperator.NE: "$ne",
    FilterOperator.GT: "$gt",
    FilterOperator.GTE: "$gte",
    FilterOperator.LT: "$lt",
    FilterOperator.LTE: "$lte",
    FilterOperator.IN: "$in",
    FilterOperator.NIN: "$nin",
    FilterOperator.ANY: "$in",
    FilterOperator.CONTAINS: "$contains",
    FilterOperator.TEXT_MATCH: "$contains",
}


def _fields(node: BaseNode) -> dict[str, Any]:
    fields = node_to_metadata_dict(node)
    # LlamaIndex also writes the document's id over these two, which filters expect to be the user's own.
    fields |= {name: node.metadata[name] for name in ("doc_id", "document_id") if name in node.metadata}
    return fields | {_EMPTY: [name for name, value in fields.items() if value in (None, "", [])]}


class PqdbVectorStore(BasePydanticVectorStore):
    """Nodes, with their text, in the database at `path`. Every write is durable on return.

    Other options, such as `metric` and `recall`, go to `Database.create_collection`.
    """

    stores_text: bool = True
    path: str
    collection_name: str
    readonly: bool
    options: dict[str, Any]
    _rows: DeferredCollection = PrivateAttr()

    def __init__(
        self,
        path: str | os.PathLike[str],
        collection_name: str = "nodes",
        *,
        readonly: bool = False,
        **options: Any,
    ) -> None:
        rows = DeferredCollection(path, collection_name, readonly, options)
        fields = {"collection_name": collection_name, "readonly": readonly, "options": options}
        super().__init__(path=str(rows.database.path), **fields)  # type: ignore[call-arg, arg-type]
        self._rows = rows

    @classmethod
    def class_name(cls) -> str:
        return "PqdbVectorStore"

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> "PqdbVectorStore":
        data = data | kwargs
        return cls(data["path"], data["collection_name"], readonly=data["readonly"], **data["options"])

    @property
    def client(self) -> pqdb.Database:
        return self._rows.database

    @property
    def collection(self) -> pqdb.Collection | None:
        """The collection behind the store; None until the first node is added."""
        return self._rows.existing()

    def close(self) -> None:
        self._rows.database.close()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add or replace, all or nothing."""
        ids = [node.node_id for node in nodes]
        self._rows.upsert(ids, [node.get_embedding() for node in nodes], list(map(_fields, nodes)))
        return ids

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await asyncio.to_thread(self.add, nodes, **kwargs)  # it may train, which takes seconds

    def delete(self, ref_doc_id: str, **delete_kwargs: Any) -> None:
        self._rows.delete(None, {_DOCUMENT: ref_doc_id})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **delete_kwargs: Any
    ) -> None:
        self._rows.delete(node_ids, self._where(filters))

    def clear(self) -> None:
        self._rows.clear()

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The nodes that have one of the ids and meet the filters, with their embeddings."""
        collection, where = self.collection, self._where(filters)
        if collection is None:
            return []
        if node_ids is None:
            records = list(collection.scan(where=where))
        else:
            records = self._rows.get(node_ids)
            if where is not None and records:
                hits = collection.search(records[0].vector, len(records), where=where, among=node_ids)
                matching = set(hits.ids)
                records = [record for record in records if record.id in matching]
        nodes = [metadata_dict_to_node(record.metadata) for record in records]
        for node, record in zip(nodes, records, strict=True):
            node.embedding = record.vector.tolist()
        return nodes

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs` are `mmr_threshold` and the options of `Collection.search`."""
        if query.mode not in (VectorStoreQueryMode.DEFAULT, VectorStoreQueryMode.MMR):
            raise pqdb.InvalidInput(f"the query mode must be default or mmr, got {query.mode!r}")
        relevance = kwargs.pop("mmr_threshold", query.mmr_threshold)
        if query.mode == VectorStoreQueryMode.MMR:
            kwargs["diversity"] = 1 - real_number(
                0.5 if relevance is None else relevance, "mmr_threshold", 0, 1
            )
        if query.node_ids:  # an index passes an empty list when it means all nodes
            kwargs["among"] = query.node_ids
        of_documents = {_DOCUMENT: {"$in": query.doc_ids}} if query.doc_ids else None
        parts = [
            part for part in (self._where(query.filters), of_documents, kwargs.pop("where", None)) if part
        ]
        where = {"$and": parts} if parts else None
        hits = self._rows.search(query.query_embedding, query.similarity_top_k, where=where, **kwargs)
        return VectorStoreQueryResult(
            nodes=[metadata_dict_to_node(hit.metadata) for hit in hits],
            similarities=[hit.score for hit in hits],
            ids=[str(hit.id) for hit in hits],
        )

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await asyncio.to_thread(self.query, query, **kwargs)

    def _where(self, filters: MetadataFilters | None) -> dict[str, Any] | None:
        if filters is None or not filters.filters:
            return None
        parts = [
            self._where(part) or {} if isinstance(part, MetadataFilters) else self._condition(part)
            for part in filters.filters
        ]
        if filters.condition == FilterCondition.NOT:
            return {"$not": {"$or": parts}}
        return {"$or" if filters.condition == FilterCondition.OR else "$and": parts}

    def _condition(self, condition: MetadataFilter) -> dict[str, Any]:
        field, operator, value = condition.key, condition.operator, condition.value
        values = value if isinstance(value, list) else [value]
        if operator == FilterOperator.IS_EMPTY:
            return {"$or": [{field: {"$exists": False}}, {_EMPTY: field}]}
        if operator == FilterOperator.ALL:
            return {"$and": [{field: each} for each in values]}
        if operator == FilterOperator.TEXT_MATCH_INSENSITIVE:
            return {field: {"$in": self._texts_with(field, value)}}
        if operator not in _OPERATORS:
            raise pqdb.InvalidInput(f"the filter operator {operator!r} is not supported")
        name = _OPERATORS[operator]
        return {field: {name: values if name in ("$in", "$nin") else value}}

    def _texts_with(self, field: str, part: Any) -> list[str]:
        """pqdb's filters heed case, so this reads every row that has the field."""
        if not isinstance(part, str):
            raise pqdb.InvalidInput(f"a text match on {field!r} needs a str, got {part!r}")
        collection = self.collection
        records = collection.scan(where={field: {"$exists": True}}) if collection else ()
        texts = (record.metadata.get(field) for record in records)
        return list({text for text in texts if isinstance(text, str) and part.lower() in text.lower()})
