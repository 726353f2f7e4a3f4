import csv
import datetime
import gzip
import json
import os
import random
import uuid
from decimal import Decimal
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest

import pqdb
from pqdb.formats import FORMATS

MOMENT = datetime.datetime(2024, 2, 29, 12, 0, 0, 5)
AWKWARD = {
    7: {
        "n": 2**63 - 1,
        "x": 1.0,
        "mixed": 1,
        "tags": ["a"],
        "when": MOMENT,
        "day": MOMENT.date(),
        "raw": b"\xff",
    },
    "7": {
        "mixed": 1.0,
        "tags": [],
        "x": float("nan"),
        "null": None,
        "big": 2**64 - 1,
        "id": 1,
        "Vector": [1.5],
    },
    '"7"': {"mixed": True, "metadata": {"$date": "2024-01-01"}, "": "", "a.b": {"c": [None, {"d": b""}]}},
    "007": {"aware": MOMENT.replace(tzinfo=datetime.timezone(datetime.timedelta(hours=5.5))), "x": -np.inf},
    2**53 + 1: {"$bytes": "AA=="},
    uuid.UUID(int=1): {
        "owner": uuid.UUID(int=2),
        "price": Decimal("0.123456789012345678901234567890"),
        "opens": MOMENT.time(),
        "took": [datetime.timedelta.max, datetime.timedelta(microseconds=-1), {"$decimal": "1"}],
    },
    " é\n\u2028\0": {"text": "\0\r\n\u2028 😀 "},
    -(2**63): {},
}


def store(ids, vectors, metadata=None, metric="dot"):
    with pqdb.open("source") as db:
        db.create_collection("c", len(vectors[0]), metric=metric).insert(ids, vectors, metadata)


def exactly(rows):
    """As text, since NaN differs from itself and 1 equals True."""
    return repr([(id, vector, sorted(fields.items())) for id, (vector, fields) in rows.items()])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.jsonl.gz", "a.parquet.gz"])
def test_everything_comes_back(name, sh):
    vectors = np.random.default_rng(0).integers(0, 0x7F000000, (len(AWKWARD), 40), np.uint32).view(np.float32)
    # The shortest text of 0x15AE43FD gives its neighbour when it is read through float64.
    vectors[0, :3] = -0.0, np.uint32(1).view(np.float32), np.uint32(0x15AE43FD).view(np.float32)
    store(list(AWKWARD), vectors, list(AWKWARD.values()))
    assert sh.json(f"export source c {name}") == {"path": name, "rows": len(AWKWARD)}
    assert exactly(sh.load(name, None, "--metric dot")) == exactly(sh.rows(path="source"))


@pytest.mark.parametrize("format", [name for name, kind in FORMATS.items() if kind.write])
@pytest.mark.parametrize("zipped", [False, True])
def test_every_format_through_files_and_pipes(format, zipped, sh, tiny_batches, monkeypatch):
    monkeypatch.setattr("pqdb.formats.batches._PAGE_ROWS", 4)
    kind, vectors = FORMATS[format], np.arange(1, 31).reshape(10, 3).tolist()
    store([f"é{n}" for n in range(10)], vectors, [{"n": n} for n in range(10)])
    if zipped:
        sh(f"export source c a{kind.suffixes[0]}.gz")
        content = Path(f"a{kind.suffixes[0]}.gz").read_bytes()
        assert gzip.decompress(content)
    else:
        content = sh(f"export source c - --format {format}").stdout_bytes
    sh(f"import db c - --format {format}", input=content)
    ids = [f"é{n}" if kind.keeps_ids else n for n in range(10)]
    assert sh.rows() == {ids[n]: (vectors[n], {"n": n} if kind.keeps_metadata else {}) for n in range(10)}
    assert sh.json(f"""export source c none{kind.suffixes[0]} --where '{{"n": -1}}'""")["rows"] == 0


def test_other_programs_read_the_exports(sh):
    store([5, 6], [[1, 2], [3, 4.5]], [{"year": 1999}, {"year": 2001}], "cosine")
    for suffix in ("npy", "npz", "hdf5", "parquet", "json", "vec"):
        sh(f"""export source c a.{suffix} --where '{{"year": 2001}}'""")
    assert np.load("a.npy").tolist() == [[3, 4.5]]
    with np.load("a.npz") as arrays, h5py.File("a.hdf5") as file:
        assert arrays["ids"].tolist() == file["ids"][:].tolist() == [6]
        assert arrays["vectors"].tolist() == file["train"][:].tolist() == [[3, 4.5]]
        assert file.attrs["distance"] == "angular"
    assert pq.read_table("a.parquet").to_pylist() == [{"id": 6, "year": 2001, "vector": [3, 4.5]}]
    assert json.loads(Path("a.json").read_text("utf-8")) == [
        {"id": 6, "vector": [3, 4.5], "metadata": {"year": 2001}}
    ]
    assert Path("a.vec").read_text("utf-8") == "1 2\n6 3.0 4.5\n"


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_text_stays_text_in_a_spreadsheet(suffix, sh):
    risky = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        "\t=1",
        "007",
        "7",
        "1e5",
        "1/2",
        "MARCH1",
        "TRUE",
        "5%",
        "'=1",
    ]
    harmless = ["Heat", "a;=1", "'tis", 'say "hi", ok', "2 Fast", "e"]
    risky += [" ", "\u00a0", "7 "]
    texts = risky + harmless
    store(texts, [[1]] * len(texts), [{"=name": text, "n": -1} for text in texts])
    sh(f"export source c a.{suffix}")
    with open(f"a.{suffix}", encoding="utf-8", newline="") as file:
        header, *lines = csv.reader(file, delimiter="," if suffix == "csv" else "\t")
    assert header == ["id", "'=name", "n", "vector"]
    assert lines == [[cell, cell, "-1", "[1.0]"] for cell in ["'" + text for text in risky] + harmless]
    assert '"a;=1"' in Path(f"a.{suffix}").read_text("utf-8")
    assert sh.load(f"a.{suffix}", None) == sh.rows(path="source")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_table_comes_back(name, sh):
    rng = random.Random(0)
    bits = [
        *"'\"[]{},;\t\r\n\\#-=. 019eT",
        "id",
        "metadata.",
        "Title",
        "NA",
        "true",
        "null",
        "\\N",
        "2024-01-31",
        "---",
    ]
    texts = sorted({"".join(rng.choices(bits, k=rng.randint(1, 3))) for _ in range(1500)})
    names = ["id", "ID", "metadata.id", "Vector", "Title", "title", "a  b ", "7", "Unnamed: 0", "e0", "e1"]
    names += ["null or empty fields"]
    rows = dict(AWKWARD)
    rows |= {text: {rng.choice(names): text, "mixed": rng.choice([1, 1e-7, "x", "", None])} for text in texts}
    store(list(rows), [[1, 2]] * len(rows), list(rows.values()))
    for options in ("", "--vectors v.npy"):
        sh(f"export source c {name} --force {options}")
        assert exactly(sh.load(name, None, options)).split("), (") == exactly(sh.rows(path="source")).split(
            "), ("
        )


@pytest.mark.parametrize("table", ["a.csv", "a.jsonl", "a.parquet"])
def test_vectors_to_a_second_file(table, sh, small):
    sh(f"export db c {table} --vectors v.npy")
    assert np.load("v.npy").shape == (5, 2) and b"vector" not in Path(table).read_bytes()
    sh(f"import db d {table} --vectors v.npy --metric l2")
    assert sh.rows("d") == sh.rows()


def test_what_a_format_cannot_hold_is_refused_and_no_file_is_harmed(sh):
    store([1, "a b"], [[1, 2], [3, 256]])
    for name, cause in (
        ("a.bvecs", "other than 0 to 255"),
        ("a.txt", "not one word"),
        ("a.npz", "both numbers"),
    ):
        Path(name).write_text("precious")
        assert "pass --force to overwrite" in sh.error(f"export source c {name}")
        assert cause in sh.error(f"export source c {name} --force")
        assert Path(name).read_text("utf-8") == "precious"
    assert sorted(os.listdir()) == ["a.bvecs", "a.npz", "a.txt", "source"]
    assert "leaves out ids and metadata" in sh("export source c a.npy").stderr
    assert sh.error("export source c no/a.csv") == "no/a.csv: No such file or directory"
