"""A LlamaIndex vector store on a pqdb collection."""

import decimal
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

try:
    from llama_index.core.bridge.pydantic import PrivateAttr
    from llama_index.core.schema import BaseNode, MetadataMode, TextNode
    from llama_index.core.vector_stores.types import (
        BasePydanticVectorStore,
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
from pqdb.integrations.deferred import DeferredCollection, id_texts
from pqdb.integrations.llama_embedding import CollectionEmbedding
from pqdb.integrations.llama_filters import EMPTY, as_where
from pqdb.integrations.llama_retrievers import WHOLE_INDEX, mark_retrievers_of
from pqdb.integrations.options import SEARCH, understood
from pqdb.texts import passages
from pqdb.values.arrays import is_column, python_list, real_number, whole_number
from pqdb.values.metrics import METRICS
from pqdb.values.scalars import plain_scalar

_DOCUMENT, _NO_DOCUMENT = "ref_doc_id", "None"  # as node_to_metadata_dict writes a node's document
_TEXT = "_text"
_ROWS_A_WRITE = 4096
_EVERY_ROW = 2**31  # a k beyond the most rows of a collection
_MMR_THRESHOLD = 0.5  # LlamaIndex's own default
_Mode = VectorStoreQueryMode
_BY_WORDS, _BY_BOTH = (_Mode.SPARSE, _Mode.TEXT_SEARCH), (_Mode.HYBRID, _Mode.SEMANTIC_HYBRID)


def _serializable(value: Any) -> Any:
    """Pydantic cannot write the values of NumPy and pandas."""
    value = plain_scalar(value)
    if isinstance(value, dict):
        return {name: _serializable(item) for name, item in value.items()}
    if isinstance(value, list | tuple) or is_column(value):
        return list(map(_serializable, python_list(value, "metadata")))
    return value


def _fields(node: BaseNode) -> dict[str, Any]:
    metadata = _serializable(node.metadata)
    fields = node_to_metadata_dict(node.model_copy(update={"metadata": metadata}), isinstance(node, TextNode))
    # Filters need these as they were: LlamaIndex writes over the two names, and makes text of Decimals.
    fields |= {
        name: value
        for name, value in metadata.items()
        if name in ("doc_id", "document_id") or isinstance(value, decimal.Decimal)
    }
    empty = [name for name, value in fields.items() if value in (None, "", [])]
    return fields | {EMPTY: empty, _TEXT: node.get_content(MetadataMode.NONE)}


def _node(row: pqdb.Hit | pqdb.Record) -> BaseNode:
    if passages.OWN in row.metadata:  # made by `ingest`
        fields = passages.without_own(row.metadata)
        return TextNode(id_=str(row.id), text=fields.pop("text", ""), metadata=fields)
    node = metadata_dict_to_node(row.metadata)
    if isinstance(node, TextNode) and _TEXT in row.metadata:
        node.set_content(row.metadata[_TEXT])
    return node


def _add_texts(collection: pqdb.Collection) -> None:
    """Rows that pqdb 0.1 wrote have their text only inside the node's JSON."""
    records = (record for record in collection.scan(vectors=False) if _TEXT not in record.metadata)
    while page := list(itertools.islice(records, _ROWS_A_WRITE)):
        fields = [_fields(_node(record)) for record in page]
        updates = [{name: own[name] for name in (_TEXT, "_node_content")} for own in fields]
        collection.update_metadata([record.id for record in page], updates)


def _top_k(query: VectorStoreQuery) -> int:
    k = query.similarity_top_k
    if query.mode in _BY_BOTH and query.hybrid_top_k is not None:
        k = query.hybrid_top_k
    if query.mode in _BY_WORDS and query.sparse_top_k is not None:
        k = query.sparse_top_k
    return _EVERY_ROW if k is None else whole_number(k, "similarity_top_k", 0)


class PqdbVectorStore(BasePydanticVectorStore):
    """Nodes, with their text, in the database at `path`. Every write is durable on return.

    Other options, such as `metric` and `recall`, go to `Database.create_collection`. With `model=`, pass the
    store's `embed_model` to the index.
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
        rows = DeferredCollection(path, collection_name, readonly, _TEXT, options)
        rows.index_text(_add_texts)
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

    @property
    def embed_model(self) -> CollectionEmbedding:
        """The collection's own model, for an index or a pipeline."""
        return CollectionEmbedding(self._rows)

    def close(self) -> None:
        self._rows.close()

    def add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        """Add or replace, all or nothing."""
        understood(kwargs)
        ids = [node.node_id for node in nodes]
        self._rows.upsert(ids, [node.get_embedding() for node in nodes], list(map(_fields, nodes)))
        return ids

    def delete(self, ref_doc_id: str, **kwargs: Any) -> None:
        """Delete a document's nodes. To an ingestion pipeline, a node without a document is its own."""
        understood(kwargs)
        ids = id_texts(ref_doc_id)
        with self.client.transaction():
            self._rows.delete(None, {_DOCUMENT: {"$in": ids}})
            self._rows.delete(ids, {_DOCUMENT: _NO_DOCUMENT})

    def delete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **kwargs: Any
    ) -> None:
        understood(kwargs)
        with self.client.transaction():  # some filters read rows
            self._rows.delete(node_ids, as_where(filters, self._rows))

    def clear(self) -> None:
        self._rows.clear()

    def get_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        """The nodes that have one of the ids and meet the filters, with their embeddings."""
        records = list(self._rows.scan(as_where(filters, self._rows), node_ids))
        nodes = list(map(_node, records))
        for node, record in zip(nodes, records, strict=True):
            vector = self._rows.vector_of(record)
            node.embedding = None if vector is None else vector.tolist()
        return nodes

    def query(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        """`kwargs` are `mmr_threshold` and the options of `Collection.search`."""
        options, vector = self._options(query, kwargs), query.query_embedding
        k = _top_k(query)
        ranks_by_vector = query.mode not in _BY_WORDS and self._ranks_by(vector)
        rows: Sequence[pqdb.Hit | pqdb.Record]
        if ranks_by_vector or "text" in options:
            named = vector if query.embedding_field is None else {query.embedding_field: vector}
            options |= {} if ranks_by_vector else {"text_weight": None}
            rows = hits = self._rows.search(named if ranks_by_vector else None, k, **options)
            scores = [hit.score for hit in hits]
        else:
            excluded = set(id_texts(options.get("exclude", [])))
            records = self._rows.scan(options["where"], options.get("among"))
            rows = list(itertools.islice((row for row in records if str(row.id) not in excluded), k))
            scores = [0.0] * len(rows)
        nodes = list(map(_node, rows))
        return VectorStoreQueryResult(nodes, scores, [str(row.id) for row in rows])

    def _ranks_by(self, vector: list[float] | None) -> bool:
        """A question that is only filters comes from an auto retriever with no vector, or with zeros."""
        if vector is None or np.any(vector):
            return vector is not None
        return self.collection is not None and not METRICS[self._rows.info().metric].normalises

    def _options(self, query: VectorStoreQuery, given: dict[str, Any]) -> dict[str, Any]:
        if query.mode not in (modes := (_Mode.DEFAULT, _Mode.MMR, *_BY_BOTH, *_BY_WORDS)):
            names = ", ".join(mode.value for mode in modes)
            raise pqdb.InvalidInput(f"the query mode must be one of {names}, got {query.mode!r}")
        options = understood(given, (*SEARCH, "mmr_threshold", WHOLE_INDEX))
        node_ids = None if options.pop(WHOLE_INDEX, False) else query.node_ids
        if query.mode in _BY_WORDS or (query.mode in _BY_BOTH and query.query_str):
            options.setdefault("text", query.query_str or "")
            if query.alpha is not None:
                options.setdefault("text_weight", 1 - real_number(query.alpha, "alpha", 0, 1))
        relevance = _MMR_THRESHOLD if query.mmr_threshold is None else query.mmr_threshold
        relevance = options.pop("mmr_threshold", relevance)
        if query.mode == _Mode.MMR:
            options["diversity"] = 1 - real_number(relevance, "mmr_threshold", 0, 1)
        if node_ids is not None:
            allowed = set(id_texts(options.get("among", node_ids)))
            options["among"] = [id for id in id_texts(node_ids) if id in allowed]
        of_documents = None if query.doc_ids is None else {_DOCUMENT: {"$in": id_texts(query.doc_ids)}}
        parts = [as_where(query.filters, self._rows), of_documents, options.get("where")]
        return options | {"where": {"$and": list(filter(None, parts))} if any(parts) else None}

    # The base class would run these on the event loop, where a wait for the write lock stops every task.

    async def async_add(self, nodes: Sequence[BaseNode], **kwargs: Any) -> list[str]:
        return await self._rows.runner.write(self.add, nodes, **kwargs)

    async def adelete(self, ref_doc_id: str, **kwargs: Any) -> None:
        await self._rows.runner.write(self.delete, ref_doc_id, **kwargs)

    async def adelete_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None, **kwargs: Any
    ) -> None:
        await self._rows.runner.write(self.delete_nodes, node_ids, filters, **kwargs)

    async def aclear(self) -> None:
        await self._rows.runner.write(self.clear)

    async def aget_nodes(
        self, node_ids: list[str] | None = None, filters: MetadataFilters | None = None
    ) -> list[BaseNode]:
        return await self._rows.runner.read(self.get_nodes, node_ids, filters)

    async def aquery(self, query: VectorStoreQuery, **kwargs: Any) -> VectorStoreQueryResult:
        return await self._rows.runner.read(self.query, query, **kwargs)


mark_retrievers_of(PqdbVectorStore)
