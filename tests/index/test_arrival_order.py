"""Rows that arrive in order cost what shuffled ones do. The work is counted, not timed."""

import numpy as np
import pytest

from pqdb.indexes.ivfpq.search import products
from pqdb.kernels import loader


@pytest.mark.parametrize("order", ["sorted", "random walk"])
def test_exact_batches_keep_as_few_pairs_as_for_shuffled_rows(db, monkeypatch, order):
    loader.kernel("indexes.ivfpq.kernels.search.search")
    rng = np.random.default_rng(0)
    points = rng.normal(size=(60_000, 4))
    points = points[points[:, 0].argsort()] if order == "sorted" else points.cumsum(axis=0)
    queries, pairs, compare = points[::600].astype(np.float32), [], products.pairs_under

    def counting(*arguments):
        found = compare(*arguments)
        pairs[-1] += len(found[0])
        return found

    monkeypatch.setattr(products, "pairs_under", counting)
    answers = []
    for name, ids in ("in order", np.arange(len(points))), ("shuffled", rng.permutation(len(points))):
        rows = db.create_collection(name, 4, metric="l2", auto_train=False)
        rows.insert(ids, points[ids])
        pairs.append(0)
        answers.append(np.array(rows.search_many(queries, exact=True, threads=1).ids))
    assert np.array_equal(*answers)
    assert 0 < pairs[0] < 4 * pairs[1] < len(queries) * len(points) / 10
