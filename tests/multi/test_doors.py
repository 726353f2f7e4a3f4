"""Matrices through shards and the command line."""

import json

import numpy as np
import pytest

import pqdb
from tests.cli.conftest import Shell
from tests.multi.support import DIM, assert_holds, maxsim, passages, questions, recall


def test_shards(tmp_path):
    pytest.importorskip("distributed")
    from pqdb.cluster import ShardedCollection
    from tests.cluster.local import cluster_of

    rows, queries = passages(900), questions(20)
    with cluster_of(2, tmp_path / "dask") as client:
        docs = ShardedCollection.create(
            client, tmp_path / "docs", spaces={"tokens": pqdb.Space(DIM, multi=True)}
        )
        docs.insert(range(899), rows[:899], [{"kind": id % 3} for id in range(899)])
        docs.upsert([899, 900], {"tokens": [rows[899], None]})
        assert docs.info().trained and np.array_equal(docs.get(5).vector, rows[5])
        assert_holds(docs, dict(enumerate(rows)))
        best = np.argsort(-maxsim(queries[0], rows)).tolist()
        first = docs.search(queries[0], exact=True)
        assert first.ids + docs.search(queries[0], exact=True, after=first.cursor).ids == best[:20]
        assert recall(docs, queries) >= 0.94 and recall(docs, queries, where={"kind": 1}) >= 0.94
        assert docs.evaluate().recall >= 0.94
        id, hits = next(iter(docs.neighbors(3, exact=True)))
        assert hits.ids == docs.search(rows[id], 3, exclude=[id], exact=True).ids
        docs.tune(queries)


def test_commands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shell, rows = Shell(), passages(400)
    shell("create db c --dim 2")
    assert "multi" in shell(f"add-space db c tokens --dim {DIM} --multi").stdout
    with pqdb.open("db") as db:
        db["c"].insert(range(400), {"tokens": rows})
    assert "many a row" in shell("info db c").stdout and shell.json("info db c")["spaces"]["tokens"]["multi"]
    for query in f"'{json.dumps({'tokens': rows[3].tolist()})}'", f"'{rows[3].tolist()}' --space tokens":
        assert shell.json(f"search db c -k 1 --vector {query}")[0]["id"] == 3
    assert ", ...], ...]" in shell("get db c 3").stdout
    assert np.array_equal(np.float32(shell.json("get db c 3")[0]["vectors"]["tokens"]), rows[3])
    shell("train db c --space tokens")
    shell("report db c report.html --space tokens")
