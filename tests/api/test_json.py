"""Results as JSON, directly and through FastAPI."""

import datetime as dt
import json
import math
import pickle
from decimal import Decimal

import pandas
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

import pqdb

ODD = {"n": [math.nan, -math.inf], "raw": b"\xff", "on": dt.date(2026, 1, 2), "cost": Decimal("1.10")}
ODD_AS_JSON = {"n": [None, None], "raw": "/w==", "on": "2026-01-02", "cost": "1.10"}


@pytest.fixture
def rows(db):
    rows = db.create_collection("rows", spaces={"default": 2, "other": 1}, text="body")
    vectors = {"default": [[1, 0], None], "other": [None, [2]]}
    rows.insert([1, "bare"], vectors, [ODD, {"body": "zebra"}])
    return rows


def test_a_hit_without_a_vector_has_no_distance_in_its_dict(rows):
    hits = rows.search([0, 1], text="zebra", fields=["body"])
    assert hits[0].distance == math.inf
    assert [each["distance"] for each in json.loads(json.dumps(hits.to_dicts(), allow_nan=False))] == [
        None,
        1,
    ]


@pytest.mark.parametrize("is_annotated", [False, True])
def test_results_can_be_returned_from_fastapi(rows, is_annotated):
    def returned(value, kind):
        app = FastAPI()
        app.get("/", response_model=kind if is_annotated else None)(lambda: value)
        assert app.openapi()["paths"]
        return TestClient(app).get("/").json()

    hits = rows.search([0, 1], text="zebra")
    bare = {"id": "bare", "distance": None, "score": hits[0].score, "metadata": {"body": "zebra"}}
    odd = {"id": 1, "distance": 1, "score": 0, "metadata": ODD_AS_JSON, "parts": {"default": 0, "text": 0}}
    odd |= {"score": hits[1].score, "parts": hits[1].parts}
    both = [bare | {"parts": hits[0].parts}, odd]
    assert returned(hits, pqdb.Hits) == {"hits": both, "cursor": None}
    assert returned(hits[:1], pqdb.Hits)["cursor"] == hits[:1].cursor is not None
    assert returned(hits[0], pqdb.Hit) == both[0] and returned(list(hits), list[pqdb.Hit]) == both
    assert returned({"best": hits[1]}, dict) == {"best": odd}
    assert returned(rows.search_many([[0, 1]], text="zebra"), pqdb.BatchHits) == {"hits": [both]}
    assert returned(rows.get(1), pqdb.Record) == {"id": 1, "vector": [1, 0], "metadata": ODD_AS_JSON}
    assert returned(rows.get("bare"), pqdb.Record)["vectors"] == {"other": [2]}


def test_hits_and_records_behave_as_named_tuples(rows):
    hit, record = rows.search([1, 0], fields=[])[0], rows.get("bare")
    id, distance, score, metadata = hit
    assert hit == (id, distance, score, metadata) == (1, 0, 1, {}) and hit[:2] == (1, 0) and hit[-1] == {}
    assert hit._replace(id=2) == pqdb.Hit(2, 0, 1, {}) != hit and min(hit._replace(id=2), hit) is hit
    assert list(pandas.DataFrame([hit])) == list(hit._asdict()) == ["id", "distance", "score", "metadata"]
    assert pickle.loads(pickle.dumps(record)) == record == ("bare", None, {"body": "zebra"})
    assert record != pqdb.Record("bare", None, {"body": "zebra"})
