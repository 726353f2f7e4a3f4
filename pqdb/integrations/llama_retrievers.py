"""Telling a caller's `node_ids` from those that `index.as_retriever()` fills in.

`as_retriever` passes the ids in the index's own table, and means every node. But with a store that keeps
text, that table holds only the IndexNodes and ImageNodes, and mostly nothing. A caller who passes the same
list means just those nodes, and by an empty one none: it may be a list of what a user is allowed to see.

The two queries are alike, and LlamaIndex has no hook between them. So `as_retriever` is wrapped to say which
it is, in an option for the store. For an index on any other store, the wrapper changes nothing.
"""

import functools
from collections.abc import Callable
from typing import Any

from llama_index.core.indices import MultiModalVectorStoreIndex, VectorStoreIndex

WHOLE_INDEX = "whole_index"


def _marking(as_retriever: Callable[..., Any], store_class: type) -> Callable[..., Any]:
    @functools.wraps(as_retriever)
    def wrapper(index: VectorStoreIndex, **options: Any) -> Any:
        # With the override the table is complete, and keeps apart the indexes that share a store.
        if isinstance(index.vector_store, store_class) and not index._store_nodes_override:
            options["vector_store_kwargs"] = {**options.get("vector_store_kwargs", {}), WHOLE_INDEX: True}
        return as_retriever(index, **options)

    return wrapper


def mark_retrievers_of(store_class: type) -> None:
    for index_class in (VectorStoreIndex, MultiModalVectorStoreIndex):
        index_class.as_retriever = _marking(index_class.as_retriever, store_class)  # type: ignore[method-assign]
