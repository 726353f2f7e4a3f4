"""The pipeline components that search a `PqdbDocumentStore`. Each differs only in its inputs."""

from typing import Any, Self

from haystack import Document, component, default_from_dict, default_to_dict
from haystack.document_stores.types import FilterPolicy, apply_filter_policy

import pqdb
from pqdb.integrations.haystack.store import Filters, PqdbDocumentStore
from pqdb.values.arrays import describe, whole_number

Found = dict[str, list[Document]]


class _Retriever:
    def __init__(
        self,
        document_store: PqdbDocumentStore,
        *,
        filters: Filters = None,
        top_k: int = 10,
        return_embedding: bool = False,
        filter_policy: FilterPolicy | str = FilterPolicy.REPLACE,
        search_options: dict[str, Any] | None = None,
    ) -> None:
        """`filter_policy` says whether a run's filters replace these or merge with them.

        `search_options` are those of `Collection.search`, such as `recall`, `text_weight` and `boost`.
        """
        if not isinstance(document_store, PqdbDocumentStore):
            raise pqdb.InvalidInput(
                f"document_store must be a PqdbDocumentStore, got {describe(document_store)}"
            )
        self.document_store, self.filters, self.top_k = (
            document_store,
            filters,
            whole_number(top_k, "top_k", 1),
        )
        self.return_embedding, self.search_options = return_embedding, search_options
        self.filter_policy = FilterPolicy(filter_policy)

    def to_dict(self) -> dict[str, Any]:
        return default_to_dict(
            self,
            document_store=self.document_store,
            filters=self.filters,
            top_k=self.top_k,
            return_embedding=self.return_embedding,
            filter_policy=self.filter_policy.value,
            search_options=self.search_options,
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return default_from_dict(cls, data)

    def _options(self, filters: Filters, top_k: int | None) -> dict[str, Any]:
        return {
            "filters": apply_filter_policy(self.filter_policy, self.filters, filters),
            "top_k": self.top_k if top_k is None else top_k,
            "return_embedding": self.return_embedding,
            "search_options": self.search_options,
        }


@component
class PqdbEmbeddingRetriever(_Retriever):
    """Finds the documents whose embeddings are nearest to the query's."""

    @component.output_types(documents=list[Document])
    def run(self, query_embedding: list[float], filters: Filters = None, top_k: int | None = None) -> Found:
        return {
            "documents": self.document_store.search(None, query_embedding, **self._options(filters, top_k))
        }

    @component.output_types(documents=list[Document])
    async def run_async(
        self, query_embedding: list[float], filters: Filters = None, top_k: int | None = None
    ) -> Found:
        options = self._options(filters, top_k)
        return {"documents": await self.document_store.search_async(None, query_embedding, **options)}


@component
class PqdbBM25Retriever(_Retriever):
    """Finds the documents whose content best matches the query's words."""

    @component.output_types(documents=list[Document])
    def run(self, query: str, filters: Filters = None, top_k: int | None = None) -> Found:
        return {"documents": self.document_store.search(query, **self._options(filters, top_k))}

    @component.output_types(documents=list[Document])
    async def run_async(self, query: str, filters: Filters = None, top_k: int | None = None) -> Found:
        return {"documents": await self.document_store.search_async(query, **self._options(filters, top_k))}


@component
class PqdbHybridRetriever(_Retriever):
    """Ranks the documents by one score of the query's words and its embedding."""

    @component.output_types(documents=list[Document])
    def run(
        self, query: str, query_embedding: list[float], filters: Filters = None, top_k: int | None = None
    ) -> Found:
        return {
            "documents": self.document_store.search(query, query_embedding, **self._options(filters, top_k))
        }

    @component.output_types(documents=list[Document])
    async def run_async(
        self, query: str, query_embedding: list[float], filters: Filters = None, top_k: int | None = None
    ) -> Found:
        options = self._options(filters, top_k)
        return {"documents": await self.document_store.search_async(query, query_embedding, **options)}
