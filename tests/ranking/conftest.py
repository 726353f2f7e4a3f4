import pytest

import pqdb
from pqdb.query.score import engine
from tests.ranking.reference import Shop


@pytest.fixture(scope="package")
def shop(tmp_path_factory):
    """Not to be written to."""
    with pqdb.open(tmp_path_factory.mktemp("shop"), sync=False) as db:
        shop = Shop(db, 800)
        shop.churn()
        yield shop


@pytest.fixture(params=["numpy", "kernel"])
def scorer(request, monkeypatch):
    monkeypatch.setattr(engine, "stays_plain", lambda *_: request.param == "numpy")
