"""`update_metadata` by filter and with `increment`, and the collection's own metadata."""

from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest

import pqdb


@pytest.fixture
def items(db):
    collection = db.create_collection("items", 2)
    collection.insert(range(600), np.ones((600, 2)), [{"shelf": id % 3, "views": id} for id in range(600)])
    return collection


def test_by_filter_by_ids_and_by_both(items):
    assert items.update_metadata(where={"shelf": 1}, metadata={"sale": True}, increment={"views": -1}) == 200
    assert items.update_metadata([0, 1, 4], where={"sale": True}, unset=["sale"]) == 2
    assert items.update_metadata([0, 1], [{"a": 0}, {"a": 1}], where={"shelf": 1}) == 1
    assert items.update_metadata(where={"shelf": 9}, metadata={"a": 9}) == 0
    assert [record.metadata for record in items.get([0, 1, 7])] == [
        {"shelf": 0, "views": 0},
        {"shelf": 1, "views": 0, "a": 1},
        {"shelf": 1, "views": 6, "sale": True},
    ]
    assert items.count({"sale": True}) == 198


def test_increment_counts_from_zero_reaches_into_dicts_and_keeps_decimals_exact(items):
    items.update_metadata(1, {"stats": {"likes": 2}, "price": Decimal("1.10"), "none": None})
    amounts = {"stats.likes": np.int64(1), "stats.new": 0.5, "price": 0.1, "none": 2, "absent": 3}
    assert items.update_metadata([1, 1], increment=amounts) == 1
    expected = {"stats": {"likes": 4, "new": 1.0}, "price": Decimal("1.30"), "none": 4, "absent": 6}
    assert items.get(1).metadata == {"shelf": 1, "views": 1} | expected


def test_increments_from_threads_all_count(items):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: items.update_metadata(0, increment={"views": 1}), range(300)))
    assert items.get(0).metadata["views"] == 300


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metadata": {"a": 1}}, "needs ids or where"),
        ({"where": {}, "metadata": {"a": 1}}, "empty"),
        ({"where": {"shelv": {"$ne": 1}}, "metadata": {"a": 1}}, "closest is 'shelf'; nothing was changed"),
        ({"where": {"shelf": 1}, "metadata": [{"a": 1}]}, "one dict"),
        ({"ids": {"shelf": 1}, "metadata": {"a": 1}}, "where="),
        ({"ids": [0, 5], "increment": {"name": 1}}, "'name' of the row 5"),
        ({"ids": 0, "increment": {"views": True}}, "finite number"),
        ({"ids": 0, "increment": {"views": float("nan")}}, "finite number"),
        ({"ids": 0, "increment": ["views"]}, "dict"),
        ({"ids": [0, 1], "increment": {"views": 2**64 - 1}}, "metadata, row 1"),
    ],
)
def test_bad_updates_change_nothing(items, arguments, message):
    items.update_metadata(5, {"name": "five"})
    before = list(items.scan())
    with pytest.raises(pqdb.InvalidInput, match=message):
        items.update_metadata(**arguments)
    assert list(items.scan()) == before


def test_a_collection_has_metadata_of_its_own(db):
    items = db.create_collection("items", 2, metadata={"model": "first", "dims": [2]})
    items.metadata["model"] = "a copy"
    items.configure(recall=0.9)
    assert db["items"].metadata == {"model": "first", "dims": [2]}
    items.configure(metadata={"model": "second"})
    assert db.create_collection("items", 2, metadata={"model": "first"}, exist_ok=True).metadata == {
        "model": "second"
    }
    assert db.create_collection("plain", 2).metadata == {}
