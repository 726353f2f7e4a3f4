"""A LangChain vector store on a pqdb collection."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore, VectorStoreRetriever
    from langchain_core.vectorstores.utils import maximal_marginal_relevance
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [langchain] extra", name=error.name) from error

import pqdb
from pqdb import inputs
from pqdb.aio.jobs import on_own_thread
from pqdb.integrations.deepening import best_passing
from pqdb.integrations.deferred import DeferredCollection, id_text
from pqdb.integrations.options import SEARCH, understood
from pqdb.integrations.relevance import of_score, relevance
from pqdb.integrations.self_query import fitted
from pqdb.texts.passages import without_own
from pqdb.values.arrays import python_list, real_number, whole_number

Filter = dict[str, Any] | Callable[[Document], bool] | None
Metadatas = list[dict[str, Any]] | None
Ids = Sequence[Any] | None
Scored = list[tuple[Document, float]]


def _with_where(filter: Any, options: dict[str, Any]) -> dict[str, Any]:
    if filter is not None and "where" in options:
        raise pqdb.InvalidInput("filter and where are two names for one option; pass one")
    return {"where": filter} | options


def _one_each(given: Any, name: str, count: int) -> list[Any]:
    """To LangChain an empty list means that none were given."""
    items = ([] if given is None else python_list(given, name)) or [None] * count
    if len(items) != count:
        raise pqdb.InvalidInput(f"expected {name} for each of {count} texts, got {len(items)}")
    return items


def _paired(texts: list[str], vectors: list[list[float]]) -> Iterable[tuple[str, list[float]]]:
    if len(vectors) != len(texts):
        raise pqdb.InvalidInput(f"the embedding gave {len(vectors)} vectors for {len(texts)} texts")
    return zip(texts, vectors, strict=True)


def _as_texts(documents: Iterable[Document], ids: Ids) -> dict[str, Any]:
    """The base class would drop the documents' own ids on `ids=None`."""
    documents = list(documents)
    pairs = zip(_one_each(ids, "ids", len(documents)), documents, strict=True)
    return {
        "texts": [document.page_content for document in documents],
        "metadatas": [document.metadata for document in documents],
        "ids": [document.id or None if id is None else id for id, document in pairs],
    }


def _is_plain(hit: pqdb.Hit) -> bool:
    """Whether its rank follows from its vector's distance."""
    return len(hit.parts) == 1 and "text" not in hit.parts


class _CollectionEmbeddings(Embeddings):
    """A collection's own model."""

    def __init__(self, rows: DeferredCollection) -> None:
        rows.model()  # which refuses a collection without one
        self._rows = rows

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._rows.encoder().documents(texts).tolist()

    def embed_query(self, text: str) -> list[float]:
        return self._rows.encoder().questions([text])[0].tolist()


class PqdbVectorStore(VectorStore):
    """Documents in the database at `path`. Every write is durable on return.

    Without an `embedding` it uses the collection's model, which `model=` names for a new one.

    A document's text is kept in the metadata field `text_key`. With `hybrid=True`, searches rank by
    its words too. Other options, such as `metric` and `recall`, go to `Database.create_collection`. Searches
    take `filter`, in pqdb's syntax or as a function of a document, and the options of `Collection.search`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedding: Embeddings | None = None,
        *,
        collection_name: str = "documents",
        text_key: str = "page_content",
        readonly: bool = False,
        relevance_score_fn: Callable[[float], float] | None = None,
        **options: Any,
    ) -> None:
        self._text_key, self._relevance = text_key, relevance_score_fn
        self._rows = DeferredCollection(path, collection_name, readonly, text_key, options)
        try:
            self._embedding = _CollectionEmbeddings(self._rows) if embedding is None else embedding
        except pqdb.Error:
            self._rows.close()
            raise
        self._rows.index_text()

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings | None,
        metadatas: Metadatas = None,
        *,
        path: str | os.PathLike[str],
        ids: Ids = None,
        **options: Any,
    ) -> Self:
        store = cls(path, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    async def afrom_texts(
        cls,
        texts: list[str],
        embedding: Embeddings | None,
        metadatas: Metadatas = None,
        *,
        ids: Ids = None,
        **options: Any,
    ) -> Self:
        store = await on_own_thread(lambda: cls(embedding=embedding, **options))
        await store.aadd_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def collection(self) -> pqdb.Collection | None:
        """The collection behind the store; None until the first document is added."""
        return self._rows.existing()

    def close(self) -> None:
        self._rows.close()

    # Writing

    def add_documents(self, documents: list[Document], ids: Ids = None, **kwargs: Any) -> list[str]:
        return self.add_texts(**_as_texts(documents, ids), **kwargs)

    async def aadd_documents(self, documents: list[Document], ids: Ids = None, **kwargs: Any) -> list[str]:
        return await self.aadd_texts(**_as_texts(documents, ids), **kwargs)

    def add_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        """Add or replace, all or nothing. A text without an id gets a random one."""
        understood(kwargs)
        texts = list(texts)
        vectors = self._embedding.embed_documents(texts) if texts else []
        return self.add_embeddings(_paired(texts, vectors), metadatas, ids=ids)

    async def aadd_texts(
        self, texts: Iterable[str], metadatas: Metadatas = None, *, ids: Ids = None, **kwargs: Any
    ) -> list[str]:
        understood(kwargs)
        texts = list(texts)
        vectors = await self._embedding.aembed_documents(texts) if texts else []
        return await self._rows.runner.write(self.add_embeddings, _paired(texts, vectors), metadatas, ids=ids)

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]] | None = None,
        metadatas: Metadatas = None,
        *,
        embeddings: Iterable[Sequence[float]] | None = None,
        ids: Ids = None,
        **kwargs: Any,
    ) -> list[str]:
        """Like `add_texts`, for pairs of a text and the vector that it has already.

        `embeddings`, in place of the pairs, adds documents that have only metadata, as mem0 does.
        """
        understood(kwargs)
        if text_embeddings is not None and embeddings is None:
            pairs = list(text_embeddings)
        elif text_embeddings is None and embeddings is not None and "texts" not in kwargs:
            pairs = [("", vector) for vector in embeddings]
        else:
            raise pqdb.InvalidInput("pass either pairs of a text and its vector, or embeddings= alone")
        ids, metadatas = _one_each(ids, "ids", len(pairs)), _one_each(metadatas, "metadatas", len(pairs))
        rows = []
        for number, ((text, _), given_fields) in enumerate(zip(pairs, metadatas, strict=True)):
            fields = given_fields or {}
            if self._text_key in fields:
                raise pqdb.InvalidInput(
                    f"metadata, row {number}: {self._text_key!r} holds the text; choose another text_key"
                )
            rows.append({**fields, self._text_key: text})
        final_ids = [id_text(uuid.uuid4() if id is None else id) for id in ids]
        self._rows.upsert(final_ids, [vector for _, vector in pairs], rows)
        return final_ids

    def delete(self, ids: Ids = None, *, filter: dict[str, Any] | None = None, **kwargs: Any) -> bool:
        """Delete the documents that have one of the ids and meet the filter."""
        self._rows.delete(ids, **_with_where(filter, understood(kwargs, ("where",))))
        return True  # also for unknown ids: LangChain's indexer takes False for a failure

    async def adelete(self, ids: Ids = None, **kwargs: Any) -> bool:
        return await self._rows.runner.write(self.delete, ids, **kwargs)

    def clear(self) -> None:
        """Delete every document."""
        self._rows.clear()

    reset_collection = clear  # the name by which mem0 looks for it

    # Reading

    def _document(self, row: pqdb.Hit | pqdb.Record) -> Document:
        if self._text_key not in row.metadata:
            raise pqdb.InvalidInput(
                f"row {row.id!r} has no field {self._text_key!r}; name the field with the text in text_key"
            )
        fields = without_own(row.metadata)
        return Document(id=str(row.id), page_content=fields.pop(self._text_key), metadata=fields)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(self._document, self._rows.get(ids)))

    async def aget_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return await self._rows.runner.read(self.get_by_ids, ids)

    def _search(
        self, vector: list[float], k: int, filter: Filter, given: dict[str, Any]
    ) -> Sequence[pqdb.Hit]:
        options = understood(given, SEARCH)
        if not callable(filter):
            return self._rows.search(vector, k, **_with_where(fitted(filter, self._rows), options))
        search = partial(self._rows.search, vector, **options)
        return best_passing(search, lambda hit: filter(self._document(hit)), whole_number(k, "k", 0))

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> Scored:
        """The score is pqdb's distance or, with keywords or boosts, 1 less its score: smaller is better."""
        hits = self._search(embedding, k, filter, kwargs)
        return [(self._document(hit), hit.distance if _is_plain(hit) else 1 - hit.score) for hit in hits]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        return list(map(self._document, self._search(embedding, k, filter, kwargs)))

    async def asimilarity_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        return await self._rows.runner.read(self.similarity_search_by_vector, *args, **kwargs)

    def similarity_search_by_vector_with_relevance_scores(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> Scored:
        """A relevance is from 0 to 1, and larger is better."""
        hits = self._search(embedding, k, filter, kwargs)
        convert = self._relevance or relevance(self._rows, float(np.linalg.norm(embedding)))
        return [
            (self._document(hit), convert(hit.distance) if _is_plain(hit) else of_score(hit.score))
            for hit in hits
        ]

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return self._relevance or relevance(self._rows)

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        **kwargs: Any,
    ) -> list[Document]:
        """Choose k of the `fetch_k` nearest; a `lambda_mult` of 1 is pure relevance, and 0 pure diversity."""
        pool = max(whole_number(k, "k", 0), whole_number(fetch_k, "fetch_k", 0))
        weight = real_number(lambda_mult, "lambda_mult", 0, 1)
        with self._rows.database.snapshot():
            records = self._rows.get([hit.id for hit in self._search(embedding, pool, filter, kwargs)])
        records = [record for record in records if self._rows.vector_of(record) is not None]
        vectors = [self._rows.vector_of(record).tolist() for record in records]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, weight, k)
        return [self._document(records[place]) for place in chosen]

    async def amax_marginal_relevance_search_by_vector(self, *args: Any, **kwargs: Any) -> list[Document]:
        return await self._rows.runner.read(self.max_marginal_relevance_search_by_vector, *args, **kwargs)

    # The same searches by text. The async ones await the model, which the base class would run in a thread.

    def _with_words(self, query: str, options: dict[str, Any]) -> dict[str, Any]:
        is_hybrid = options.pop("hybrid", self._rows.is_hybrid or options.get("text_weight") is not None)
        return {"text": query} | options if inputs.flag(is_hybrid, "hybrid") else options

    def as_retriever(self, **kwargs: Any) -> VectorStoreRetriever:
        """`search_type="hybrid"` is a similarity search that ranks by the query's words too."""
        if kwargs.get("search_type") == "hybrid":
            kwargs |= {
                "search_type": "similarity",
                "search_kwargs": {**kwargs.get("search_kwargs", {}), "hybrid": True},
            }
        return super().as_retriever(**kwargs)

    def _by_text(self, search: Callable[..., Any], query: str, *args: Any, **kwargs: Any) -> Any:
        return search(self._embedding.embed_query(query), *args, **self._with_words(query, kwargs))

    async def _aby_text(self, search: Callable[..., Any], query: str, *args: Any, **kwargs: Any) -> Any:
        return await self._rows.runner.read(
            search, await self._embedding.aembed_query(query), *args, **self._with_words(query, kwargs)
        )

    def similarity_search(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> list[Document]:
        return self._by_text(self.similarity_search_by_vector, query, k, *args, **kwargs)

    async def asimilarity_search(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> list[Document]:
        return await self._aby_text(self.similarity_search_by_vector, query, k, *args, **kwargs)

    def similarity_search_with_score(self, query: str, k: int = 4, *args: Any, **kwargs: Any) -> Scored:
        return self._by_text(self.similarity_search_with_score_by_vector, query, k, *args, **kwargs)

    async def asimilarity_search_with_score(
        self, query: str, k: int = 4, *args: Any, **kwargs: Any
    ) -> Scored:
        return await self._aby_text(self.similarity_search_with_score_by_vector, query, k, *args, **kwargs)

    def _similarity_search_with_relevance_scores(self, query: str, k: int = 4, **kwargs: Any) -> Scored:
        return self._by_text(self.similarity_search_by_vector_with_relevance_scores, query, k, **kwargs)

    async def _asimilarity_search_with_relevance_scores(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> Scored:
        return await self._aby_text(
            self.similarity_search_by_vector_with_relevance_scores, query, k, **kwargs
        )

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, *args: Any, **kwargs: Any
    ) -> list[Document]:
        return self._by_text(self.max_marginal_relevance_search_by_vector, query, k, *args, **kwargs)

    async def amax_marginal_relevance_search(
        self, query: str, k: int = 4, *args: Any, **kwargs: Any
    ) -> list[Document]:
        return await self._aby_text(self.max_marginal_relevance_search_by_vector, query, k, *args, **kwargs)
