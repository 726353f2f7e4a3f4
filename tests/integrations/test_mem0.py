"""mem0 on the LangChain adapter, with a model and an embedding that are made up here."""

import json
import zlib

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import FakeListChatModel

from pqdb.integrations.langchain import PqdbVectorStore


class BagOfWords(Embeddings):
    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return np.bincount([zlib.crc32(word.encode()) % 64 for word in text.split()], minlength=64).tolist()


@pytest.fixture
def open_memory(tmp_path, monkeypatch):
    for name in ("MEM0_TELEMETRY", "LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("MEM0_DIR", str(tmp_path / "mem0"))
    from mem0 import Memory  # which reads those settings
    from mem0.memory import telemetry

    assert telemetry.MEM0_TELEMETRY is False
    stores = []

    def open_memory(*facts):
        """The model finds those facts in any conversation."""
        stores.append(PqdbVectorStore(tmp_path / "db", BagOfWords()))
        model = FakeListChatModel(responses=[json.dumps({"memory": [{"text": fact} for fact in facts]})])
        settings = {
            "vector_store": {"provider": "langchain", "config": {"client": stores[-1]}},
            "embedder": {"provider": "langchain", "config": {"model": BagOfWords()}},
            "llm": {"provider": "langchain", "config": {"model": model}},
            "history_db_path": ":memory:",
        }
        return Memory.from_config(settings), stores[-1]

    yield open_memory
    for store in stores:
        store.close()


def recalled(memory, query, user):
    return [each["memory"] for each in memory.search(query, filters={"user_id": user})["results"]]


def test_memories_are_found_best_first_for_their_own_user_after_a_restart(open_memory):
    memory, store = open_memory("likes green tea", "drinks tea at noon with toast", "owns a cat")
    assert len(memory.add("Some talk", user_id="ada")["results"]) == 3
    memory.add("likes green tea too", user_id="bob", infer=False)
    store.close()

    memory, _ = open_memory()
    assert recalled(memory, "green tea", "ada") == ["likes green tea", "drinks tea at noon with toast"]
    assert recalled(memory, "green tea", "bob") == ["likes green tea too"]


def test_get_update_delete_and_reset(open_memory):
    memory, store = open_memory()
    tea, cat = (memory.add(text, user_id="ada", infer=False)["results"][0]["id"] for text in ("tea", "cat"))
    memory.update(tea, "black coffee")
    assert memory.get(tea)["memory"] == "black coffee"
    assert recalled(memory, "coffee", "ada") == ["black coffee"]
    memory.delete(cat)
    assert memory.get(cat) is None and len(store.collection) == 1
    memory.reset()
    assert len(store.collection) == 0


def test_a_user_s_memories_can_be_listed_and_deleted_through_the_store(open_memory):
    memory, store = open_memory()
    for user in ("ada", "bob"):
        memory.add(f"tea for {user}", user_id=user, infer=False)
    assert [row.metadata["data"] for row in store.collection.scan(where={"user_id": "ada"})] == [
        "tea for ada"
    ]
    store.delete(filter={"user_id": "ada"})
    assert recalled(memory, "tea", "ada") == [] and recalled(memory, "tea", "bob") == ["tea for bob"]
