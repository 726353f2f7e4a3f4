"""The LangGraph store, against LangGraph's own InMemoryStore."""

import datetime
import random
import subprocess
import sys
import time
import zlib

import numpy as np
import pytest
from langgraph.store.base import GetOp, InvalidNamespaceError, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

import pqdb
from pqdb.integrations.langgraph import PqdbStore

pytestmark = pytest.mark.filterwarnings("error::pqdb.UnknownFieldWarning")
LONG = "x" * 90  # past where a filter column cuts its keys
NAMESPACES = [("a",), ("a", "b"), ("a", "bc"), ("ab", "b"), ("a", "b", "c"), (LONG, "b"), (LONG + "y",)]
FILTERS = [
    None,
    {"kind": "x"},
    {"kind": {"$ne": "x"}, "n": {"$gte": 2, "$lt": 4}},
    {"n": {"$gt": "2"}},
    {"n": 1.0},
    {"list": ["p"]},
    {"list": "p"},
    {"inner": {"flag": True}},
    {"absent": None},
    {"absent": "x"},
]


def embed(texts):
    return [np.random.default_rng(zlib.crc32(text.encode())).standard_normal(8).tolist() for text in texts]


INDEX = {"dims": 8, "embed": embed, "fields": ["text", "notes[*]"]}


@pytest.fixture
def store(tmp_path):
    with PqdbStore(tmp_path / "db", index=INDEX) as store:
        yield store


@pytest.fixture
def minutes(monkeypatch):
    """Lets so many pass."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return lambda passed: now.__setitem__(0, now[0] + 60 * passed)


def plain(items):
    return [(each.namespace, each.key, each.value) for each in items]


def keys(items):
    return [each.key for each in items]


@pytest.mark.parametrize("seed", range(2))
def test_it_answers_as_the_in_memory_store_does(store, seed):
    rng, theirs = random.Random(seed), InMemoryStore(index=INDEX)
    for step in range(120):
        namespace, key = rng.choice(NAMESPACES), str(rng.randrange(8))
        value = {"text": f"text {step}", "notes": [f"note {step} {n}" for n in range(rng.randrange(3))]}
        value |= {"kind": rng.choice("xy"), "n": rng.randrange(5), "inner": {"flag": rng.random() < 0.5}}
        value["list"] = rng.choice([["p"], ["p", "q"], []])
        theirs.delete(namespace, key)  # or it would keep the vectors of notes that are no more
        if step > 40 and rng.random() < 0.2:
            store.delete(namespace, key)
        else:
            index = rng.choice([None, None, ["text"], False])
            for each in (store, theirs):
                each.put(namespace, key, value, index)
        assert plain(filter(None, [store.get(namespace, key)])) == plain(
            filter(None, [theirs.get(namespace, key)])
        )

        prefix, where = rng.choice(NAMESPACES)[: rng.randrange(3)], rng.choice(FILTERS)
        mine, wanted = (plain(each.search(prefix, filter=where, limit=99)) for each in (store, theirs))
        assert sorted(mine, key=lambda item: item[:2]) == sorted(wanted, key=lambda item: item[:2])
        options = {"query": f"query {step}", "filter": where, "limit": rng.choice([3, 99])}
        mine, wanted = store.search(prefix, **options), theirs.search(prefix, **options)
        assert [each.score for each in mine] == pytest.approx([each.score for each in wanted], abs=1e-5)
        assert plain(each for each in mine if each.score) == plain(each for each in wanted if each.score)


def test_namespaces_are_listed_as_the_in_memory_store_lists_them(store):
    theirs = InMemoryStore()
    for each in (store, theirs):
        each.batch([PutOp(namespace, "k", {"text": "t", "notes": ["n"]}) for namespace in NAMESPACES])
    for options in [
        {},
        {"prefix": ("a",)},
        {"prefix": ("*", "b"), "max_depth": 2},
        {"suffix": ("b",)},
        {"prefix": ("a",), "suffix": ("*", "c")},
        {"max_depth": 1, "offset": 1, "limit": 2},
    ]:
        assert store.list_namespaces(**options) == theirs.list_namespaces(**options), options


def test_pages_follow_each_other(store):
    for n in range(9):
        store.put(("a",), f"k{8 - n}", {"text": f"t{n}", "notes": [f"n{n}"]}, index=None if n % 3 else False)
    assert keys(store.search(("a",))) == [f"k{8 - n}" for n in range(9)]
    for query in (None, "q"):
        pages = [store.search(("a",), query=query, limit=2, offset=at) for at in range(0, 10, 2)]
        assert [key for page in pages for key in keys(page)] == keys(store.search(("a",), query=query))
        assert store.search(("a",), query=query, limit=0) == []


def test_an_update_keeps_the_time_of_creation_and_none_of_the_old_vectors(store):
    store.put(("a",), "k", {"text": "one", "notes": ["two", "three"]})
    first = store.get(("a",), "k")
    assert store.search(("a",), query="three")[0].score == pytest.approx(1)
    store.put(("a",), "k", {"text": "one", "day": datetime.date(2027, 1, 2)})
    second = store.get(("a",), "k")
    assert second.created_at == first.created_at and second.updated_at >= first.updated_at
    assert store.search(("a",), query="three")[0].score < 0.99 and len(store.collection) == 1
    assert keys(store.search((), filter={"day": {"$gt": datetime.date(2027, 1, 1)}})) == ["k"]
    assert store.search((), filter={"absent": {"$gt": 1}}) == []


def test_a_batch_reads_what_was_before_it_and_writes_all_or_nothing(store):
    ops = [PutOp(("a",), "k", {"n": 1}), GetOp(("a",), "k"), SearchOp(()), PutOp(("a",), "k", {"n": 2})]
    assert store.batch(ops) == [None, None, [], None]
    with pytest.raises(pqdb.InvalidInput):
        store.batch([PutOp(("a",), "k", None), PutOp(("a",), "bad", {"n": object()})])
    with pytest.raises(InvalidNamespaceError):
        store.batch([GetOp(("a.b",), "k")])
    assert store.get(("a",), "k").value == {"n": 2}


def test_a_text_whose_vector_is_zero_scores_zero(tmp_path):
    def count_cats(texts):
        return [[text.count("cat"), text.count("dog")] for text in texts]

    with PqdbStore(tmp_path / "db", index={"embed": count_cats}) as store:
        store.put(("a",), "cat", {"text": "cat"})
        store.put(("a",), "eel", {"text": "eel"})
        assert [(each.key, each.score) for each in store.search((), query="cat")] == [("cat", 1), ("eel", 0)]
        assert [each.score for each in store.search((), query="eel")] == [0, 0]


def test_an_item_lives_for_its_ttl_after_its_last_use(tmp_path, minutes):
    with PqdbStore(tmp_path / "db", index=INDEX, ttl={"default_ttl": 10}) as store:
        for key in ("got", "found", "peeked at", "left"):
            store.put((key,), key, {"text": key, "notes": [f"note on {key}"]})
        store.put(("kept",), "kept", {}, ttl=None)
        minutes(9)
        assert store.get(("got",), "got") and store.search(("found",), query="q")
        assert store.get(("peeked at",), "peeked at", refresh_ttl=False)
        minutes(9)
        assert store.list_namespaces() == [("found",), ("got",), ("kept",)]
        assert store.get(("left",), "left") is None
        with PqdbStore(tmp_path / "db", index=INDEX, readonly=True) as reader:
            assert reader.search((), query="note on got")[0].score == pytest.approx(1)
        minutes(1)
        assert keys(store.search((), query="q")) == ["kept"]


def test_an_index_can_come_later_and_must_keep_its_dimensions(tmp_path):
    with PqdbStore(tmp_path / "db") as store:
        store.put(("a",), "old", {"text": "old"})
        assert [each.score for each in store.search((), query="old")] == [None]
    with PqdbStore(tmp_path / "db", index=INDEX) as store:
        store.put(("a",), "new", {"text": "new"})
        assert keys(store.search((), query="old")) == ["new", "old"]
    with pytest.raises(pqdb.InvalidInput, match="8 dimensions, and dims is 9"):
        PqdbStore(tmp_path / "db", index=INDEX | {"dims": 9})


async def test_the_async_calls_await_the_embedding(tmp_path):
    async def embed_later(texts):
        return embed(texts)

    with PqdbStore(tmp_path / "db", index=INDEX | {"embed": embed_later}) as store:
        for text in ("one", "two"):
            await store.aput(("a",), text, {"text": text}, ttl=5)
        assert keys(await store.asearch(("a",), query="two")) == ["two", "one"]
        await store.adelete(("a",), "two")
        assert await store.aget(("a",), "two") is None and await store.alist_namespaces() == [("a",)]


GRAPH = """
import sys
from typing import TypedDict

from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from pqdb.integrations.langgraph import PqdbStore

class State(TypedDict):
    said: str
    recalled: list[str]

def talk(state: State, runtime: Runtime):
    found = runtime.store.search(("memories", "ada"), query=state["said"], limit=1)
    runtime.store.put(("memories", "ada"), state["said"], {"text": state["said"]})
    return {"recalled": [each.value["text"] for each in found]}

def embed(texts):
    return [[text.count("tea"), text.count("cat"), 0.1] for text in texts]

store = PqdbStore(sys.argv[1], index={"dims": 3, "embed": embed})
graph = StateGraph(State).add_node(talk).add_edge(START, "talk").compile(store=store)
for said in sys.argv[2:]:
    print(graph.invoke({"said": said})["recalled"])
"""


def test_a_graph_remembers_across_a_restart(tmp_path, monkeypatch):
    def run(*said):
        command = [sys.executable, "-c", GRAPH, tmp_path / "db", *said]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("LANGCHAIN_TRACING_V2", "false")
    assert run("I like tea", "I own a cat")[0] == "[]"
    assert run("which tea?") == ["['I like tea']"]
