"""LangChain's own retrievers, indexers and selectors, with its in-memory store as the reference."""

import asyncio
import datetime as dt
import itertools
import pathlib
import uuid
from decimal import Decimal

import numpy as np
import pytest
from langchain_classic.indexes import SQLRecordManager
from langchain_classic.retrievers import (
    ParentDocumentRetriever,
    SelfQueryRetriever,
    TimeWeightedVectorStoreRetriever,
)
from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.example_selectors import (
    MaxMarginalRelevanceExampleSelector,
    SemanticSimilarityExampleSelector,
)
from langchain_core.indexing import InMemoryRecordManager, aindex, index
from langchain_core.runnables import RunnableLambda
from langchain_core.stores import InMemoryStore
from langchain_core.structured_query import Comparison, Operation, StructuredQuery
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_text_splitters import CharacterTextSplitter

import pqdb
from pqdb.integrations.langchain import PqdbVectorStore
from pqdb.integrations.self_query import PqdbTranslator
from tests.integrations.test_langchain import DOCUMENTS, EMBEDDING, WANTED, is_wanted


class Coordinates(Embeddings):
    def embed_query(self, text):
        return list(map(float, text.split()))

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


class Reference(InMemoryVectorStore):
    def _select_relevance_score_fn(self):
        return lambda cosine: max(cosine, 0)


@pytest.fixture
def store(db):
    return PqdbVectorStore(db.path, EMBEDDING)


def texts_of(documents):
    return [document.page_content for document in documents]


@pytest.mark.parametrize("search_type", ["similarity", "similarity_score_threshold", "mmr"])
@pytest.mark.parametrize("filters", [(None, None), (WANTED, is_wanted), (is_wanted, is_wanted)])
async def test_every_retriever_takes_every_retrievers_options(store, search_type, filters):
    options = {"k": 6, "score_threshold": 0.4, "fetch_k": 12, "lambda_mult": 0.3, "verbose": True, "other": 1}
    ours, theirs = (
        each.as_retriever(search_type=search_type, search_kwargs=options | {"filter": filter})
        for each, filter in zip((store, Reference(EMBEDDING)), filters, strict=True)
    )
    assert ours.invoke("question") == []
    await ours.aadd_documents(DOCUMENTS)
    theirs.add_documents(DOCUMENTS)
    assert ours.invoke("question") == await ours.ainvoke("question") == theirs.invoke("question") != []
    assert ours.invoke("question", k=1, verbose=False) == theirs.invoke("question", k=1)
    assert ours.invoke("question", k=0) == []


def test_a_function_filter_finds_the_farthest_document(store):
    store.add_documents(DOCUMENTS)
    last = store.similarity_search("question", 80)[-1]
    assert store.similarity_search("question", 2, lambda document: document.id == last.id) == [last]


@pytest.mark.parametrize(
    "name", ["filters", "fitler", "pre_filter", "where_document", "namespace", "exlude", "ids"]
)
def test_an_option_that_was_meant_to_narrow_is_not_passed_over(store, name):
    store.add_documents(DOCUMENTS)
    with pytest.raises(pqdb.InvalidInput, match=name):
        store.similarity_search("question", **{name: {"n": 1}})
    assert len(store.similarity_search("question", **{name: None})) == 4


def test_a_namespace_is_not_passed_over_in_a_write(store):
    store.add_documents(DOCUMENTS, batch_size=7)
    for call in (store.delete, store.add_texts):
        with pytest.raises(pqdb.InvalidInput, match="namespace"):
            call(["d1"], namespace="other")
    assert store.delete(where={"n": 1}, timeout=5) and len(store.collection) == 79


@pytest.mark.parametrize("ids", [[1, 2], np.array([1, 2]), ["1", "2"], [uuid.UUID(int=1), uuid.UUID(int=2)]])
def test_every_call_reads_an_id_the_same_way(store, ids):
    assert store.add_texts(["one", "two"], ids=ids) == list(map(str, ids))
    store.add_texts(["new"], ids=ids[:1])
    assert texts_of(store.get_by_ids([*ids, "", "other"])) == ["new", "two"]
    assert texts_of(store.similarity_search("new", exclude=ids[:1])) == ["two"]
    assert texts_of(store.similarity_search("two", among=ids[:1])) == ["new"]
    store.delete(ids[:1])
    assert [record.id for record in store.collection] == [str(ids[1])]


def test_the_int_ids_of_a_collection_made_elsewhere_go_round(db):
    rows = db.create_collection("documents", 2)
    rows.insert([1, 2], np.eye(2), [{"page_content": "a"}, {"page_content": "b"}])
    store = PqdbVectorStore(db.path, Coordinates())
    found = store.similarity_search("1 0", 1)
    assert store.get_by_ids([found[0].id]) == found
    store.add_documents([Document("1 1", id=found[0].id)])
    store.delete(["2"])
    assert [(record.id, record.metadata) for record in rows] == [(1, {"page_content": "1 1"})]


def test_documents_keep_their_ids_where_none_are_given(store):
    mixed = [DOCUMENTS[0], Document("no id")]
    for ids in (None, [], [None, None]):
        assert store.add_documents(mixed, ids=ids)[0] == "d0"
    assert store.add_documents(iter(mixed), ["x", "y"]) == ["x", "y"]
    assert len(store.collection) == 6


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("scale", [None, 1e-6, 1, 30, 1e6])
async def test_relevance_lies_from_0_to_1_strictly_in_rank_order(db, metric, scale):
    vectors = np.random.default_rng(0).normal(size=(60, 5))
    vectors *= scale or 1 / np.linalg.norm(vectors, axis=1, keepdims=True)
    texts = [" ".join(map(str, vector)) for vector in vectors]
    store = PqdbVectorStore.from_texts(texts, Coordinates(), path=db.path, metric=metric)
    found = store.similarity_search_with_relevance_scores(texts[0], 60)
    scores = [score for _, score in found]
    assert 0 <= scores[-1] < 0.4 and 0.7 < scores[0] <= 1
    assert all(better > worse for better, worse in itertools.pairwise(scores))
    kept = await store.asimilarity_search_with_relevance_scores(texts[0], 9, score_threshold=scores[4])
    assert kept == found[:5]


def test_a_long_vector_among_unit_ones_keeps_its_rank(db):
    texts = ["1 0"] * 40 + ["2 0", "3 0", "-2 0", "-3 0"]
    store = PqdbVectorStore.from_texts(texts, Coordinates(), path=db.path, metric="dot")
    scores = list(
        dict.fromkeys(score for _, score in store.similarity_search_with_relevance_scores("1 0", 44))
    )
    assert len(scores) == 5 and scores == sorted(scores, reverse=True) and 0 <= scores[-1] < scores[0] <= 1
    own = PqdbVectorStore(db.path, Coordinates(), relevance_score_fn=lambda distance: -distance / 10)
    assert own.similarity_search_with_relevance_scores("1 0", 1)[0][1] == pytest.approx(0.3)


async def test_async_calls_await_the_model(db):
    class OnlyAsync(Embeddings):
        embed_query = embed_documents = None
        aembed_query, aembed_documents = EMBEDDING.aembed_query, EMBEDDING.aembed_documents

    store = await PqdbVectorStore.afrom_documents(DOCUMENTS, OnlyAsync(), path=db.path)
    for search_type in ("similarity", "similarity_score_threshold", "mmr"):
        assert await store.asearch("text 3", search_type, k=1) == [DOCUMENTS[3]]


@pytest.mark.parametrize(
    ("cleanup", "left"), [(None, "abcd"), ("incremental", "acd"), ("scoped_full", "acd"), ("full", "ad")]
)
@pytest.mark.parametrize("is_async", [False, True])
async def test_the_indexing_api(store, cleanup, left, is_async):
    manager = InMemoryRecordManager("test") if is_async else SQLRecordManager("test", db_url="sqlite://")
    manager.create_schema()
    options = {"cleanup": cleanup, "source_id_key": "source", "key_encoder": "sha256", "force_update": True}
    for sources in ({"a": "x", "b": "x", "c": "y"}, {"a": "x", "d": "x"}):
        documents = [Document(text, metadata={"source": source}) for text, source in sources.items()]
        if is_async:
            await aindex(documents, manager, store, **options)
            await asyncio.sleep(0.05)  # the manager tells runs apart by the clock, which is coarse on Windows
        else:
            index(documents, manager, store, **options)
            age(manager)
    assert "".join(sorted(texts_of(store.similarity_search("a", 9)))) == left


def age(manager):
    """SQLite's clock has whole milliseconds, and the next run must start in a later one."""
    now = manager.get_time()
    while manager.get_time() <= now:
        pass


@pytest.mark.parametrize("search_type", ["similarity", "similarity_score_threshold", "mmr"])
async def test_the_parent_document_retriever(store, search_type):
    retriever = ParentDocumentRetriever(
        vectorstore=store,
        docstore=InMemoryStore(),
        child_splitter=CharacterTextSplitter(" ", chunk_size=4, chunk_overlap=0),
        search_type=search_type,
        search_kwargs={"k": 1, "fetch_k": 3, "score_threshold": 0.9},
    )
    retriever.add_documents([Document("cat dog")], ids=["pets"])
    await retriever.aadd_documents([Document("oak elm")])
    assert texts_of(retriever.invoke("dog") + await retriever.ainvoke("elm")) == ["cat dog", "oak elm"]


def test_the_time_weighted_retriever(store):
    retriever = TimeWeightedVectorStoreRetriever(vectorstore=store, k=1, decay_rate=1e-9)
    retriever.add_documents(DOCUMENTS, current_time=dt.datetime(2024, 1, 1))
    assert texts_of(retriever.invoke("text 7")) == ["text 7"]


@pytest.mark.parametrize("kind", [SemanticSimilarityExampleSelector, MaxMarginalRelevanceExampleSelector])
def test_example_selectors(db, kind):
    examples = [{"word": "up", "opposite": "down"}, {"word": "hot", "opposite": "cold"}]
    selector = kind.from_examples(
        examples, EMBEDDING, PqdbVectorStore, k=1, input_keys=["word"], path=db.path
    )
    selector.add_example({"word": "wet", "opposite": "dry"})
    assert [selector.select_examples({"word": word})[0]["opposite"] for word in ("hot", "wet")] == [
        "cold",
        "dry",
    ]


DAY = {"date": "2024-01-02", "type": "date"}


@pytest.mark.parametrize(
    ("filter", "expected"),
    [
        (None, "abc"),
        (Comparison("eq", "n", 1), "a"),
        (Comparison("nin", "n", [1, 2]), "c"),
        (Comparison("contain", "tags", "x"), "ab"),
        (Comparison("gte", "day", DAY), "bc"),
        (Comparison("ne", "day", DAY), "ac"),
        (Operation("and", [Comparison("gt", "n", 1), Comparison("lt", "n", 3)]), "b"),
        (
            Operation("not", [Operation("or", [Comparison("in", "n", [1]), Comparison("eq", "day", DAY)])]),
            "c",
        ),
    ],
)
def test_the_self_query_retriever(store, filter, expected):
    days, tags = ["2024-01-01", dt.date(2024, 1, 2), "2024-01-03"], [["x"], ["x", "y"], []]
    store.add_texts("abc", [{"n": n + 1, "day": days[n], "tags": tags[n]} for n in range(3)])
    retriever = SelfQueryRetriever(
        vectorstore=store,
        query_constructor=RunnableLambda(lambda _: StructuredQuery("a", filter)),
        structured_query_translator=PqdbTranslator(),
    )
    assert "".join(sorted(texts_of(retriever.invoke("question")))) == expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", [str, dt.date.fromisoformat])
@pytest.mark.parametrize(("comparator", "expected"), [("gt", "ab"), ("ne", "b"), ("eq", "ac")])
def test_a_self_query_by_date_warns_of_nothing(store, form, comparator, expected):
    store.add_texts("abc", [{"day": form(f"2024-01-0{day}")} for day in (1, 2, 3)])
    filter = Operation("not", [Comparison(comparator, "day", DAY)])
    retriever = SelfQueryRetriever(
        vectorstore=store,
        query_constructor=RunnableLambda(lambda _: StructuredQuery("a", filter)),
        structured_query_translator=PqdbTranslator(),
    )
    assert "".join(sorted(texts_of(retriever.invoke("question")))) == expected


def test_what_loaders_put_in_metadata_is_found_again(store):
    fields = {
        "source": pathlib.Path("a.pdf"),
        "row": np.int64(3),
        "key": uuid.uuid4(),
        "fee": Decimal("1.10"),
    }
    store.add_documents([Document("loaded", metadata=fields), *DOCUMENTS])
    assert texts_of(store.similarity_search("question", filter=fields)) == ["loaded"]
