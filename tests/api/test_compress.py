"""Compressed rows: their size, their loss, and that every call works on them as they are stored."""

import numpy as np
import pytest

import pqdb
from pqdb.rows import compression
from tests import oracle
from tests.api.support import METRICS, routes


def embeddings(count, dim, seed=0, topic=0):
    """Rows around 40 centres, with a falling spectrum. Another topic has other centres and axes."""
    fixed, rng = np.random.default_rng(1000 + topic), np.random.default_rng(seed)
    axes = np.linalg.qr(fixed.standard_normal((dim, dim)))[0] / (1 + np.arange(dim)[:, None] / 8) ** 0.7
    centres = fixed.standard_normal((40, dim)) + fixed.standard_normal(dim)
    return ((centres[rng.integers(40, size=count)] + rng.standard_normal((count, dim))) @ axes).astype("f4")


def stored(collection, ids):
    return np.array([record.vector for record in collection.get(list(ids))])


def error(collection, ids, rows):
    return float(np.square(stored(collection, ids) - rows).sum() / np.square(rows).sum())


def recall(hits, rows, queries):
    truth = (np.square(rows).sum(axis=1) - 2 * queries @ rows.T).argsort(axis=1)[:, :10].tolist()
    return np.mean([len(set(own) & set(true)) for own, true in zip(hits.ids, truth, strict=True)]) / 10


@pytest.fixture
def early(monkeypatch):
    monkeypatch.setattr(compression, "FEWEST_ROWS", 1000)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("dim", "times"), [(70, 2), (130, 8)])
def test_distances_are_of_the_stored_rows(db, stage, early, metric, dim, times):
    rows, queries = np.split(embeddings(1540, dim), [1510])
    items = db.create_collection("items", dim, metric=metric, compress=times)
    items.insert(range(500), rows[:500])
    assert items.info().keep == "float32" and items.info().ceiling == 1
    np.testing.assert_array_equal(stored(items, range(500)), rows[:500])
    items.insert(range(500, 1500), rows[500:1500])
    if stage == "trained":
        items.train()
    items.insert(range(1500, 1510), rows[1500:])
    kept = stored(items, range(1510))
    assert items.info().keep == "compressed"
    assert 0 < error(items, range(1510), rows) < {2: 1e-5, 8: 0.02}[times]
    for route in routes(items):
        for hits, query in [
            (items.search(queries[0], 1510, **route), 0),
            (items.search_many(queries, **route)[-1], -1),
        ]:
            truth = oracle.distances(metric, kept, queries[query])
            rounding = 2e-5 * np.abs(truth).max()  # of the axes, to 16 bits
            np.testing.assert_allclose(hits.distances, truth[hits.ids], atol=rounding)
            np.testing.assert_allclose(hits.distances, np.sort(truth)[: 10 if query else None], atol=rounding)


@pytest.fixture(scope="module")
def large(module_db):
    rows, queries = np.split(embeddings(20_300, 128), [20_000])
    items = module_db.create_collection("items", 128, metric="l2", compress=6, text="title")
    metadata = [{"n": id % 10, "title": f"word{id % 500}"} for id in range(20_000)]
    items.insert(range(20_000), rows, metadata)
    items.wait()
    return items, rows, queries


def test_the_ceiling_and_the_target_refer_to_the_given_rows(large):
    items, rows, queries = large
    info, exact = items.info(), recall(items.search_many(queries, exact=True), rows, queries)
    assert 0.9 < exact < 0.995 and info.ceiling == pytest.approx(exact, abs=0.025)
    assert info.recall <= info.ceiling and info.compress == 6
    for target in (0.8, 0.9, 0.999):
        assert recall(items.search_many(queries, recall=target), rows, queries) >= min(target, exact - 0.01)


@pytest.mark.parametrize("times", [4, 10])
def test_the_ceiling_holds_under_dot_where_rows_have_few_large_factors(db, times):
    rng = np.random.default_rng(0)
    factors = rng.standard_normal((8300, 96)) * (0.1 + (rng.random((8300, 96)) < 0.06))
    rows, queries = np.split((factors * rng.lognormal(0, 0.4, (8300, 1))).astype(np.float32), [8000])
    items = db.create_collection("items", 96, metric="dot")
    items.insert(range(8000), rows)
    items.compress(times)
    found = items.search_many(queries, exact=True).ids
    assert -0.05 < items.info().ceiling - oracle.recall("dot", rows, queries, found, 10) < 0.015


def test_a_large_collection_gets_longer_rows_and_is_not_coded_again(db, monkeypatch):
    few = compression.row_bytes_for(384, 16)
    monkeypatch.setattr(compression, "_FEW_ROWS", 100)
    monkeypatch.setattr(compression, "_MANY_ROWS", 600)
    items = db.create_collection("items", 384, compress=16)
    items.insert(range(600), embeddings(600, 384))
    items.train()
    before = stored(items, range(600))
    items.delete(range(300, 600))
    items.train()
    assert items._read(lambda local: local.space("default").blocks.row_bytes) > few
    np.testing.assert_array_equal(stored(items, range(300)), before[:300])


def test_filters_boosts_text_and_examples_use_the_stored_rows(large):
    items, _, queries = large
    kept, query = stored(items, range(20_000)), queries[0]
    apart = np.linalg.norm(kept - query, axis=1)
    searches = [{"where": {"n": 3}}, {"where": {"title": "word7"}}, {"text": "word9"}, {"diversity": 0.3}]
    for options in [*searches, {"boost": [{"field": "n", "weight": 0.1}]}]:
        hits = items.search(query, **options)
        np.testing.assert_allclose(hits.distances, apart[hits.ids], rtol=1e-5)
        assert len(set(hits.ids) & set(items.search(query, exact=True, **options).ids)) >= 7
    radius = np.sort(apart)[30:32].mean()
    assert items.within(query, max_distance=radius).ids == apart.argsort()[:31].tolist()
    assert items.recommend([4], exact=True).ids == items.search(kept[4], 11, exact=True).ids[1:]
    assert items.evaluate(queries).recall > 0.95


@pytest.mark.parametrize("times", [2, 4, 8])
def test_the_file_is_about_that_many_times_smaller(db, times):
    rows = embeddings(14_000, 256)
    items = db.create_collection("items", 256)
    items.insert(range(14_000), rows)
    items.compress(times)
    db.compact()
    assert 0.9 * times < rows.nbytes / items.info().disk_bytes < 1.5 * times and items.info().trained


def test_upkeep_and_copies_add_no_loss_and_new_topics_get_their_own_anchors(db, early, tmp_path):
    first = embeddings(2000, 128)
    items = db.create_collection("items", 128, metric="l2", compress=8)
    items.insert(range(2000), first)
    before, usual = stored(items, range(2000)), error(items, range(2000), first)
    for topic, batch in enumerate([2000, 100, 2000], 1):
        ids, rows = range(len(items), len(items) + 2000), embeddings(2000, 128, topic, topic) + 3 * topic
        for start in range(0, 2000, batch):
            items.insert(ids[start : start + batch], rows[start : start + batch])
        items.train()
        assert np.square(stored(items, ids) - rows).mean() < 6 * usual * np.square(first).mean()
    items.upsert(range(2000), before)
    db.compact()
    db.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy") as copy:
        np.testing.assert_array_equal(stored(copy["items"], range(2000)), before)


def test_compressing_again_counts_both_losses(db):
    rows, queries = np.split(embeddings(3300, 128), [3000])
    items = db.create_collection("items", 128, metric="l2", keep="float16")
    items.insert(range(3000), rows)
    items.compress(8)
    once = stored(items, range(3000))
    items.compress(8)
    np.testing.assert_array_equal(stored(items, range(3000)), once)
    with pytest.raises(pqdb.InvalidInput, match="8 times already"):
        items.compress(4)
    items.compress(12)
    assert items.info().ceiling == pytest.approx(recall(items.search_many(queries), rows, queries), abs=0.03)
    assert db.create_collection("items", 128, keep="float16", compress=12, exist_ok=True)
    ceiling = items.info().ceiling
    items.drop_vectors()
    assert items.info().keep == "codes" and items.info().ceiling == pytest.approx(ceiling, abs=0.02)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("kind", ["one", "copies", "huge", "tiny", "strays", "offset", "sparse", "wide"])
def test_odd_rows_keep_a_small_error(db, metric, kind):
    rows = oracle.clustered(400, 1100 if kind == "wide" else 48)
    odd = {
        "one": rows[:1],
        "copies": rows[np.arange(400) % 2],
        "huge": rows * 1e26,
        "tiny": rows * 1e-26,
        "strays": rows * np.where(np.arange(400) % 50, 1, 1e9)[:, None],
        "offset": rows + 1000,
        "sparse": np.eye(48)[np.arange(400) % 47],
    }
    rows = odd.get(kind, rows).astype(np.float32)
    items = db.create_collection("items", rows.shape[1], metric=metric)
    items.insert(range(len(rows)), rows)
    items.compress(3)
    kept = stored(items, range(len(rows))).astype(np.float64)
    assert (np.linalg.norm(kept - rows, axis=1) < 0.1 * np.linalg.norm(rows.astype(float), axis=1)).all()
    assert 0.5 < items.info().ceiling <= 1
    if metric != "dot":
        hits = items.search(rows[-1], 1)
        assert np.linalg.norm(kept[hits.ids[0]] - rows[-1]) < 0.1 * np.linalg.norm(rows[-1].astype(float))


@pytest.mark.parametrize("times", [1, 33, 0, -4, float("nan"), True, "4", [4]])
def test_a_factor_out_of_range_is_refused(db, times):
    items = db.create_collection("items", 64)
    for call in (
        lambda: db.create_collection("other", 64, compress=times),
        lambda: pqdb.Space(64, compress=times),
        lambda: items.compress(times),
    ):
        with pytest.raises(pqdb.InvalidInput, match="from 2 to 32"):
            call()
    assert list(db) == ["items"] and items.info().compress is None


def test_rows_too_large_to_rotate_are_refused_and_nothing_is_lost(db):
    rows = embeddings(300, 64)
    rows[5, 0] = 1e35
    items = db.create_collection("items", 64, metric="l2")
    items.insert(range(300), rows)
    with pytest.raises(pqdb.InvalidInput, match="at most 1e"):
        items.compress(4)
    np.testing.assert_array_equal(stored(items, range(300)), rows)
    items.delete(5)
    items.compress(4)
    with pytest.raises(pqdb.InvalidInput, match=r"row 1: .*at most 1e"):
        items.upsert([4, 5], rows[4:6])


def test_a_block_that_is_undone_leaves_no_codec_behind(db, early):
    items, rows = db.create_collection("items", 64, metric="l2", compress=4), embeddings(1200, 64)
    with pytest.raises(ZeroDivisionError), db.transaction():
        items.insert(range(1200), embeddings(1200, 64, topic=1))
        items.search(rows[0])[0].distance / 0
    items.insert(range(1200), rows)
    assert items.search(rows[9], 1).ids == [9] and error(items, range(1200), rows) < 0.01


def test_no_anchor_gives_a_deleted_row_away(db):
    rows = embeddings(3000, 64)
    rows[:5] += 30 * np.eye(64, dtype=np.float32)[:5]  # each would be a cell of its own
    rows[5:100] += 40
    items = db.create_collection("items", 64, metric="l2")
    items.insert(range(3000), rows)
    items.compress(4)
    items.delete(range(100))
    db.compact()

    def anchors(local):
        codec = local.space("default").codec(local.txn)
        return codec.rotation.back(codec.anchors)

    assert np.linalg.norm(items._read(anchors)[:, None] - rows[:100], axis=2).min() > 20


def test_hashes_refuse_its_options_or_leave_them_to_other_spaces(db):
    for option in ({"compress": 4}, {"keep": "float16"}, {"nlist": 4}):
        with pytest.raises(pqdb.InvalidInput, match="does not apply"):
            db.create_collection("items", 64, metric="hamming", **option)
    spaces = {"photo": 8, "hash": pqdb.Space(20, metric="hamming")}
    items = db.create_collection("items", spaces=spaces, keep="float16")
    assert db.create_collection("items", spaces=spaces, exist_ok=True).info().spaces["hash"].dim == 20
    for call in (lambda: items.compress(4, space="hash"), lambda: items.drop_vectors(space="hash")):
        with pytest.raises(pqdb.InvalidInput, match="does not apply"):
            call()
