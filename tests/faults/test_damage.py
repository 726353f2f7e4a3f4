"""Damage of each kind, placed on purpose."""

import os
import struct
import sys

import lmdb
import pytest

import pqdb
from pqdb.store import keys, pages
from pqdb.store.transaction import pack
from tests.faults.support import (
    VECTORS,
    Kind,
    answers,
    contents,
    damage,
    file_bytes,
    file_size,
    flip,
    layout_of,
)
from tools.faults.processes import Child

READS = {
    "scan": contents,
    "get": lambda rows: rows.get(range(1300))[1].metadata,
    "filter": lambda rows: rows.count({"shelf": 4, "tags": 1}),
    "exact": lambda rows: answers(rows, exact=True),
    "indexed": lambda rows: answers(rows, nprobe=4),
    "history": lambda rows: rows.health().trainings,
}
NEEDED_BY = {
    **dict.fromkeys([Kind.TIP, Kind.TAIL, Kind.HEAD, Kind.LIVE, Kind.RECORDS, Kind.PATCH], "scan"),
    **dict.fromkeys([Kind.ID_RUNS, Kind.ID_CHUNK], "get"),
    **dict.fromkeys([Kind.COLUMN_DIRECTORY, Kind.COLUMNS], "filter"),
    **dict.fromkeys([Kind.DELTA, Kind.MODEL, Kind.CELL_DIRECTORY, Kind.CELLS, Kind.CALIBRATION], "indexed"),
    Kind.VECTORS: "exact",
    Kind.TRAINING: "history",
    Kind.QUERIES: None,
}
_GROWING_MAPS = "maps that grow, which LMDB 1.0 asks of Windows"


@pytest.fixture(scope="module")
def right(original):
    with pqdb.open(original, readonly=True) as db:
        return {name: read(db["rows"]) for name, read in READS.items()}


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name)
def test_one_flipped_bit_in_any_kind_of_value_is_noticed(path, right, kind):
    damage(path, kind)
    before, raised = (path / "data.mdb").read_bytes(), {None}
    with pqdb.open(path) as db:
        for name, read in READS.items():
            try:
                assert read(db["rows"]) == right[name]
            except pqdb.Corrupt:
                raised.add(name)
        assert NEEDED_BY[kind] in raised
        assert f"{kind.name.lower().replace('_', ' ')} " in db.verify()[0] and "'rows'" in db.verify()[0]
        for copy in (db.compact, lambda: db.backup(path.with_name("copy"))):
            with pytest.raises(pqdb.Corrupt):
                copy()
        assert file_bytes(path) == before and os.listdir(path.parent) == [path.name]
        db.drop_collection("rows")
        assert db.verify() == []


def test_a_write_does_not_give_damaged_rows_a_fresh_checksum(path):
    damage(path, Kind.VECTORS)
    with pqdb.open(path) as db, pytest.raises(pqdb.Corrupt):
        db["rows"].upsert(range(1, 1300, 3), VECTORS[:433])


def test_verify_does_not_trust_what_an_open_handle_has_checked(path):
    with pqdb.open(path) as db:
        assert len(contents(db["rows"])) == 1000 and db.verify() == []
        damage(path, Kind.VECTORS)
        assert "checksum" in db.verify()[0]


@pytest.mark.parametrize("share", [0, 0.0005, 0.02, 0.5])
def test_a_cut_file_is_refused_and_fails_verify_on_an_open_handle(path, share):
    def work():
        size = int(share * file_size(path))
        if sys.platform != "win32":  # where a mapped file cannot be cut
            with pqdb.open(path) as db:
                os.truncate(path / "data.mdb", size)
                assert "cut short" in db.verify()[0]
        os.truncate(path / "data.mdb", size)
        with pytest.raises(pqdb.Corrupt, match="cut short"):
            pqdb.open(path)
        assert (path / "data.mdb").stat().st_size == size

    Child(work).result()


def test_a_missing_data_file_is_not_taken_for_a_new_database(path):
    (path / "data.mdb").unlink()
    for readonly in (False, True):
        with pytest.raises(pqdb.Corrupt, match="missing"):
            pqdb.open(path, readonly=readonly)


@pytest.mark.parametrize("text", [b"", b"junk" * 5, b"junk" * 50_000])
def test_a_damaged_lock_file_is_made_anew(path, text):
    (path / "lock.mdb").write_bytes(text)
    with pqdb.open(path) as db:
        assert db["rows"].delete(1) == 1 and db.verify() == []


@pytest.mark.parametrize("commits", range(4))
def test_no_flip_in_a_commit_number_brings_back_the_commit_before(path, commits):
    with pqdb.open(path) as db:
        for id in range(commits + 1):
            db["rows"].insert(5000 + id, VECTORS[0])
    for header in layout_of(path).parts["headers"]:
        for bit in range(3):
            flip(path, header.stop - 8, bit)
            with pytest.raises(pqdb.Corrupt, match="headers disagree"):
                pqdb.open(path)
            flip(path, header.stop - 8, bit)


def test_a_damaged_key_cannot_hide_values_from_a_copy(path):
    data = (path / "data.mdb").read_bytes()
    nodes = {
        data[node.start + 8 :][: keys.KEY_BYTES]: node.start + 8 for node in layout_of(path).parts["tree"]
    }
    flip(path, nodes[keys.key(3, Kind.VECTORS)], 7)
    with pytest.raises(pqdb.Corrupt, match="out of order"):
        pqdb.open(path)
    flip(path, nodes[keys.key(3, Kind.VECTORS)], 7)
    flip(path, nodes[max(layout_of(path).values)], 7)  # the last key stays in order
    with pqdb.open(path) as db, pytest.raises(pqdb.Corrupt):
        db.compact()


@pytest.mark.parametrize("excess", [0, 1, 500, 20_000])
def test_a_large_value_with_a_damaged_header_is_not_freed(path, excess):
    """LMDB would free as many pages as the header says, though others' values are in them."""
    key, page_size = keys.key(4, Kind.QUERIES, 9), layout_of(path).page_size
    size = next(size for size in range(page_size) if pages.is_large(size, page_size)) + excess
    with pqdb.open(path) as db:
        db._environment.write(lambda txn: txn.put(key, bytes(size - 4)))
    header = layout_of(path).values[key].start - 16
    assert header % page_size == 0
    flip(path, header + 12, 4 if excess else 1)
    with pqdb.open(path) as db:
        with pytest.raises(pqdb.Corrupt):
            db._environment.write(lambda txn: txn.delete(key))
        assert "bad header" in db.verify()[0]


def test_a_file_overwritten_while_open_is_refused(path, original):
    def work():
        db = pqdb.open(path)
        for id in (1, 4):
            db["rows"].delete(id)
        with open(path / "data.mdb", "r+b") as file:
            file.write((original / "data.mdb").read_bytes())
        for call in (db.collections, lambda: db.drop_collection("rows")):
            with pytest.raises(pqdb.Corrupt, match="overwritten"):
                call()

    Child(work).result()


def test_a_newer_format_is_refused_by_name_and_left_alone(path):
    with pqdb.open(path) as db:
        db._environment.write(lambda txn: txn.put(keys.CATALOG, pack({"format": 4, "all else": "differs"})))
    before = (path / "data.mdb").read_bytes()
    for call in (lambda: pqdb.open(path), lambda: pqdb.restore(path, path.with_name("copy"))):
        with pytest.raises(pqdb.UnsupportedFormat, match=r"format 4.*format 3.*upgrade"):
            call()
    assert (path / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("engine", [0, pytest.param(1, marks=pytest.mark.needs(_GROWING_MAPS))])
def test_another_programs_lmdb_file_is_refused_and_left_alone(tmp_path, engine):
    with lmdb.open(str(tmp_path), lib_version=engine) as store, store.begin(write=True) as txn:
        txn.put(struct.pack("<Q", 1), b"value")
    before = (tmp_path / "data.mdb").read_bytes()
    with pytest.raises((pqdb.Corrupt, pqdb.UnsupportedFormat)):
        pqdb.open(tmp_path)
    assert (tmp_path / "data.mdb").read_bytes() == before
