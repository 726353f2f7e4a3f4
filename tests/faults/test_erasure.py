"""After compaction, and in every copy, no byte remains of what was deleted or overwritten."""

import struct

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.indexes.text.tokens import terms_of
from pqdb.rows import idmap, tail
from pqdb.values.keys import value_key

DIMS = {"wide": 16, "half": 12}


def forms_of(mark):
    """Every way in which the store may spell a value."""
    if isinstance(mark, int):
        return [struct.pack("<q", mark), struct.pack(">q", mark), value_key(mark)]
    if isinstance(mark, str):
        return [
            mark.encode(),
            value_key(mark)[1:],
            idmap._text_key(mark)[1:],
            terms_of([mark.encode()], None)[0].tobytes(),
        ]
    return [mark]


def traces(path, marks):
    files = (file.read_bytes() for file in path.rglob("*") if file.is_file())
    data = b"".join(each.rstrip(b"\0") + bytes(64) for each in files)  # on Windows, maps add many zeros
    windows = np.ndarray(len(data) - 7, "<u8", data, strides=(1,))
    forms = {form: mark for mark in marks for form in forms_of(mark)}
    starts = np.frombuffer(b"".join(form[:8] for form in forms), "<u8")
    suspects = np.isin(starts, windows[np.isin(windows, starts)])
    return {
        mark
        for (form, mark), suspect in zip(forms.items(), suspects, strict=True)
        if suspect and form in data
    }


class Marked:
    """Writes rows in which everything is a random mark, and keeps a model of them."""

    def __init__(self, collection, seed):
        self.collection, self.rng = collection, np.random.default_rng(seed)
        self.rows, self.ever = {}, set()  # by id: its vectors by space, and its metadata

    def text(self):
        return self.rng.bytes(6).hex()

    def number(self):
        return int(self.rng.integers(1 << 58, 1 << 62)) | 1

    def metadata(self):
        return {"name": self.text(), "tags": [self.text(), self.number()], self.text(): {self.text(): 1}}

    def some(self, count):
        ids = list(self.rows)
        return [ids[i] for i in self.rng.choice(len(ids), min(count, len(ids)), replace=False)]

    def put(self, ids, spaces, with_metadata):
        vectors = {
            name: self.rng.normal(size=(len(ids), DIMS[name])).astype("f2").astype("f4") for name in spaces
        }
        metadata = [self.metadata() for _ in ids] if with_metadata else None
        self.collection.upsert(ids, vectors, metadata)
        for row, id in enumerate(ids):
            own, old = self.rows.get(id, ({}, {}))
            self.rows[id] = (
                own | {name: vectors[name][row] for name in spaces},
                metadata[row] if metadata else old,
            )

    def step(self):
        count, choice = int(self.rng.choice([1, 3, 40])), self.rng.integers(6)
        if choice == 0:
            ids = [[self.number, self.text, lambda: self.text() * 2][i % 3]() for i in range(2 * count)]
            self.put(ids, DIMS, True)
        elif choice < 3:
            self.put(self.some(count), [["wide"], ["half"], DIMS][self.rng.integers(3)], choice == 1)
        elif choice == 3:
            self.collection.delete(ids := self.some(count))
            self.rows = {id: row for id, row in self.rows.items() if id not in ids}
        else:
            for id in self.some(min(count, 5)):
                vectors, old = self.rows[id]
                new, unset = {"name": self.text()}, [name for name in old if name != "name"][:1]
                self.collection.update_metadata(id, new, unset=unset)
                self.rows[id] = (
                    vectors,
                    {name: each for name, each in (old | new).items() if name not in unset},
                )
        self.ever |= self.marks()

    def marks(self):
        found = set(self.rows)
        for vectors, metadata in self.rows.values():
            found |= {each.astype("f4").tobytes() for each in vectors.values()}
            found |= {vectors["half"].astype("f2").tobytes()}
            for name, value in metadata.items():
                found |= {value} if name == "name" else set(value) if name == "tags" else {name, *value}
        return found


def void_codes(local):
    index = IndexView(local.space("wide"))
    return index.entry_count(local.txn) - np.count_nonzero(index.layers(local.txn).states == 1)


@pytest.mark.parametrize("seed", range(3))
def test_no_dead_mark_is_left_in_any_file(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(tail, "MOST_ROWS", 30)
    with pqdb.open(tmp_path / "db", sync=False) as db:
        spaces = {"wide": DIMS["wide"], "half": pqdb.Space(DIMS["half"], keep="float16")}
        marked = Marked(
            db.create_collection(
                "rows", spaces=spaces, bits=4, nlist=2, text=["name", "tags"], language=None
            ),
            seed,
        )
        marked.put([marked.number() for _ in range(200)], DIMS, True)
        for step in range(90):
            marked.step()
            if step % 30 == 10:
                marked.collection.train()
        marked.put(marked.some(2), DIMS, True)  # so that the tail overrides stored rows
        dead = marked.ever - marked.marks()
        assert len(traces(db.path, dead)) > 100

        db.backup(tmp_path / "backup")
        db.compact()
        pqdb.restore(tmp_path / "backup", tmp_path / "restored")
    for path in tmp_path.iterdir():
        assert traces(path, dead) == set()
        assert traces(path, marked.rows) == set(marked.rows)
        with pqdb.open(path, readonly=True) as db:
            assert db.verify() == [] and db["rows"]._read(void_codes) == 0
            for record in db["rows"].get(list(marked.rows)):
                vectors, metadata = marked.rows[record.id]
                assert record.metadata == metadata
                assert all(np.array_equal(record.vectors[name], vectors[name]) for name in DIMS)


def test_the_names_of_dropped_things_go_too(db):
    names = ["a secret collection", "a secret space", "a secret note"]
    db.create_collection(names[0], 2)
    rows = db.create_collection("rows", spaces={"a": 2, names[1]: 2}, metadata={"note": names[2]})
    rows.insert(1, {"a": [1, 2], names[1]: [3, 4]})
    assert traces(db.path, names) == set(names)
    db.drop_collection(names[0])
    rows.drop_space(names[1])
    rows.configure(metadata={})
    db.compact()
    assert traces(db.path, names) == set()


@pytest.mark.parametrize("compacted", [False, True])
def test_field_names_go_with_their_last_row(db, compacted):
    rows, names = db.create_collection("rows", 2), [f"order number {number}" for number in range(3000)]
    rows.insert(range(3000), np.ones((3000, 2)), [{name: 1} for name in names])
    rows.insert("stays", [1, 2], {"year": 1})
    rows.delete(range(3000))
    if compacted:
        db.compact()
        assert traces(db.path, names) == set()
    assert rows.health().disk["filter columns"] < 20_000
    with pytest.raises(pqdb.InvalidInput, match="the closest is 'year'"):
        rows.delete(where={"order numbers": {"$ne": 1}})


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 400])
def test_a_clean_up_by_a_field_can_be_repeated_once_the_field_is_gone(db, count):
    rows = db.create_collection("rows", 2)
    rows.insert(range(count), np.ones((count, 2)), [{"draft": True}] * count)
    rows.insert("stays", [1, 2], {"year": 1})
    assert rows.delete(where={"draft": True}) == count
    for _ in range(2):
        assert rows.delete(where={"draft": True}) == 0
        db.compact()
