import dataclasses
import datetime as dt
import random

import numpy as np
import pytest
from haystack import Document, Pipeline
from haystack.components.writers import DocumentWriter
from haystack.dataclasses import ByteStream, SparseEmbedding
from haystack.document_stores.errors import DuplicateDocumentError
from haystack.document_stores.types import DuplicatePolicy
from haystack.testing import document_store as plain
from haystack.testing import document_store_async as awaited
from haystack.utils.filters import document_matches_filter

import pqdb
from pqdb.integrations.haystack import (
    PqdbBM25Retriever,
    PqdbDocumentStore,
    PqdbEmbeddingRetriever,
    PqdbHybridRetriever,
)

pytestmark = pytest.mark.filterwarnings("ignore::pqdb.UnknownFieldWarning")
HELP = [
    Document(id="refunds", content="Refunds take five days", embedding=[1, 0], meta={"year": 2024}),
    Document(id="shipping", content="We ship on Mondays", embedding=[0.75, 0.5], meta={"year": 2021}),
    Document(id="hours", content="Open on Mondays", embedding=[0, 1], meta={"year": 2024}),
    Document(id="draft", content="A refund form"),
]
RECENT = {"field": "meta.year", "operator": ">", "value": 2022}


@pytest.fixture
def store(tmp_path):
    opened = PqdbDocumentStore(tmp_path / "db")
    yield opened
    opened.close()


def ids(documents):
    return [document.id for document in documents]


class OnPqdb:
    @pytest.fixture
    def document_store(self, store):
        return store

    @staticmethod
    def assert_documents_are_equal(received, expected):
        """Embeddings are stored as float32."""
        rounded = [each.embedding and np.float32(each.embedding).tolist() for each in expected]
        assert received == [
            dataclasses.replace(each, embedding=own) for each, own in zip(expected, rounded, strict=True)
        ]


class TestHaystacksOwn(
    OnPqdb,
    plain.DocumentStoreBaseExtendedTests,
    plain.CountDocumentsByFilterTest,
    plain.CountUniqueMetadataByFilterTest,
    plain.GetMetadataFieldsInfoTest,
    plain.GetMetadataFieldMinMaxTest,
    plain.GetMetadataFieldUniqueValuesTest,
):
    def test_write_documents(self, document_store):
        with pytest.raises(DuplicateDocumentError):
            document_store.write_documents([*HELP, HELP[0]])
        assert document_store.count_documents() == 0


class TestHaystacksOwnAsync(
    OnPqdb,
    awaited.CountDocumentsAsyncTest,
    awaited.CountDocumentsByFilterAsyncTest,
    awaited.CountUniqueMetadataByFilterAsyncTest,
    awaited.DeleteAllAsyncTest,
    awaited.DeleteByFilterAsyncTest,
    awaited.DeleteDocumentsAsyncTest,
    awaited.FilterDocumentsAsyncTest,
    awaited.GetMetadataFieldMinMaxAsyncTest,
    awaited.GetMetadataFieldsInfoAsyncTest,
    awaited.GetMetadataFieldUniqueValuesAsyncTest,
    awaited.UpdateByFilterAsyncTest,
    awaited.WriteDocumentsAsyncTest,
):
    async def test_write_documents_async(self, document_store):
        assert await document_store.write_documents_async(HELP) == 4
        with pytest.raises(DuplicateDocumentError):
            await document_store.write_documents_async(HELP[:1])


def test_every_part_of_a_document_is_kept_and_replaced(store):
    whole = Document(
        id="a",
        blob=ByteStream(b"\0\xff", {"name": "x"}, "image/png"),
        meta={"content": 1, "id": None, "at": dt.date(2024, 1, 31), "deep": {"tags": ["2024-01-31"]}},
        score=0.0,
        embedding=[0.5, 2],
        sparse_embedding=SparseEmbedding([3], [0.25]),
    )
    for document in (Document(id="a", content=""), whole, Document(id="a")):
        store.write_documents([document], DuplicatePolicy.OVERWRITE)
        assert store.filter_documents() == [document]


def test_embeddings_may_come_after_a_restart(tmp_path):
    first = PqdbDocumentStore(tmp_path / "db", metric="dot")
    first.write_documents(HELP[3:])
    assert first.search(query_embedding=[1, 0]) == [] and ids(first.search("refund", [1, 0])) == ["draft"]
    first.close()
    second = PqdbDocumentStore.from_dict(first.to_dict())
    with pytest.raises(pqdb.InvalidInput):
        second.write_documents([Document(id="x", embedding=[1, 2, 3]), HELP[0]])
    second.write_documents(HELP[:3])
    assert [(each.id, each.score) for each in second.search(None, [2, 0], top_k=1)] == [("refunds", 2)]
    second.close()


def test_filters_agree_with_haystack(store):
    draw = random.Random(0)
    times = ["2024-01-31T12:00:00+02:00", "2024-01-31T10:00:00Z", "2024-01-31T11:00:00+00:00"]
    values = {
        "n": [None, -1, 2, 2.5],
        "at": [None, *times],
        "word": [None, "", "a"],
        "all": [[1], [1, 2], {}],
    }
    documents = [
        Document(id=str(n), meta={name: draw.choice(values[name]) for name in draw.sample(list(values), 3)})
        for n in range(60)
    ]
    store.write_documents(documents)

    def random_filter(depth):
        if depth and draw.random() < 0.6:
            conditions = [random_filter(depth - 1) for _ in range(draw.randrange(3))]
            return {"operator": draw.choice(["AND", "OR", "NOT"]), "conditions": conditions}
        name = draw.choice([*values, "id"])
        own = values.get(name, ["7", "8", "x", None])
        operator = draw.choice(["==", "!=", "in", "not in", *["<", "<=", ">", ">="] * (name in ("n", "at"))])
        value = draw.sample(own, draw.randrange(3)) if "in" in operator else draw.choice(own)
        return {
            "field": name if name == "id" else draw.choice([name, f"meta.{name}"]),
            "operator": operator,
            "value": value,
        }

    for filters in (random_filter(2) for _ in range(300)):
        expected = [each for each in documents if document_matches_filter(filters, each)]
        assert store.filter_documents(filters) == expected, filters


def test_an_update_moves_a_date(store):
    store.write_documents([Document(id="a", meta={"at": "2020-01-01", "year": 2024})])
    assert store.update_by_filter(RECENT, {"at": "2030-01-01"}) == 1
    assert ids(store.filter_documents({"field": "at", "operator": ">", "value": "2025-01-01"})) == ["a"]


async def test_retrievers_in_a_pipeline_that_was_saved(store):
    DocumentWriter(store).run(HELP)
    pipeline = Pipeline()
    pipeline.add_component("near", PqdbEmbeddingRetriever(store, filters=RECENT, return_embedding=True))
    pipeline.add_component("words", PqdbBM25Retriever(store, top_k=2))
    pipeline.add_component("both", PqdbHybridRetriever(store, search_options={"text_weight": 0.5}))
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["pqdb.integrations.haystack"])
    given = {"near": {"query_embedding": [1, 0]}, "words": {"query": "refund"}}
    given["both"] = {"query": "mondays", "query_embedding": [1, 0], "top_k": 1}
    found = loaded.run(given)
    assert found == await loaded.run_async(given) == pipeline.run(given)
    assert found["near"]["documents"] == [
        dataclasses.replace(HELP[n], score=score) for n, score in [(0, 1), (2, 0)]
    ]
    assert ids(found["words"]["documents"]) == ["draft", "refunds"]
    assert ids(found["both"]["documents"]) == ["shipping"]
    for _, retriever in loaded.walk():
        retriever.document_store.close()


def test_filter_policies(store):
    store.write_documents(HELP)
    other = {"field": "id", "operator": "!=", "value": "hours"}
    for policy, expected in [("replace", ["refunds", "shipping"]), ("merge", ["refunds"])]:
        retriever = PqdbEmbeddingRetriever(store, filters=RECENT, filter_policy=policy)
        assert ids(retriever.run([1, 0], other)["documents"]) == expected
