"""Hashes, against NumPy's count of the bits that differ."""

import numpy as np
import pytest

import pqdb


def hashes(count, bits, seed=0):
    """Rows of bools, in families that lie a few bits apart."""
    rng = np.random.default_rng(seed)
    parents = rng.random((count // 4 + 1, bits)) < 0.5
    return parents[rng.integers(len(parents), size=count)] ^ (rng.random((count, bits)) < 2 / bits)


def nearest(rows, query, ids, k):
    return sorted((int((rows[id] != query).sum()), id) for id in ids)[:k]


def found(hits):
    return [(hit.distance, hit.id) for hit in hits]


@pytest.mark.parametrize("bits", [5, 64, 100, 128, 256, 512, 1024])
def test_search_is_exact_in_blocks_and_tail(db, stage, bits):
    rows, queries = np.split(hashes(4030, bits), [4000])
    items = db.create_collection("items", bits, metric="hamming")
    items.insert(range(3990), np.packbits(rows[:3990], axis=1), [{"n": id % 3} for id in range(3990)])
    items.delete(range(500, 2800))  # whole blocks, where rows are wide
    items.insert(range(3990, 4000), rows[3990:], [{"n": id % 3} for id in range(3990, 4000)])
    rows[7] = queries[0]
    items.upsert(7, rows[7])
    items.train()
    ids = [*range(500), *range(2800, 4000)]
    for query, hits in zip(queries, items.search_many(queries, 12), strict=True):
        assert found(hits) == nearest(rows, query, ids, 12)
    hits = items.search(queries[0], 30, where={"n": 1}, exclude=[7])
    assert found(hits) == nearest(rows, queries[0], [id for id in ids if id % 3 == 1 and id != 7], 30)
    np.testing.assert_allclose(hits.scores, 1 - hits.distances / bits)
    assert (items.info().dim, items.info().trained, items.info().recall) == (bits, False, 1)
    assert items.get(7).vector.dtype == np.uint8
    np.testing.assert_array_equal(items.get(3).vector, np.packbits(rows[3]))


def test_a_batch_copes_with_masses_of_ties_and_with_filters(db, stage):
    rows, queries = np.split(hashes(6030, 64), [6000])
    rows[1000:] = rows[1000]
    items = db.create_collection("items", 64, metric="hamming")
    items.insert(range(6000), rows, [{"n": id % 3} for id in range(6000)])
    for options, ids in [
        ({}, range(6000)),
        ({"where": {"n": 1}, "exclude": [1000]}, {*range(1, 6000, 3)} - {1000}),
    ]:
        for some in (queries, rows[1000:1030]):
            hits = items.search_many(some, **options)
            assert [found(hits[n]) for n in (0, 29)] == [nearest(rows, some[n], ids, 10) for n in (0, 29)]


def test_every_way_to_give_a_hash_means_the_same(db):
    items, number = db.create_collection("items", 64, metric="hamming"), 0xF0E1_D2C3_B4A5_9600
    raw = number.to_bytes(8, "big")
    packed = np.frombuffer(raw, np.uint8)
    bits = np.unpackbits(packed)
    ones = [number, number - 2**64, np.uint64(number), raw, bytearray(raw), packed, packed.tolist()]
    ones += [packed.astype(np.float32), packed.view(np.int8), bits, bits == 1, (bits == 1).tolist()]
    for id, one in enumerate(ones):
        items.insert(id, one)
    batches = [[number] * 8, np.full(8, number, np.uint64), [raw] * 8, np.array([raw] * 8), [packed] * 8]
    for batch in [*batches, np.array([raw] * 8, object), np.full(8, number - 2**64)]:
        items.insert(range(len(items), len(items) + 8), batch)
    assert {record.vector.tobytes() for record in items} == {raw}
    for one in ones:
        assert items.search(one, 1)[0].distance == 0
    assert items.search_many([number ^ 7, number ^ 1], 1).distances.tolist() == [[3], [1]]


@pytest.mark.parametrize(
    ("bits", "row", "message"),
    [
        (64, b"1234567", "8 bytes, got 7"),
        (64, np.zeros(7, np.uint8), "8 bytes or 64 bits"),
        (64, np.zeros(8, bool), "8 bytes or 64 bits"),
        (64, 2**64, "does not fit in 64 bits"),
        (12, -1, "does not fit in 12 bits"),
        (12, b"\0\1", "past the first 12"),
        (12, np.array([0, 1], np.float32), "past the first 12"),
        (256, 5, "up to 64 bits"),
        (16, np.array([0.5, 1], np.float32), "whole number from 0 to 255"),
        (16, np.array([np.nan, 1], np.float32), "whole number from 0 to 255"),
        (16, np.linspace(-1, 1, 16), "a bit is 0 or 1"),
        (16, "ff", "numbers|pass a vector"),
    ],
)
def test_a_wrong_hash_is_refused(db, stage, bits, row, message):
    items = db.create_collection("items", bits, metric="hamming")
    items.insert(0, np.zeros(bits, bool))
    for call in (lambda: items.insert(1, row), lambda: items.search(row)):
        with pytest.raises(pqdb.InvalidInput, match=message):
            call()
    assert len(items) == 1


@pytest.mark.parametrize(("bits", "most"), [(64, 0), (64, 4), (64, 20), (100, 5), (256, 7), (6, 1)])
def test_within_and_duplicates_count_bits(db, bits, most):
    rows = hashes(600, bits)
    items = db.create_collection("items", bits, metric="hamming")
    items.insert(range(600), rows, [{"even": id % 2 == 0} for id in range(600)])
    apart = (rows[:, None] != rows).sum(axis=2)
    close = [pair for pair in nearest(rows, rows[0], range(600), 600) if pair[0] <= most]
    assert found(items.within(rows[0], max_distance=most)) == close
    assert found(items.within(rows[0], min_score=1 - most / bits)) == close
    assert found(items.search(rows[0], 600, max_distance=most)) == close
    pairs = [(a, b, apart[a, b]) for a, b in np.argwhere(np.triu(apart <= most, 1)).tolist()]
    assert pairs and sorted(items.duplicates(max_distance=most)) == pairs
    even = [pair for pair in pairs if pair[0] % 2 == pair[1] % 2 == 0]
    assert sorted(items.duplicates(max_distance=most + 0.5, where={"even": True})) == even


def test_scores_combine_with_boosts_text_and_examples(db):
    rows, ranks = hashes(900, 64), np.random.default_rng(1).random(900)
    items = db.create_collection("items", 64, metric="hamming", text="title")
    items.insert(range(900), rows, [{"rank": rank, "title": f"word{id}"} for id, rank in enumerate(ranks)])
    apart = (rows != rows[5]).sum(axis=1)
    hits = items.search(rows[5], boost=[{"field": "rank", "weight": 0.2}], max_distance=28)
    scores = np.where(apart <= 28, 1 - apart / 64 + 0.2 * ranks, 0)
    assert hits.ids == np.argsort(-scores)[:10].tolist()
    np.testing.assert_allclose(hits.scores, scores[hits.ids])
    assert [hit.distance for hit in hits] == apart[hits.ids].tolist()
    assert 40 in items.search(rows[5], text="word40", text_weight=0.8).ids
    majority = rows[:3].sum(axis=0) > 1
    assert found(items.recommend([0, 1, 2])) == nearest(rows, majority, range(3, 900), 10)
    first = items.search(rows[5], 7)
    assert first.ids + items.search(rows[5], 7, after=first.cursor).ids == items.search(rows[5], 14).ids
    assert len(items.search(rows[5], diversity=0.5)) == len(items.recommend([0, 1], strategy="best")) == 10
    assert found(dict(items.neighbors(3))[5]) == nearest(rows, rows[5], set(range(900)) - {5}, 3)
    assert items.evaluate().recall == 1


def test_a_hash_takes_little_more_than_its_bytes(db):
    items = db.create_collection("items", 256, metric="hamming")
    items.insert(range(30_000), np.random.default_rng(0).integers(256, size=(30_000, 32), dtype=np.uint8))
    db.compact()
    assert items.info().disk_bytes < 40 * 30_000


@pytest.mark.parametrize("bits", [20, 256])
def test_random_writes_agree_with_a_dict(tmp_path, bits):
    rng, model = np.random.default_rng(bits), {}
    pool = np.packbits(rng.random((400, bits)) < 0.5, axis=1)  # few, so that there are ties
    for _ in range(6):
        with pqdb.open(tmp_path / "db", sync=False) as db:
            items = db.create_collection("items", bits, metric="hamming", exist_ok=True)
            for action in rng.choice(["upsert", "upsert", "delete", "compact"], 8):
                ids = rng.choice(3000, rng.choice([1, 20, 300, 1500]), replace=False).tolist()
                if action == "upsert":
                    rows = pool[rng.integers(len(pool), size=len(ids))]
                    items.upsert(ids, rows)
                    model.update(zip(ids, rows, strict=True))
                elif action == "delete":
                    assert items.delete(ids) == sum(model.pop(id, None) is not None for id in ids)
                else:
                    db.compact()
                query = pool[rng.integers(len(pool))]
                expected = sorted((np.unpackbits(row ^ query).sum(), id) for id, row in model.items())[:10]
                for hits in items.search(query), items.search_many([query] * 30)[-1]:
                    assert list(zip(hits.distances.tolist(), hits.ids, strict=True)) == expected
            assert {record.id: bytes(record.vector) for record in items} == {
                id: bytes(row) for id, row in model.items()
            }
            assert db.verify() == []
