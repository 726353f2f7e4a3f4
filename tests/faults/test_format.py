"""A database written by an earlier run, perhaps on another processor, must keep opening."""

import shutil

import numpy as np
import pytest

import pqdb
from pqdb.store import keys
from tests import oracle
from tests.faults.support import Kind, layout_of
from tools.make_fixture import COLLECTIONS, FIXTURES, ROWS, id_of, metadata_of, vectors_of

IDS, VECTORS = list(map(id_of, ROWS)), vectors_of(ROWS)


@pytest.fixture
def stored(tmp_path):
    with pqdb.open(shutil.copytree(FIXTURES / "format-1", tmp_path / "copy")) as db:
        yield db


def test_the_fixture_is_sound_and_holds_every_kind_of_value(stored):
    assert stored.verify() == [] and stored.collections() == sorted([*COLLECTIONS, "empty"])
    assert {keys.split(key)[1] for key in layout_of(stored.path).values} == set(Kind)


@pytest.mark.parametrize("name", COLLECTIONS)
def test_the_fixture_reads_back_and_is_searched_through_its_index(stored, name):
    collection, queries = stored[name], vectors_of(range(2000, 2020))
    records = collection.get(IDS)
    assert len(collection) == len(ROWS) and collection.info().trained
    assert [each.id for each in records] == IDS
    error = np.linalg.norm([each.vector for each in records] - VECTORS) / np.linalg.norm(VECTORS)
    assert error < 0.5 if name == "codes" else error == 0
    found = [
        list(map(IDS.index, ids)) for ids in collection.search_many(queries, nprobe=1000, candidates=30).ids
    ]
    assert oracle.recall(COLLECTIONS[name]["metric"], VECTORS, queries, found, 10) > (
        0.5 if name == "codes" else 0.9
    )


def test_the_fixtures_metadata_reads_back_and_is_filtered(stored):
    metadata = list(map(metadata_of, ROWS))
    wanted = [each for each in metadata if each and each["year"] >= 2010 and "a" in each["tags"]]
    assert [each.metadata for each in stored["films"].get(IDS)] == metadata
    assert stored["films"].count({"year": {"$gte": 2010}, "tags": "a"}) == len(wanted)


@pytest.mark.filterwarnings("ignore::pqdb.TrainingWarning")
def test_the_fixture_takes_writes_and_upkeep(stored):
    for name in COLLECTIONS:
        stored[name].insert(range(1000, 1300), vectors_of(range(1000, 1300)))
        assert stored[name].delete(IDS[:100]) == 100
    stored["films"].train()
    stored.compact()
    assert stored.verify() == [] and {len(stored[name]) for name in COLLECTIONS} == {len(ROWS) + 200}
