import pytest

import pqdb


@pytest.fixture
def db(tmp_path):
    """An empty database, which must verify when the test is over."""
    path = tmp_path / "test.pqdb"
    with pqdb.open(path) as database:
        yield database
    with pqdb.open(path, readonly=True) as reopened:
        assert reopened.verify() == []
