"""Training rebuilds a damaged index from the kept vectors."""

import pytest

import pqdb
from tests.faults.support import VECTORS, Kind, contents, damage, fill, flip, places_of

INDEX = [
    Kind.MODEL,
    Kind.CELL_DIRECTORY,
    Kind.CELLS,
    Kind.DELTA,
    Kind.CALIBRATION,
    Kind.TRAINING,
    Kind.QUERIES,
]


def assert_sound(db):
    assert db.verify() == []
    assert db["rows"].search_many(VECTORS[1000:1100], 1, nprobe=4).ids == [[id] for id in range(1000, 1100)]
    assert db["rows"].health().trainings


@pytest.mark.parametrize("kind", INDEX, ids=lambda kind: kind.name)
def test_train_rebuilds_any_damaged_part_of_the_index(path, expected, kind):
    damage(path, kind)
    with pqdb.open(path, sync=False) as db:
        assert db.verify() and contents(db["rows"]) == expected
        assert db["rows"].search(VECTORS[1], 1, exact=True).ids == [1]
        db["rows"].train()
        assert_sound(db)
        assert contents(db["rows"]) == expected


def test_rows_can_be_written_while_the_whole_index_is_damaged(path):
    for kind in INDEX:
        for which in range(len(places_of(path, kind))):
            damage(path, kind, which)
    with pqdb.open(path, sync=False) as db:
        fill(db["rows"], range(2000, 2400))
        assert db["rows"].delete(where={"shelf": 3}) and db["rows"].get(2001)
        fill(db["rows"], range(1000, 1100))
        db["rows"].train()
        assert_sound(db)


def test_compaction_mends_a_damaged_page_header(path, expected):
    flip(path, places_of(path, Kind.CELLS)[0].start - 4, 5)
    with pqdb.open(path) as db:
        assert "bad header" in db.verify()[0]
        db.compact()
        assert_sound(db)
        assert contents(db["rows"]) == expected
