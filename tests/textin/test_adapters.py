import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.schema import TextNode

import pqdb
from pqdb.integrations import langchain, llama_index
from tests.textin.conftest import write


def test_langchain(db, notes, bags, folder):
    with pytest.raises(pqdb.InvalidInput, match="no model"):
        langchain.PqdbVectorStore(db.path)
    store = langchain.PqdbVectorStore(
        db.path, model=pqdb.Model("bags", query_prefix="q "), models={"bags": bags}
    )
    store.add_texts(["cats purr", "dogs bark"], ids=["c", "d"])
    assert store.similarity_search("dogs", 1)[0].id == "d" and "q dogs" in bags.taken()
    assert db["documents"].search("cats", 1).ids == ["c"]
    store.close()
    write(folder, {"a.txt": "owls hoot"})
    notes.ingest(folder)
    store = langchain.PqdbVectorStore(
        db.path, collection_name="notes", text_key="text", models={"bags": bags}
    )
    assert store.similarity_search("owls")[0].metadata == {"source": "a.txt", "line": 1, "heading": ""}
    store.close()


async def test_llama_index(db, notes, bags, folder):
    write(folder, {"a.txt": "owls hoot"})
    notes.ingest(folder)
    for name in ("new", "notes"):
        store = llama_index.PqdbVectorStore(db.path, name, model="bags", models={"bags": bags})
        index = VectorStoreIndex.from_vector_store(store, embed_model=store.embed_model)
        if name == "new":
            index.insert_nodes([TextNode(text="cats purr"), TextNode(text="owls hoot")])
        assert (await index.as_retriever().aretrieve("owls"))[0].text == "owls hoot"
        store.close()
