"""Files as other programs write them: each gives its rows, or a refusal that names the cause."""

import datetime
import gzip
import json
import os
import struct
from decimal import Decimal
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

from tests.cli.conftest import tiny_reads

pytestmark = pytest.mark.usefixtures("tiny_batches")
VECTORS = np.arange(1, 15).reshape(7, 2)
NUMBERED = {n: (vector, {}) for n, vector in enumerate(VECTORS.tolist())}
ROWS = {"a": ([1, 2.5], {"text": "one", "y": 1}), "7": ([3, 4], {"text": "two"})}


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
@pytest.mark.parametrize("count", [1, 4])
def test_a_text_that_starts_with_a_quote(name, count, sh):
    text = "".join(f'{id}\t"Hello" she said\t1.5,2.5,3.5,4.5,5.5\tnews\n' for id in "abcd"[:count])
    row = [1.5, 2.5, 3.5, 4.5, 5.5], {"2": '"Hello" she said', "4": "news"}
    assert sh.load(name, text) == dict.fromkeys("abcd"[:count], row)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("a|1.5,2.5,3.5|news\n", {"a": ([1.5, 2.5, 3.5], {"3": "news"})}),
        ("a,x|y,1.5,2.5\n", {"a": ([1.5, 2.5], {"2": "x|y"})}),
        ("9\t2001\t1 2 3\n", {9: ([1, 2, 3], {"2": 2001})}),
        ('id,at,v0,v1\n9,"48.5,2.5",1,2\n', {9: ([1, 2], {"at": "48.5,2.5"})}),
        ('id,features\n9,"1.5,2.5"\n', {9: ([1.5, 2.5], {})}),
        (
            "a,x,0.5,1.5,\nb,x,1,2,y\n",
            {"a": ([0.5, 1.5], {"2": "x"}), "b": ([1, 2], {"2": "x", "5": "y"})},
        ),
        ('a\t"x\t[1]\ty"\nb\t\t[2]\t\n', {"a": ([1], {"2": '"x', "4": 'y"'}), "b": ([2], {})}),
        ('id,t,vector\n1,"a"" \nb",[1]\n', {1: ([1], {"t": 'a" \nb'})}),
        ('"id"\t"t"\t"v"\n---\t---\t---\n""\t""\t""\n1\t"a"\t[1]\n', {1: ([1], {"t": "a"})}),
        ("a,,1,2,3\nb,x,4,5,6\n", {"a": ([1, 2, 3], {}), "b": ([4, 5, 6], {"2": "x"})}),
        ('id\tt\tvector\n1\t"a\t[1]\n2\tb"\t[2]\n', {1: ([1], {"t": '"a'}), 2: ([2], {"t": 'b"'})}),
        ('id\tt\tvector\n1\t"a\n""b"" \\n"\t[1]\n', {1: ([1], {"t": 'a\n"b" \\n'})}),
        ("id\tt\tvector\n1\tC:\\temp\\x\t[1]\n2\t\\N\t[2]\n", {1: ([1], {"t": "C:\\temp\\x"}), 2: ([2], {})}),
    ],
)
def test_cells_are_cut_where_the_writer_meant(text, rows, sh):
    assert sh.load("a.csv", text) == rows


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "a,2001,Up,0.5,1.5\n", "column 2 may be a field or part of the vector"),
        ("a.csv", "0.5,1.5,0\n2.5,0.5,1\n1.5,3.5,0\n", "column 3 may be a field"),
        ("a.csv", "id,v0,v1,v2\n#a,0.5,1.5\n", "line 2: expected 4 cells"),
        ("a.txt", "0.5 1.5\n2.5 3.5\n", "not with a word"),
        ("a.tsv", "1\tC:\\temp\\new\t[1]\n", "line 1: a backslash may be text, or an escape"),
    ],
)
def test_what_could_be_read_in_two_ways(name, text, message, sh):
    assert message in sh.refusal(name, text)


def test_postgresql_copy(sh):
    text = '1\t\\N\t[1,2]\n2\t"a\\tb\\nc"\t[3,4]\n3\t\\\\N \\\\t\t[5,6]\n\\.\n'
    rows = {1: ([1, 2], {}), 2: ([3, 4], {"2": '"a\tb\nc"'}), 3: ([5, 6], {"2": "\\N \\t"})}
    assert sh.load("a.tsv", text) == rows
    for option, value in (("--escapes", "\té"), ("--no-escapes", "\\t\\303\\xa9")):
        assert sh.load("a.tsv", "1\t\\t\\303\\xa9\t[1]\n", option) == {1: ([1], {"2": value})}


def test_the_embedding_projector(sh):
    np.savetxt("vectors.tsv", VECTORS + 0.5, delimiter="\t")
    vectors, option = (VECTORS + 0.5).tolist(), "--vectors vectors.tsv"
    for labels in ([f"Paris, {n}" for n in range(7)], ["the", ",", '"', "---", "#", "12.0", 'a"']):
        rows = {label: (vector, {}) for label, vector in zip(labels, vectors, strict=True)}
        assert sh.load("metadata.tsv", "\n".join(labels), option) == rows
    rows = {n: (vector, {"label": f"a, {n % 2}"}) for n, vector in enumerate(vectors)}
    lines = "".join(f"a, {n % 2}\n" for n in range(7))
    assert (
        sh.load("metadata.tsv", lines, option) == sh.load("metadata.tsv", "label\n" + lines, option) == rows
    )
    two = sh.load("metadata.tsv", "label\tn\n" + lines.replace("\n", "\t1\n"), option)
    assert two == {n: (vector, fields | {"n": 1}) for n, (vector, fields) in rows.items()}
    assert "has 6 rows for the 7 vectors" in sh.refusal("metadata.tsv", "\n".join(["id", *"abcdef"]), option)


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_word2vec(end, sh):
    odd = np.frombuffer(b"\n  ? \n\n>", "<f4")  # values whose bytes are spaces and line ends
    words = {"the": odd, "café": np.float32([1, 2]), "7": odd[::-1]}
    content = b"3 2\n" + b"".join(word.encode() + b" " + row.tobytes() + end for word, row in words.items())
    rows = {word: (row.tolist(), {}) for word, row in words.items()}
    assert sh.load("a.bin", content) == sh.load("a.w2v", content) == rows
    assert sh.load("a.bin.gz", gzip.compress(content)) == rows
    assert sh.load("a.bin", "1 2\nthe 1.5 2.25\n") == {"the": ([1.5, 2.25], {})}
    assert "row 2: expected a word and 2 float32" in sh.refusal("a.bin", content[:-3])
    assert "more follows the 2 words" in sh.refusal("a.bin", b"2" + content[1:])
    assert "row 1: the word is not utf-8" in sh.refusal("a.bin", content.replace(b"\xa9", b""))
    assert "fastText" in sh.refusal("a.bin", struct.pack("<2i", 793712314, 12))
    assert "--format fbin" in sh.refusal("a.bin", struct.pack("<2if", 1, 1, 1))


@pytest.mark.parametrize(
    ("name", "code", "sign"), [("a.fbin", "f", 1), ("a.u8bin", "B", 1), ("a.i8bin", "b", -1)]
)
def test_big_ann_matrices(name, code, sign, sh):
    content = struct.pack(f"<2I14{code}", 7, 2, *(sign * VECTORS).ravel().tolist())
    assert [row for row, _ in sh.load(name, content).values()] == (sign * VECTORS).tolist()
    assert "cut short at row 6 of 7" in sh.refusal(name, content[:-1])
    assert "more follows the 7 rows" in sh.refusal(name, content * 2)
    assert "cannot be read" in sh.refusal(name, content[:5])


def test_arrays_saved_one_after_another_are_not_cut_to_the_first(sh):
    with open("a.npy", "wb") as file:
        np.save(file, VECTORS)
        np.save(file, VECTORS)
    assert "more follows the 7 rows" in sh.refusal("a.npy", None)


def test_times_in_npz(sh):
    np.savez("a.npz", x=[[1]], at=np.array([1001], "M8[ns]"), took=np.array([1001], "m8[ns]"))
    took = datetime.timedelta(microseconds=1)
    assert sh.load("a.npz", None) == {0: ([1], {"at": datetime.datetime(1970, 1, 1) + took, "took": took})}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int8])
def test_safetensors(dtype, sh):
    content = safetensors.numpy.save({"weight": VECTORS.astype(dtype), "ids": 2**53 + np.arange(7)})
    rows = {2**53 + n: row for n, row in NUMBERED.items()}
    assert sh.load("a.safetensors", content) == sh.load("a.safetensors.gz", gzip.compress(content)) == rows
    assert "cannot be read as safetensors" in sh.refusal("a.safetensors", content[:-1])
    assert "only read" in sh("export db c b.safetensors", 2).stderr and not os.path.exists("b.safetensors")


@pytest.mark.parametrize("way", ["link", "raw", "virtual"])
def test_hdf5_data_in_another_file(way, sh):
    with h5py.File("other.h5", "w") as other, h5py.File("a.h5", "w") as file:
        other["x"] = file["test"] = VECTORS
        if way == "link":
            file["train"] = h5py.ExternalLink("other.h5", "x")
        elif way == "raw":
            file.create_dataset("train", data=VECTORS, external="rows.raw")
        else:
            layout = h5py.VirtualLayout(VECTORS.shape, VECTORS.dtype)
            layout[:] = h5py.VirtualSource(other["x"])
            file.create_virtual_dataset("train", layout)
    assert "the data of 'train' lies in another file" in sh.refusal("a.h5", None)
    assert sh.load("a.h5", None, "--vector-column test") == NUMBERED


POINTS = [{"id": id, "values": vector, "metadata": fields} for id, (vector, fields) in ROWS.items()]
CHROMA = {
    "ids": ["a", "7"],
    "embeddings": [[1, 2.5], [3, 4]],
    "documents": ["one", "two"],
    "uris": None,
    "included": ["embeddings", "documents", "metadatas"],
    "data": None,
    "metadatas": [{"y": 1}, None],
}
DUMPS = {
    "chroma": CHROMA,
    "pinecone": {"vectors": POINTS, "namespace": ""},
    "pinecone fetch": {
        "vectors": {each["id"]: each for each in POINTS},
        "namespace": "",
        "usage": {"readUnits": 1},
    },
    "pinecone query": {"matches": POINTS, "usage": {"readUnits": 1}},
    "qdrant": {"result": {"points": POINTS, "next_page_offset": None}, "status": "ok", "time": 0.1},
    "langchain": {each["id"]: each for each in POINTS},
}


@pytest.mark.parametrize("name", DUMPS)
@pytest.mark.parametrize("indent", [None, 2])
def test_dumps_of_other_stores(name, indent, sh, monkeypatch):
    tiny_reads(monkeypatch, 5)
    assert sh.load("a.json", json.dumps(DUMPS[name], indent=indent)) == ROWS


def test_other_shapes_of_json(sh):
    one = {name: value and value[:1] for name, value in CHROMA.items()}
    assert sh.load("a.json", json.dumps(one)) == {"a": ROWS["a"]}
    assert sh.load("a.json", '{"id": [0.5, 1], "7": [2, 3]}') == {"id": ([0.5, 1], {}), "7": ([2, 3], {})}
    assert sh.load("a.json", '{"vector": [1], "box": [2]}') == {0: ([1], {"box": [2]})}
    assert sh.load("a.json", '{"data": [{"embedding": [1]}], "model": "m"}') == {0: ([1], {})}
    assert sh.load("a.json", "\n".join(json.dumps(each, indent=2) for each in POINTS)) == ROWS  # as jq prints
    assert '"embeddings" in the `include`' in sh.refusal("a.json", json.dumps(CHROMA | {"embeddings": None}))
    assert "'text' has 1 items for 2 rows" in sh.refusal("a.json", json.dumps(CHROMA | {"documents": ["x"]}))
    assert "a.json, row 1: the row has no 'values'" in sh.refusal(
        "a.json", json.dumps({"vectors": [POINTS[0], {"id": 1}]})
    )


def test_a_llama_index_folder(sh):
    from llama_index.core import MockEmbedding, VectorStoreIndex
    from llama_index.core.schema import TextNode

    nodes = [
        TextNode(id_=id, embedding=row, text=fields["text"], metadata={"n": 1})
        for id, (row, fields) in ROWS.items()
    ]
    VectorStoreIndex(
        nodes, embed_model=MockEmbedding(2), transformations=[lambda nodes: nodes]
    ).storage_context.persist("store")
    rows = sh.load("store/default__vector_store.json", None)
    assert {id: (row, fields["text"], fields["n"]) for id, (row, fields) in rows.items()} == {
        "a": ([1, 2.5], "one", 1),
        "7": ([3, 4], "two", 1),
    }


@pytest.mark.parametrize("orient", [None, "records", "index", "split", "table"])
@pytest.mark.parametrize(
    "vector", [{"embedding": [[1, 2.5], [3, 4]]}, {"f": [[1, 2.5], [3, 4]]}, {"e0": [1, 3], "e1": [2.5, 4]}]
)
def test_pandas_to_json(orient, vector, sh):
    frame = pd.DataFrame({"id": ["a", "7"], "text": ["one", "two"], "y": [1, None]} | vector)
    rows = ROWS | ({"7": ([3, 4], {"text": "two", "y": None})} if orient == "records" else {})
    assert sh.load("a.json", frame.to_json(orient=orient)) == rows
    if orient != "records":
        assert sh.load("a.json", frame.set_index("id").to_json(orient=orient)) == ROWS
        assert list(sh.load("a.json", frame.drop(columns="id").set_axis([5, 3]).to_json(orient=orient))) == [
            5,
            3,
        ]


def test_a_matrix_from_pandas(sh):
    frame, named = pd.DataFrame(VECTORS[:2], ["a", "b"]), {"a": ([1, 2], {}), "b": ([3, 4], {})}
    assert sh.load("a.json", frame.to_json()) == sh.load("a.json", frame.to_json(orient="index")) == named
    assert "may be rows or columns" in sh.refusal("a.json", pd.DataFrame(VECTORS).to_json())


def test_the_index_of_a_pandas_parquet_file(sh):
    for index in (
        pd.RangeIndex(5, 12),
        pd.RangeIndex(5, 12, name="id"),
        pd.Index(list("abcdefg"), name="word"),
    ):
        pd.DataFrame({"vector": list(VECTORS), "a.b": 1}, index).to_parquet("a.parquet")
        assert sh.load("a.parquet", None) == {
            id: (row, {"a.b": 1}) for id, row in zip(index, VECTORS.tolist(), strict=True)
        }


def test_parquet_as_spark_and_hive_write_it(sh):
    first, last = datetime.datetime(1, 1, 2), datetime.datetime(9999, 12, 31, 23, 59, 59)
    counts = pa.map_(pa.int32(), pa.string())
    columns = {
        "id": [b"a", b"b"],
        "features": [
            {"type": 1, "size": None, "indices": None, "values": [1.0, 2.0]},
            {"type": 0, "size": 2, "indices": [1], "values": [3.0]},
        ],
        "at": [first, last],
        "seen": [[last], []],
        "names": pa.array([[(1, "x")], []], counts),
        "deep": pa.array([{"all": [[(2, "y")], []]}, None], pa.struct({"all": pa.list_(counts)})),
        "sum": pa.array([Decimal("19.99"), Decimal("0.12345678901234567891")], pa.decimal128(38, 20)),
    }
    pq.write_table(pa.table(columns), "a.parquet", flavor="spark", store_schema=False)
    assert pq.ParquetFile("a.parquet").schema.column(5).physical_type == "INT96"
    assert sh.load("a.parquet", None) == {
        "a": (
            [1, 2],
            {
                "at": first,
                "seen": [last],
                "names": {"1": "x"},
                "deep": {"all": [{"2": "y"}, {}]},
                "sum": 19.99,
            },
        ),
        "b": ([0, 3], {"at": last, "seen": [], "names": {}, "sum": Decimal("0.12345678901234567891")}),
    }


def test_nanoseconds_at_any_depth(sh):
    times = pa.struct({"at": pa.timestamp("ns", "UTC"), "opens": pa.time64("ns")})
    log = pa.array([[("k", [{"at": 1001, "opens": 1001}])]], pa.map_(pa.string(), pa.list_(times)))
    pq.write_table(pa.table({"vector": [[1.0]], "log": log}), "a.parquet")
    at = datetime.datetime(1970, 1, 1, 0, 0, 0, 1, datetime.UTC)
    assert sh.load("a.parquet", None)[0][1] == {"log": {"k": [{"at": at, "opens": "00:00:00.000001"}]}}


def test_a_folder_of_parquet_parts(sh):
    years = [2020, 2021, None] * 2 + [2020]
    pq.write_to_dataset(pa.table({"id": range(7), "vector": list(VECTORS), "year": years}), "out", ["year"])
    Path("out/_SUCCESS").touch()
    Path("out/.part.crc").write_text("crc")
    assert sh.load("out", None) == {
        n: (row, {"year": years[n]} if years[n] else {}) for n, (row, _) in NUMBERED.items()
    }
    assert "only Parquet" in sh.refusal("out", None, "--format csv")
