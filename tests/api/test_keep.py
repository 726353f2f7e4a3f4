"""Keeping vectors as float16, as bytes, or not at all."""

import numpy as np
import pytest

import pqdb
from tests import oracle
from tests.api.support import METRICS, assert_exact, filled, routes


@pytest.mark.parametrize("metric", METRICS)
def test_float16_rows_are_rounded_once_and_searched_as_stored(db, stage, metric):
    rows = oracle.clustered(401, 19)
    rows[7, :3] = 65_504, 1e-7, 1e-12  # the largest, a subnormal and one that rounds to zero
    collection = filled(db, rows[:390], stage=stage, metric=metric, keep="float16")
    collection.insert(range(390, 400), rows[390:400])
    kept = rows[:400].astype(np.float16)
    np.testing.assert_array_equal([record.vector for record in collection], kept)
    for route in routes(collection):
        assert_exact(collection.search(rows[400], 400, **route), metric, kept, rows[400], 400)
        assert_exact(collection.search_many(rows[-50:], **route)[-1], metric, kept, rows[400], 10)


@pytest.mark.parametrize("row", [[70_000, 1], [1, -1e10], [1e-6, -1e-7]])
def test_float16_refuses_what_it_cannot_hold(db, row):
    collection = db.create_collection("rows", 2, metric="l2", keep="float16")
    with pytest.raises(pqdb.InvalidInput, match=r'row 1: .*use keep="float32"'):
        collection.insert([0, 1], [[0, 0], row])
    assert collection.search(row) == []


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("keep", ["int8", "uint8"])
def test_bytes_are_kept_without_loss(db, stage, metric, keep):
    limits = np.iinfo(keep)
    rows = np.random.default_rng(0).integers(limits.min, limits.max + 1, (400, 37)).astype(keep)
    collection, query = filled(db, rows[:390], stage=stage, metric=metric, keep=keep), rows[0] + 0.25
    collection.insert(range(390, 400), rows[390:].tolist())
    np.testing.assert_array_equal([record.vector for record in collection], rows)
    for route in routes(collection):
        assert_exact(collection.search(query, 400, **route), metric, rows, query, 400)
        assert_exact(collection.search_many([query] * 30, **route)[-1], metric, rows, query, 10)
    assert collection.health().disk["vectors"] < 50_000


@pytest.mark.parametrize(("keep", "value"), [("int8", 0.5), ("int8", 128), ("uint8", -1), ("uint8", 1e20)])
def test_bytes_refuse_other_numbers(db, keep, value):
    collection = db.create_collection("rows", 2, metric="l2", keep=keep)
    with pytest.raises(pqdb.InvalidInput, match=r"row 1: value 0 is .* whole numbers from"):
        collection.insert([0, 1], [[0, 0], [value, 1]])
    assert not len(collection)


def test_each_way_to_keep_vectors_takes_its_share_of_the_disk(db):
    rows, sizes = oracle.clustered(3000, 512), []
    for keep in ("float32", "float16"):
        collection = filled(db, rows, keep=keep, subspaces=16, bits=8, nlist=1)
        db.compact()
        sizes.append(collection.info().disk_bytes / rows.nbytes)
        if keep == "float32":
            db.drop_collection("rows")
    assert 1 < sizes[0] < 1.1 and 0.5 < sizes[1] < 0.6
    collection.drop_vectors()
    db.compact()
    info = collection.info()
    assert (info.keep, info.code_bytes, info.rate) == ("codes", 16, 0.25)
    codebooks = 256 * 512 * 4
    assert info.disk_bytes < codebooks + 3000 * 64 + 150_000


ROWS, LATER, QUERIES = np.split(oracle.clustered(2500, 16), [2000, 2400])


def coded(db, metric):
    collection = filled(
        db, ROWS, [{"n": i % 10} for i in range(2000)], name=metric, metric=metric, subspaces=16
    )
    collection.drop_vectors()
    return collection


@pytest.mark.parametrize("metric", METRICS)
def test_codes_alone_decode_and_estimate(db, metric):
    collection = coded(db, metric)
    decoded = np.array([record.vector for record in collection])
    originals = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True) if metric == "cosine" else ROWS
    error = np.square(decoded - originals).sum(axis=1).mean()
    assert 0 < error < 0.01 * originals.var(axis=0).sum()
    assert collection.info().distortion == pytest.approx(error, rel=0.1)
    found = collection.search_many(QUERIES)
    assert oracle.recall(metric, ROWS, QUERIES, found.ids, 10) == pytest.approx(
        collection.info().recall, abs=0.06
    )
    for query, hits in zip(QUERIES[:20], found, strict=False):
        truth = oracle.distances(metric, ROWS, query)
        assert np.abs(hits.distances - truth[hits.ids]).max() < 0.25 * truth.std()
        assert (np.diff(hits.distances) >= 0).all() and collection.search(query).ids == hits.ids


@pytest.mark.filterwarnings("error")
def test_codes_alone_take_every_write_and_filter(db):
    collection, calls = coded(db, "l2"), []
    first = collection.get(0).vector
    collection.insert(range(2000, 2390), LATER[:390], progress=lambda *call: calls.append(call))
    collection.upsert([1, "new"], LATER[390:392], [None, {"n": 77}])
    collection.update_metadata([0, 2000], {"n": 77})
    assert collection.delete(where={"n": 5}) == 200 and calls == [("writing", 390, 390)]
    db.compact()
    collection.drop_vectors()
    assert collection.get(0) == (0, first, {"n": 77})
    assert collection.search_many(LATER[[0, 389, 390, 391]], 1).ids == [[2000], [2389], [1], ["new"]]
    assert set(collection.search(QUERIES[0], where={"n": 77}).ids) == {0, 2000, "new"}
    assert len(set(collection.search(QUERIES[0], 5000).ids)) == len(collection) == 2191
    hits = collection.recommend([0, 2], k=5, group_by="n", diversity=0.5, among=range(2000), exclude=[3])
    assert len({hit.metadata["n"] for hit in hits}) == 5 and not {0, 2, 3} & set(hits.ids)
    assert all(len(hits) == 2 and id not in hits.ids for id, hits in collection.neighbors(2))
    collection.delete([record.id for record in collection])
    assert collection.search(QUERIES[0]) == []
    collection.insert(range(400), LATER)
    assert collection.search(LATER[9], 1).ids == [9]


def test_searches_of_codes_alone_are_not_audited(db):
    collection = coded(db, "l2")
    for query in np.tile(QUERIES, (5, 1)):
        collection.search(query, nprobe=1)
    assert collection.observed().audited == 0


def test_what_needs_the_vectors_says_so(db):
    collection = coded(db, "l2")
    for call in (
        collection.train,
        collection.evaluate,
        lambda: collection.tune(QUERIES),
        lambda: collection.search(QUERIES[0], exact=True),
        lambda: collection.search(QUERIES[0], recall=0.9),
        lambda: collection.search_many(QUERIES, recall=0.9),
        lambda: collection.neighbors(exact=True),
        lambda: collection.within(QUERIES[0], max_distance=1),
        lambda: collection.duplicates(max_distance=1),
    ):
        with pytest.raises(pqdb.InvalidInput, match=r"needs the vectors, which drop_vectors\(\) removed"):
            call()


@pytest.mark.filterwarnings("error")
def test_codes_alone_take_rows_of_another_kind_and_refuse_what_they_cannot_hold(db):
    collection = coded(db, "l2")
    collection.insert(range(2000, 2400), LATER + 100)
    db.compact()
    kept = np.array([record.vector for record in collection.get(range(2000, 2400))])
    assert np.square(kept - LATER - 100).mean() < 0.01 * LATER.var()
    with pytest.raises(pqdb.InvalidInput, match="at most 1e"):
        collection.insert("large", LATER[0] * 1e35)


def test_a_drop_that_was_cut_off_is_finished_by_the_next(db):
    def stop(stage, done, total):
        if (stage, done) == ("compressing", total):
            raise KeyboardInterrupt

    collection = filled(db, ROWS, metric="l2", subspaces=16)
    with pytest.raises(KeyboardInterrupt):
        collection.drop_vectors(progress=stop)
    first = collection.get(7).vector
    assert collection.info().keep == "codes" and collection.search(ROWS[7], 1).ids == [7]
    collection.drop_vectors()
    assert collection.info().trained and np.array_equal(collection.get(7).vector, first)
