import pytest

from pqdb.kernels.fallback import Fallback


@pytest.fixture(params=["kernels", "python"])
def either_way(request, monkeypatch):
    """A small collection is read without kernels until they are compiled."""
    monkeypatch.setattr(Fallback, "applies", lambda self, rows: request.param == "python")


@pytest.fixture
def tiny_pages(monkeypatch):
    monkeypatch.setattr("pqdb.query.paging._PAGE_ROWS", 16)


@pytest.fixture
def shop(db):
    items = db.create_collection("items", 2, auto_train=False)
    items.insert(
        range(100), [[1, n] for n in range(100)], [{"n": n, "kind": "ab"[n % 2]} for n in range(100)]
    )
    return items


def contents(collection):
    """By its repr, metadata differs also where only a type does."""
    return {
        row.id: (
            {name: each.tolist() for name, each in row.vectors.items()},
            repr(sorted(row.metadata.items())),
        )
        for row in collection
    }
