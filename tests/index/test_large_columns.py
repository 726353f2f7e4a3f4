import random

import numpy as np
import pytest

from pqdb.indexes.columns.conditions import Untested
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.view import KERNELS, ColumnsView
from pqdb.indexes.ivfpq.search import engine
from pqdb.indexes.ivfpq.search.plan import Plan
from pqdb.kernels import loader
from pqdb.query import scope
from pqdb.rows import packed
from pqdb.values import filters
from tests import oracle
from tests.api.reference import matches, random_filter, random_metadata
from tests.api.support import filled
from tests.index.support import on_index


@pytest.mark.parametrize("distinct", [3, 255, 256, 5000, 70_000])
def test_ranges_over_ordered_columns_equal_numpy(db, distinct):
    rng, count = np.random.default_rng(distinct), max(14_000, distinct + 9000)
    values, has_field = rng.permutation(count) % distinct, rng.random(count) < 0.97
    collection = db.create_collection("c", 1, metric="l2", auto_train=False)
    metadata = [{"v": value} if has else {} for value, has in zip(values.tolist(), has_field, strict=True)]
    collection.insert(range(count), np.zeros((count, 1)), metadata)
    lows = rng.integers(-1, distinct + 1, 40)
    for low, high in zip(
        lows, lows + rng.geometric(1 / rng.choice([1, distinct / 99 + 1, distinct], 40)), strict=True
    ):
        inside = has_field & (low <= values) & (values < high)
        where = {"v": {"$gte": low, "$lt": high}}
        assert collection.count({"$not": where}) == count - inside.sum()
        assert collection.count(where) == inside.sum()
        found = collection.search([0], 300, where=where, among=range(300)).ids
        assert sorted(found) == np.flatnonzero(inside[:300]).tolist()


def test_linked_tests_admit_exactly_the_rows_that_meet_a_filter(db):
    rng, rows = random.Random(0), oracle.clustered(901, 8)
    model = {id: random_metadata(rng) for id in range(900)}
    collection = filled(db, rows[:900], list(model.values()), stage="trained", auto_train=False)
    for size in 300, 40:  # a run of scattered slots, and then the tail
        replaced = {id: random_metadata(rng) for id in rng.sample(sorted(model), size)}
        collection.upsert(list(replaced), rows[list(replaced)], replaced.values())
        collection.delete(gone := rng.sample(sorted(model), 20))
        model = {id: metadata for id, metadata in (model | replaced).items() if id not in gone}
    for name in KERNELS.values():
        loader.kernel(name)

    def compare(txn, index):
        everything, linked = Plan(900, cells=999, candidates=900, pool_size=1900, most_candidates=1900), 0
        listed = everything._replace(by_slot=True, cells=0)
        context = Context(txn, index.view, ColumnsView(txn, index.view))
        for where in (random_filter(rng) for _ in range(300)):
            if (met := scope.condition(context, filters.parse(where))).is_linkable:
                expected = [id for id in sorted(model) if matches(model[id], where)]
                for plan, is_sieved in (everything, True), (everything, False), (listed, True):
                    (hits,) = engine.search(txn, index, rows[900:], plan, Untested(met, is_sieved))
                    assert sorted(packed.ids(hits)) == expected
                linked += 1
        assert linked > 150

    on_index(collection, compare)
