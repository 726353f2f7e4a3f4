"""`to_arrow`, `to_pandas` and `to_polars`."""

import datetime as dt
import decimal
import random

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import pqdb
from pqdb.formats import fields, kinds
from pqdb.rows.record_pages import ByteStrings
from pqdb.values.metadata import pack_metadata
from tests.tables.conftest import contents

NOON = dt.datetime(2024, 1, 31, 12)
INTS = [
    sign * (2**bits + step)
    for bits in (0, 5, 7, 8, 15, 16, 31, 32, 53)
    for step in (-1, 0, 1)
    for sign in (1, -1)
]
# Each field's type in a table, and values that come back as they are.
FIELDS = {
    "int": (pa.int64(), [*INTS, 2**63 - 1, -(2**63)]),
    "float": (pa.float64(), [0.0, -0.0, 1.5, 1e300, float("inf")]),
    "bool": (pa.bool_(), [True, False]),
    "text": (pa.string(), ["", "é\0", "7", "x" * 32, "y" * 256, "z" * 70_000]),
    "bytes": (pa.binary(), [b"", b"\xff", bytes(300)]),
    "date": (pa.date32(), [dt.date(1, 1, 1), dt.date(2024, 2, 29)]),
    "datetime": (pa.timestamp("us"), [NOON, NOON.replace(microsecond=5), dt.datetime.max]),
    "tags": (pa.list_(pa.string()), [[], ["a", ""], ["b"] * 20]),
    "sizes": (pa.list_(pa.int64()), [[], [38, -400]]),
    "place": (pa.list_(pa.float64()), [[1.5, 2.0]]),
    "a.b": (pa.int64(), [1]),
    "mixed": (pa.json_(), [1, "1", 1.0, True, [1, "a"], NOON, b"x"]),
    "nested": (pa.json_(), [{}, {"a": {"b": None, "c": [{"d": NOON.date()}]}}, {"$date": "soon"}]),
    "rare": (pa.json_(), [decimal.Decimal("1.10"), dt.time(9), dt.timedelta(3), 2**64 - 1, [[1]]]),
    "id": (None, ["own", 3]),
    "vector": (None, [[1, 2]]),
    "metadata": (None, [{"int": "inner"}]),
    "": (None, [1]),
}


def random_rows(count, seed=0):
    draw = random.Random(seed)
    return [
        {
            name: draw.choice(values)
            for name, (_, values) in draw.sample(list(FIELDS.items()), draw.randrange(9))
        }
        for _ in range(count)
    ]


@pytest.fixture
def varied(db, tiny_pages):
    """With rows in blocks, in patches and in the tail, and deleted ones."""
    rows = db.create_collection("varied", 3)
    ids = [*range(-3, 297), *map(str, range(100))]
    rows.insert(ids, np.random.default_rng(0).normal(size=(400, 3)), random_rows(400))
    rows.upsert(ids[::40], np.ones((10, 3)), random_rows(10, 1))
    rows.insert(range(1000, 1300), np.ones((300, 3)))
    rows.delete(ids[5::50])
    rows.upsert([ids[9], "new"], np.ones((2, 3)), [{"int": 1}, {}])
    return rows


def test_each_field_gets_a_column_of_its_type(varied, either_way):
    table = varied.to_arrow()
    table.validate(full=True)
    expected = {name: type for name, (type, _) in FIELDS.items() if type is not None}
    expected |= {"id": pa.json_(), "vector": pa.list_(pa.float32(), 3), "metadata": pa.json_()}
    assert dict(zip(table.column_names, table.schema.types, strict=True)) == expected
    for name in ("int", "text", "datetime", "tags"):
        assert table[name].to_pylist() == [row.metadata.get(name) for row in varied]


@pytest.mark.parametrize("way", ["to_arrow", "to_pandas", "to_polars", "itself", "duckdb"])
def test_a_round_trip_keeps_ids_types_and_missing_fields(varied, db, way, either_way):
    copy = db.create_collection("copy", 3)
    others = {"itself": lambda: varied, "duckdb": lambda: duckdb.from_arrow(varied)}
    assert copy.load((others.get(way) or getattr(varied, way))()) == len(varied)
    assert contents(copy) == contents(varied)


def test_the_kernel_tells_the_kinds_that_python_does():
    zones = [dt.timezone(dt.timedelta(seconds=seconds)) for seconds in (0, -5400, 61, 0.5)]
    values = [value for _, each in FIELDS.values() for value in each]
    values += [None, 2**63, [1, 2.5], [True], [None], [2**60], [0.5] * 70_000]
    values += [NOON.replace(tzinfo=zone, microsecond=part) for zone in zones for part in (0, 1)]
    for value in values:
        split = fields.SplitFields(ByteStrings.of([pack_metadata({"a": 1, "b": value}), b""]), ["b"])
        assert (split.kinds_of("b"), split.rows_with_others()) == ({kinds.kind_of(value)}, [0]), value


def test_the_values_that_come_back_equal_but_not_the_same(db, either_way):
    rows, there = db.create_collection("c", 1), NOON.replace(tzinfo=dt.timezone(dt.timedelta(hours=2)))
    given = [{"price": 9, "at": there, "none": None, "huge": 2**60}, {"price": 0.5, "none": 1, "huge": 0.5}]
    rows.insert([1, 2], [[1], [1]], given)
    first = rows.to_arrow(vectors=False).to_pylist()[0]
    assert first == {"id": 1, "price": 9, "at": there, "none": None, "huge": str(2**60)}
    assert type(first["price"]) is float and first["at"].utcoffset() == dt.timedelta(0)


def test_where_and_fields(shop):
    table = shop.to_arrow(where={"n": {"$lt": 2}}, fields=["kind", "unknown", "n"], vectors=False)
    assert table.to_pydict() == {"id": [0, 1], "kind": ["a", "b"], "unknown": [None, None], "n": [0, 1]}
    assert shop.to_arrow(fields=[]).column_names == ["id", "vector"]
    assert shop.to_pandas(where={"n": -1}).shape == shop.to_polars(where={"n": -1}).shape == (0, 2)
    shop.update_metadata(0, {"size": {"w": 1, "h": 2}})
    assert shop.to_pandas(where={"n": 0}, fields=["size.w", "n"], vectors=False).to_dict("records") == [
        {"id": 0, "n": 0, "size": {"w": 1}}
    ]
    with pytest.raises(pqdb.InvalidInput, match="fields"):
        shop.to_arrow(fields=[1])


def test_fields_past_the_limit_share_a_column(db, monkeypatch, either_way, tiny_pages):
    monkeypatch.setattr("pqdb.formats.arrow_writer.MOST_FIELD_COLUMNS", 20)
    rows = db.create_collection("c", 1)
    rows.insert(range(40), np.ones((40, 1)), [{f"f{n}": n} for n in range(40)])
    table = rows.to_arrow()
    assert table.column_names == ["id", "vector", *(f"f{n}" for n in range(20)), "metadata"]
    copy = db.create_collection("copy", 1)
    copy.load(table)
    assert contents(copy) == contents(rows)


@pytest.mark.parametrize("way", ["to_arrow", "to_pandas", "to_polars"])
def test_named_spaces_with_gaps_and_hashes(db, way):
    spaces = {"image": pqdb.Space(2, keep="float16"), "hash": pqdb.Space(16, metric="hamming")}
    rows, copy = (db.create_collection(name, spaces=spaces) for name in "ab")
    rows.insert([1, 2, 3], {"image": [None, [1, 2], [3, 4]], "hash": [b"\1\0", b"\1\xff", None]})
    assert rows.to_arrow().to_pydict() == {
        "id": [1, 2, 3],
        "vectors.image": [None, [1, 2], [3, 4]],
        "vectors.hash": [[1, 0], [1, 255], None],
    }
    copy.load(getattr(rows, way)())
    assert contents(copy) == contents(rows)


def test_a_collection_without_vectors(db):
    rows, copy = (db.create_collection(name, text="title") for name in "ab")
    rows.insert(["x"], None, [{"title": "Boot", "sizes": [38, 39]}])
    assert rows.to_polars().to_dicts() == [{"id": "x", "title": "Boot", "sizes": [38, 39]}]
    copy.load(rows.to_pandas())
    assert contents(copy) == contents(rows) and copy.search(text="boots").ids == ["x"]


def test_frames_have_their_own_types(shop):
    shop.update_metadata(1, {"big": 2**60 + 1, "sale": True, "tags": ["x"]})
    frame = shop.to_pandas()
    assert (frame["n"].dtype, frame["big"].dtype, frame["sale"].dtype) == (np.int64, "Int64", "boolean")
    assert frame["big"][1] == 2**60 + 1 and frame["big"][0] is pd.NA and frame["tags"][1] == ["x"]
    assert np.stack(frame["vector"]).tolist() == [[1, n] for n in range(100)]
    frame.loc[0, "n"] = 5  # Arrow's own memory would be read-only
    assert shop.to_polars().schema["vector"] == pl.Array(pl.Float32, 2)


def test_expired_rows_are_in_no_table_and_an_export_keeps_the_option(db, either_way):
    rows = db.create_collection("c", 1, expires="until")
    rows.insert(range(400), np.ones((400, 1)), [{"until": 2**40 * (n % 2)} for n in range(400)])
    table = rows.to_arrow()
    assert table["id"].to_pylist() == pa.table(rows)["id"].to_pylist() == list(range(1, 400, 2))
    assert "until" in table.schema.metadata[b"pqdb"].decode()
    copy = db.create_collection("copy", 1, expires="until")
    copy.load(table)
    assert copy.info().expires == "until"


def test_a_table_outlives_its_database(tmp_path):
    with pqdb.open(tmp_path / "db") as db:
        rows = db.create_collection("c", 2)
        rows.insert([f"r{n}" for n in range(500)], np.ones((500, 2)), [{"t": "x"}] * 500)
        table = rows.to_arrow()
    assert table.to_pylist()[-1] == {"id": "r499", "vector": [1, 1], "t": "x"}
