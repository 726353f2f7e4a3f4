"""Telling a caller's `node_ids` from those that `index.as_retriever()` fills in.

`as_retriever` passes the ids in the index's own table, and means every node. But with a store that keeps
text, that table holds only the IndexNodes and ImageNodes, and mostly nothing. A caller who passes the same
list means just those nodes, and by an empty one none. The queries are alike: only the retriever can tell.
"""

import inspect
from typing import Any

from llama_index.core.callbacks import CallbackManager
from llama_index.core.indices.multi_modal.retriever import MultiModalVectorIndexRetriever
from llama_index.core.indices.vector_store.retrievers import VectorIndexRetriever
from llama_index.core.vector_stores.types import VectorStoreQuery


def _retriever_of(query: VectorStoreQuery) -> Any:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("llama_index."):
            caller = frame.f_locals.get("self")
            is_retriever = isinstance(caller, VectorIndexRetriever | MultiModalVectorIndexRetriever)
            if is_retriever and vars(caller)["_node_ids"] is query.node_ids:
                return caller
    return None


def _is_made_by_hand(retriever: Any) -> bool:
    """`as_retriever` hands on the index's callback manager; whoever replaces that does so to add handlers."""
    manager = retriever.callback_manager
    is_default = (
        manager is not retriever._index._callback_manager and manager.handlers == CallbackManager().handlers
    )
    return is_default and isinstance(retriever, VectorIndexRetriever)


def meant_node_ids(query: VectorStoreQuery) -> list[str] | None:
    """The nodes to which the query is limited, or None if it is not."""
    if query.node_ids is None or (retriever := _retriever_of(query)) is None:
        return query.node_ids
    index = retriever._index
    if index._store_nodes_override or _is_made_by_hand(retriever):  # with the override, the table is whole
        return query.node_ids
    table = list(index.index_struct.nodes_dict.values())  # it may have grown since
    return None if table[: len(query.node_ids)] == query.node_ids else query.node_ids
