"""Small inputs on which vector stores are known to go wrong."""

import numpy as np
import pytest

import pqdb
from tests import oracle
from tests.api.support import METRICS, assert_exact, filled, routes
from tools.faults.layout import file_size


@pytest.mark.parametrize("metric", METRICS)
def test_a_filter_on_the_farthest_rows_and_a_large_k(db, stage, metric):
    rows, (query,) = np.split(oracle.clustered(1001, 16), [1000])
    farthest = oracle.distances(metric, rows, query).argsort()[-12:]
    collection = filled(db, rows, [{"far": i in farthest} for i in range(1000)], stage=stage, metric=metric)
    for route in [{}, *routes(collection)]:
        assert_exact(
            collection.search(query, where={"far": True}, **route), metric, rows, query, 10, farthest
        )
        assert len(set(collection.search(query, 500, **route).ids) & set(range(1000))) == 500
        for k in (1000, 1001, 10**30):
            assert_exact(collection.search(query, k, **route), metric, rows, query, k)


def test_the_narrowest_search_still_gives_every_hit_asked_for(db):
    rows = oracle.clustered(2000, 16)
    collection = filled(db, rows, [{"n": i % 100} for i in range(2000)], stage="trained", nlist=32)
    for k, where, expected in [(500, None, 500), (5000, None, 2000), (10, {"n": 7}, 10), (30, {"n": 7}, 20)]:
        hits = collection.search(rows[0], k, where=where, nprobe=1, candidates=1)
        assert len(hits) == len(set(hits.ids)) == expected
        np.testing.assert_allclose(hits.distances, oracle.distances("l2", rows[hits.ids], rows[0]))


def test_deleting_the_nearest_row_reveals_the_next_with_its_own_metadata(db, stage):
    rows = [[10 * i, 0] for i in range(300 if stage == "trained" else 3)]
    collection = filled(db, rows, [{"x": row[0]} for row in rows], stage=stage)
    collection.delete(0)
    for route in [{}, *routes(collection)]:
        assert collection.search([0, 0], 1, **route) == [pqdb.Hit(1, 10.0, -10.0, {"x": 10})]


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_zero_vectors_are_fine_without_cosine(db, stage, metric):
    rows = oracle.clustered(300, 8)
    rows[::20] = 0
    collection = filled(db, rows, stage=stage, metric=metric)
    for route in routes(collection):
        for query in rows[:2]:
            assert_exact(collection.search(query, 20, **route), metric, rows, query, 20)


@pytest.mark.parametrize(("value", "cause"), [(0, "zero vector"), (np.nan, "nan"), (-np.inf, "-inf")])
def test_one_bad_row_or_query_is_named_and_nothing_is_stored(db, stage, value, cause):
    rows = oracle.clustered(300, 8)
    collection, spoiled = filled(db, rows, stage=stage, metric="cosine"), rows.copy()
    spoiled[217] = value
    for call in (
        lambda: collection.insert(range(300, 600), spoiled),
        lambda: collection.upsert(range(300), spoiled),
        lambda: collection.search_many(spoiled),
        lambda: collection.recommend(spoiled),
        lambda: collection.evaluate(spoiled),
        lambda: collection.tune(spoiled),
    ):
        with pytest.raises(pqdb.InvalidInput, match=f"row 217: .*{cause}"):
            call()
    for route in [{}, *routes(collection)]:
        with pytest.raises(pqdb.InvalidInput, match=f"query, row 0: .*{cause}"):
            collection.search(spoiled[217], **route)
        assert collection.search(rows[217], 1, **route).ids == [217]
    np.testing.assert_array_equal([record.vector for record in collection.scan()], rows)


def test_search_and_training_at_every_small_size(db):
    rows, query = oracle.clustered(600, 8), np.ones(8)
    collection = db.create_collection("rows", 8, metric="l2", bits=8)
    for count in (0, 1, 255, 256, 257, 600, 10, 0, 300):
        collection.delete(range(count, 600))
        collection.upsert(range(count), rows[:count])
        if count < 256:
            with pytest.raises(pqdb.InvalidInput, match=f"at least 256 rows.* has {count};"):
                collection.train()
        else:
            collection.train()
            assert collection.info().trained
        for route in routes(collection):
            assert_exact(collection.search(query, 20, **route), "l2", rows, query, 20, range(count))
        assert len(set(collection.search(query, 20).ids) & set(range(count))) == min(20, count)


def test_a_codebook_of_16_trains_on_16_rows(db):
    rows = oracle.clustered(16, 8)
    collection = filled(db, rows, stage="trained", bits=4)
    for route in routes(collection):
        assert_exact(collection.search(rows[3], **route), "l2", rows, rows[3], 10)


def test_clusters_that_arrive_in_turn_are_found_as_well_as_shuffled_ones(db):
    rng = np.random.default_rng(0)
    centres = 4 * rng.normal(size=(20, 1, 32))
    points = (centres + rng.normal(size=(20, 1600, 8)) @ rng.normal(size=(20, 8, 32)) / 2).astype(np.float32)
    rows = points[:, :1000].reshape(-1, 32)
    everywhere = points[:, -50:].reshape(-1, 32)
    last = points[-1, 1000:]
    recalls = []
    for name, order in [("in turn", np.arange(20_000)), ("shuffled", rng.permutation(20_000))]:
        collection = db.create_collection(name, 32, metric="l2")
        for ids in np.split(order, 20):
            collection.insert(ids, rows[ids])
        assert collection.info().trained
        recalls.append([collection.evaluate(queries).recall for queries in (everywhere, last)])
    assert min(recalls[0]) >= 0.93
    assert np.subtract(recalls[1], recalls[0]).max() <= 0.02


@pytest.mark.parametrize(
    ("dim", "options"),
    [(1, {}), (7, {}), (101, {}), (10, {"subspaces": 4}), (10, {"subspaces": 4, "bits": 8, "nlist": 1})],
)
def test_rows_that_differ_only_in_the_last_coordinate(db, stage, dim, options):
    rows = np.ones((400, dim), np.float32)
    rows[:, -1] = np.random.default_rng(0).permutation(400)
    collection = filled(db, rows, stage=stage, **options)
    # With a tenth of the rows re-ranked, the codes themselves must tell them apart.
    assert collection.search_many(rows, 1, nprobe=400, candidates=40).ids == [[i] for i in range(400)]
    assert (
        oracle.recall("l2", rows, rows, collection.search_many(rows, 1).ids, 1)
        >= collection.info().target_recall
    )


def test_space_levels_off_under_upserts_and_comes_back(db):
    rows = oracle.clustered(1000, 64)
    collection, sizes = db.create_collection("rows", 64), []
    for turn in range(100):
        collection.upsert(range(1000), rows + turn, [{"turn": turn}] * 1000)
        sizes.append(collection.info().disk_bytes)
    assert sizes[-1] <= 1.25 * sizes[20] and sizes[-1] < 12 * rows.nbytes
    assert collection.delete(where={"turn": 99}) == 1000
    db.compact()
    assert file_size(db.path) < rows.nbytes / 2


def test_rows_survive_overwrites_deletes_compaction_and_retraining(tmp_path, stage):
    rows, others = np.split(oracle.clustered(1050, 16), [1000])
    with pqdb.open(tmp_path) as db:
        collection = filled(db, rows, [{"n": i} for i in range(1000)], stage=stage)
        rows[1::20] = others
        collection.upsert(range(1, 1000, 20), others)
        collection.delete(range(0, 1000, 20))
        db.compact()
        if stage == "trained":
            collection.train()
    with pqdb.open(tmp_path) as db:
        left = [i for i in range(1000) if i % 20]
        assert db["rows"].get(range(1000)) == [
            (i, rows[i], {"n": i}) if i % 20 else None for i in range(1000)
        ]
        for route in routes(db["rows"]):
            assert db["rows"].search_many(rows[left], 1, **route).ids == [[i] for i in left]
        assert db.verify() == []


@pytest.mark.parametrize("keep", ["float32", "float16"])
@pytest.mark.parametrize(
    ("metric", "distance", "score"),
    [("l2", 20**0.5, -(20**0.5)), ("cosine", 0.4, 0.6), ("dot", -3, 3)],
)
def test_one_distance_on_every_path(db, stage, keep, metric, distance, score):
    rows = np.vstack([[3, 4], np.random.default_rng(0).uniform(-60, -50, (299, 2))])
    collection, query = filled(db, rows, stage=stage, metric=metric, keep=keep), [1, 0]
    found = [
        *(collection.search(query, 1, **route) for route in [{}, *routes(collection), {"among": [0]}]),
        collection.search(query, 1, diversity=0.5),
        collection.search_many([query] * 60, 1)[59],
        collection.recommend([query], k=1),
        collection.within(query, max_distance=distance),
        collection.within(query, min_score=score),
    ]
    collection.insert("query", query)
    found.append(dict(collection.neighbors(1))["query"])
    for hits in found:
        assert hits == [(0, pytest.approx(distance, rel=1e-12), pytest.approx(score, rel=1e-12), {})]
    collection.delete(range(1, 300))
    ((*pair, apart),) = collection.duplicates(min_score=score)
    assert (set(pair), apart) == ({0, "query"}, pytest.approx(distance, rel=1e-12))


@pytest.mark.parametrize("as_path", [str, lambda path: path])
def test_paths_and_names_beyond_ascii(tmp_path, as_path):
    path, copy = (as_path(tmp_path / "données 測試" / name) for name in ("é.pqdb", "副本"))
    with pqdb.open(path) as db:
        db.create_collection("映画 🎬", 2).insert("é\0é", [1, 2], {"titre": "Amélie"})
        db.backup(copy)
    for each in (path, copy):
        with pqdb.open(each, readonly=True) as db:
            assert list(db["映画 🎬"]) == [("é\0é", [1, 2], {"titre": "Amélie"})]
