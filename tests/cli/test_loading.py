"""An import is all or nothing, whatever stops it."""

import json
import os
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import pqdb
from pqdb.operations.loading import Load
from tests.oracle import clustered
from tools.faults.layout import file_size

pytestmark = pytest.mark.usefixtures("tiny_batches")
# An import that stops after its first batch, until it is told to go on.
PAUSING = """
import sys, time
from pqdb.cli import main
from pqdb.operations import loading
def pause(self, batch):
    print(flush=True)
    for _ in range(6000):  # one long wait would miss a signal that came just before it, or to another thread
        time.sleep(0.01)
loading.Load._note_fields = pause
main(["import", "db", sys.argv[1], "a.jsonl"])
"""


def write_rows(ids, last=""):
    Path("a.jsonl").write_text("".join(json.dumps({"id": id, "vector": [1, id]}) + "\n" for id in ids) + last)


def names(sh):
    return [each["name"] for each in sh.json("info db")]


@pytest.mark.parametrize("name", ["c", "empty", "new"])
@pytest.mark.parametrize(
    "last", ['{"id": 99, "vector": [1, NaN]}', "{broken", '{"id": 10, "vector": [1, 2]}']
)
def test_a_late_fault_leaves_everything_as_it_was(name, last, sh, small):
    sh("create db empty --dim 2")
    before = sh.rows()
    write_rows(range(10, 20), last)
    assert sh.error(f"import db {name} a.jsonl").startswith("a.jsonl, line 11: ")
    assert (names(sh), sh.rows(), sh.rows("empty")) == (["c", "empty"], before, {})


def test_no_atomic_says_what_stays(sh, small):
    write_rows(range(10, 20), "{broken")
    assert "the first 9 rows were imported" in sh.error("import db c a.jsonl --no-atomic")
    assert len(sh.rows()) == 14


def test_upsert_and_numbering(sh, small):
    write_rows([7, 8, 9, 10, 8])
    assert "line 1: id: 7 is stored already; pass --upsert" in sh.error("import db c a.jsonl")
    result = sh.json("import db c a.jsonl --upsert")
    assert (result["imported"], result["count"]) == (5, 8)
    assert sh.rows()[7] == ([1, 7], {"year": 1990, "kind": "a"})
    np.save("a.npy", np.ones((8, 2)))
    assert "--first-id" in sh.error("import db c a.npy")
    assert sh.json("import db c a.npy --first-id 100")["count"] == 16 and 107 in sh.rows()


def test_an_existing_collection_keeps_its_settings(sh):
    made = sh.json("create db c --dim 2 --metric dot --keep float16 --recall 0.9 --bits 8 --no-auto-train")
    write_rows(range(5))
    assert "metric='dot', not 'l2'" in sh.error("import db c a.jsonl --metric l2")
    assert "line 1: the vector has 3 values, and those in 'c' have 2" in sh.error(
        "import db c - --format jsonl", "[1,2,3]"
    )
    sh("import db c a.jsonl")
    changing = {"disk_bytes": 0, "spaces": None}
    assert sh.json("info db c") | changing == made | {"count": 5, "vectors": 5, "metadata": {}} | changing


@pytest.mark.parametrize("exists", [False, True])
def test_memory_follows_the_batch_and_training_happens_once(exists, sh, monkeypatch):
    monkeypatch.setattr("pqdb.formats.batches.BATCH_ROWS", 500)
    np.save("a.npy", clustered(26_000, 64))
    if exists:
        sh("create db c --dim 64 --nlist 4")
    peaks, committed, note_fields = [], [], Load._note_fields

    def watch(load, batch):
        peaks.append(tracemalloc.get_traced_memory()[1])
        committed.append(file_size(Path("db")))
        note_fields(load, batch)
        if load.rows == 26_000:
            tracemalloc.stop()

    monkeypatch.setattr(Load, "_note_fields", watch)
    tracemalloc.start()
    try:
        info = sh.json("import db c a.npy --nlist 4")
    finally:
        tracemalloc.stop()
    assert (info["count"], info["trainings"], info["auto_train"]) == (26_000, 1, True)
    assert peaks[-1] < os.path.getsize("a.npy") / 2 < committed[-1]


def test_a_collection_that_appears_meanwhile_is_added_to(sh, monkeypatch):
    def interfere(load, batch):
        with pqdb.open("db") as db:
            if "c" not in db:
                db.create_collection("c", 2).insert("theirs", [1, 1])

    monkeypatch.setattr(Load, "_note_fields", interfere)
    write_rows(range(7))
    assert sh.json("import db c a.jsonl")["imported"] == 7
    assert set(sh.rows()) == {"theirs", *range(7)} and names(sh) == ["c"]


def paused_import(name):
    process = subprocess.Popen([sys.executable, "-c", PAUSING, name], stdout=subprocess.PIPE)
    assert process.stdout.readline().isspace()
    return process


def test_a_draft_is_removed_only_once_its_import_is_dead(sh, small):
    write_rows(range(10, 20))
    with paused_import("new") as process:
        sh("import db other a.jsonl")
        assert len(names(sh)) == 3 and "new" not in names(sh)
        process.kill()
    assert "unfinished import" in sh("info db").stderr
    sh("compact db")
    assert names(sh) == ["c", "other"]


@pytest.mark.parametrize(("name", "signal_number"), [("new", signal.SIGTERM), ("c", 9)])
@pytest.mark.needs("signals between processes")
def test_a_stopped_import_leaves_nothing(name, signal_number, sh, small):
    before = sh.rows()
    write_rows(range(10, 20))
    with paused_import(name) as process:
        process.send_signal(signal_number)
        process.wait()
    assert (names(sh), sh.rows(), sh("verify db").stdout) == (["c"], before, "ok\n")


@pytest.mark.parametrize("spaces", [{"default": 2}, {"image": 2}, {"default": 2, "taste": 3}])
def test_an_empty_collection_keeps_its_spaces_and_metadata(spaces, sh, tiny_batches):
    with pqdb.open("db") as db:
        db.create_collection("c", spaces=spaces, metadata={"model": "m"})
    write_rows(range(10))
    sh("import db c a.jsonl")
    with pqdb.open("db") as db:
        assert db.collections() == ["c"] and len(db["c"]) == 10 and db["c"].metadata == {"model": "m"}
        assert {name: each.dim for name, each in db["c"].info().spaces.items()} == spaces
