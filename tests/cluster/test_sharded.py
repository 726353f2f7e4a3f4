"""A sharded collection against a single one with the same rows."""

import os
import shutil

import dask.array
import dask.dataframe
import numpy as np
import pandas
import psutil
import pyarrow
import pyarrow.parquet
import pytest

import pqdb
from pqdb.cluster import ShardedCollection
from pqdb.cluster.layout import homes
from tests import oracle

COUNT = 600
IDS = [n if n % 3 else f"row {n}" for n in range(COUNT)]
VECTORS, QUERIES = np.split(oracle.clustered(COUNT + 5, 8), [COUNT])
METADATA = [{"n": n, "kind": n % 7, "tags": [n % 4, 4 + n % 5]} for n in range(COUNT)]
METADATA[17]["rare"] = True  # so that two shards have never had the field


def assert_same(found, expected):
    assert [(hit.id, hit.metadata) for hit in found] == [(hit.id, hit.metadata) for hit in expected]
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-9, atol=1e-12)


@pytest.fixture(scope="module", params=["cosine", "l2"])
def pair(request, client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with pqdb.open(folder / "single") as db:
        both = (
            ShardedCollection.create(client, folder / "sharded", 8, metric=request.param),
            db.create_collection("rows", 8, metric=request.param),
        )
        for collection in both:
            collection.insert(IDS, VECTORS, METADATA)
        yield both


@pytest.mark.needs("a list of each process's sockets")
def test_the_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *(psutil.Process(each.pid) for each in client.cluster.workers.values())]
    sockets = [each for process in processes for each in process.net_connections() if each.status == "LISTEN"]
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_placement_is_even_and_never_changes():
    assert homes([0, 1, -1, 2**63 - 1, "1", "é"], 1000).tolist() == [0, 789, 67, 533, 39, 151]
    for ids in (range(0, 36_000, 6), [f"row {n}" for n in range(6000)]):
        assert np.bincount(homes(ids, 6)) == pytest.approx([1000] * 6, rel=0.1)


def test_whole_rankings_and_their_pages_are_those_of_one_collection(pair):
    boost = [{"field": "n", "near": 300, "half": 100}, {"where": {"tags": 2}, "weight": -0.2}]
    for call in [
        lambda rows, **page: rows.search(QUERIES[0], 250, boost=boost, fields=["kind"], **page),
        lambda rows, **page: rows.search(QUERIES[1], 6, boost=boost, group_by="kind", per_group=2, **page),
        lambda rows, **page: rows.recommend({1: 2, 2: 1}, [4], strategy="best", boost=boost, **page),
        lambda rows, **page: rows.recommend({1: 2, 2: 1}, [4], strategy="spread", diversity=0.2, **page),
    ]:
        cursors = [None, None]
        for _ in range(3):
            pages = [call(rows, after=after) for rows, after in zip(pair, cursors, strict=True)]
            assert_same(*pages)
            cursors = [hits.cursor for hits in pages]
            assert (cursors[0] is None) == (cursors[1] is None)
    batches = [rows.search_many(QUERIES, where_each=[{"kind": n} for n in range(5)]) for rows in pair]
    assert batches[0].ids == batches[1].ids


@pytest.mark.filterwarnings("error::pqdb.UnknownFieldWarning")
def test_searches_give_what_one_collection_gives(pair):
    sharded, single = pair
    each = [hits.ids[:3] for hits in single.search_many(QUERIES)]
    for options in [
        {},
        {"k": 1000},
        {"where": {"n": {"$gte": 300}, "tags": 2}, "exclude": IDS[::2]},
        {"where": {"rare": True}},
        {"among": IDS[:8]},
        {"among": []},
        {"group_by": "kind", "where": {"n": {"$lt": 400}}},
        {"group_by": "tags", "per_group": 3, "k": 12},
        {"diversity": 0.6},
        {"diversity": 0.3, "group_by": "kind", "per_group": 2, "k": 4},
    ]:
        batches = [both.search_many(QUERIES, exclude_each=each, **options) for both in pair]
        for found, expected in zip(*batches, strict=True):
            assert_same(found, expected)
    assert_same(*(both.search(QUERIES[0], 5, exclude=iter(each[0]), where={"tags": 1}) for both in pair))
    assert_same(*(both.recommend(IDS[:4], IDS[9:11], where={"kind": {"$ne": 3}}) for both in pair))
    assert_same(*(both.recommend(QUERIES[:2], k=3) for both in pair))
    limit = single.search(QUERIES[0], 40)[-1].distance
    assert_same(*(both.within(QUERIES[0], max_distance=limit) for both in pair))
    assert len(sharded.search_many(np.empty((0, 8)))) == 0


def test_rows_and_neighbors_are_those_of_one_collection(pair, tmp_path):
    sharded, single = pair
    assert sharded.get([5, "5", "row 3", 5]) == single.get([5, "5", "row 3", 5])
    assert (sharded.get(5), 5 in sharded, "5" in sharded) == (single.get(5), True, False)
    assert (len(sharded), sharded.count({"kind": 2})) == (COUNT, single.count({"kind": 2}))
    scanned = sorted(sharded.scan(where={"tags": 0}), key=lambda record: record.metadata["n"])
    assert scanned == list(single.scan(where={"tags": 0}))
    found, expected = (dict(both.neighbors(3, where={"kind": 1})) for both in pair)
    assert found.keys() == expected.keys()
    for id, hits in expected.items():
        assert_same(found[id], hits)
    assert sharded.write_neighbors(tmp_path / "table", 3, where={"kind": 1}, text_ids=True) == 3 * COUNT
    table = pandas.read_parquet(tmp_path / "table").set_index(["id", "rank"])
    lines = [((str(id), rank), hit) for id, hits in expected.items() for rank, hit in enumerate(hits, 1)]
    table = table.loc[[key for key, _ in lines]]
    assert table["neighbor"].tolist() == [str(hit.id) for _, hit in lines]
    np.testing.assert_allclose(table[["distance", "score"]], [hit[1:3] for _, hit in lines], atol=1e-9)


def test_a_table_is_never_mixed_with_old_files_or_of_two_id_types(empty, tmp_path):
    empty.insert([1, 2], np.eye(4)[:2])
    assert empty.write_neighbors(tmp_path / "table") == 2
    assert sorted(pandas.read_parquet(tmp_path / "table")[["id", "neighbor"]].values.tolist()) == [
        [1, 2],
        [2, 1],
    ]
    assert (tmp_path / "table/_SUCCESS").exists()
    with pytest.raises(pqdb.AlreadyExists):
        empty.write_neighbors(tmp_path / "table")
    empty.insert("1", np.ones(4))
    with pytest.raises(pqdb.InvalidInput, match="text_ids"):
        empty.write_neighbors(tmp_path / "mixed")
    assert not (tmp_path / "mixed/_SUCCESS").exists()


def test_a_scan_goes_on_after_its_shards_were_closed(empty, monkeypatch):
    monkeypatch.setattr("pqdb.cluster.worker.PAGE_ROWS", 4)
    empty.insert(range(30), np.ones((30, 4)))
    records = empty.scan()
    first = next(records)
    empty.close()
    assert sorted(record.id for record in [first, *records]) == list(range(30))


def test_a_refused_batch_reaches_no_shard(empty):
    empty.insert(99, np.ones(4))
    ids, vectors = list(range(20)), np.ones((20, 4))
    for error, arguments in [
        (pqdb.AlreadyExists, ([*ids[:19], 99], vectors)),
        (pqdb.InvalidInput, ([*ids[:19], 0], vectors)),
        (pqdb.InvalidInput, (ids, [*vectors[:19], [np.nan] * 4])),
        (pqdb.InvalidInput, (ids, vectors, [{}] * 19 + [{"a": object()}])),
    ]:
        with pytest.raises(error, match="row 19"):
            empty.insert(*arguments)
    with pytest.raises(pqdb.NotFound, match="row 1"):
        empty.update_metadata([99, 1], {"a": 1})
    with pytest.raises(pqdb.NotFound, match="unlike, row 0"):
        empty.recommend([99], [1])
    assert [(record.id, record.metadata) for record in empty.scan()] == [(99, {})]


def test_writes_do_what_they_do_to_one_collection(empty, db):
    single, outcomes = db.create_collection("rows", 4, metric="l2"), []
    for both in (empty, single):
        both.upsert([*IDS[:60], 1], VECTORS[:61, :4], METADATA[:61])
        both.upsert(IDS[:9], VECTORS[100:109, :4])
        both.update_metadata(IDS[5:30], {"new": 1}, unset=["tags"])
        counts = [
            both.delete([2, "row 3", "absent"]),
            both.delete(IDS[:20], where={"kind": 4}),
            both.delete(where={"rare": {"$ne": True}, "n": {"$gt": 40}}),
        ]
        for slip in ({}, {"where": {}}, {"where": {"rear": {"$ne": True}}}):
            with pytest.raises(pqdb.InvalidInput):
                both.delete(**slip)
        with pytest.warns(pqdb.UnknownFieldWarning, match="'kind'") as caught:
            both.count({"kinds": 1})
        assert caught[0].filename == __file__
        outcomes.append((counts, both.get(IDS[:61])))
    assert outcomes[0] == outcomes[1]


def test_an_array_loads_trains_and_meets_the_recall_target(client, tmp_path):
    rows, queries = np.split(oracle.clustered(42_400, 64), [42_000])
    sharded = ShardedCollection.create(client, tmp_path / "sharded", 64, metric="l2", auto_train=False)
    steps = []
    array = dask.array.from_array(rows, chunks=(5000, 32))
    assert sharded.load(array, progress=lambda *step: steps.append(step)) == len(rows)
    assert steps == [("loading", 6, 9), ("loading", 9, 9)]
    assert not sharded.info().trained
    sharded.train()
    info, parts = sharded.info(), sharded.shard_info().values()
    assert (info.trained, info.count, info.nlist) == (True, len(rows), sum(part.nlist for part in parts))
    squares = (rows.astype(np.float64) ** 2).sum(axis=1)
    truth = [
        set(np.argpartition(squares - 2 * dots, 10)[:10]) for dots in queries.astype(np.float64) @ rows.T
    ]
    for target in (0.8, 0.95):
        found = sharded.search_many(queries, recall=target).ids
        recall = np.mean([len(best.intersection(ids)) for best, ids in zip(truth, found, strict=True)]) / 10
        assert target - 0.015 <= recall < 1
        assert sharded.evaluate(queries, recall=target).recall == pytest.approx(recall, abs=0.002)
    assert 0.935 <= sharded.evaluate().recall < 1
    sharded.configure(auto_train=True)
    copy = sharded.reshard(tmp_path / "copy", shards=5)
    assert (len(copy), copy.info().auto_train) == (len(rows), True)
    assert_same(copy.search(queries[0], exact=True), sharded.search(queries[0], exact=True))


def test_partitioned_parquet_loads_with_its_metadata(empty, tmp_path):
    vectors = np.arange(400, dtype=np.float32).reshape(100, 4)
    table = pyarrow.table(
        {
            "key": [f"{n:03}" for n in range(100)],
            "vector": vectors.tolist(),
            "tags": [["a", str(n)] for n in range(100)],
            "shop": ["north", "south"] * 50,
        }
    )
    pyarrow.parquet.write_to_dataset(table, tmp_path / "rows", partition_cols=["shop"])
    frame = dask.dataframe.read_parquet(tmp_path / "rows")
    assert empty.load(frame, id_column="key") == 100
    assert empty.get("007") == ("007", vectors[7], {"tags": ["a", "7"], "shop": "south"})
    assert empty.load(frame[frame["key"] == "008"], id_column="key") == 1
    with pytest.raises(pqdb.InvalidInput, match="no column 'id'"):
        empty.load(frame)


def test_the_last_partition_wins_and_a_bad_one_is_named(empty):
    rows = pandas.DataFrame({"id": [1] * 8, **{name: np.arange(8.0) for name in "wxyz"}})
    empty.load(dask.dataframe.from_pandas(rows, npartitions=8), vector_column=list("wxyz"))
    assert empty.get(1) == (1, [7] * 4, {})
    vectors = np.ones((9, 4))
    empty.load(dask.array.from_array(vectors, chunks=2), ids=dask.array.arange(10, 19, chunks=5))
    assert sorted(record.id for record in empty) == [1, *range(10, 19)]
    vectors[7, 0] = np.inf
    with pytest.raises(pqdb.InvalidInput, match="partition 3: vectors, row 1"):
        empty.load(dask.array.from_array(vectors, chunks=2))


def test_resharding_copies_rows_and_options_and_leaves_the_source(client, tmp_path):
    source = ShardedCollection.create(client, tmp_path / "a", 8, workers=[1], keep="float16", recall=0.9)
    source.insert(IDS, VECTORS, METADATA)
    source.reshard(tmp_path / "b", shards=4).close()
    copy = ShardedCollection.open(client, tmp_path / "b")
    assert copy.get(IDS) == source.get(IDS)
    assert [worker for worker, _ in copy.shard_info()] == ["0", "1", "2", "0"]
    assert (copy.info().keep, copy.info().target_recall) == ("float16", 0.9)
    with pytest.raises(pqdb.AlreadyExists):
        source.reshard(tmp_path / "b")

    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        source.reshard(tmp_path / "c", progress=interrupt)
    with pytest.raises(pqdb.Corrupt, match="not finished"):
        ShardedCollection.open(client, tmp_path / "c")


def test_a_missing_or_foreign_shard_is_refused_until_its_backup_is_restored(client, empty, tmp_path):
    empty.insert(range(30), np.ones((30, 4)))
    ShardedCollection.create(client, tmp_path / "other", 4, metric="l2")
    empty.close()
    shard = tmp_path / "sharded/shard-1"
    with pqdb.open(shard) as db:
        assert db.verify() == []
        db.compact()
        db.backup(tmp_path / "backup")
    shutil.rmtree(shard)
    for call in (lambda: ShardedCollection.open(client, empty.path), empty.count):
        with pytest.raises(pqdb.NotFound, match="shard 1 is missing"):
            call()
    assert not shard.exists()
    for stand_in, message in (("other/shard-1", "not from the same"), ("sharded/shard-2", "holds shard 2")):
        pqdb.restore(tmp_path / stand_in, shard, replace=True)
        with pytest.raises(pqdb.Corrupt, match=message):
            ShardedCollection.open(client, empty.path)
    pqdb.restore(tmp_path / "backup", shard, replace=True)
    assert len(ShardedCollection.open(client, empty.path)) == 30


def test_create_refuses_what_it_cannot_honour(client, empty, tmp_path):
    assert ShardedCollection.create(client, empty.path, 4, metric="euclidean", exist_ok=True).count() == 0
    for error, path, options in [
        (pqdb.AlreadyExists, empty.path, {}),
        (pqdb.AlreadyExists, empty.path, {"exist_ok": True, "metric": "dot"}),
        (pqdb.AlreadyExists, empty.path, {"exist_ok": True, "shards": 2}),
        (pqdb.InvalidInput, "relative", {}),
        (pqdb.InvalidInput, "C:relative" if os.name == "nt" else "C:\\data", {}),
        (pqdb.InvalidInput, tmp_path / "new", {"bits": 5}),
        (pqdb.InvalidInput, tmp_path / "new", {"shards": 0}),
        (pqdb.NotFound, tmp_path / "new", {"workers": ["0", "nobody"]}),
    ]:
        with pytest.raises(error):
            ShardedCollection.create(client, path, 4, **options)
    with pytest.raises(pqdb.NotFound):
        ShardedCollection.open(client, tmp_path / "new")
    assert not (tmp_path / "new").exists()
