"""pandas, Polars, Arrow and torch objects as ids, vectors, metadata and values in filters."""

import datetime as dt

import numpy as np
import pytest

import pqdb

pd, pl, pa = map(pytest.importorskip, ("pandas", "polars", "pyarrow"))

VECTORS = [[1.0, 0.0], [0.0, 2.0], [3.0, 3.0]]
NOON = dt.datetime(2024, 5, 1, 12)
RECORDS = [
    {
        "n": 2**53 + 1,
        "x": 0.5,
        "name": "é",
        "at": NOON,
        "utc": NOON.replace(tzinfo=dt.UTC),
        "tags": ["a", "b"],
    },
    {"n": None, "x": None, "name": None, "at": None, "utc": None, "tags": None},
    {"n": 3, "x": 2.0, "name": "", "at": NOON, "utc": NOON.replace(tzinfo=dt.UTC), "tags": []},
]
COLUMNS = {
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "pandas nullable": lambda values: pd.Series(values).convert_dtypes(),
    "pandas on arrow": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(values))),
    "polars": pl.Series,
    "arrow": pa.array,
    "arrow chunks": lambda values: pa.chunked_array([pa.array(values)[:1], pa.array(values)[1:]]),
    "arrow scalars": lambda values: list(pa.array(values)),
}


@pytest.fixture
def rows(db):
    return db.create_collection("rows", 2, metric="l2")


@pytest.mark.parametrize("ids", [[5, 0, -2], ["a", "é", "0"]], ids=["int", "str"])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_columns(rows, column, ids):
    metadata = [{"key": id} for id in ids]
    rows.insert(column(ids), column(VECTORS), column(metadata))
    assert rows.get(column(ids)) == list(zip(ids, VECTORS, metadata, strict=True))
    assert rows.search(column(VECTORS[2]), among=column(ids), exclude=column(ids[2:])).ids == [ids[1], ids[0]]
    each = column([ids[:1], ids[1:], ids])
    assert rows.search_many(column(VECTORS), 1, exclude_each=each).ids == [ids[1:2], ids[:1], []]
    assert rows.recommend(column(ids[:2])).ids == ids[2:]
    assert rows.recommend(column(VECTORS[1:]), column(ids[:1])).ids == [ids[2], ids[1]]
    assert rows.count({"key": {"$in": column(ids[1:])}}) == 2
    rows.update_metadata(ids[0], {"all": column(ids)})
    assert rows.get(ids[0]).metadata["all"] == ids
    assert rows.delete(column(ids)) == 3


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_a_gap_in_a_column_names_its_row(rows, column):
    for ids, vectors in [
        (["a", None, "c"], VECTORS),
        ([1, 2, 3], [[1.0, 1.0], None, [1.0, 1.0]]),
        ([1, 2, 3], [[1.0, 1.0], [1.0, None], [1.0, 1.0]]),
        ([1, 2, 3], [[1.0, 1.0], [1.0], [1.0, 1.0]]),
    ]:
        with pytest.raises(pqdb.InvalidInput, match="row 1: "):
            rows.insert(column(ids), column(vectors))
    with pytest.raises(pqdb.InvalidInput, match="query, row 0"):
        rows.search(column([1, None]))
    assert len(rows) == 0


@pytest.mark.parametrize(
    "vectors",
    [
        pd.DataFrame(VECTORS, columns=["detach", "tolist"]),
        pd.DataFrame(VECTORS).convert_dtypes(),
        pl.DataFrame(VECTORS, orient="row"),
        pl.Series(VECTORS, dtype=pl.Array(pl.Float32, 2)),
        pa.array([[9.0, 9.0], *VECTORS], pa.list_(pa.float32(), 2))[1:],
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(VECTORS)),
        pa.table({"x": [1.0, 0, 3], "y": [0.0, 2, 3]}),
    ],
)
def test_matrices(rows, vectors):
    rows.insert(pd.RangeIndex(3), vectors)
    assert [record.vector.tolist() for record in rows] == VECTORS
    assert rows.recommend(vectors) == rows.recommend(VECTORS)


def test_a_bad_cell_in_a_frame_of_vectors_names_its_row(rows):
    for frame in (
        pd.DataFrame({"x": [1, 2, None], "y": 1}, dtype="Int64"),
        pl.DataFrame({"x": [1, 2, None], "y": 1}),
    ):
        with pytest.raises(pqdb.InvalidInput, match="row 2: "):
            rows.insert(range(3), frame)


TABLE = pa.Table.from_pylist(RECORDS)


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.to_batches()[0],
        pl.from_arrow(TABLE),
        TABLE.to_pandas(types_mapper=pd.ArrowDtype),
        TABLE.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get),
    ],
)
def test_a_table_is_metadata_with_none_in_its_gaps(rows, table):
    rows.insert(range(3), VECTORS, table)
    assert repr([record.metadata for record in rows]) == repr(RECORDS)


def test_pandas_scalars_and_odd_frames(rows):
    rows.insert(pd.Categorical(["a", "b", "c"]), VECTORS, pd.DataFrame(index=range(3)))
    rows.update_metadata("a", {"at": pd.Timestamp(NOON), "gaps": [pd.NA, pd.NaT]})
    rows.update_metadata(["b"], pd.DataFrame({"tolist": [1]}))
    assert [record.metadata for record in rows] == [{"at": NOON, "gaps": [None, None]}, {"tolist": 1}, {}]
    assert rows.count({"at": {"$gte": pd.Timestamp("2024-05-01")}}) == 1
    with pytest.raises(pqdb.InvalidInput, match="distinct names"):
        rows.update_metadata(["a"], pd.DataFrame([[1, 2]], columns=["x", "x"]))
    with pytest.raises(pqdb.InvalidInput, match="metadata: cannot read"):
        rows.update_metadata(["a"], pa.table({"at": pa.array([10**12], pa.timestamp("s"))}))


def test_tensors(rows):
    torch = pytest.importorskip("torch")
    ids, plain = torch.tensor([5, 6, 7]), torch.tensor(VECTORS)
    tracked = plain.clone().requires_grad_() * 1
    for vectors in (
        plain,
        tracked,
        list(tracked),
        plain.bfloat16(),
        plain.half(),
        plain.long(),
        plain.T.contiguous().T,
    ):
        rows.upsert(
            ids, vectors, [{"id": id, "vector": vector} for id, vector in zip(ids, vectors, strict=True)]
        )
        assert rows.get(list(ids)) == [
            (i, v, {"id": i, "vector": v}) for i, v in zip([5, 6, 7], VECTORS, strict=True)
        ]
        assert rows.search(vectors[2], exclude=ids[2]).ids == [6, 5]
        assert rows.search_many(vectors, 1, exclude_each=ids[:, None]).ids == [[6], [5], [6]]
        assert rows.recommend(vectors[2:], ids[:1]).ids == [7, 6]
    assert rows.count({"id": {"$in": ids[1:], "$ne": ids[2]}}) == 1
    for unreadable in (plain.to_sparse(), plain.to("meta"), plain.to(torch.complex64)):
        with pytest.raises(pqdb.InvalidInput, match="vectors"):
            rows.upsert(ids, unreadable)
    with pytest.raises(pqdb.InvalidInput, match="ids, row 0"):
        rows.upsert(ids.float(), plain)
