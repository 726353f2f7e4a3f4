import asyncio

import numpy as np
import pytest
from llama_index.core import Document, StorageContext, VectorStoreIndex, load_index_from_storage
from llama_index.core.embeddings import MockEmbedding
from llama_index.core.llms import MockLLM
from llama_index.core.node_parser import SentenceSplitter
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery, simple

import pqdb
from pqdb.integrations.llama_index import PqdbVectorStore

WORDS = ("cat", "dog", "fish", "bird")


class WordCounts(MockEmbedding):
    def _get_text_embedding(self, text):
        return [text.count(word) + 0.01 for word in WORDS]

    async def _aget_text_embedding(self, text):
        return self._get_text_embedding(text)

    _get_query_embedding, _aget_query_embedding = _get_text_embedding, _aget_text_embedding


# Splitting on words keeps LlamaIndex from looking for tokenizer files.
their_filter = getattr(simple, "build_metadata_filter_fn", None) or simple._build_metadata_filter_fn
PARTS = {
    "embed_model": WordCounts(embed_dim=4),
    "transformations": [SentenceSplitter(tokenizer=str.split, chunking_tokenizer_fn=str.splitlines)],
}
TEXTS = {"a": "cat cat cat", "b": "cat cat cat cat dog", "c": "cat fish", "d": "bird"}


@pytest.fixture
def index(db):
    store = PqdbVectorStore(db.path)
    documents = [Document(id_=id, text=text, metadata={"n": ord(id)}) for id, text in TEXTS.items()]
    context = StorageContext.from_defaults(vector_store=store)
    yield VectorStoreIndex.from_documents(documents, storage_context=context, **PARTS)
    store.close()


def documents_of(index, question="cat", k=4, **options):
    found = index.as_retriever(similarity_top_k=k, **options).retrieve(question)
    return "".join(each.node.ref_doc_id for each in found)


def test_an_index_is_built_reopened_and_queried(index, db, tmp_path):
    index.storage_context.persist(tmp_path / "storage")
    index.vector_store.close()
    store = PqdbVectorStore.from_dict(index.vector_store.to_dict())
    reopened = VectorStoreIndex.from_vector_store(store, **PARTS)
    best = reopened.as_retriever(similarity_top_k=2).retrieve("fish")[0]
    assert (best.text, best.metadata) == ("cat fish", {"n": ord("c")})
    assert best.score == pytest.approx(0.5**0.5, abs=0.01)
    assert asyncio.run(reopened.as_retriever().aretrieve("bird"))[0].text == "bird"
    assert "cat fish" in str(reopened.as_query_engine(llm=MockLLM(), similarity_top_k=1).query("fish"))
    context = StorageContext.from_defaults(persist_dir=tmp_path / "storage", vector_store=store)
    assert documents_of(load_index_from_storage(context, **PARTS)) == "abcd"


def test_documents_are_updated_and_deleted(index):
    index.delete_ref_doc("a")
    index.update_ref_doc(Document(id_="d", text="cat"))
    assert documents_of(index) == "dbc"
    index.vector_store.clear()
    index.delete_ref_doc("b")
    assert documents_of(index) == ""


def test_mmr_passes_over_a_near_copy(index):
    mmr = {"question": "cat cat cat cat cat cat fish", "k": 2, "vector_store_query_mode": "mmr"}
    assert documents_of(index, **mmr, vector_store_kwargs={"mmr_threshold": 1.0}) == "ab"
    assert documents_of(index, **mmr) == "ac"
    assert documents_of(index, **mmr, vector_store_kwargs={"mmr_threshold": 0.0}) == "ad"


def test_a_query_is_narrowed_by_documents_nodes_and_search_options(index):
    assert documents_of(index, doc_ids=["d", "b"]) == "bd"
    assert documents_of(index, doc_ids=["d", "b"], vector_store_kwargs={"where": {"n": ord("d")}}) == "d"
    node = index.vector_store.get_nodes()[2]
    found = index.vector_store.query(VectorStoreQuery([1, 0, 0, 0], 4, node_ids=[node.node_id]))
    assert found.ids == [node.node_id]
    with pytest.raises(pqdb.InvalidInput, match="one of default, mmr, hybrid"):
        documents_of(index, vector_store_query_mode="svm")


METADATA = [
    {"year": 1990, "title": "Red Sky", "tags": ["a", "b"], "note": "", "doc_id": "own"},
    {"year": 2000, "title": "Bored", "tags": ["b"], "note": None, "seen": True},
    {"year": 2010, "title": "Blue", "tags": [], "note": "seen"},
    {"title": "RED", "tags": ["c", "a"], "note": 0, "seen": False},
    {},
]
NODES = [
    TextNode(id_=str(n), text=f"node {n}", metadata=fields, embedding=[1.0, n])
    for n, fields in enumerate(METADATA)
]
CONDITIONS = [
    MetadataFilter(key=key, operator=operator, value=value)
    for key, operator, value in [
        *(("year", operator, 2000) for operator in ("==", "!=", ">", ">=", "<", "<=")),
        ("year", "in", [1990, 2010]),
        ("year", "nin", [1990, 2010]),
        ("tags", "any", ["b", "c"]),
        ("tags", "all", ["a", "b"]),
        ("tags", "contains", "a"),
        ("title", "text_match", "Red"),
        ("title", "text_match_insensitive", "Red"),
        ("tags", "is_empty", None),
        ("note", "is_empty", None),
        ("doc_id", "==", "own"),
        *((key, operator, []) for key in ("tags", "note") for operator in ("==", "!=")),
        *(("tags", operator, []) for operator in ("any", "all")),
        *(("year", operator, []) for operator in ("in", "nin")),
        *(("tags", operator, tags) for operator in ("==", "!=") for tags in (["a", "b"], ["b", "a"], ["b"])),
        *(("seen", operator, value) for operator in ("==", "!=") for value in (0, 1)),
    ]
]


@pytest.fixture
def store(db):
    store = PqdbVectorStore(db.path)
    assert asyncio.run(store.async_add(NODES)) == list("01234")
    yield store
    store.close()


def ids_of(nodes):
    return sorted(node.node_id for node in nodes)


def test_filters_agree_with_llamaindexs_own_evaluator(store):
    unequal = MetadataFilters(filters=[MetadataFilter(key="absent", operator="!=", value=1)])
    if not their_filter(lambda _: {}, unequal)("0"):
        pytest.skip("unlike later ones, this LlamaIndex lets a missing key fail != and nin")
    rng = np.random.default_rng(0)
    cases = [MetadataFilters(filters=[condition]) for condition in CONDITIONS] + [
        MetadataFilters(filters=[CONDITIONS[n] for n in rng.choice(len(CONDITIONS), 2)], condition=condition)
        for condition in ("and", "or", "not") * 15
    ]
    for filters in cases:
        expected = list(filter(their_filter(lambda id: METADATA[int(id)], filters), "01234"))
        assert store.query(VectorStoreQuery([1, 0], 9, filters=filters)).ids == expected, filters
        assert ids_of(store.get_nodes(filters=filters)) == expected
        assert ids_of(store.get_nodes(["0", "3", "9"], filters)) == [id for id in expected if id in "03"]


def test_filters_nest(store):
    either = MetadataFilters(filters=[CONDITIONS[0], CONDITIONS[10]], condition="or")
    nested = MetadataFilters(filters=[either, MetadataFilters(filters=[CONDITIONS[11]], condition="not")])
    assert ids_of(store.get_nodes(filters=nested)) == ["1", "3"]


def test_nodes_come_back_whole_and_a_slip_deletes_none(store):
    store.delete_nodes([])
    for slip in (None, MetadataFilters(filters=[])):
        with pytest.raises(pqdb.InvalidInput):
            store.delete_nodes(filters=slip)
    assert store.get_nodes() == NODES
    assert store.get_nodes([]) == []
    store.delete_nodes(["0", "1"], MetadataFilters(filters=[CONDITIONS[0]]))
    assert ids_of(store.get_nodes()) == list("0234")


def test_an_empty_store_answers_with_nothing(db):
    store = PqdbVectorStore(db.path)
    store.delete("a")
    assert (store.add([]), store.get_nodes(), store.query(VectorStoreQuery([1, 0])).ids) == ([], [], [])
    assert db.collections() == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("field", ["number", "flag"])
@pytest.mark.parametrize(("operator", "value"), [("!=", 1), ("nin", [1]), ("==", 0)])
def test_one_and_zero_delete_by_a_field_of_numbers_or_of_bools(db, field, operator, value):
    store = PqdbVectorStore(db.path)
    store.add(
        [TextNode(id_=str(n), embedding=[1, n], metadata={"number": n, "flag": bool(n)}) for n in (0, 1)]
    )
    filters = MetadataFilters(filters=[MetadataFilter(key=field, operator=operator, value=value)])
    assert [node.node_id for node in store.get_nodes(filters=filters)] == ["0"]
    store.delete_nodes(filters=filters)
    assert [node.node_id for node in store.get_nodes()] == ["1"]
    store.close()
