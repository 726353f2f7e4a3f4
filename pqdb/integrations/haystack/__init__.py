"""A Haystack document store on a pqdb collection, and its retrievers."""

try:
    import haystack  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [haystack] extra", name=error.name) from error

from pqdb.integrations.haystack.retrievers import (
    PqdbBM25Retriever,
    PqdbEmbeddingRetriever,
    PqdbHybridRetriever,
)
from pqdb.integrations.haystack.store import PqdbDocumentStore

__all__ = ["PqdbBM25Retriever", "PqdbDocumentStore", "PqdbEmbeddingRetriever", "PqdbHybridRetriever"]
