"""Backing up a sharded collection."""

import numpy as np
import pytest

import pqdb
from pqdb.cluster import ShardedCollection


def test_a_copy_of_the_shards_is_read_while_it_is_updated(client, tmp_path):
    items, path = ShardedCollection.create(client, tmp_path / "items", 4, metric="l2"), tmp_path / "copy"
    items.insert(range(30), np.ones((30, 4)))
    size = items.backup(path)
    copy = ShardedCollection.open(client, path)
    assert len(copy) == 30 and items.backup(path, update=True) == 0
    items.insert(range(30, 40), np.zeros((10, 4)))
    assert 0 < items.backup(path, update=True) < size / 10
    assert sorted(copy.search([0, 0, 0, 0]).ids) == list(range(30, 40))
    with pytest.raises(pqdb.AlreadyExists, match="update=True"):
        items.backup(path)
    with pytest.raises(pqdb.InvalidInput):
        items.backup("relative")
    copy.delete(0)
    with pytest.raises(pqdb.AlreadyExists, match="written to"):
        items.backup(path, update=True)
    copy.close()
    items.close()
