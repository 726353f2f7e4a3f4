"""A collection as an Arrow stream."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pqdb

pytestmark = pytest.mark.usefixtures("tiny_pages")
stream_of = pa.RecordBatchReader.from_stream


def test_each_library_reads_it(shop):
    assert pa.table(shop) == shop.to_arrow()
    assert pl.DataFrame(shop).equals(shop.to_polars())
    assert pd.DataFrame.from_arrow(shop)["n"].sum() == 4950
    with duckdb.connect(config={"threads": 4}) as sql:
        totals = sql.sql("select kind, sum(n), max(vector[2]) from shop group by kind order by kind")
        assert totals.fetchall() == [("a", 2450, 98), ("b", 2500, 99)]


def test_it_is_one_snapshot_on_any_thread_while_its_own_thread_writes(shop, db):
    before, stream = shop.to_arrow(), stream_of(shop)
    batches = [stream.read_next_batch()]
    shop.delete(range(50))
    shop.upsert(range(50, 500), np.ones((450, 2)), [{"n": "text"}] * 450)
    shop.wait()
    db.drop_collection("items")
    with ThreadPoolExecutor(1) as other:
        batches += other.submit(list, stream).result()
    assert max(map(len, batches)) == 16 and pa.Table.from_batches(batches) == before
    db.compact()  # which an open snapshot would keep from running


def test_a_stream_that_is_given_up_holds_nothing(shop, db):
    shop.__arrow_c_stream__()
    stream_of(shop).read_next_batch()
    assert duckdb.sql("select id from shop limit 1").fetchall() == [(0,)]
    db.compact()


def test_closing_the_database_ends_its_streams(shop, db):
    stream = stream_of(shop)
    stream.read_next_batch()
    db.close()
    with pytest.raises(pa.ArrowException, match="the database is closed"):
        stream.read_next_batch()


def test_a_block_gives_its_own_rows(shop, db):
    with db.snapshot() as view, ThreadPoolExecutor(1) as other:
        other.submit(shop.delete, [0]).result()
        assert other.submit(lambda: len(pa.table(view["items"]))).result() == len(pa.table(shop)) == 100
    with db.transaction() as tx:
        shop.delete([1])
        assert len(pa.table(tx["items"])) == len(tx["items"].to_arrow()) == 98
        stream = stream_of(shop)
        shop.update_metadata(99, {"n": "text"})
        with pytest.raises(pa.ArrowException, match="a write added a field or a type"):
            stream.read_all()


async def test_async(tmp_path):
    async with pqdb.open_async(tmp_path / "db") as db:
        rows = await db.create_collection("c", 2)
        assert await rows.load(pl.DataFrame({"id": [1, 2], "vector": [[1, 0], [0, 1]]})) == 2
        assert len(await rows.to_arrow()) == len(await rows.to_pandas()) == len(await rows.to_polars()) == 2
        async with db.snapshot() as view:
            await asyncio.create_task(rows.delete(1))
            assert len(await asyncio.to_thread(pa.table, view["c"])) == 2
        stream = stream_of(rows)
        async with db.transaction() as tx:
            await tx["c"].load(np.ones((3, 2)), first_id=10)
        assert (await rows.count(), len(stream.read_all())) == (4, 1)
        stream = stream_of(rows)
