import numpy as np
import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding, Embeddings
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import VectorStoreIntegrationTests

import pqdb
from pqdb.integrations.langchain import PqdbVectorStore

EMBEDDING = DeterministicFakeEmbedding(size=12)
DOCUMENTS = [
    Document(id=f"d{n}", page_content=f"text {n}", metadata={"n": n, "tags": ["odd"] if n % 2 else []})
    for n in range(80)
]


class Angles(Embeddings):
    """A text is a number of degrees, and its vector lies on the unit circle."""

    def embed_query(self, text):
        return [np.cos(np.radians(float(text))), np.sin(np.radians(float(text)))]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, db):
        store = PqdbVectorStore(db.path, embedding=self.get_embeddings())
        yield store
        store.close()


@pytest.fixture
def store(db):
    store = PqdbVectorStore.from_documents(DOCUMENTS, EMBEDDING, path=db.path)
    yield store
    store.close()


@pytest.fixture(scope="module")
def reference():
    return InMemoryVectorStore.from_documents(DOCUMENTS, EMBEDDING)


def is_wanted(document):
    return document.metadata["n"] >= 20 and "odd" in document.metadata["tags"]


WANTED = {"n": {"$gte": 20}, "tags": "odd"}


def test_filtered_search_agrees_with_langchains_own_store(store, reference):
    expected = reference.similarity_search_with_score("question", 7, filter=is_wanted)
    found = store.similarity_search_with_score("question", 7, filter=WANTED)
    assert [document for document, _ in found] == [document for document, _ in expected]
    assert [1 - distance for _, distance in found] == pytest.approx([s for _, s in expected], abs=1e-6)
    assert store.similarity_search("question", 7, where=WANTED) == [document for document, _ in expected]


@pytest.mark.parametrize("lambda_mult", [0, 0.4, 1])
def test_mmr_agrees_with_langchains_own_store(store, reference, lambda_mult):
    options = {"k": 5, "fetch_k": 15, "lambda_mult": lambda_mult}
    retriever = store.as_retriever(search_type="mmr", search_kwargs=options | {"filter": WANTED})
    expected = reference.max_marginal_relevance_search("question", filter=is_wanted, **options)
    assert retriever.invoke("question") == expected
    assert (expected == store.similarity_search("question", 5, WANTED)) == (lambda_mult == 1)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_relevance_is_the_cosine_under_every_metric(db, metric):
    store = PqdbVectorStore.from_texts(["0", "60", "180"], Angles(), path=db.path, metric=metric)
    found = store.similarity_search_with_relevance_scores("0")
    assert [score for _, score in found] == pytest.approx([1, 0.5, 0], abs=1e-6)
    retriever = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.6}
    )
    assert [document.page_content for document in retriever.invoke("0")] == ["0"]


def test_a_reader_sees_the_documents_and_cannot_write(store, db):
    reader = PqdbVectorStore(db.path, EMBEDDING, readonly=True)
    assert reader.similarity_search("text 5", 1) == [DOCUMENTS[5]]
    assert reader.similarity_search("text 5", 1, exclude=["d5"]) != [DOCUMENTS[5]]
    with pytest.raises(pqdb.ReadOnly):
        reader.add_texts(["more"])
    with pytest.raises(pqdb.NotFound):
        PqdbVectorStore(db.path, EMBEDDING, readonly=True, collection_name="mistyped")
    with pytest.raises(pqdb.AlreadyExists, match="metric"):
        PqdbVectorStore(db.path, EMBEDDING, metric="l2")


def test_deleting_needs_ids_or_a_filter(store):
    store.delete([])
    for slip in ({}, {"filter": {}}, {"filter": {"m": {"$ne": 1}}}):
        with pytest.raises(pqdb.InvalidInput):
            store.delete(**slip)
    assert len(store.collection) == 80
    store.delete(filter=WANTED)
    assert store.get_by_ids([d.id for d in DOCUMENTS]) == [d for d in DOCUMENTS if not is_wanted(d)]
    store.clear()
    assert store.max_marginal_relevance_search("question") == []


@pytest.mark.parametrize(
    "arguments",
    [{"ids": ["a"]}, {"metadatas": [{}]}, {"metadatas": [{}, {"page_content": "x"}]}, {"ids": ["a", ""]}],
)
def test_a_refused_first_batch_leaves_nothing(db, arguments):
    with pytest.raises(pqdb.InvalidInput):
        PqdbVectorStore(db.path, EMBEDDING).add_texts(["a", "b"], **arguments)
    assert db.collections() == []


@pytest.mark.parametrize("option", [{"metric": "manhattan"}, {"persist_directory": "x"}])
def test_a_bad_option_is_refused_before_anything_is_created(tmp_path, option):
    with pytest.raises(pqdb.InvalidInput, match=next(iter(option))):
        PqdbVectorStore(tmp_path / "db", EMBEDDING, **option)
    assert not (tmp_path / "db").exists()


def test_a_collection_made_elsewhere_is_read_through_text_key(db):
    db.create_collection("documents", 2).insert("a", [1, 0], {"body": "east", "n": 1})
    found = PqdbVectorStore(db.path, Angles(), text_key="body").similarity_search("10")
    assert found == [Document(id="a", page_content="east", metadata={"n": 1})]
    with pytest.raises(pqdb.InvalidInput, match="text_key"):
        PqdbVectorStore(db.path, Angles()).similarity_search("10")
