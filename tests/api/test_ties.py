"""Equal distances come in one order: int ids by value, then str ids by their code points."""

import numpy as np
import pytest

import pqdb

pytestmark = pytest.mark.filterwarnings("ignore::pqdb.UnknownFieldWarning")
RNG = np.random.default_rng(0)
IDS = [[int(n) - 300, f"{n}é", f"{n}\U0001f600", f"{n}\uffff"][n % 4] for n in RNG.permutation(600)]
TWINS = set(RNG.choice(600, 200, replace=False).tolist())
ROWS = np.where(np.isin(range(600), list(TWINS))[:, None], 1, RNG.uniform(-1, 0.9, (600, 8))).astype(
    np.float32
)
ORDER = sorted((IDS[row] for row in TWINS), key=lambda id: (isinstance(id, str), id))


@pytest.mark.parametrize("metric", ["l2", "cosine", "dot"])
def test_a_smaller_k_is_a_prefix_on_every_path(db, stage, metric):
    rows = db.create_collection("rows", 8, metric=metric)
    rows.insert(IDS[:560], ROWS[:560], [{"all": 1}] * 560)
    if stage == "trained":
        rows.train()
    rows.insert(IDS[560:], ROWS[560:], [{"all": 1}] * 40)
    rows.update_metadata(ORDER[::50], {"seen": 1})
    for _ in range(2):
        for k in (1, 3, 10, 50, 150):
            assert rows.search(np.ones(8), k, exact=True).ids == ORDER[:k]
            assert (
                rows.search(np.ones(8), k, exact=True, where={"all": 1}, exclude=ORDER[0]).ids
                == ORDER[1 : k + 1]
            )
            assert rows.search(np.ones(8), k, exact=True, group_by="none", among=IDS).ids == ORDER[:k]
            assert rows.search_many(np.ones((30, 8)), k, exact=True).ids == [ORDER[:k]] * 30
        db.compact()


@pytest.mark.parametrize("ids", [IDS, list(range(600, 0, -1))], ids=["mixed", "ints"])
def test_merged_hits_have_the_order_of_one_collection(db, ids):
    whole, *parts = (db.create_collection(name, 8, metric="l2") for name in "wab")
    whole.insert(ids, ROWS)
    for start, part in enumerate(parts):
        part.insert(ids[start::2], ROWS[start::2])
    queries = np.ones((3, 8))
    merged = pqdb.BatchHits.merge([part.search_many(queries, 20) for part in parts], 20)
    assert merged == whole.search_many(queries, 20)
