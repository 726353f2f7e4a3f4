"""All the options of a page together, against plain Python."""

import numpy as np
import pytest

from pqdb.indexes.text.lookup import NEAR_SHARE
from tests.page import reference


@pytest.mark.parametrize("seed", range(2))
def test_random_pages_agree_with_plain_python(db, seed):
    rng, rows, vectors = np.random.default_rng(seed), {}, {}
    shop = db.create_collection("shop", dim=4, text="title")
    for count in (400, 350, 30, 380, 5):  # several segments, dead rows, a merge and a tail
        reference.write_randomly(shop, rows, vectors, rng, count)
        for _ in range(30):
            reference.check_random_page(shop, rows, vectors, rng, NEAR_SHARE)
    assert db.verify() == []
