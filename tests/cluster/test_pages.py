"""The results page on shards, against plain Python."""

import numpy as np

from pqdb.cluster import ShardedCollection
from pqdb.indexes.text.lookup import NEAR_SHARE
from tests.page import reference


def test_random_pages_agree_with_plain_python(client, tmp_path):
    rng, rows, vectors = np.random.default_rng(7), {}, {}
    shop = ShardedCollection.create(client, tmp_path / "shop", 4, text="title", shards=3)
    for count in (400, 60):
        reference.write_randomly(shop, rows, vectors, rng, count)
        for _ in range(12):
            reference.check_random_page(shop, rows, vectors, rng, NEAR_SHARE)
    for facet in ({"field": "price", "ranges": [20, 50]}, {"field": "sizes", "stats": True}):
        assert shop.facets(**facet) == reference.facet_of(rows.values(), facet)
    ids = list(rows)[:9]
    shop.update_metadata(ids, increment={"views": range(9)})
    assert [row.metadata["views"] for row in shop.get(ids)] == list(range(9))
