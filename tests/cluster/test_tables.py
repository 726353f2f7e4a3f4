import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import pqdb


def test_shards_are_one_table(empty, db):
    frame = pd.DataFrame({"id": [*range(29), "last"], "vector": list(np.eye(30, 4)), "n": range(30)})
    assert empty.load(frame) == 30
    empty.update_metadata(3, {"n": 3.5, "rare": "x"})
    assert empty.to_arrow().schema.field("n").type == pa.float64() and pa.table(empty) == empty.to_arrow()
    assert duckdb.sql("select sum(n), count(rare), sum(vector[1]) from empty").fetchall() == [(435.5, 1, 1)]
    assert empty.to_pandas(where={"n": 29}, fields=[], vectors=False).to_dict("list") == {"id": ["last"]}
    assert empty.to_polars().height == 30
    copy = db.create_collection("copy", 4, metric="l2")
    assert copy.load(empty) == 30 and copy.get(3).metadata == {"n": 3.5, "rare": "x"}


def test_shards_load_a_file(empty, tmp_path):
    (path := tmp_path / "a.csv").write_text("id;e0;e1;e2;e3;Year\n7;0,5;0;0;0;1979\n8;1;0;0;0;\n")
    assert empty.load(path) == empty.load(path, ignore="year") == 2
    assert empty.get(7).vector.tolist() == [0.5, 0, 0, 0] and empty.get(7).metadata == {"year": 1979}
    with pytest.raises(pqdb.AlreadyExists, match="line 2: id: 7 is stored already"):
        empty.load(path, upsert=False)
