"""Spaces with many vectors a row, in files and in tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import pqdb
from tests.cli.conftest import sh  # noqa: F401
from tests.tables.conftest import contents

ONE, TWO = [[1.0, 0.5]], [[1.0, 0.0], [0.25, 1.0]]
SPACES = {"tokens": pqdb.Space(2, multi=True, metric="dot"), "whole": 3}


def fill(db):
    rows = db.create_collection("c", spaces=SPACES)
    rows.insert(
        [1, 2, 3], {"tokens": [ONE, None, TWO], "whole": [None, [1, 2, 3], [3, 2, 1]]}, [{"n": 1}] * 3
    )
    return rows


def stored(name):
    with pqdb.open("db") as db:
        spaces = {space: (own.dim, own.metric, own.multi) for space, own in db[name].info().spaces.items()}
        return spaces, contents(db[name])


@pytest.fixture
def shell(sh):  # noqa: F811
    with pqdb.open("db") as db:
        fill(db)
        db.create_collection("only", spaces={"tokens": SPACES["tokens"]})
    return sh


@pytest.mark.parametrize("file", ["a.parquet", "a.jsonl", "a.json"])
def test_an_export_gives_the_same_spaces_back(shell, file):
    shell(f"export db c {file}")
    shell(f"import db copy {file}")
    shell(f"import db copy {file} --upsert")
    assert stored("copy") == stored("c")
    shell(f"export db c {file} --space tokens --force")
    shell(f"import db part {file}")
    spaces, rows = stored("part")
    assert spaces == {"tokens": (2, "dot", True)}
    assert {id: vectors for id, (vectors, _) in rows.items()} == {1: {"tokens": ONE}, 3: {"tokens": TWO}}


@pytest.mark.parametrize("way", ["to_arrow", "to_pandas", "to_polars"])
def test_a_table_gives_them_back(db, way):
    rows, copy = fill(db), db.create_collection("copy", spaces=SPACES)
    assert rows.to_arrow()["vectors.tokens"].to_pylist() == [ONE, None, TWO]
    assert rows.to_pandas()["vectors.tokens"][2].shape == (2, 2)
    copy.load(getattr(rows, way)())
    assert contents(copy) == contents(rows)


def write(file, matrices):
    rows = [{"id": id, "embedding": matrix} for id, matrix in enumerate(matrices)]
    if file.endswith("parquet"):
        pq.write_table(pa.Table.from_pylist(rows), file)
    else:
        Path(file).write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("file", ["a.parquet", "a.jsonl"])
def test_the_files_of_other_programs(shell, file):
    write(file, [TWO, ONE])
    shell(f"import db new {file}")
    assert stored("new") == (
        {"default": (2, "cosine", True)},
        {0: ({"default": TWO}, "[]"), 1: ({"default": ONE}, "[]")},
    )
    write(file, [TWO])
    shell(f"import db single {file} --space tokens")
    assert stored("single")[1] == {0: ({"tokens": TWO}, "[]")}
    write(file, [ONE, TWO])
    assert "expected one vector, got 2; a matrix needs a space with multi=True" in shell.error(
        f"import db x {file}"
    )
    shell(f"import db only {file}")
    assert stored("only")[1] == {0: ({"tokens": ONE}, "[]"), 1: ({"tokens": TWO}, "[]")}


@pytest.mark.parametrize("file", ["a.parquet", "a.jsonl"])
@pytest.mark.parametrize(
    "wrong", [[], [[1.0, 2.0], [3.0]], [[1.0, 2.0, 3.0]], None, [[1.0, None]], [[1.0, 2.0], None]]
)
def test_a_bad_matrix_is_refused_at_its_row(shell, file, wrong):
    write(file, [TWO, ONE, wrong])
    place = "row 2" if file.endswith("parquet") else "line 3"
    assert shell.error(f"import db only {file}").startswith(f"{file}, {place}: ") and not stored("only")[1]


def test_named_matrices_with_a_null_and_numbers_as_text(shell):
    row = {"id": 1, "vectors": {"tokens": [["1", "0"], ["0.25", "1"]], "whole": None}}
    Path("a.jsonl").write_text(json.dumps(row))
    shell("import db new a.jsonl")
    assert stored("new")[1] == {1: ({"tokens": TWO}, "[]")}


def test_other_formats_refuse_them(shell):
    for target in [
        "a.csv",
        "a.npy --space tokens",
        "a.vec --space tokens",
        "a.jsonl --space tokens --vectors b.parquet",
    ]:
        assert "the space 'tokens' holds matrices" in shell.error(f"export db c {target}")
    assert [path.name for path in Path().iterdir()] == ["db"]
    shell("export db c a.csv --space whole")
    np.save("a.npy", np.ones((1, 2)))
    Path("b.csv").write_text('id,t\n1,"[1, 2]"\n')
    for source in ["only a.npy", "only b.csv", "c b.csv --space tokens=t", "only b.csv --vectors a.npy"]:
        assert "the space holds matrices" in shell.error(f"import db {source}")
    write("a.jsonl", [[1, 2], [3, 4]])
    assert "line 1: expected a matrix" in shell.error("import db only a.jsonl")


def test_frames_and_arrays_of_matrices(db):
    rows = db.create_collection("c", spaces={"tokens": SPACES["tokens"]})
    rows.load(pd.DataFrame({"id": [0, 1], "vector": [np.array(ONE), TWO]}))
    rows.load(pl.DataFrame({"id": [2], "t": [TWO]}), vector_column="t")
    rows.load(pd.DataFrame({"id": [3]}), vectors=np.array([TWO]))
    assert [row.vector.tolist() for row in rows] == [ONE, TWO, TWO, TWO]
