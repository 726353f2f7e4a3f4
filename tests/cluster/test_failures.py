"""Workers that die, freeze or never return, and a whole cluster that restarts."""

import os

import dask.array
import numpy as np
import pandas
import psutil
import pytest

import pqdb
from pqdb.cluster import ShardedCollection, Unreachable, worker
from pqdb.cluster.layout import ids_by_shard
from tests import oracle
from tests.cluster.local import cluster_of, worker_process

VECTORS = oracle.clustered(1200, 4)


class Fatal:
    """Kills the worker that calls it, once: the marker file records that it did."""

    def __init__(self, marker):
        self.marker, self.sender = marker, os.getpid()

    def __call__(self, *_):
        if os.getpid() != self.sender and not self.marker.exists():
            self.marker.touch()
            psutil.Process().kill()


def test_no_acknowledged_write_is_lost(tmp_path, monkeypatch):
    path = tmp_path / "sharded"
    with cluster_of(2, tmp_path) as client:
        sharded = ShardedCollection.create(client, path, 4, metric="l2")
        sharded.insert(range(-100, 0), VECTORS[:100])

        def die_once(block, block_id=None):
            if block_id == (5, 0):
                death()
            return block

        death = Fatal(tmp_path / "died loading")
        array = dask.array.from_array(VECTORS, chunks=(100, 4)).map_blocks(die_once, meta=VECTORS[:0])
        assert sharded.load(array) == 1200
        assert death.marker.exists()

        # An insert may have committed before its worker died, so it is not run twice.
        with monkeypatch.context() as patch, pytest.raises(Unreachable, match="whole or not at all"):
            patch.setattr(
                "pqdb.cluster.collection.methodcaller", lambda *_: Fatal(tmp_path / "died inserting")
            )
            sharded.insert(5000, VECTORS[0])
        assert len(sharded) == 1300

        def kill_after_the_first_wave(stage, done, total):
            if done == 400:
                worker_process(client, 1).kill()

        monkeypatch.setattr(worker, "PAGE_ROWS", 200)
        assert sharded.write_neighbors(tmp_path / "table", 1, progress=kill_after_the_first_wave) == 1300
        assert sorted(pandas.read_parquet(tmp_path / "table")["id"]) == list(range(-100, 1200))

    with pytest.raises(Unreachable, match="closed"):
        sharded.count()
    with cluster_of(2, tmp_path) as client:
        sharded = ShardedCollection.open(client, path)
        stored = [record.vector for record in sharded.get(range(-100, 1200))]
        np.testing.assert_array_equal(stored, [*VECTORS[:100], *VECTORS])
        assert sharded.search(VECTORS[700], 1).ids == [700]

        impatient = ShardedCollection.open(client, path, timeout=3)
        (frozen := worker_process(client, 1)).suspend()
        try:
            with pytest.raises(Unreachable, match=r"'1' .* 3 s"):
                impatient.search(VECTORS[0])
        finally:
            frozen.resume()
        assert len(sharded) == 1300

        client.sync(client.cluster.workers[1].close)
        for call in (impatient.count, lambda: ShardedCollection.open(client, path, timeout=3)):
            with pytest.raises(Unreachable, match="'1'"):
                call()
        at_hand = ids_by_shard(range(20), 2)[0]
        assert [record.id for record in sharded.get(at_hand)] == at_hand
    for folder in path.iterdir():
        with pqdb.open(folder, readonly=True) as db:
            assert db.verify() == []
