import numpy as np
import pytest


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
