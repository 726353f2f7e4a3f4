"""Keywords, boosts and spaces through both frameworks' retrievers."""

import pytest
from langchain_core.embeddings import Embeddings
from llama_index.core import StorageContext, VectorStoreIndex
from llama_index.core.schema import Document, QueryBundle, TextNode
from llama_index.core.vector_stores import VectorStoreQuery
from llama_index.core.vector_stores.utils import node_to_metadata_dict

import pqdb
from pqdb.integrations import langchain, llama_index
from tests.integrations.test_llama_index import PARTS

TEXTS = {"near": "restarting the router", "between": "refunds", "far": "ERR_4012 means a timeout"}
VECTORS = {"near": [1.0, 0.0], "between": [0.6, 0.8], "far": [0.0, 1.0]}


class Fixed(Embeddings):
    def embed_query(self, text):
        return VECTORS["near"]

    def embed_documents(self, texts):
        return [VECTORS[id] for text in texts for id in TEXTS if TEXTS[id] == text]


def documents(db, **options):
    votes = [{"votes": number} for number in range(3)]
    return langchain.PqdbVectorStore.from_texts(
        list(TEXTS.values()), Fixed(), votes, ids=list(TEXTS), path=db.path, **options
    )


def ids(found):
    return [each.id for each in found]


async def test_langchain_searches_by_words_when_asked(db):
    store, hybrid = documents(db), ["far", "near", "between"]
    assert ids(store.similarity_search("ERR_4012")) == list(TEXTS)
    assert ids(store.similarity_search("ERR_4012", hybrid=True)) == hybrid
    assert ids(
        await store.as_retriever(search_type="hybrid", search_kwargs={"k": 1}).ainvoke("ERR_4012")
    ) == ["far"]
    assert ids(store.similarity_search("ERR_4012", text_weight=0.01)) == list(TEXTS)
    assert (
        ids(langchain.PqdbVectorStore(db.path, Fixed(), hybrid=True).as_retriever().invoke("ERR_4012"))
        == hybrid
    )


@pytest.mark.parametrize("options", [{"hybrid": True}, {"boost": [{"field": "votes", "weight": 5}]}], ids=str)
def test_langchains_scores_follow_the_whole_ranking(db, options):
    store = documents(db, metric="l2")
    found, relevances = zip(
        *store.similarity_search_with_relevance_scores("ERR_4012", **options), strict=True
    )
    distances = [distance for _, distance in store.similarity_search_with_score("ERR_4012", **options)]
    assert found[0].id == "far" and 1 >= relevances[0] > relevances[1] > relevances[2] >= 0
    assert distances == sorted(distances)


def test_an_existing_collection_gets_its_text_index_when_asked(db):
    with pytest.raises(pqdb.InvalidInput, match="hybrid=True"):
        documents(db, hybrid=False).similarity_search("refund", hybrid=True)
    store = langchain.PqdbVectorStore(db.path, Fixed(), hybrid=True, language="german")
    assert store.collection.info().language == "german" and ids(store.similarity_search("ERR_4012", 1)) == [
        "far"
    ]


def test_a_store_may_use_one_space_of_several(db):
    db.create_collection("documents", spaces={"image": 7, "words": pqdb.Space(2, metric="l2")})
    with pytest.raises(pqdb.InvalidInput, match="several spaces"):
        documents(db)
    store = documents(db, space="words")
    assert ids(store.max_marginal_relevance_search("", 2, lambda_mult=0)) == ["near", "far"]
    assert store.similarity_search_with_relevance_scores("", 1)[0][1] == 1


def nodes():
    return [TextNode(id_=id, text=text, embedding=VECTORS[id]) for id, text in TEXTS.items()]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["near", "between"]),
        ({"vector_store_query_mode": "hybrid"}, ["far", "near"]),
        ({"vector_store_query_mode": "hybrid", "alpha": 1.0}, ["near", "between"]),
        (
            {"vector_store_query_mode": "hybrid", "hybrid_top_k": 3, "sparse_top_k": 1},
            ["far", "near", "between"],
        ),
        ({"vector_store_query_mode": "sparse", "alpha": 0.5}, ["far"]),
        ({"vector_store_query_mode": "text_search"}, ["far"]),
    ],
    ids=str,
)
async def test_llama_indexs_modes(db, options, expected):
    context = StorageContext.from_defaults(vector_store=llama_index.PqdbVectorStore(db.path))
    retriever = VectorStoreIndex(nodes(), storage_context=context, **PARTS).as_retriever(**options)
    query = QueryBundle("ERR_4012", embedding=VECTORS["near"])
    for found in (retriever.retrieve(query), await retriever.aretrieve(query)):
        assert [(each.node_id, each.text) for each in found] == [(id, TEXTS[id]) for id in expected]


def test_nodes_stored_by_the_first_release_become_searchable_by_words(db):
    old = [*nodes(), Document(id_="whole", text="a whole document", embedding=[1.0, 1.0])]
    fields = list(map(node_to_metadata_dict, old))
    db.create_collection("nodes", 2).insert(
        [node.node_id for node in old], [node.embedding for node in old], fields
    )
    before = llama_index.PqdbVectorStore(db.path).get_nodes()
    store = llama_index.PqdbVectorStore(db.path, hybrid=True)
    assert store.get_nodes() == before
    assert store.query(VectorStoreQuery(query_str="refund", mode="sparse")).ids == ["between"]
