"""Spaces, text and boosts on shards, against one collection with the same rows."""

import dask.dataframe
import numpy as np
import pandas
import pytest

import pqdb
from pqdb.cluster import ShardedCollection
from tests.cluster.test_sharded import assert_same

RNG, COUNT = np.random.default_rng(0), 120
OPTIONS = {
    "spaces": {"image": 6, "taste": pqdb.Space(3, metric="dot")},
    "text": "title",
    "metadata": {"model": 1},
}
IMAGES = RNG.normal(size=(COUNT, 6))
TASTES = [None if n % 4 == 0 else each for n, each in enumerate(RNG.normal(size=(COUNT, 3)))]
METADATA = [
    {"title": " ".join(f"w{w}" for w in RNG.zipf(1.5, 1 + n % 9)), "votes": n % 11} for n in range(COUNT)
]


def rows(collection):
    return sorted(collection.scan(), key=lambda record: record.id)


@pytest.fixture
def both(client, db, tmp_path):
    pair = (
        ShardedCollection.create(client, tmp_path / "s", **OPTIONS),
        db.create_collection("rows", **OPTIONS),
    )
    for collection in pair:
        collection.insert(range(COUNT), {"image": IMAGES, "taste": TASTES}, METADATA)
    return pair


def test_reads_give_what_one_collection_gives(both, tmp_path):
    sharded, single = both
    for query, options in [
        (None, {"text": "w1 w3 w7"}),
        ({"image": IMAGES[0]}, {"text": "w2 w5", "exact": True}),
        ({"image": IMAGES[0], "taste": TASTES[1]}, {"boost": [{"field": "votes"}], "weights": {"image": 3}}),
        ({"taste": TASTES[1]}, {"where": {"title": {"$match": "w2"}}}),
    ]:
        assert_same(sharded.search(query, **options), single.search(query, **options))
    assert rows(sharded) == rows(single) and sharded.metadata == {"model": 1}
    assert sorted(sharded.missing("taste")) == list(single.missing("taste"))
    assert dict(sharded.neighbors(2, space="taste")) == dict(single.neighbors(2, space="taste"))
    assert sharded.write_neighbors(tmp_path / "table", 2, space="taste") == 2 * 90
    assert sharded.info().spaces["taste"].count == 90
    copy = sharded.reshard(tmp_path / "copy", shards=2)
    assert rows(copy) == rows(single)
    assert_same(copy.search(text="w1 w3"), single.search(text="w1 w3"))


def test_swapping_a_space_changes_all_shards_or_none(both, client):
    sharded, single = both
    stale = ShardedCollection.open(client, sharded.path)
    for collection in both:
        collection.add_space("next", 2)
        collection.update_vectors(range(1, COUNT), {"next": IMAGES[1:, :2]})
        with pytest.raises(pqdb.InvalidInput, match="but none in 'next'"):
            collection.rename_space("next", "image", replace=True)
        with pytest.raises(pqdb.NotFound):
            collection.update_vectors([0, COUNT], {"next": IMAGES[:2, :2]})
        assert list(collection.missing("next")) == [0]
        collection.update_vectors(0, {"next": IMAGES[0, :2]})
        collection.rename_space("next", "image", replace=True)
        collection.drop_space("taste")
        collection.update_metadata(where={"votes": 3}, increment={"votes": 100})
        collection.configure(text=[], metadata={"model": 2})
    assert rows(sharded) == rows(single) and sharded.metadata == {"model": 2}
    assert_same(sharded.search([1, 2]), single.search([1, 2]))
    with pytest.raises(pqdb.Busy, match="open the collection again"):
        stale.search({"image": IMAGES[0]})


def test_frames_fill_several_spaces_or_none(both, client, tmp_path):
    frame = pandas.DataFrame(METADATA).assign(id=range(COUNT), photo=list(IMAGES), user=TASTES)
    loaded = ShardedCollection.create(client, tmp_path / "loaded", **OPTIONS)
    loaded.load(dask.dataframe.from_pandas(frame, 3), vector_column={"image": "photo", "taste": "user"})
    assert rows(loaded) == rows(both[1])
    words = ShardedCollection.create(client, tmp_path / "words", text="title")
    words.load(dask.dataframe.from_pandas(frame[["id", "title", "votes"]], 3))
    words.upsert(0, None, METADATA[0])
    assert_same(words.search(text="w1 w4"), both[1].search(text="w1 w4"))


def test_neighbors_weighs_several_spaces(both, tmp_path):
    (sharded, single), weights = both, {"image": 1, "taste": 0.3}
    expected = {id: hits.ids for id, hits in single.neighbors(3, weights=weights)}
    assert {id: hits.ids for id, hits in sharded.neighbors(3, weights=weights)} == expected
    assert sharded.write_neighbors(tmp_path / "table", 3, weights=weights) == 3 * len(expected) == 270
    table = pandas.read_parquet(tmp_path / "table").sort_values("rank")
    assert table.groupby("id")["neighbor"].apply(list).to_dict() == expected


def test_shards_hold_compressed_rows_and_hashes(client, tmp_path):
    rng, spaces = np.random.default_rng(1), {"image": 64, "hash": pqdb.Space(20, metric="hamming")}
    images, hashes = rng.normal(size=(600, 64)), rng.random((600, 20)) < 0.5
    sharded = ShardedCollection.create(client, tmp_path / "s", spaces=spaces)
    sharded.insert(range(600), {"image": images, "hash": hashes})
    sharded.compress(4, space="image")
    info = sharded.info().spaces
    assert info["image"].keep == "compressed" and 0.8 < info["image"].ceiling < 1 and info["hash"].dim == 20
    assert sharded.search({"image": images[9]}, 1).ids == [9]
    apart = (hashes[:, None] != hashes).sum(axis=2)
    assert sharded.search({"hash": hashes[9]}).distances.tolist() == sorted(apart[9])[:10]
    pairs = sorted(pair[:2] for pair in sharded.duplicates(max_distance=2, space="hash"))
    assert pairs == list(map(tuple, np.argwhere(np.triu(apart <= 2, 1)).tolist()))
