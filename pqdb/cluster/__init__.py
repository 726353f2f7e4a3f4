"""Collections spread over the disks of Dask workers. See docs/guide/cluster.md."""

try:
    import distributed  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [cluster] extra", name=error.name) from error

from pqdb.cluster.collection import ShardedCollection
from pqdb.cluster.dispatch import Unreachable

__all__ = ["ShardedCollection", "Unreachable"]
