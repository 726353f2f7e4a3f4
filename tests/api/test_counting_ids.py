"""Int ids that go up by one, without metadata, are not stored. They must behave like any others."""

import numpy as np
import pytest

from pqdb.rows import idmap

VECTORS = np.random.default_rng(0).normal(size=(3000, 4)).astype(np.float32)


@pytest.mark.parametrize("first", [0, 7, -1500, 2**62 - 1500, 2**63 - 3000, -(2**63)])
def test_they_follow_every_kind_of_write(db, monkeypatch, first):
    def check():
        assert {each.id: each.metadata for each in rows.scan()} == expected
        assert [each and each.id for each in rows.get(ids)] == [id if id in expected else None for id in ids]
        for row in (0, 400, 1700, 2999):
            assert rows.search(VECTORS[row], 1).ids == [ids[row]] and rows.get(ids[row]).id == ids[row]
        assert db.verify() == []

    monkeypatch.setattr(idmap, "_CHUNK_ENTRIES", 100)
    rows, ids = db.create_collection("rows", 4, metric="l2"), list(range(first, first + 3000))
    for part in (slice(0, 1000), slice(1000, 1300), slice(1300, None)):
        rows.insert(ids[part], VECTORS[part])
    expected = {id: {} for id in ids}
    check()
    assert rows.get(first - 1 if first >= 0 else first + 3000) is None
    rows.delete(gone := ids[600:1400] + ids[2000:2900:3])
    expected = {id: {} for id in set(ids).difference(gone)}
    check()
    db.compact()
    check()
    rows.update_metadata(ids[:300], {"seen": True})
    expected |= {id: {"seen": True} for id in ids[:300]}
    check()


def test_they_take_no_room(db):
    rows = db.create_collection("rows", 1, auto_train=False)
    rows.insert(range(100_000), np.ones((100_000, 1)))
    assert rows.health().disk["ids and metadata"] < 0.3 * 100_000
