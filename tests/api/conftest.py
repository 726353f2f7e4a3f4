import pytest

import pqdb
from pqdb.indexes.ivfpq.search import engine


@pytest.fixture(scope="module")
def module_db(tmp_path_factory):
    """A database that the tests of one module share."""
    with pqdb.open(tmp_path_factory.mktemp("shared"), sync=False) as database:
        yield database
        assert database.verify() == []


@pytest.fixture(params=["numpy", "kernel", "trained"])
def stage(request, monkeypatch):
    """What serves a search: NumPy before any kernel is compiled, the exact kernel, or an index."""
    monkeypatch.setattr(
        engine, "stays_plain", lambda index: request.param == "numpy" and not index.state.model
    )
    return request.param


@pytest.fixture(params=["numpy", "kernels"])
def columns(request, monkeypatch):
    """What evaluates filters and orders."""
    for module in ("view", "leaves", "ordering"):
        monkeypatch.setattr(
            f"pqdb.indexes.columns.{module}.uses_kernels", lambda *_: request.param == "kernels"
        )
