"""A large file's pages are checked as they are read."""

import mmap
import os
import struct

import numpy as np
import pytest

import pqdb
from pqdb.store import keys, page_checks, pages
from tests.faults.support import file_size, flip, layout_of
from tools.faults.processes import Child

PAGE = mmap.PAGESIZE
OWNER, COUNT = 900, 5 * PAGE  # enough values for a tree of three levels


def key(number):
    return keys.key(OWNER, 0, number)


def value_of(number, version=0):
    return bytes([number % 251, version]) * (PAGE if number % 1000 == 0 else 20)


def put(db, numbers, version=0):
    db._environment.write(lambda txn: [txn.put(key(each), value_of(each, version)) for each in numbers])


def get(db, number):
    return db._environment.read(lambda txn: bytes(txn.get(key(number))))


@pytest.fixture
def large(tmp_path):
    with pqdb.open(tmp_path / "large", sync=False) as db:
        put(db, range(0, 2 * COUNT, 2))
    return tmp_path / "large"


@pytest.fixture
def checked(monkeypatch):
    """The numbers of the pages that have been checked."""
    numbers, nodes = [], page_checks._Walk.nodes
    monkeypatch.setattr(
        page_checks._Walk, "nodes", lambda walk, some, flags: numbers.extend(some) or nodes(walk, some, flags)
    )
    return numbers


def node_of(path, number):
    """The offset of the value's node in its leaf."""
    data = (path / "data.mdb").read_bytes()
    nodes = (part.start for part in layout_of(path).parts["tree"] if part.start % PAGE)
    return next(
        at for at in nodes if data[at + 8 :][: keys.KEY_BYTES] == key(number) and data[at & -PAGE | 10] == 2
    )


def test_reads_check_their_paths_and_the_first_write_every_page(large, checked):
    with pqdb.open(large) as db:
        assert get(db, 30_000) == value_of(30_000) and len(set(checked)) <= 6
        put(db, [1])
        assert len(set(checked)) > 300
        checked.clear()
        put(db, [3])
        assert get(db, 3) == value_of(3) and not checked


def test_a_reader_beside_a_writer_soon_checks_every_page_once(large, checked):
    def write(version):
        with pqdb.open(large, sync=False) as db:
            put(db, [2], version)

    with pqdb.open(large, readonly=True) as db:
        counts = []
        for version in range(1, 8):
            Child(write, version).result()
            checked.clear()
            assert get(db, 2) == value_of(2, version)
            counts.append(len(checked))
    assert counts[0] < 10 and sum(count > 300 for count in counts) == 1 and counts[-1] == 0


def test_the_tree_finds_what_lmdb_does(large):
    def compare(txn):
        wanted = [key(2 * number) for number in np.random.default_rng(0).integers(COUNT, size=300)]
        for each, (address, size) in zip(wanted, txn.tree.locate(wanted, True), strict=True):
            assert (address + 4, size - 4) == (pages.address_of(txn.get(each)), len(txn.get(each)))
        assert txn.find(key(12_345)) is None
        assert list(txn.keys_between(key(999), key(3001))) == list(map(key, range(1000, 3001, 2)))
        assert txn.tree.locate([key(7)], True) == [(0, 0)]

    with pqdb.open(large) as db:
        db._environment.read(compare)


def test_a_damaged_page_fails_the_reads_through_it_and_every_write(large):
    flip(large, node_of(large, 20_000) + 2, 6)  # the value's size, which would take LMDB past the file's end
    before = (large / "data.mdb").read_bytes()
    with pqdb.open(large) as db:
        assert get(db, 2) == value_of(2)
        for call in (lambda: get(db, 20_000), lambda: put(db, [1]), db.compact):
            with pytest.raises(pqdb.Corrupt):
                call()
        assert db.verify()
    assert (large / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("what", ["value", "root"])
def test_a_pointer_to_an_earlier_version_is_not_followed(large, what):
    """That version's checksums hold."""

    def pointer():
        if what == "value":
            return node_of(large, 20_000) + 8 + keys.KEY_BYTES
        data = (large / "data.mdb").read_bytes()
        return max((0, PAGE), key=lambda start: struct.unpack_from("<Q", data, start + 144)) + 128

    earlier = (large / "data.mdb").read_bytes()[pointer() :][:8]
    with pqdb.open(large) as db:
        put(db, [20_000], 1)
    place = pointer()
    with open(large / "data.mdb", "r+b") as file:
        file.seek(place)
        file.write(earlier)
    with pytest.raises(pqdb.Corrupt, match="claimed twice"), pqdb.open(large) as db:
        get(db, 20_000)


def test_a_damaged_branch_key_cannot_hide_a_value(large):
    data = (large / "data.mdb").read_bytes()
    nodes = [part.start for part in layout_of(large).parts["tree"] if part.start % PAGE]
    node = [at for at in nodes if data[at & -PAGE | 10] == 1 and data[at + 6] == keys.KEY_BYTES][40]
    first = data[node + 8 :][: keys.KEY_BYTES]
    flip(large, node + 8 + keys.KEY_BYTES - 1)  # its leaf's first key is now looked for in the leaf before
    with pqdb.open(large) as db, pytest.raises(pqdb.Corrupt, match="out of order"):
        db._environment.read(lambda txn: txn.find(first))


def test_a_large_file_that_is_cut_short_is_refused_on_opening(large):
    os.truncate(large / "data.mdb", min(file_size(large), layout_of(large).end) - 1)
    with pytest.raises(pqdb.Corrupt, match="cut short"):
        pqdb.open(large)
