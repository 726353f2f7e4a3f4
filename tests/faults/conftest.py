import shutil
import tempfile
from pathlib import Path

import pytest

import pqdb
from tests.faults import support


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "rich.pqdb"
    support.build(path)
    with pqdb.open(path) as db:
        assert len(db["rows"].search(support.VECTORS[0], nprobe=2)) == 10  # children inherit the kernels
    return path


@pytest.fixture(scope="session")
def expected(original):
    with pqdb.open(original, readonly=True) as db:
        return support.contents(db["rows"])


@pytest.fixture
def path(original, tmp_path):
    """A closed copy of the database that `support.build` makes."""
    return shutil.copytree(original, tmp_path / "rich.pqdb")


@pytest.fixture
def rich(path):
    """That copy, open. It must verify when the test is over."""
    with pqdb.open(path, sync=False) as db:
        yield db
    with pqdb.open(path, readonly=True) as db:
        assert db.verify() == []


@pytest.fixture
def public_path(original):
    """A copy in a folder that any user can reach and write to."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o777)
        copy = shutil.copytree(original, Path(folder, "rich.pqdb"))
        for each in (copy, *copy.iterdir()):
            each.chmod(0o755 if each.is_dir() else 0o644)
        yield copy
