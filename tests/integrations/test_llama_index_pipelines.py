"""LlamaIndex's own indexes, retrievers, pipelines and memories."""

import asyncio
import datetime as dt
import json
import pickle
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from llama_index.core import (
    Document,
    Settings,
    StorageContext,
    VectorStoreIndex,
    embeddings,
    load_index_from_storage,
)
from llama_index.core.callbacks import CallbackManager, LlamaDebugHandler
from llama_index.core.indices import MultiModalVectorStoreIndex
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.llms import ChatMessage, MockLLM
from llama_index.core.memory import VectorMemory, VectorMemoryBlock
from llama_index.core.retrievers import (
    QueryFusionRetriever,
    RecursiveRetriever,
    VectorIndexAutoRetriever,
    VectorIndexRetriever,
)
from llama_index.core.schema import ImageNode, IndexNode, TextNode
from llama_index.core.storage.docstore import SimpleDocumentStore
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreInfo, VectorStoreQuery

import pqdb
from pqdb.integrations.llama_index import PqdbVectorStore
from tests.integrations.test_llama_index import PARTS

MODEL = PARTS["embed_model"]


@pytest.fixture
def store(db):
    return PqdbVectorStore(db.path)


def index_of(store, nodes, **options):
    return VectorStoreIndex(
        nodes, storage_context=StorageContext.from_defaults(vector_store=store), **PARTS, **options
    )


def text_nodes():
    return [
        TextNode(id_=word, text=word, metadata={"legs": legs}) for word, legs in (("cat", 4), ("bird", 2))
    ]


def mixed_nodes():
    return [
        *text_nodes(),
        IndexNode(id_="link", text="dog", index_id="x"),
        ImageNode(id_="image", text="fish"),
    ]


def found_by(retriever, question="cat"):
    """The ids, which the async call must also give."""
    ids = sorted(each.node_id for each in retriever.retrieve(question))
    assert sorted(each.node_id for each in asyncio.run(retriever.aretrieve(question))) == ids
    return ids


def test_text_nodes_come_back_beside_index_and_image_nodes(store, tmp_path):
    index, everything = index_of(store, mixed_nodes()), ["bird", "cat", "image", "link"]
    early = index.as_retriever(similarity_top_k=9)
    assert found_by(early) == everything
    assert "bird" in str(index.as_query_engine(llm=MockLLM(), similarity_top_k=1).query("bird"))
    index.storage_context.persist(tmp_path / "storage")
    context = StorageContext.from_defaults(persist_dir=tmp_path / "storage", vector_store=store)
    assert found_by(load_index_from_storage(context, **PARTS).as_retriever(similarity_top_k=9)) == everything
    for each in (index, VectorStoreIndex.from_vector_store(store, **PARTS)):
        each.insert_nodes([IndexNode(id_="more", text="dog dog", index_id="y")])
        assert found_by(each.as_retriever(similarity_top_k=9)) == found_by(early) == [*everything, "more"]


@pytest.mark.parametrize("nodes", [text_nodes, mixed_nodes])
@pytest.mark.parametrize("handlers", [0, 1])
def test_a_retrievers_callback_manager_does_not_change_its_nodes(store, nodes, handlers):
    index = index_of(store, nodes())
    whole, none = index.as_retriever(similarity_top_k=9), VectorIndexRetriever(index, node_ids=[])
    for retriever in (whole, none):
        retriever.callback_manager = CallbackManager([LlamaDebugHandler(print_trace_on_end=False)] * handlers)
    assert found_by(whole) == sorted(node.node_id for node in nodes()) and found_by(none) == []


def test_the_retrievers_of_other_stores_are_left_alone(monkeypatch):
    index, seen = VectorStoreIndex(text_nodes(), **PARTS), []
    query = type(index.vector_store).query
    monkeypatch.setattr(
        type(index.vector_store), "query", lambda *args, **more: seen.append(more) or query(*args)
    )
    assert found_by(index.as_retriever()) == ["bird", "cat"] and seen == [{}, {}]


@pytest.mark.parametrize("nodes", [text_nodes, mixed_nodes])
@pytest.mark.parametrize("is_traced", [False, True])
def test_a_callers_node_ids_mean_just_those(store, nodes, is_traced, monkeypatch):
    handlers = [LlamaDebugHandler(print_trace_on_end=False)] * is_traced
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager(handlers))
    index, stored = index_of(store, nodes()), {node.node_id for node in nodes()}
    assert found_by(index.as_retriever(similarity_top_k=9)) == sorted(stored)
    for ids in ([], ["bird"], ["link"], ["link", "image"], ["unknown"]):
        expected, query = (
            sorted(stored & set(ids)),
            VectorStoreQuery([1, 0, 0, 0], 9, node_ids=ids, query_str="cat"),
        )
        assert found_by(VectorIndexRetriever(index, 9, node_ids=ids)) == expected
        assert sorted(store.query(query).ids) == sorted(asyncio.run(store.aquery(query)).ids) == expected
        assert sorted(node.node_id for node in store.get_nodes(ids)) == expected
    assert found_by(index.as_retriever(doc_ids=[])) == []
    narrowed = VectorIndexRetriever(index, node_ids=["cat"], vector_store_kwargs={"among": ["bird"]})
    assert found_by(narrowed) == []


def test_indexes_that_list_their_nodes_can_share_a_store(store):
    first, second = (index_of(store, [node], store_nodes_override=True) for node in text_nodes())
    assert (found_by(first.as_retriever()), found_by(second.as_retriever())) == (["cat"], ["bird"])


def test_recursive_and_fusion_retrievers(store, db):
    inner = index_of(PqdbVectorStore(db.path, "inner"), [TextNode(id_="puppy", text="dog")]).as_retriever()
    link = IndexNode(text="dog", index_id="dogs", obj=inner)
    index = index_of(store, text_nodes(), objects=[link])
    assert found_by(index.as_retriever(similarity_top_k=3)) == ["bird", "cat", "puppy"]
    recursive = RecursiveRetriever("top", {"top": VectorIndexRetriever(index, 1), "dogs": inner})
    assert [recursive.retrieve(word)[0].node_id for word in ("dog", "bird")] == ["puppy", "bird"]
    fusion = QueryFusionRetriever([index.as_retriever(similarity_top_k=1), inner], MockLLM(), num_queries=1)
    assert found_by(fusion) == ["cat", "puppy"]


@pytest.mark.skipif(not hasattr(embeddings, "MockMultiModalEmbedding"), reason="this LlamaIndex has no mock")
def test_a_multi_modal_index(store, db):
    context = StorageContext.from_defaults(vector_store=store, image_store=PqdbVectorStore(db.path, "images"))
    nodes = [*text_nodes(), ImageNode(id_="image", text="fish", image="aGk=")]
    model = embeddings.MockMultiModalEmbedding(embed_dim=3)
    index = MultiModalVectorStoreIndex(nodes, storage_context=context, image_embed_model=model, **PARTS)
    assert found_by(index.as_retriever()) == ["bird", "cat", "image"]


@pytest.mark.parametrize(("query", "vector"), [("cat", None), ("", None), ("", [0.0] * 4)])
def test_the_auto_retriever(store, query, vector):
    class Planner(MockLLM):
        def predict(self, *args, **kwargs):
            return json.dumps({"query": query, "filters": [{"key": "legs", "operator": "<", "value": 3}]})

        async def apredict(self, *args, **kwargs):
            return self.predict()

    info = VectorStoreInfo(metadata_info=[], content_info="animals")
    retriever = VectorIndexAutoRetriever(
        index_of(store, text_nodes()), info, Planner(), default_empty_query_vector=vector
    )
    assert found_by(retriever) == ["bird"]


def texts_in(store):
    return sorted(node.get_content() for node in store.get_nodes())


def documents(**texts):
    return [Document(id_=id, text=text) for id, text in texts.items()]


@pytest.mark.parametrize("splitters", [PARTS["transformations"], []], ids=["split", "whole"])
@pytest.mark.parametrize("is_async", [False, True])
def test_an_ingestion_pipeline_keeps_the_store_in_step(store, splitters, is_async):
    pipeline = IngestionPipeline(
        transformations=[*splitters, MODEL],
        vector_store=store,
        docstore=SimpleDocumentStore(),
        docstore_strategy="upserts_and_delete",
    )
    for batch in (documents(a="cat", b="dog", c="fish"), documents(a="cat", b="dog dog", d="bird")):
        asyncio.run(pipeline.arun(documents=batch)) if is_async else pipeline.run(documents=batch)
        assert texts_in(store) == sorted(document.text for document in batch)
    best = VectorStoreIndex.from_vector_store(store, **PARTS).as_retriever().retrieve("dog")[0]
    assert best.text == "dog dog"


async def test_an_index_is_refreshed_and_emptied(store):
    index = VectorStoreIndex.from_vector_store(store, **PARTS)
    assert index.refresh_ref_docs(documents(a="cat", b="dog")) == [True, True]
    assert await index.arefresh_ref_docs(documents(a="cat", b="fish", c="bird")) == [False, True, True]
    await index.adelete_ref_doc("a", delete_from_docstore=True)
    assert texts_in(store) == ["bird", "fish"]
    await index.adelete_nodes([node.node_id for node in await store.aget_nodes()])
    assert texts_in(store) == []


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ("async_add", [[TextNode(embedding=[1] * 4)]]),
        ("adelete", ["a"]),
        ("adelete_nodes", [["cat"]]),
        ("aclear", []),
    ],
)
async def test_a_write_that_waits_leaves_the_loop_running(store, db, call, arguments):
    index_of(store, text_nodes())
    locked, release = threading.Event(), threading.Event()

    def hold():
        with db.transaction():
            db["nodes"].update_metadata("cat", {"n": 1})
            locked.set()
            return release.wait(10)

    holder = asyncio.create_task(asyncio.to_thread(hold))
    await asyncio.to_thread(locked.wait, 10)
    asyncio.get_running_loop().call_later(0.05, release.set)
    await getattr(store, call)(*arguments)
    assert await holder


async def test_memories(store, db):
    memory = VectorMemory.from_defaults(store, MODEL, retriever_kwargs={"similarity_top_k": 1})
    for role, text in (("user", "cat"), ("assistant", "meow"), ("user", "dog")):
        memory.put(ChatMessage(text, role=role))
    assert [message.content for message in memory.get("cat")] == ["cat", "meow"]
    memory.reset()
    assert texts_in(store) == []
    block = VectorMemoryBlock(vector_store=PqdbVectorStore(db.path, "blocks"), embed_model=MODEL)
    for session, text in (("a", "cat one"), ("b", "cat two")):
        await block.aput([ChatMessage(text)], session_id=session)
    recalled = await block.aget([ChatMessage("cat")], session_id="b")
    assert "cat two" in recalled and "cat one" not in recalled


def test_other_stores_options_are_passed_over_unless_they_narrow(store):
    index = index_of(store, text_nodes())
    assert found_by(index.as_retriever(vector_store_kwargs={"mmr_prefetch_factor": 3, "exact": True})) == [
        "bird",
        "cat",
    ]
    assert found_by(index.as_retriever(similarity_top_k=None)) == ["bird", "cat"]
    with pytest.raises(pqdb.InvalidInput, match="qdrant_filters"):
        found_by(index.as_retriever(vector_store_kwargs={"qdrant_filters": {"legs": 2}}))


def test_what_readers_put_in_metadata_is_found_again(store):
    fields = {
        "row": np.int64(3),
        "fee": Decimal("10.50"),
        "day": pd.Timestamp(2024, 1, 2),
        "parts": np.arange(2),
    }
    node = TextNode(id_="loaded", text="dog", metadata=fields | {"gap": pd.NA, "on": dt.date(2024, 1, 2)})
    index = index_of(store, [node, *text_nodes()])
    asked = [
        ("row", "==", 3),
        ("fee", ">", 9),
        ("day", ">", "2024-01-01"),
        ("parts", "==", [0, 1]),
        ("on", "==", "2024-01-02"),
    ]
    for key, operator, value in asked:
        filters = MetadataFilters(filters=[MetadataFilter(key=key, operator=operator, value=value)])
        assert found_by(index.as_retriever(filters=filters)) == ["loaded"]
    assert node.metadata["parts"] is fields["parts"]


def test_a_store_is_pickled(store):
    index_of(store, text_nodes())
    assert texts_in(pickle.loads(pickle.dumps(store))) == ["bird", "cat"]
