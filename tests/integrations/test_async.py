"""The stores' async calls queue, cancel and join blocks as those of `open_async` do."""

import asyncio

import pytest

import pqdb
from tests.faults.support import held_by_thread


class Stop(Exception):
    pass


class LangChain:
    def __init__(self, path, **options):
        embeddings = pytest.importorskip("langchain_core.embeddings")
        from pqdb.integrations.langchain import PqdbVectorStore

        self.store = PqdbVectorStore(path, embeddings.DeterministicFakeEmbedding(size=2), **options)
        self.delete = lambda id: self.store.adelete([id])

    async def add(self, id):
        await self.store.aadd_texts(["text"], ids=[id])

    async def ids(self):
        return {each.id for each in await self.store.asimilarity_search_by_vector([1, 0], 99)}


class LlamaIndex:
    def __init__(self, path, **options):
        self.schema = pytest.importorskip("llama_index.core.schema")
        from pqdb.integrations.llama_index import PqdbVectorStore

        self.store = PqdbVectorStore(path, **options)
        self.delete = self.store.adelete

    async def add(self, id):
        await self.store.async_add([self.schema.TextNode(id_=id, text="text", embedding=[1, 0])])

    async def ids(self):
        return {node.node_id for node in await self.store.aget_nodes()}


pytestmark = pytest.mark.parametrize("kind", [LangChain, LlamaIndex])


async def test_searches_go_on_while_writes_wait_and_cancelled_ones_are_not_stored(db, kind):
    own = kind(db.path)
    await own.add("first")
    with held_by_thread(db.transaction):
        writes = [asyncio.create_task(own.add(str(number))) for number in range(40)]
        writes.append(asyncio.ensure_future(own.delete("first")))
        while len(db._environment.writers.writes) < 33:
            await asyncio.sleep(0.001)
        assert await own.ids() == {"first"}
        for write in writes[2:]:
            write.cancel()
        await asyncio.wait(writes[2:])
    await asyncio.gather(*writes[:2])
    assert await own.ids() == {"first", "0", "1"}
    own.store.close()


async def test_they_are_inside_the_block_of_the_task_that_awaits_them(db, kind):
    own = kind(db.path)
    with pytest.raises(Stop), db.transaction():
        await own.add("undone")
        assert await own.ids() == {"undone"}
        raise Stop
    assert await own.ids() == set()
    own.store.close()


async def test_they_take_a_timeout(db, kind):
    own = kind(db.path, timeout=0.01)
    with held_by_thread(db.transaction), pytest.raises(pqdb.Busy, match="timeout"):
        await own.add("late")
    own.store.close()
