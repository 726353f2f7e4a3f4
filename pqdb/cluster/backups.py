"""Backing up every shard, each on its own worker."""

import functools
from collections.abc import Sequence

import pqdb
from pqdb.cluster import worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import Shard


def _back_up_shard(shard: Shard, path: str, update: bool) -> int:
    worker.check(shard)
    with pqdb.open(shard.folder, readonly=True) as db:
        return db.backup(shard.folder_under(path), update=update)


def back_up(dispatcher: Dispatcher, shards: Sequence[Shard], path: str, update: bool) -> int:
    """Returns the bytes that all of them sent."""
    calls = [(shard.worker, functools.partial(_back_up_shard, shard, path, update)) for shard in shards]
    return sum(dispatcher.on_workers(calls))
