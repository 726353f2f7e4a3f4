"""Expiry on shards."""

import time

import numpy as np

from pqdb.cluster import ShardedCollection


def test_rows_expire_on_every_shard(client, tmp_path):
    rows = ShardedCollection.create(client, tmp_path / "sharded", 2, metric="l2", expires="until")
    now = time.time()
    metadata = [
        {"until": now + (3600 if id % 2 else -1), "other": now - id % 3 * 1e6 + 1e5} for id in range(60)
    ]
    rows.insert(range(60), np.arange(120).reshape(60, 2), metadata)
    assert (len(rows), rows.info().expires, rows.search([0, 0], 3).ids) == (30, "until", [1, 3, 5])
    rows.insert(0, [0, 0])
    rows.configure(expires="other")
    assert sorted(each.id for each in rows.scan()) == [0, *range(3, 60, 6)]
