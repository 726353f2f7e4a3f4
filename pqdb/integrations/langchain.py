"""A LangChain vector store on a pqdb collection."""

import os
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

try:
    from langchain_core.documents import Document
    from langchain_core.embeddings import Embeddings
    from langchain_core.vectorstores import VectorStore
    from langchain_core.vectorstores.utils import maximal_marginal_relevance
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [langchain] extra", name=error.name) from error

import pqdb
from pqdb.arrays import real_number, whole_number
from pqdb.integrations.deferred import DeferredCollection

Filter = dict[str, Any] | None

# From a distance to the cosine, given vectors of length 1.
_COSINES: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "dot": lambda distance: -distance,
    "l2": lambda distance: 1 - distance**2 / 2,
}


class PqdbVectorStore(VectorStore):
    """Documents in the database at `path`. Every write is durable on return.

    A document's text is kept in the metadata field `text_key`. Other options, such as `metric` and
    `recall`, go to `Database.create_collection`. Searches take `filter`, in pqdb's syntax, and the
    options of `Collection.search`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        embedding: Embeddings,
        *,
        collection_name: str = "documents",
        text_key: str = "page_content",
        readonly: bool = False,
        **options: Any,
    ) -> None:
        self._embedding, self._text_key = embedding, text_key
        self._rows = DeferredCollection(path, collection_name, readonly, options)

    @classmethod
    def from_texts(  # type: ignore[override]
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        path: str | os.PathLike[str],
        ids: list[str] | None = None,
        **options: Any,
    ) -> Self:
        store = cls(path, embedding, **options)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @property
    def collection(self) -> pqdb.Collection | None:
        """The collection behind the store; None until the first document is added."""
        return self._rows.existing()

    def close(self) -> None:
        self._rows.database.close()

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add or replace, all or nothing. A text without an id gets a random one."""
        texts = list(texts)
        vectors = self._embedding.embed_documents(texts) if texts else []
        if len(vectors) != len(texts):
            raise pqdb.InvalidInput(f"the embedding gave {len(vectors)} vectors for {len(texts)} texts")
        return self.add_embeddings(zip(texts, vectors, strict=True), metadatas, ids=ids)

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
    ) -> list[str]:
        """Like `add_texts`, for pairs of a text and the vector that it has already."""
        pairs = list(text_embeddings)
        ids = [None] * len(pairs) if ids is None else ids
        metadatas = metadatas or [{}] * len(pairs)
        for name, given in (("ids", ids), ("metadatas", metadatas)):
            if len(given) != len(pairs):
                raise pqdb.InvalidInput(f"expected {name} for each of {len(pairs)} texts, got {len(given)}")
        rows = []
        for number, ((text, _), given_fields) in enumerate(zip(pairs, metadatas, strict=True)):
            fields = given_fields or {}
            if self._text_key in fields:
                raise pqdb.InvalidInput(
                    f"metadata, row {number}: {self._text_key!r} holds the text; choose another text_key"
                )
            rows.append({**fields, self._text_key: text})
        final_ids = [str(uuid.uuid4() if id is None else id) for id in ids]
        self._rows.upsert(final_ids, [vector for _, vector in pairs], rows)
        return final_ids

    def delete(self, ids: list[str] | None = None, *, filter: Filter = None) -> bool:  # type: ignore[override]
        """Delete the documents that have one of the ids and meet the filter."""
        self._rows.delete(ids, filter)
        return True

    def clear(self) -> None:
        """Delete every document."""
        self._rows.clear()

    def _document(self, row: pqdb.Hit | pqdb.Record) -> Document:
        if self._text_key not in row.metadata:
            raise pqdb.InvalidInput(
                f"row {row.id!r} has no field {self._text_key!r}; name the field with the text in text_key"
            )
        fields = dict(row.metadata)
        return Document(id=str(row.id), page_content=fields.pop(self._text_key), metadata=fields)

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return list(map(self._document, self._rows.get(ids)))

    def _search(self, vector: list[float], k: int, filter: Filter, **options: Any) -> Sequence[pqdb.Hit]:
        if filter is not None and "where" in options:
            raise pqdb.InvalidInput("filter and where are two names for one option; pass one")
        return self._rows.search(vector, k, **({"where": filter} | options))

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The score is pqdb's distance: smaller is nearer."""
        return [(self._document(hit), hit.distance) for hit in self._search(embedding, k, filter, **kwargs)]

    def similarity_search_with_score(
        self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """The score is pqdb's distance: smaller is nearer."""
        vector = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(vector, k, filter, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        return list(map(self._document, self._search(embedding, k, filter, **kwargs)))

    def similarity_search(
        self, query: str, k: int = 4, filter: Filter = None, **kwargs: Any
    ) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, filter, **kwargs)

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        cosine = _COSINES[self._rows.metric()]
        return lambda distance: min(1.0, max(0.0, cosine(distance)))

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        **kwargs: Any,
    ) -> list[Document]:
        """Choose k of the `fetch_k` nearest; a `lambda_mult` of 1 is pure relevance, and 0 pure variety."""
        pool = max(whole_number(k, "k"), whole_number(fetch_k, "fetch_k"))
        relevance = real_number(lambda_mult, "lambda_mult", 0, 1)
        with self._rows.database.snapshot():
            records = self._rows.get([hit.id for hit in self._search(embedding, pool, filter, **kwargs)])
        vectors = [record.vector.tolist() for record in records]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, relevance, k)
        return [self._document(records[place]) for place in chosen]

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        filter: Filter = None,
        **kwargs: Any,
    ) -> list[Document]:
        vector = self._embedding.embed_query(query)
        return self.max_marginal_relevance_search_by_vector(vector, k, fetch_k, lambda_mult, filter, **kwargs)
