"""Writing, reading, copying and checking matrices."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pqdb
from pqdb.indexes.maxsim.state import Kind
from pqdb.store import keys
from tests.multi.support import DIM, assert_holds, create, maxsim, passages, questions, recall

ONE = np.ones((3, DIM), np.float32)


def test_forms_of_input(db):
    docs, rows = create(db), passages(3, (3, 3))
    docs.insert("one", rows[0])
    docs.insert("lists", {"tokens": rows[1].tolist()})
    docs.insert([1, 2, 3], np.array(rows, np.float64))
    docs.insert([4, 5, 6], {"tokens": [None, rows[0][:1], list(rows[2])]})
    docs.insert([7], {"tokens": None})
    docs.upsert([8, 8], (each for each in rows[:2]))
    assert_holds(
        docs,
        {"one": rows[0], "lists": rows[1], 5: rows[0][:1], 6: rows[2], 8: rows[1]} | dict(enumerate(rows, 1)),
    )
    assert docs.get("one").vector.shape == (3, DIM) and sorted(docs.missing("tokens")) == [4, 7]


def test_columns_of_matrices(db):
    pandas, polars, pyarrow = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))
    docs, rows = create(db), passages(3, (2, 5))
    nested = [each.tolist() for each in rows]
    for column in pandas.Series(rows), polars.Series(nested), pyarrow.array(nested):
        docs.delete([0, 1, 2])
        docs.insert(range(3), {"tokens": column})
        assert_holds(docs, dict(enumerate(rows)))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.empty((0, DIM)), "at least one vector"),
        ([], "at least one vector"),
        (np.ones((3, DIM + 1)), r"shape \(vectors, 24\), got shape \(3, 25\)"),
        (np.ones(DIM), r"got shape \(24,\)"),
        (np.ones((2, 2, DIM)), "got shape"),
        ([[1] * DIM, [1]], "vector 1"),
        (np.ones((16_385, DIM)), "at most 16,384 vectors"),
        (ONE * [[1], [np.nan], [1]], "vector 1: value 0 is nan"),
        (ONE * [[1], [1], [0]], "vector 2: a zero vector"),
        (ONE * 1e20, "its largest value is 1e.20"),
        (ONE * 1e-20, "its largest value"),
        ("text", "number"),
    ],
)
def test_a_bad_matrix_is_named_and_nothing_is_stored(db, bad, message):
    docs = create(db, [ONE])
    with pytest.raises(pqdb.InvalidInput, match=message) as refusal:
        docs.upsert([0, 1, 2], {"tokens": [2 * ONE, None, bad]})
    assert refusal.value.row == 2
    assert_holds(docs, {0: ONE})
    with pytest.raises(pqdb.InvalidInput):
        docs.search({"tokens": bad})


def test_other_refusals(db):
    docs = create(db, [ONE, ONE])
    for call, message in [
        (lambda: docs.search(ONE[0]), "shape"),
        (lambda: docs.search(ONE[0], boost={"where": {}, "weight": 1}), "shape"),
        (lambda: docs.search([ONE, ONE]), "one matrix"),
        (lambda: docs.search(np.ones((4097, DIM))), "at most 4,096"),
        (lambda: docs.search(ONE, nprobe=2), "do not apply"),
        (lambda: docs.insert([5, 6, 7], ONE), "one matrix for each of 3 ids"),
        (lambda: docs.insert(5, 3), "a matrix"),
        (lambda: docs.recommend(0), "many vectors a row"),
        (lambda: list(docs.duplicates(min_score=1)), "many vectors a row"),
        (docs.drop_vectors, "many vectors a row"),
        (docs.train, "at least 256 vectors"),
        (lambda: pqdb.Space(8, multi=True, metric="hamming"), "hamming"),
        (lambda: pqdb.Space(8, multi=True, bits=4), "bits must be 8"),
        (lambda: pqdb.Space(128, multi=True, subspaces=65), "at most 64"),
        (lambda: pqdb.Space(multi=True, model="a/b"), "one vector a row"),
        (lambda: pqdb.Space(8, multi="yes"), "multi"),
    ]:
        with pytest.raises(pqdb.InvalidInput, match=message):
            call()
    with pytest.raises(pqdb.AlreadyExists, match="multi=True"):
        db.create_collection("docs", spaces={"tokens": DIM}, exist_ok=True)


def test_the_longest_row_and_query(db):
    rows, query = passages(2, (16_384, 16_384)), passages(1, (4096, 4096), seed=1)[0]
    docs = create(db, [rows[0], rows[1][:5]])
    assert_holds(docs, {0: rows[0], 1: rows[1][:5]})
    expected = sum(maxsim(part, [rows[0], rows[1][:5]]) for part in np.split(query, 16))
    assert docs.search(query).scores == pytest.approx(expected, rel=1e-5)


def test_random_changes_beside_a_model(db, tmp_path):
    rng, rows = np.random.default_rng(0), dict(enumerate(passages(450, (40, 80))))
    docs, fresh = create(db, rows.values()), iter(passages(1500, (1, 60), seed=1))
    assert docs.info().trained
    for step in range(60):
        ids, choice = rng.choice(450, rng.choice([1, 3, 40]), replace=False).tolist(), rng.integers(5)
        new = {id: next(fresh) for id in ids}
        if choice == 0:
            docs.delete(ids)
        elif choice == 1:
            docs.upsert(ids, {"tokens": None}, [{"step": step}] * len(ids))
        elif choice == 2:
            with contextlib.suppress(KeyError), db.transaction():
                docs.upsert(ids, list(new.values()))
                assert docs.search(new[ids[0]], 1).ids == ids[:1]
                raise KeyError
        else:
            docs.upsert(ids, list(new.values()))
        if choice != 2:
            rows = {id: row for id, row in rows.items() if id not in new} | (new if choice > 2 else {})
        if step % 20 == 19:
            db.compact()
        id = list(rows)[rng.integers(len(rows))]
        hits = docs.search(rows[id])
        assert hits.ids[0] == id and hits.scores == pytest.approx(
            maxsim(rows[id], [rows[each] for each in hits.ids]), rel=1e-5
        )
    docs.delete(list(rows.popitem()[:1]))
    db.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy") as copy:
        assert copy.verify() == [] and copy["docs"].info().trained
        assert_holds(copy["docs"], rows)
        assert recall(copy["docs"], questions(30)) >= 0.94


def test_a_snapshot_keeps_its_rows_and_codes(db):
    rows, query = passages(400), questions(1)[0]
    docs = create(db, rows)
    before = docs.search(query)
    with db.snapshot() as snapshot:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(docs.upsert, before.ids, passages(10, seed=5)).result()
            pool.submit(docs.train).result()
            assert pool.submit(docs.search, query).result().ids != before.ids
        assert snapshot["docs"].search(query).scores.tolist() == before.scores.tolist()


def test_repeating_a_write_changes_nothing(db):
    rows = passages(3)
    docs = create(db, rows)
    version = db.version
    docs.upsert(range(3), rows)
    assert db.version == version


@pytest.mark.parametrize("compress", [None, 4])
def test_no_deleted_or_replaced_vector_is_in_a_copy(db, tmp_path, compress):
    rows = passages(400)
    docs = create(db, rows, compress=compress)
    with db._connection.environment.reading() as txn:
        owner = docs._read(lambda local: local.view.head.index("maxsim").owner)
        gone = [bytes(txn.get(keys.key(owner, Kind.MATRIX, slot)))[4:68] for slot in (1, 2, 3)]
    assert all(each in (tmp_path / "test.pqdb" / "data.mdb").read_bytes() for each in gone)
    docs.upsert(1, rows[0])
    docs.delete(2)
    docs.update_vectors(3, {"tokens": None})
    kept = {record.id: record.vector for record in docs.scan() if record.vector is not None}
    db.backup(tmp_path / "copy")
    db.compact()
    for name in "copy", "test.pqdb":
        assert not any(each in (tmp_path / name / "data.mdb").read_bytes() for each in gone)
    assert_holds(docs, kept)
    docs.delete(range(400))
    db.compact()
    assert not docs.info().trained and len(docs.search(rows[0])) == 0


def test_adding_renaming_and_dropping_the_space(db):
    docs, rows = db.create_collection("docs", 2), passages(400)
    docs.insert(range(400), np.ones((400, 2)))
    docs.add_space("next", pqdb.Space(DIM, multi=True))
    docs.update_vectors(range(400), {"next": rows})
    docs.rename_space("next", "tokens")
    assert_holds(docs, dict(enumerate(rows)))
    assert docs.search({"tokens": rows[7]}).ids[0] == 7 and docs.health(space="tokens").disk["codes"] > 0
    docs.drop_space("tokens")
    assert list(docs.get(7).vectors) == ["default"] and docs.health().disk["vectors"] < 100_000


def change_store(docs, change):
    owner = docs._read(lambda local: local.view.head.index("maxsim").owner)
    docs._connection.environment.write(lambda txn: change(txn, owner), False)


@pytest.mark.parametrize("kind", [Kind.MATRIX, Kind.MATRIX_CODES, Kind.MATRIX_MODEL])
def test_damage_is_found_and_can_be_mended(tmp_path, kind):
    def damage(txn, owner):
        key = next(txn.keys_between(keys.key(owner, kind), keys.key(owner, kind + 1)))
        value = bytearray(txn.raw.get(key))
        value[-1] ^= 1
        txn.raw.put(key, bytes(value))
        txn.written += 1

    rows = passages(400)
    with pqdb.open(tmp_path) as db:
        change_store(create(db, rows), damage)
    with pqdb.open(tmp_path) as db:
        assert any("checksum" in problem for problem in db.verify())
        with pytest.raises(pqdb.Corrupt):
            db["docs"].search(rows[0])
        if kind == Kind.MATRIX:
            db["docs"].delete(0)
            db["docs"].insert(0, rows[0])
        else:
            db["docs"].train()
        assert db.verify() == [] and db["docs"].search(rows[0]).ids[0] == 0


def test_verify_misses_no_matrix(tmp_path):
    with pqdb.open(tmp_path) as db:
        change_store(create(db, passages(3)), lambda txn, owner: txn.delete_numbers(owner, Kind.MATRIX, 1, 2))
        assert any("stored matrices" in problem for problem in db.verify())


def test_async(tmp_path):
    async def main():
        async with pqdb.open_async(tmp_path) as db:
            docs = await db.create_collection("docs", spaces={"tokens": pqdb.Space(DIM, multi=True)})
            await docs.insert(range(5), rows)
            return await docs.get(3), await docs.search(rows[3]), await docs.search_many(rows)

    rows = passages(5)
    record, hits, batch = asyncio.run(main())
    assert np.array_equal(record.vector, rows[3]) and hits.ids[0] == 3 and batch[3].ids == hits.ids
