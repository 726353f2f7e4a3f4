"""Pages, facets and duplicates of a sharded collection, against plain Python."""

import itertools
import math
import random

import numpy as np
import pytest

from tests.api.reference import assert_browses_alike, random_metadata


@pytest.mark.filterwarnings("error::pqdb.UnknownFieldWarning")
def test_the_shards_answers_are_merged_exactly(empty):
    rng, rows = random.Random(0), np.random.default_rng(0).normal(size=(1200, 4))
    model = {n if n % 3 else f"row {n}": random_metadata(rng) | {"n": n} for n in range(1200)}
    ids = list(model)
    empty.insert(ids, rows, list(model.values()))
    for _ in range(15):
        assert_browses_alike(empty, model, rng)

    pages = [empty.scan(limit=500, offset=at, fields="n", vectors=False) for at in (0, 500, 1000)]
    found = sorted(itertools.chain(*pages), key=lambda record: record.metadata["n"])
    assert found == [(id, None, {"n": n}) for n, id in enumerate(ids)]
    assert empty.get([1, "none"], fields=["n"], vectors=False) == [(1, None, {"n": 1}), None]
    assert next(empty.scan(order_by="-n")).vector == pytest.approx(rows[-1])

    near = itertools.combinations(range(200), 2)
    true = {frozenset((ids[a], ids[b])) for a, b in near if math.dist(rows[a], rows[b]) <= 1.2}
    for recall in (None, 0.95):
        pairs = [
            pair[:2] for pair in empty.duplicates(max_distance=1.2, where={"n": {"$lt": 200}}, recall=recall)
        ]
        assert len(pairs) == len(true) > 500
        assert set(map(frozenset, pairs)) == true
