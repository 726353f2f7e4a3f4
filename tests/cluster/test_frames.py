"""Frames keep their types on the way to the shards, and tables their privacy on the way out."""

import datetime as dt
import uuid
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import pqdb
from pqdb.cli import main

FIELDS = {
    "name": "ada",
    "tags": ["a", "b"],
    "flag": True,
    "day": dt.date(2024, 2, 29),
    "clock": dt.time(9, 30),
    "fee": Decimal("1.50"),
    "raw": b"raw",
    "place": {"floor": 1},
}
ROWS = [(1, [1, 2, 3, 4], FIELDS), ("b", [5, 6, 7, 8], {}), (3, [0, 0, 0, 1], {"name": "cy", "flag": False})]
TABLE = pd.DataFrame([{"id": id, "vector": vector, **fields} for id, vector, fields in ROWS])
FRAMES = {
    "from_pandas": lambda: dd.from_pandas(TABLE, npartitions=3),
    "indexed": lambda: dd.from_pandas(TABLE.set_index("id"), npartitions=2, sort=False),
    "from_delayed": lambda: dd.from_delayed([dask.delayed(TABLE)]),
    "from_map": lambda: dd.from_map(lambda row: TABLE.iloc[row : row + 1], range(3)),
    "concat": lambda: dd.concat([dd.from_pandas(part, npartitions=1) for part in (TABLE[:1], TABLE[1:])]),
    "computed": lambda: dd.from_pandas(TABLE, npartitions=2).assign(name=lambda df: df["name"].str.lower()),
}


@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_columns_of_objects_stay_what_they_are(empty, make):
    assert empty.load(make()) == 3
    assert empty.get([1, "b", 3]) == ROWS
    assert (empty.count({"flag": True}), empty.count({"tags": "b", "day": {"$gt": dt.date.min}})) == (1, 1)


@pytest.mark.parametrize("name", ["from_pandas", "from_delayed", "from_map"])
def test_a_filter_keeps_the_rows_that_dask_keeps(empty, name):
    frame = FRAMES[name]()
    frame = frame[frame["name"] != "cy"]
    assert empty.load(frame) == len(frame.compute()) < 3


def test_bools_with_gaps_in_a_csv(empty, tmp_path):
    (tmp_path / "rows.csv").write_text("id,w,x,y,z,flag\n1,1,2,3,4,True\n2,5,6,7,8,\n")
    empty.load(dd.read_csv(tmp_path / "rows.csv"), vector_column=list("wxyz"))
    assert empty.get([1, 2]) == [(1, [1, 2, 3, 4], {"flag": True}), (2, [5, 6, 7, 8], {})]


def test_vectors_that_are_text_already_are_refused(empty):
    with pytest.raises(pqdb.InvalidInput, match="convert-string"):
        empty.load(dd.from_pandas(TABLE, npartitions=1).persist())


@pytest.mark.parametrize("filesystem", ["fsspec", "arrow"])
@pytest.mark.parametrize("vector_type", [pa.list_(pa.float64()), pa.list_(pa.float32(), 4)], ids=str)
def test_parquet_loads_as_it_imports(empty, tmp_path, filesystem, vector_type):
    ids = [uuid.UUID(int=1), uuid.UUID(int=2)]
    fields = FIELDS | {
        "big": 2**53 + 1,
        "counts": [1, None],
        "at": dt.datetime(2024, 1, 1, tzinfo=dt.UTC),
        "gap": dt.timedelta(1),
    }
    columns = {name: [value, None] for name, value in fields.items()} | {
        "id": pa.array([id.bytes for id in ids], pa.uuid()),
        "vector": pa.array(np.eye(4)[:2].tolist(), vector_type),
        "pairs": pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int64())),
        "kind": pa.array(["x", None]).dictionary_encode(),
    }
    file, local = str(tmp_path / "table" / "rows.parquet"), str(tmp_path / "local")
    (folder := tmp_path / "table").mkdir()  # under Wine, Dask's "arrow" fails on a file's own path
    pq.write_table(pa.table(columns), file)
    assert CliRunner().invoke(main, ["import", local, "c", file]).exit_code == 0
    assert empty.load(dd.read_parquet(str(folder), filesystem=filesystem)) == 2
    with pqdb.open(local) as db:
        assert repr(empty.get(ids)) == repr(db["c"].get(ids))
    assert empty.count({"big": 2**53 + 1, "pairs.k": 1}) == 1


@pytest.mark.needs("permission bits")
def test_a_table_is_no_more_readable_than_the_shards(empty, tmp_path):
    empty.insert(range(12), np.arange(48).reshape(12, 4))
    next((tmp_path / "sharded").glob("*/data.mdb")).chmod(0o600)
    assert empty.write_neighbors(tmp_path / "table", 1) == 12
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "table").glob("part-*")} == {0o600}
