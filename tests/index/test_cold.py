"""A search of data that is not in memory reads little, and gives what a warm one does."""

import shutil
import zlib

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.state import Kind
from pqdb.rows.head import SpaceKind
from pqdb.store import keys, transaction
from tests.faults.support import flip, layout_of
from tests.oracle import clustered
from tools.faults.damage import as_if_large_and_cold

ROWS, DIM = 40_000, 96
VECTORS = clustered(ROWS + 30, DIM)
QUERIES = VECTORS[ROWS:]
CALLS = {
    "search": lambda rows: [list(rows.search(query)) for query in QUERIES],
    "many hits": lambda rows: rows.search(QUERIES[0], 3000).ids,
    "given cells": lambda rows: list(rows.search(QUERIES[0], nprobe=7)),
    "batch": lambda rows: [list(hits) for hits in rows.search_many(QUERIES[:4], threads=2)],
    "filter": lambda rows: [
        rows.search(QUERIES[0], where={"n": {"$lt": most}}).ids for most in (9, 500, 9000)
    ],
    "exact": lambda rows: rows.search(QUERIES[0], exact=True).ids,
    "exact, filtered": lambda rows: rows.search(QUERIES[0], exact=True, where={"n": {"$lt": 5000}}).ids,
    "get": lambda rows: [each.vector.tobytes() for each in (rows.get(77), *rows.get(range(5, ROWS, 999)))],
    "scan": lambda rows: zlib.crc32(b"".join(each.vector.tobytes() for each in rows.scan())),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("cold") / "db"
    with pqdb.open(path, sync=False) as db:
        rows = db.create_collection("rows", DIM, metric="l2")
        rows.insert(range(ROWS), VECTORS[:ROWS], [{"n": row} for row in range(ROWS)])
        rows.upsert(range(100, 500), VECTORS[500:900] + 0.1)
        rows.delete(3)
    return path


@pytest.fixture(scope="module")
def warm(built):
    with pqdb.open(built, readonly=True) as db:
        return {name: call(db["rows"]) for name, call in CALLS.items()}


@pytest.fixture
def cold(warm, monkeypatch):
    as_if_large_and_cold(monkeypatch.setattr)


@pytest.fixture
def summed(monkeypatch):
    """The size of everything whose checksum is worked out."""
    sizes = []
    monkeypatch.setattr(
        transaction, "crc32", lambda data, *sum: sizes.append(len(data)) or zlib.crc32(data, *sum)
    )
    return sizes


@pytest.mark.parametrize("name", CALLS)
def test_cold_answers_are_the_warm_ones(built, warm, cold, name):
    with pqdb.open(built, readonly=True) as db:
        assert db["rows"].search(QUERIES[0]).ids == [hit.id for hit in warm["search"][0]]
        assert CALLS[name](db["rows"]) == CALLS[name](db["rows"]) == warm[name]


def test_parts_that_were_read_cold_serve_a_warm_database_and_outlast_writes(built, warm, tmp_path):
    with pqdb.open(shutil.copytree(built, tmp_path / "db"), sync=False) as db:
        with pytest.MonkeyPatch.context() as patch:
            as_if_large_and_cold(patch.setattr)
            db._environment.prefetch.next_look = 0
            nearest = CALLS["search"](rows := db["rows"])[0][0].id
        db._environment.prefetch._note(-1.0)
        assert CALLS["search"](rows) == warm["search"]
        rows.upsert([nearest, *range(ROWS, ROWS + 300)], np.full((301, DIM), 99))
        assert nearest not in rows.search(QUERIES[0]).ids
        assert rows.get(nearest).vector[0] == 99 and (rows.get(nearest ^ 1).vector != 99).all()


def test_a_cold_search_checks_only_the_cells_and_vectors_that_it_needs(built, cold, summed):
    with pqdb.open(built, readonly=True) as db:
        rows = db["rows"]
        rows.search(QUERIES[0], nprobe=1, candidates=10)
        summed.clear()
        rows.search(QUERIES[1], nprobe=5, candidates=20)
        searched = sum(summed)
        health = rows.health()
        cell_bytes = (health.cell_sizes.max() + 64) * (rows.info().code_bytes + 10)
    assert searched <= 5 * cell_bytes + 24 * 2 * 4096 + 10 * 16_384
    assert searched < health.disk["codes"] / 4


@pytest.mark.parametrize("place", [0.01, 0.3, 0.9])
def test_damage_to_a_part_fails_the_cold_reads_of_that_part(built, cold, tmp_path, place):
    path = shutil.copytree(built, tmp_path / "db")
    values = layout_of(path).values
    span = next(at for key, at in values.items() if keys.split(key)[1:3] == (SpaceKind.VECTORS, 20))
    flip(path, span[int(place * len(span))])
    failed = []
    for id in range(1500, 2000, 4):
        with pqdb.open(path, readonly=True) as db:
            try:
                assert (db["rows"].get(id).vector == VECTORS[id]).all()
            except pqdb.Corrupt:
                failed.append(id)
    assert 1 <= len(failed) <= 4


def test_damage_to_the_cells_fails_a_cold_search(built, cold, tmp_path):
    path = shutil.copytree(built, tmp_path / "db")
    for key, span in layout_of(path).values.items():
        for offset in span[100::1500] if keys.split(key)[1] == Kind.CELLS else ():
            flip(path, offset)
    with pqdb.open(path, readonly=True) as db, pytest.raises(pqdb.Corrupt, match="cells"):
        db["rows"].search(QUERIES[0])


@pytest.mark.needs("/proc")
def test_the_disk_reads_little_at_first_and_after_pages_are_evicted(built, warm):
    from bench import pagecache

    def read_by(queries):
        before = pagecache.bytes_read()
        for query in queries:
            db["rows"].search(query, nprobe=5, candidates=20)
        return (pagecache.bytes_read() - before) / len(queries)

    pagecache.drop(built)
    with pqdb.open(built, readonly=True) as db:
        if not (first := read_by(QUERIES[:1])):
            pytest.skip("this file system keeps its files in memory")
        assert first < 1.2e6 and read_by(QUERIES[1:]) < 3e5
        pagecache.drop(built)
        db.collections()  # which brings back the headers, as use would have kept them
        assert 0 < read_by(QUERIES[:3]) < 3e5
