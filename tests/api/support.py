"""Checks that the API's tests share."""

import numpy as np

import pqdb
from tests import oracle

METRICS = ["l2", "cosine", "dot"]
WHOLE_INDEX = {"nprobe": 10**6, "candidates": 10**6}  # goes through the index, and yet can miss nothing


def filled(db, rows, metadata=None, *, stage="kernel", name="rows", metric="l2", **options):
    """A collection whose ids are the row numbers."""
    collection = db.create_collection(name, np.shape(rows)[1], metric=metric, **options)
    collection.insert(range(len(rows)), rows, metadata)
    if stage == "trained":
        collection.train()
    return collection


def deleted(collection, where, ids):
    """Delete by a random filter. If an operand's type is in no row, which is refused, by its ids instead."""
    try:
        return collection.delete(where=where)
    except pqdb.InvalidInput as error:
        assert "nothing was deleted" in str(error)
        return collection.delete(list(ids))


def routes(collection):
    """The search options under which a collection must give exact answers."""
    return [{"exact": True}, WHOLE_INDEX] if collection.info().trained else [{}, {"exact": True}]


def assert_exact(hits, metric, rows, query, k, allowed=None):
    """The hits are the k nearest of the allowed row numbers, with ties in any order."""
    truth = oracle.distances(metric, rows, query)
    allowed = np.arange(len(rows)) if allowed is None else np.array(sorted(allowed), int)
    assert len(hits) == len(set(hits.ids)) == min(k, len(allowed))
    assert set(hits.ids) <= set(allowed.tolist())
    sizes = np.abs(np.asarray(rows, np.float64)[hits.ids]) @ np.abs(np.asarray(query, np.float64))
    rounding = {"l2": 0, "cosine": 1e-13, "dot": 1e-13 * sizes.max(initial=0)}[metric]
    np.testing.assert_allclose(hits.distances, truth[hits.ids], rtol=1e-11, atol=rounding)
    np.testing.assert_allclose(hits.distances, np.sort(truth[allowed])[:k], rtol=1e-11, atol=rounding)
