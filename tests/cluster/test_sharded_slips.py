"""Slips are judged by the rows of all shards together."""

import numpy as np
import pytest

import pqdb

pytestmark = pytest.mark.filterwarnings("error::pqdb.UnknownFieldWarning")


def test_writes_and_reads(empty):
    assert empty.delete(where={"file": "a"}) == 0
    metadata = [{"year": row, "parts": [{"n": row % 2}]} for row in range(30)]
    metadata[7]["rare"] = 1
    empty.insert(range(30), np.ones((30, 4)), metadata)
    assert empty.delete(where={"file": "a"}) == 0
    assert empty.count({"rare": {"$ne": 1}}) == len(list(empty.scan(where={"rare": {"$ne": 1}}))) == 29
    for where, message in [
        ({"yaer": {"$ne": 1}}, "the closest is 'year'"),
        ({"rare": {"$ne": "1"}}, "holds numbers, not strs"),
    ]:
        with pytest.warns(pqdb.UnknownFieldWarning, match=message):
            empty.search(np.ones(4), where=where)
        with pytest.raises(pqdb.InvalidInput, match=message):
            empty.delete(where=where)
        with pytest.raises(pqdb.InvalidInput, match=message):
            empty.update_metadata(where=where, metadata={"year": 0})
    assert empty.delete(where={"rare": {"$ne": 1}, "$id": {"$lt": 10}, "parts.n": 1}) == 4
    empty.delete(7)
    with pytest.raises(pqdb.InvalidInput, match="'rare'"):  # which this client has seen before
        empty.delete(where={"rare": {"$ne": 1}})
    assert len(empty) == 25


def test_a_scan_does_not_go_on_in_another_space(empty):
    empty.add_space("new", 2)
    empty.insert(range(30), {"default": np.ones((30, 4)), "new": np.ones((30, 2))})
    records = empty.scan()
    next(records)
    empty.rename_space("new", "default", replace=True)
    with pytest.raises(pqdb.Busy, match="during the iteration"):
        list(records)
