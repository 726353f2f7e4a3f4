"""`Collection.load`. The readers of files are tested through the command line, in tests/cli."""

import datetime as dt
import logging
import re
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pqdb
from pqdb.formats import options
from pqdb.operations.loading import Load
from tests.tables.conftest import contents

COLUMNS = {"id": ["a", "b"], "vector": [[1.0, 0.0], [0.0, 1.0]], "year": [1979, None]}


@pytest.fixture
def rows(db, monkeypatch):
    monkeypatch.setattr("pqdb.formats.batches.BATCH_ROWS", 4)
    return db.create_collection("c", 2)


def stored(rows):
    return {id: (vector.tolist(), metadata) for id, vector, metadata in rows}


@pytest.mark.parametrize(
    "make",
    [
        pa.table,
        pa.record_batch,
        pl.DataFrame,
        lambda columns: pa.table(columns).to_reader(1),
        lambda columns: pd.DataFrame(columns).astype({"year": "Int64"}),
        lambda columns: pd.DataFrame(columns).astype({"id": "category", "year": "Int64"}).set_index("id"),
        lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        lambda columns: duckdb.from_arrow(pa.table(columns)),
    ],
)
def test_each_kind_of_table(rows, make):
    assert rows.load(make(COLUMNS)) == 2
    assert repr(stored(rows)) == repr({"a": ([1.0, 0.0], {"year": 1979}), "b": ([0.0, 1.0], {})})
    assert rows.load(pa.table(COLUMNS)[:0]) == rows.load(pd.DataFrame()) == 0


def test_a_pandas_frame_as_people_have_them(rows, caplog):
    frame = pd.DataFrame(
        {
            "sku": [10, 11, 12],
            "embedding": [np.array([1, 0], "f2"), (0, 1), "[1, 1]"],
            7: [{"a": np.int32(1)}, float("nan"), "x"],
            "at": pd.to_datetime(["2024-01-31 12:00:00.000000001", None, None]),
        }
    )
    with caplog.at_level(logging.INFO, "pqdb"):
        rows.load(frame[frame["sku"] != 11])
    assert stored(rows).keys() == {0, 2} and "id_column= names another" in caplog.text
    rows.delete([0, 2])
    rows.load(frame.iloc[[2, 0, 1]], id_column="sku")
    assert stored(rows) == {
        10: ([1, 0], {"7": {"a": 1}, "at": dt.datetime(2024, 1, 31, 12)}),
        11: ([0, 1], {}),
        12: ([1, 1], {"7": "x"}),
    }


def test_periods_and_intervals_are_stored_as_insert_stores_them(rows):
    fields = pd.DataFrame(
        {"month": pd.period_range("2024-01", periods=1, freq="M"), "band": pd.cut([1], [0, 2])}
    )
    rows.load(fields, vectors=np.ones((1, 2)))
    assert rows.get(0).metadata == {"month": "2024-01", "band": "(0, 2]"}


def test_vectors_from_a_matrix_or_from_columns(rows, db):
    labels = pd.DataFrame({"id": range(9), "x": 1.0, "y": np.arange(9), "when": "2024-01-31"})
    rows.load(labels, vectors=np.arange(18).reshape(2, 9).T + 1, ignore=["x", "y"], types={"when": "date"})
    assert stored(rows)[8] == ([9, 18], {"when": dt.date(2024, 1, 31)})
    rows.load(labels, vector_column=["x", "y"], upsert=True)
    assert stored(rows)[8] == ([1, 8], {"when": "2024-01-31"})
    with pytest.raises(pqdb.InvalidInput, match="source has 9 rows for the 8 vectors of vectors"):
        rows.load(labels, vectors=np.ones((8, 2)), upsert=True)
    two = db.create_collection("two", spaces={"image": 2, "taste": 1})
    two.load(pl.DataFrame({"id": [1], "p": [[1, 2]], "u": [[3]]}), vector_column={"image": "p", "taste": "u"})
    two.load(np.array([[5]]), space="taste", first_id=1, upsert=True)
    assert contents(two)[1][0] == {"image": [1, 2], "taste": [5]}


def test_a_file_with_advice_in_python(rows, tmp_path):
    (path := tmp_path / "a.csv").write_text('Id,Price,Vector\n1,950,"[1, 0]"\n2,"1,234","[0, 1]"\n')
    with pytest.raises(pqdb.InvalidInput, match=r"a.csv, line 3: .*; pass decimal='\.' or ','"):
        rows.load(path)
    stages = set()
    assert rows.load(str(path), decimal=".", progress=lambda stage, *_: stages.add(stage)) == 2
    assert stored(rows)[2] == ([0, 1], {"price": 1234}) and "importing" in stages
    with pytest.raises(pqdb.AlreadyExists, match="line 2: id: 1 is stored already; pass upsert=True"):
        rows.load(path, decimal=".")


def test_no_advice_is_left_in_the_words_of_the_command_line():
    package = Path(pqdb.__file__).parent
    sources = [*package.glob("formats/*.py"), package / "operations" / "loading.py"]
    text = "".join(path.read_text("utf-8") for path in sources if path.name != "options.py")
    assert "--first-id" in text and re.findall(r"--[a-z].{20}", options.in_python(text)) == []


@pytest.mark.parametrize("has_rows", [False, True])
def test_a_late_fault_stores_nothing(rows, db, has_rows):
    if has_rows:
        rows.insert("old", [1, 1])
    before, frame = stored(rows), pd.DataFrame({"id": range(20), "vector": [[1, 2]] * 19 + [[1, 2, 3]]})

    def breaking():
        yield pa.record_batch({"id": range(9), "vector": [[1, 2]] * 9})
        raise OSError("the pipe broke")

    with pytest.raises(pqdb.InvalidInput, match="source, row 19: the vector has 3 values, not 2"):
        rows.load(frame)
    with pytest.raises(pqdb.InvalidInput, match="the pipe broke"):
        rows.load(pa.RecordBatchReader.from_batches(next(breaking()).schema, breaking()))
    assert (stored(rows), db.collections()) == (before, ["c"])


def test_a_stream_that_would_be_needed_twice_is_not_half_loaded(rows, monkeypatch):
    monkeypatch.setattr(Load, "_note_fields", lambda *_: rows.upsert("other", [1, 1]))
    with pytest.raises(pqdb.Busy, match="load it again"):
        rows.load(pa.table(COLUMNS).to_reader())
    assert stored(rows).keys() == {"other"}


def test_inside_a_transaction_it_commits_with_the_rest(rows, db, shop, tiny_pages):
    with pytest.raises(ZeroDivisionError), db.transaction() as tx:
        tx["c"].load(pa.table(COLUMNS))
        rows.load(np.ones((9, 2)))
        assert len(rows) == 11
        raise ZeroDivisionError
    assert len(rows) == 0
    with db.transaction():
        assert rows.load(shop) == 100
    assert contents(rows) == contents(shop)


def test_a_collection_loads_a_query_of_itself(shop, tiny_pages):
    assert shop.load(duckdb.sql("select id + 100 as id, vector, n from shop")) == 100
    assert len(shop) == 200 and shop.get(199).metadata == {"n": 99}


def test_a_model_embeds_the_rows_and_the_settings_stay(tmp_path):
    with pqdb.open(
        tmp_path / "db", models={"length": lambda texts: [[1, len(each)] for each in texts]}
    ) as db:
        notes = db.create_collection("notes", text="title", model="length", metric="l2", metadata={"a": 1})
        before = notes._definition()
        notes.load(pd.DataFrame({"id": [1], "title": ["abc"]}))
        assert notes.get(1).vector.tolist() == [1, 3] and notes._definition() == before


@pytest.mark.parametrize(
    ("source", "given", "message"),
    [
        ([1, 2], {}, "expected a path, a data frame"),
        (pl.LazyFrame(COLUMNS), {}, "collect"),
        ("missing.csv", {}, "missing.csv cannot be read"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "two columns are called 'a'"),
        (pa.table([[1], [[1, 2]], [3], [4]], names=["id", "vector", "a", "a"]), {}, "two columns are called"),
        (pa.chunked_array([[1]]), {}, "cannot be read as a table"),
        (pd.DataFrame({"id": [1], "vector": [[1, 2]], "x": [object()]}), {}, "row 0: metadata"),
        (pd.DataFrame({"id": [1, None], "vector": [[1, 2]] * 2}, dtype=object), {}, "row 1: id"),
        (pa.table(COLUMNS), {"id_colum": "id"}, "no option 'id_colum'"),
        (pa.table(COLUMNS), {"id_column": "id", "first_id": 1}, "only one of"),
        (pa.table(COLUMNS), {"types": {"year": "year"}}, "must be one of 'text'"),
        (pa.table(COLUMNS), {"encoding": "zip"}, "encoding"),
        (pa.table(COLUMNS), {"format": "xml"}, "format must be one of"),
        (pa.table(COLUMNS), {"upsert": "no"}, "upsert must be True or False"),
    ],
)
def test_bad_input(rows, source, given, message):
    with pytest.raises(pqdb.InvalidInput, match=message):
        rows.load(source, **given)
    assert len(rows) == 0


def test_a_reader_cannot_load(rows, db):
    with pqdb.open(db.path, readonly=True) as reader, pytest.raises(pqdb.ReadOnly):
        reader["c"].load(pa.table(COLUMNS))
    with db.snapshot(), pytest.raises(pqdb.ReadOnly):
        rows.load(pa.table(COLUMNS))
