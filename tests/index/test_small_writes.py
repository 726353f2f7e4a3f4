"""What a write costs follows what it changes, and long merges are left to upkeep."""

import contextlib

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns import index as columns
from pqdb.indexes.columns import merging
from pqdb.indexes.ivfpq.search import engine
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.indexes.text import index as text
from pqdb.maintenance import upkeep
from pqdb.rows import bits, idmap, packed, writer
from pqdb.rows import upkeep as row_upkeep
from pqdb.rows.access import Place
from pqdb.rows.selection import Selection
from pqdb.store.transaction import Transaction
from tests.index.support import on_index

VECTORS = np.random.default_rng(0).normal(size=(40_000, 8)).astype(np.float32)


@pytest.fixture
def put(monkeypatch):
    """The size of each value that is stored."""
    sizes, put = [], Transaction.put

    def counting(txn, key, *parts):
        sizes.append(sum(memoryview(part).nbytes for part in parts))
        put(txn, key, *parts)

    monkeypatch.setattr(Transaction, "put", counting)
    return sizes


def head_of(collection):
    return collection._read(lambda local: local.view.head)


@pytest.fixture
def large(db):
    rows = db.create_collection("rows", 8, metric="l2", auto_train=False)
    rows.insert(range(40_000), VECTORS, [{"title": f"{row:0150}", "n": row} for row in range(40_000)])
    return rows


def test_scattered_changes_write_about_their_own_size(large, put):
    some = list(range(7, 40_000, 100))
    large.update_metadata(some, {"n": -1})
    assert sum(put) < 3 * 170 * len(some)
    put.clear()
    large.delete(range(8, 40_000, 100))
    assert sum(put) < 100 * len(some)
    assert large.count({"n": -1}) == len(some) and large.get(107).metadata["n"] == -1
    assert large.search(VECTORS[207], 1)[0].metadata == {"title": f"{207:0150}", "n": -1}


def test_rows_that_did_not_change_are_neither_written_nor_counted(large, put):
    large.train()
    metadata, before = [{"title": f"{row:0150}", "n": row} for row in range(40_000)], head_of(large)
    put.clear()
    large.upsert(range(40_000), VECTORS, metadata)
    large.update_vectors(range(10), VECTORS[:10])
    assert not put
    metadata[5], vectors = {"n": -5}, VECTORS[:1000].copy()
    vectors[9, 0], vectors[300:600] = -vectors[9, 0], 0
    large.upsert(range(1000), vectors, metadata[:1000])
    assert head_of(large).index("ivfpq").rewritten == before.index("ivfpq").rewritten + 301
    found = large.get(range(1000))
    assert np.array_equal([each.vector for each in found], vectors)
    assert [each.metadata for each in found] == metadata[:1000]


def test_a_repeated_row_still_loses_the_space_that_it_is_given_none_for(db):
    rows = db.create_collection("rows", spaces={"a": 8, "b": 8})
    rows.insert([1, 2, 3], {"a": VECTORS[:3], "b": [VECTORS[0], VECTORS[1], None]})
    rows.upsert([1, 2, 3], {"a": VECTORS[:3], "b": [None, VECTORS[1], VECTORS[2]]})
    assert list(rows.missing("b")) == [1] and not list(rows.missing("a"))


@pytest.mark.parametrize("seed", range(2))
def test_merges_between_and_during_writes_change_no_answer(monkeypatch, db, seed):
    """With every limit made small, and with writes between the transactions of each task."""
    for module, name, value in [
        *((idmap, "_CHUNK_ENTRIES", 64), (idmap, "_CHUNKS_A_STEP", 2), (writer, "_FEWEST_PATCHED", 2)),
        *((row_upkeep, "_FEWEST_FOLDED", 50), (row_upkeep, "_BLOCKS_A_STEP", 8), (merging, "RUN_ROWS", 1024)),
        (bits, "PAGE_SLOTS", 200),
        *((columns, "_SMALL", 40), (text, "_SMALL", 30), (upkeep, "after_write", lambda *_: None)),
    ]:
        monkeypatch.setattr(module, name, value)
    rows = db.create_collection("rows", 8, metric="l2", text="title", auto_train=False)
    rng, model, done = np.random.default_rng(seed), {}, set()

    def change(count):
        ids = [f"r{each}" if each % 2 else each for each in rng.choice(4000, count, replace=False).tolist()]
        if rng.random() < 0.25:
            rows.delete(ids)
            [model.pop(id, None) for id in ids]
        else:
            values = rng.integers(9, size=count).tolist()
            new = [{"title": f"w{n} all", "tags": [n, n // 2], f"f{n}": "x" * 150} for n in values]
            rows.upsert(ids, VECTORS[values], new)
            model.update(zip(ids, new, strict=True))
        Place(db._environment, number, False).write(lambda txn, view: writer.flush(txn, view, None))

    class Interrupted(Place):
        def write(self, work):
            if rng.random() < 0.5:
                change(12 if rng.random() < 0.95 else 300)
            return super().write(work)

    number = head_of(rows).number
    change(1500)
    place = Interrupted(db._environment, number, False)
    for step in range(70):
        change(int(rng.choice([15, 60, 100])))
        for task in upkeep._due_now(place)[1].get(upkeep.Lane.MERGING, ()) if step % 3 else ():
            task.maintain(place, None)
            done.add(type(task).__name__)
        if step % 23 == 0:
            assert {record.id: record.metadata for record in rows.scan(vectors=False)} == model
            wanted = {id for id, each in model.items() if each["tags"][0] == 7}
            assert set(rows.search(text="w7", k=5000).ids) == wanted and db.verify() == []
            hits = rows.search(VECTORS[7], 5000, where={"tags": 7})
            assert {hit.id: hit.metadata for hit in hits} == {id: model[id] for id in wanted}
    assert done >= {"IdMerges", "PatchFolding", "Columns", "TextIndex"}
    db.compact()
    rows.wait()
    assert {record.id: record.metadata for record in rows.scan(vectors=False)} == model


def test_a_flush_writes_only_its_own_pages_of_bits(monkeypatch, large, put):
    monkeypatch.setattr(bits, "PAGE_SLOTS", 4000)
    large.add_space("other", 8)
    large.update_vectors(range(300), {"other": VECTORS[:300]})
    large.delete(range(20_000, 20_300))
    pages = put.count(500)
    large.insert(range(-300, 0), {"default": VECTORS[:300], "other": VECTORS[:300]})
    assert put.count(500) - pages == 2  # for the rows, and for the space that some lack
    assert head_of(large).slots == 40_000 and len(list(large.missing("other"))) == 39_400


def test_a_reader_that_follows_each_flush_scans_what_a_new_one_does(db, monkeypatch):
    monkeypatch.setattr(upkeep, "after_write", lambda *_: None)
    rows, rng = db.create_collection("rows", 8, metric="l2", auto_train=False), np.random.default_rng(0)
    rows.insert(range(3000), VECTORS[:3000])
    rows.train()

    def listed_estimates(txn, index):
        """Of every row, found by its slot; a scan of all cells must give the same."""
        slots = np.flatnonzero(index.space.present(txn))
        everything = Plan(
            len(slots), estimates=True, pool_size=2 * len(slots), most_candidates=4 * len(slots)
        )
        (listed,), (scanned,) = (
            engine.search(txn, index, VECTORS[-1:], plan, Selection(index.view, slots=slots))
            for plan in (everything._replace(by_slot=True), everything._replace(cells=999))
        )
        assert packed.count(listed) == len(slots)
        np.testing.assert_allclose(
            *(packed.distances(each)[packed.slots(each).argsort()] for each in (listed, scanned)), atol=0.1
        )
        return listed

    def answers():
        found = [rows.search_many(VECTORS[-30:], 20, **options) for options in ({}, {"nprobe": 2})]
        cells = rows._read(lambda local: IndexView(local.space("default")).fresh_cells(local.txn))
        return [hits.ids for hits in found], cells[:, 1].tolist(), on_index(rows, listed_estimates)

    for step in range(30):
        ids = rng.choice(4000, 300, replace=False)
        if step % 7 == 3:
            with pytest.raises(pqdb.NotFound), db.transaction():
                rows.upsert(ids, -VECTORS[ids])
                answers()
                rows.update_vectors(-1, VECTORS[0])
        rows.delete(ids) if step % 4 == 1 else rows.upsert(ids, VECTORS[rng.choice(30_000, 300)])
        followed = answers()
        if step % 10 == 9:
            db._environment.views.clear(), db._environment.names.clear()
            assert answers() == followed
            assert sorted(rows.search(VECTORS[0], 4000, nprobe=4000).ids) == sorted(each.id for each in rows)


@pytest.mark.parametrize("is_stopped", [False, True])
def test_records_that_outgrow_their_blocks_are_cut_anew_beside_the_writes(monkeypatch, db, put, is_stopped):
    monkeypatch.setattr(row_upkeep, "_BLOCKS_A_STEP", 100)
    rows, rng = db.create_collection("rows", 8, metric="l2", auto_train=False), np.random.default_rng(0)
    rows.insert(range(8000), VECTORS[:8000])
    model, first, steps = {id: {} for id in range(8000)}, head_of(rows).records, []
    monkeypatch.setattr(upkeep, "after_write", lambda *_: None)

    def change(ids):
        new = [{"text": str(rng.integers(10)) * 1000} for _ in ids]
        rows.upsert(ids, VECTORS[ids], new)
        model.update(zip(ids, new, strict=True))

    class Interrupted(Place):
        def write(self, work):
            steps.append(start := int(rng.integers(9000)))
            change(
                rng.choice(9000, 270, replace=False).tolist()
                if start % 2
                else list(range(start, start + 270))
            )
            rows.delete(gone := range(9000 - start, 9300 - start))
            [model.pop(id, None) for id in gone]
            if is_stopped and len(steps) == 4:
                raise KeyboardInterrupt
            return super().write(work)

    for start in range(0, 6000, 500):
        put.clear()
        change(list(range(start, start + 500)))
        assert sum(put) < 2_000_000
    assert head_of(rows).records.rows == first.rows
    with contextlib.suppress(KeyboardInterrupt):
        row_upkeep.Recutting().maintain(Interrupted(db._environment, head_of(rows).number, False), None)
    assert (head_of(rows).records.rows == first.rows) == is_stopped and db.verify() == []
    assert {record.id: record.metadata for record in rows.scan(vectors=False)} == model
    rows.wait()
    assert head_of(rows).records.rows < first.rows / 4 and not head_of(rows).spare_records
    assert {hit.id: hit.metadata for hit in rows.search(VECTORS[0], 10_000)} == model and db.verify() == []
    db.compact()


def test_columns_are_merged_once_when_most_rows_have_been_deleted(large, monkeypatch):
    merges, maintain = [], columns.Columns.maintain

    def counted(*arguments):
        merges.append(maintain(*arguments))
        assert len(merges) < 3

    monkeypatch.setattr(columns.Columns, "maintain", counted)
    for start in range(0, 22_000, 1000):
        large.delete(range(start, start + 1000))
    large.wait()
    assert len(merges) == 1 and large.count({"n": {"$lt": 22_010}}) == 10
