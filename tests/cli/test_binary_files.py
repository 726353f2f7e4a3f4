import datetime
import decimal
import struct
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.usefixtures("tiny_batches")
VECTORS = np.arange(1, 22).reshape(7, 3)
NUMBERED = {n: (vector, {}) for n, vector in enumerate(VECTORS.tolist())}
WORDS = list("abcdefé")


def vecs(code):
    return b"".join(struct.pack(f"<i3{code}", 3, *row) for row in VECTORS.tolist())


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "f2", "u1"])
@pytest.mark.parametrize("order", "CF")
def test_npy(dtype, order, sh):
    np.save("a.npy", VECTORS.astype(dtype, order))
    assert sh.load("a.npy", None) == NUMBERED


def test_fvecs_and_bvecs(sh):
    assert sh.load("a.fvecs", vecs("f")) == sh.load("a.bvecs", vecs("B")) == NUMBERED
    assert "row 6: the file ends" in sh.refusal("a.fvecs", vecs("f")[:-1])
    assert "row 7: expected a length of 3, got 4" in sh.refusal(
        "a.bvecs", vecs("B") + struct.pack("<i4B", *[4] * 5)
    )
    assert "row 0: expected a length of 1 to" in sh.refusal("a.fvecs", b"id,vector\n")


def test_npz(sh):
    np.savez_compressed("a.npz", ids=WORDS, x=VECTORS, label=np.arange(7) % 2, note=1)
    assert sh.load("a.npz", None) == {WORDS[n]: (row, {"label": n % 2}) for n, (row, _) in NUMBERED.items()}
    np.savez("a.npz", x=-VECTORS, y=VECTORS)
    assert "('x', 'y') with --vector-column" in sh.refusal("a.npz", None)
    assert sh.load("a.npz", None, "--vector-column y") == NUMBERED
    np.savez("a.npz", x=VECTORS, ids=[1, 2])
    assert "one id for each of 7 rows" in sh.refusal("a.npz", None)


def test_an_ann_benchmarks_file_gives_rows_metric_and_queries(sh):
    with h5py.File("a.hdf5", "w") as file:
        file.attrs["distance"] = "euclidean"
        file.update(train=VECTORS, test=VECTORS[:2], neighbors=np.zeros((2, 5)), distances=np.zeros((2, 5)))
    assert sh.load("a.hdf5", None) == NUMBERED
    assert sh.json("info db c")["metric"] == "l2"
    assert sh.json("eval db c --queries a.hdf5")["queries"] == 2
    assert sh.json("import db d a.hdf5 --metric dot")["metric"] == "dot"


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, "a"]], object), "pickled objects"),
        (np.ones((2, 2, 2)), "got shape (2, 2, 2)"),
        (np.ones(5), "got shape (5,)"),
        (np.ones((0, 3)), "no rows"),
        (np.ones((2, 2), complex), "expected numbers"),
        (np.where(VECTORS == 14, np.nan, VECTORS), "a.npy, row 4: vector: value 1 is nan"),
    ],
)
def test_arrays_that_are_not_vectors(array, message, sh):
    np.save("a.npy", array)
    assert message in sh.refusal("a.npy", None)


@pytest.mark.parametrize("suffix", ["npy", "npz", "hdf5", "parquet"])
def test_cut_and_foreign_files(suffix, sh, small):
    sh("delete db c 007 '\"7\"'")
    sh(f"export db c a.{suffix}")
    for content in (Path(f"a.{suffix}").read_bytes()[:-9], b"id,vector\n1,[1]\n"):
        assert f"cannot be read as {suffix}" in sh.refusal(f"a.{suffix}", content)


@pytest.mark.parametrize(("module", "suffix"), [("h5py", "hdf5"), ("pyarrow", "parquet")])
def test_a_missing_extra_is_explained(module, suffix, sh, small, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {module}" in sh.refusal(f"a.{suffix}", "x")
    assert f"{suffix} extra" in sh.error(f"export db c b.{suffix}")


def test_parquet_as_pandas_polars_and_arrow_write_it(sh):
    named = {WORDS[n]: row for n, row in NUMBERED.items()}
    pd.DataFrame({"embedding": list(VECTORS / 1)}, index=WORDS).to_parquet("a.parquet")
    assert sh.load("a.parquet", None) == named
    pd.DataFrame(VECTORS, columns=["d0", "d1", "d2"]).to_parquet("a.parquet")
    assert sh.load("a.parquet", None) == NUMBERED
    pl.DataFrame({"ID": WORDS, "features": VECTORS}).write_parquet("a.parquet")
    assert sh.load("a.parquet", None) == named
    for column in (pa.FixedShapeTensorArray.from_numpy_ndarray(VECTORS), list(map(str, VECTORS))):
        pq.write_table(pa.table({"id": pa.array(WORDS).dictionary_encode(), "vector": column}), "a.parquet")
        assert sh.load("a.parquet", None) == named


def test_parquet_types_that_metadata_lacks(sh):
    columns = {
        "id": [decimal.Decimal(2**53 + 1)],
        "vector": [[1.0]],
        "price": [decimal.Decimal("1.50")],
        "at": pa.array([1_000_001_001], pa.timestamp("ns")),
        "opens": [datetime.time(9)],
        "tags": pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
        "gone": pa.array([None], pa.int8()),
        "metadata": [{"inner": 1}],
    }
    pq.write_table(pa.table(columns), "a.parquet")
    fields = {"price": 1.5, "at": datetime.datetime(1970, 1, 1, 0, 0, 1, 1), "opens": "09:00:00"}
    assert sh.load("a.parquet", None) == {2**53 + 1: ([1], fields | {"tags": {"a": 1}, "inner": 1})}


@pytest.mark.parametrize(
    ("id", "vector", "message"),
    [
        (4, None, "is null"),
        (4, [1], "has 1 values"),
        (4, [1, None], "value 1 is nan"),
        (None, [1, 2], "an id is"),
    ],
)
def test_a_bad_parquet_row_is_named(id, vector, message, sh):
    pq.write_table(pa.table({"id": [0, 1, 2, 3, id], "vector": [[1, 2]] * 4 + [vector]}), "a.parquet")
    refusal = sh.refusal("a.parquet", None)
    assert refusal.startswith("a.parquet, row 4: ") and message in refusal


def test_vectors_from_a_second_file(sh):
    np.save("v.npy", VECTORS)
    named = {WORDS[n]: row for n, row in NUMBERED.items()}
    table = "id,n\n" + "".join(f"{word},{n}\n" for n, word in enumerate(WORDS))
    assert sh.load("a.csv", table, "--vectors v.npy") == {
        WORDS[n]: (row, {"n": n}) for n, (row, _) in NUMBERED.items()
    }
    assert sh.load("a.txt", "\n".join(WORDS), "--vectors v.npy") == named
    np.save("ids.npy", WORDS)
    assert sh.load("ids.npy", None, "--vectors v.npy") == named
    assert "a.csv has 8 rows for the 7 vectors of v.npy" in sh.refusal(
        "a.csv", table + "z,1\n", "--vectors v.npy"
    )
    assert "--no-header" in sh.refusal("a.csv", "\n".join(WORDS), "--vectors v.npy")
    assert sh.load("a.csv", None, "--vectors v.npy --no-header") == named
    np.savez("v.npz", ids=WORDS[::-1], vectors=VECTORS)
    assert "must be in the same order" in sh.refusal("a.csv", table, "--vectors v.npz")
    np.save("v.npy", np.where(VECTORS == 14, np.inf, VECTORS))
    assert sh.refusal("a.csv", table, "--vectors v.npy").startswith("v.npy, row 4: vector")
