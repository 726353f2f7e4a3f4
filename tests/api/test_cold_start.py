"""A small collection must be useful at once on a machine that has compiled nothing."""

import os
import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
import pqdb

rows = np.random.default_rng(0).normal(size=(1000, 16))
rows[999] = rows[5]
with pqdb.open(sys.argv[1]) as db:
    films = db.create_collection("films", 16)
    films.insert(range(1000), rows, [{"n": i % 10} for i in range(1000)])
    films.upsert("new", -rows[3], {"n": 0})
    films.update_metadata(1, {"n": 2})
    assert films.delete(where={"n": 7}) == 100
    assert films.search(rows[3], 1).ids == [3]
    assert films.search(-rows[3], 1, where={"n": 0}, exclude=[0]).ids == ["new"]
    assert films.search_many(rows[100:160:10].repeat(10, axis=0), 1).ids[-1] == [150]
    assert len(films.recommend([1, 2], [3], diversity=0.5, group_by="n")) == 9
    assert sorted(films.within(rows[5], max_distance=0).ids) == [5, 999]
    assert dict(films.neighbors(1, among=[5, 999]))[5].ids == [999]
    assert films.evaluate(rows[:5]).recall == 1
    assert len(list(films.scan())) == films.info().count == 901
    assert films.health().trainings == []
    assert [pair[:2] for pair in films.duplicates(max_distance=0)] == [(5, 999)]
    db.compact()
    assert db.verify() == []
print(*sorted({"numba", "click", "rich", "pandas", "pyarrow", "dask"} & sys.modules.keys()), end="")
"""


def test_a_small_collection_compiles_nothing_and_imports_no_extras(tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path / "db"],
        env=os.environ | {"NUMBA_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr, done.stdout) == (0, "", "")
    assert list(cache.iterdir()) == []
