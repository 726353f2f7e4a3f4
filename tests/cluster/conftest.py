import pytest

from pqdb.cluster import ShardedCollection
from tests.cluster.local import cluster_of


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster_of(3, tmp_path_factory.mktemp("dask")) as client:
        yield client


@pytest.fixture
def empty(client, tmp_path):
    return ShardedCollection.create(client, tmp_path / "sharded", 4, metric="l2")
