"""A hybrid score means the same in every query, so both frameworks' thresholds can turn a question away."""

import zlib

import numpy as np
import pytest
from langchain_core.embeddings import Embeddings
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.vector_stores import VectorStoreQuery

from pqdb.integrations import langchain, llama_index

PAGES = [
    "open a file and read its lines",
    "sort a list with a key function",
    "a recipe for flattening nested lists",
    "start a thread and wait for it",
    "parse dates and times from text",
]
ON_TOPIC, OFF_TOPIC = "how to sort a list with a key function", "a recipe for chocolate cake with cream"


class ByWords(Embeddings):
    """The mean direction of a text's words."""

    def embed_query(self, text):
        seeds = [zlib.crc32(word.encode()) for word in text.split()]
        total = sum(np.random.default_rng(seed).normal(size=256) for seed in seeds)
        return (total / np.linalg.norm(total)).tolist()

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
def test_langchain(db, metric):
    store = langchain.PqdbVectorStore.from_texts(PAGES, ByWords(), path=db.path, hybrid=True, metric=metric)
    retriever = store.as_retriever(
        search_type="similarity_score_threshold", search_kwargs={"score_threshold": 0.5}
    )
    assert [each.page_content for each in retriever.invoke(ON_TOPIC)] == [PAGES[1]]
    assert retriever.invoke(OFF_TOPIC) == []


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
def test_llama_index(db, metric):
    store, embed = llama_index.PqdbVectorStore(db.path, metric=metric), ByWords().embed_query
    store.add([TextNode(text=page, embedding=embed(page)) for page in PAGES])

    def passing(question):
        found = store.query(VectorStoreQuery(embed(question), 5, query_str=question, mode="hybrid"))
        nodes = [
            NodeWithScore(node=node, score=score)
            for node, score in zip(found.nodes, found.similarities, strict=True)
        ]
        return [each.text for each in SimilarityPostprocessor(similarity_cutoff=0.5).postprocess_nodes(nodes)]

    assert passing(ON_TOPIC) == [PAGES[1]] and passing(OFF_TOPIC) == []
