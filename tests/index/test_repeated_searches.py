"""A plain search that is repeated on one commit skips the transaction, and must never show it."""

import math

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.search.audit import audit_of
from pqdb.store.environment import Environment
from tests import oracle
from tests.index.support import on_index

ROWS = oracle.clustered(2001, 24)
QUERY = ROWS[-1]


@pytest.fixture
def collection(db, monkeypatch):
    """One that has just answered without a transaction, and would go on doing so."""
    collection = db.create_collection("c", 24)
    collection.insert(range(2000), ROWS[:2000])
    collection.train()
    expected = collection.search(QUERY)
    on_index(collection, lambda _, index: audit_of(index)).next_at = math.inf
    collection._connection.environment.prefetch.next_look = math.inf
    with monkeypatch.context() as patched:
        patched.setattr(Environment, "read", None)
        assert collection.search(QUERY) == expected
    return collection


def test_it_sees_a_write(collection):
    collection.insert("new", QUERY)
    assert collection.search(QUERY).ids[0] == "new"


def test_it_sees_its_own_transaction_and_not_one_that_was_undone(db, collection):
    before = collection.search(QUERY)
    with pytest.raises(ZeroDivisionError), db.transaction():
        collection.delete(before.ids[0])
        assert collection.search(QUERY).ids[0] == before.ids[1]
        raise ZeroDivisionError
    assert collection.search(QUERY) == before


def test_it_sees_a_renaming(db, collection):
    db.rename_collection("c", "d")
    with pytest.raises(pqdb.NotFound):
        collection.search(QUERY)


@pytest.mark.parametrize(
    "query",
    [QUERY.astype(float), QUERY.astype(">f4"), QUERY[None], QUERY.repeat(2)[::2], QUERY.astype(object)],
)
def test_any_array_gives_the_same_hits_and_cursor(collection, query):
    found, expected = collection.search(query), collection.search(QUERY.tolist())
    assert (found, found.cursor) == (expected, expected.cursor)


@pytest.mark.parametrize("query", [QUERY[1:], QUERY * np.nan, QUERY * 0, np.zeros(24, "M8[s]")])
def test_a_bad_query_is_refused_and_spoils_nothing(collection, query):
    before = collection.search(QUERY)
    with pytest.raises(pqdb.InvalidInput):
        collection.search(query)
    assert collection.search(QUERY) == before
