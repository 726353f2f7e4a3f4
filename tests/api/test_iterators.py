"""`scan`, `neighbors` and `duplicates` while the collection changes."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import pqdb
from pqdb.query import paging
from tests import oracle
from tests.api.support import filled

ROWS = oracle.clustered(600, 4)


@pytest.fixture
def collection(db, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_ROWS", 16)
    return filled(db, ROWS, [{"n": i % 2} for i in range(600)], auto_train=False)


@pytest.mark.parametrize(
    ("iterate", "step"),
    [
        (lambda collection: collection.scan(), 1),
        (lambda collection: collection.scan(where={"n": {"$ne": 1}}), 2),
        (lambda collection: collection.neighbors(2), 1),
    ],
)
def test_a_row_that_stays_is_yielded_once(collection, iterate, step):
    rng, seen, staying = random.Random(0), Counter(), set(range(600))
    for turn, (id, *_) in enumerate(iterate(collection)):
        seen[id] += 1
        if turn % 10 == 0:
            doomed = rng.sample(sorted(staying), 3)
            staying -= set(doomed)
            collection.delete(doomed)
            moved = rng.sample(sorted(staying), rng.choice([2, 300]))
            collection.upsert([*moved, f"new {turn}"], ROWS[: len(moved) + 1])
        if turn == 100:
            collection.train()
    assert max(seen.values()) == 1
    assert seen.keys() >= {id for id in staying if id % step == 0}
    assert not any(id % step for id in seen if isinstance(id, int))


def test_a_loop_that_inserts_ends(collection):
    for record in collection:
        collection.insert(f"copy of {record.id}", record.vector)
    assert len(collection) == 1200


def test_a_loop_may_delete_or_update_each_row(db, collection):
    with db.transaction():
        for record in collection.scan(where={"n": 1}):
            collection.update_metadata(record.id, {"n": 2})
    assert sum(collection.delete(record.id) for record in collection.scan(where={"n": 2})) == 300
    assert [record.id for record in collection] == list(range(0, 600, 2))


def test_duplicates_may_be_deleted_as_they_are_found(db, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_ROWS", 64)
    collection = filled(db, np.tile(ROWS[:100], (3, 1)))
    for first, second, _ in collection.duplicates(max_distance=0):
        collection.delete(max(first, second))
    assert [record.id for record in collection] == list(range(100))


def test_options_are_read_when_the_call_is_made(collection):
    among, exclude, where = [1, 2, 3], [1], {"n": 1}
    table = collection.neighbors(among=among, exclude=exclude, where=where)
    for changed in (among, exclude, where):
        changed.clear()
    assert dict(table)[599].ids == [3]


def test_an_iterator_outlives_a_transaction_that_is_undone(db, collection):
    with pytest.raises(ZeroDivisionError), db.transaction():
        collection.insert(range(600, 1200), ROWS)
        records = collection.scan(where={"n": {"$ne": 1}})
        assert next(records).id == 0
        raise ZeroDivisionError
    assert [record.id for record in records] == list(range(2, 600, 2))


def test_an_iterator_says_when_it_has_lost_its_place(db, collection):
    filled(db, ROWS, name="other")
    for change, error in [
        (lambda: db.rename_collection("other", "rows", replace=True), pqdb.Busy),
        (lambda: db.drop_collection("rows"), pqdb.NotFound),
    ]:
        records = collection.scan()
        next(records)
        change()
        with pytest.raises(error):
            list(records)


def test_an_open_iterator_blocks_nothing_and_skips_nothing_silently(db, collection):
    collection.delete(range(0, 600, 2))
    records = collection.scan()
    seen = [next(records).id]
    db.compact()
    with pytest.raises(pqdb.Busy, match="compacted"):
        seen.extend(record.id for record in records)
    assert seen == list(range(1, 600, 2))[: len(seen)]


def test_scanning_takes_bounded_memory_even_if_some_records_are_kept(db, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_BYTES", 1 << 18)
    rows = np.ones((4000, 512), np.float32)
    collection = filled(db, rows, auto_train=False)
    tracemalloc.start()
    try:
        kept = [record for record in collection if record.id % 50 == 0]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(kept) == 80 and peak < rows.nbytes / 4


ITERATORS = {
    "scan": lambda rows: rows.scan(),
    "ordered scan": lambda rows: rows.scan(order_by="n"),
    "neighbors": lambda rows: rows.neighbors(2),
    "duplicates": lambda rows: rows.duplicates(max_distance=1e9),
    "missing": lambda rows: rows.missing("empty"),
}


@pytest.mark.parametrize("pages_read", [0, 1])
@pytest.mark.parametrize("change", ["collection", "space"])
@pytest.mark.parametrize("name", ITERATORS)
def test_no_iterator_goes_on_in_other_data(db, collection, name, change, pages_read):
    collection.add_space("empty", 2)
    collection.add_space("new", 3)
    collection.update_vectors(range(600), {"new": ROWS[:, :3]})
    filled(db, ROWS, [{"n": 0}] * 600, name="other").add_space("empty", 2)
    iterator = ITERATORS[name](collection)
    if pages_read:
        next(iterator)
    if change == "collection":
        db.rename_collection("other", "rows", replace=True)
    else:
        collection.rename_space("new", "empty" if name == "missing" else "default", replace=True)
    with pytest.raises(pqdb.Busy, match="during the iteration"):
        list(iterator)


def test_an_iterator_ignores_spaces_that_it_does_not_read(collection):
    collection.add_space("other", 2)
    iterators = [collection.scan(vectors=False), collection.neighbors(1)]
    collection.drop_space("other")
    assert [len(list(each)) for each in iterators] == [600, 600]
