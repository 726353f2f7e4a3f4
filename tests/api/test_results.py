"""Hits as sequences, and merging them."""

import pickle

import numpy as np
import pytest

import pqdb
from pqdb import BatchHits, Evaluation, Hit, Hits
from tests import oracle

FOUND = [Hit(0, 0.25, 0.75, {"a": 1}), Hit("0", 0.5, 0.5, {}), Hit(-3, 1.5, -0.5, {})]


def test_hits_are_a_sequence():
    hits = Hits.from_hits(FOUND, "cosine")
    assert list(hits) == FOUND and hits[-1] == FOUND[2] and FOUND[1] in hits
    assert (hits.ids, hits.distances.tolist(), hits.scores.tolist()) == (
        [0, "0", -3],
        [0.25, 0.5, 1.5],
        [0.75, 0.5, -0.5],
    )
    for part in (slice(1, None), slice(None, None, -2), slice(0)):
        assert isinstance(hits[part], Hits) and hits[part] == FOUND[part]
    assert pickle.loads(pickle.dumps(hits)) == hits != hits[:2]
    assert not Hits.from_hits([], "l2") and repr(FOUND[0]) in repr(hits)
    with pytest.raises(IndexError):
        hits[3]


@pytest.mark.parametrize(("id_of", "metadata"), [(int, {}), (str, {"a": 1})])
@pytest.mark.parametrize("k", [5, 40])
def test_merging_parts_equals_searching_the_whole(db, id_of, metadata, k):
    rows, queries = np.split(oracle.clustered(64, 4), [60])
    batches = []
    for name, numbers in [("whole", range(60)), ("even", range(0, 60, 2)), ("odd", range(1, 60, 2))]:
        collection = db.create_collection(name, 4, metric="dot")
        collection.insert(map(id_of, numbers), rows[numbers], [metadata] * len(numbers))
        batches.append(collection.search_many(queries, k))
    whole, *parts = batches
    merged = BatchHits.merge(parts, k)
    assert merged == whole == pickle.loads(pickle.dumps(whole)) != parts[0]
    assert Hits.merge([part[2] for part in parts], k) == whole[2] == merged[1:][1]
    np.testing.assert_array_equal(merged.scores, [hits.scores for hits in whole])


def test_evaluation_counts_ties_as_right():
    def hits(**distances):
        return Hits.from_hits([Hit(id, d, -d, {}) for id, d in distances.items()], "l2")

    result = Evaluation.of(
        [hits(a=1, c=2), hits(a=1, d=3), hits()], [hits(a=1, b=2)] * 2 + [hits()], 0.006, 2
    )
    assert (result.recall, result.latency_ms) == pytest.approx((2.5 / 3, 2))


def test_what_cannot_be_merged(db):
    batch = db.create_collection("rows", 1).search_many([[1], [2]])
    for call, message in [
        (lambda: Hits.merge([], 1), "at least one part"),
        (lambda: Hits.merge([batch[0], Hits.from_hits([], "l2")], 1), "same metric"),
        (lambda: Hits.merge([batch[0]], -1), "k must be"),
        (lambda: BatchHits.merge([batch, batch[:1]], 1), "same queries"),
        (lambda: Hits.from_hits(FOUND, "cos"), "metric must be"),
        (lambda: Evaluation.of([], [], 0, 1), "same queries"),
    ]:
        with pytest.raises(pqdb.InvalidInput, match=message):
            call()
