"""Several vectors a row, through files and commands."""

import json
from pathlib import Path

import numpy as np
import pytest

import pqdb
from tests.cli.conftest import write

SPACES = {
    "image": pqdb.Space(3, metric="l2"),
    "taste (2, =x)": pqdb.Space(2, metric="dot", keep="float16"),
    "unused": pqdb.Space(5),
}


def everything(name):
    with pqdb.open("db", readonly=True) as db:
        shapes = {space: (own.dim, own.metric, own.keep) for space, own in db[name].info().spaces.items()}
        return shapes, list(db[name].scan())


@pytest.fixture
def items(sh):
    with pqdb.open("db") as db:
        rows = db.create_collection("c", spaces=SPACES, text="title", metadata={"model": "m"})
        awkward = {
            "title": "first",
            "vectors": 1,
            "pqdb": {"spaces": 1},
            "vectors.image (3, l2, float32)": [1, 2],
        }
        rows.insert("none", {}, awkward)
        images = [None if n % 3 == 0 else [n, 0.1, 0] for n in range(7)]
        rows.insert(range(7), {"image": images, "taste (2, =x)": [None] * 5 + [[0, 0], [1, 2]]})


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet", "jsonl.gz"])
def test_an_export_and_import_keeps_every_space(sh, items, suffix, tiny_batches):
    sh(f"export db c all.{suffix}")
    sh(f"import db copy all.{suffix}")
    assert everything("copy") == everything("c")
    sh(f"import db copy all.{suffix} --upsert")
    assert everything("copy") == everything("c")
    if suffix not in ("csv", "tsv"):
        assert {"text": {"title": 1}, "metadata": {"model": "m"}}.items() <= sh.json("info db copy").items()


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("options", [{"text": "title"}, {"spaces": {"only": 2}}, {"dim": 2}], ids=str)
def test_so_does_one_row_without_a_vector(sh, suffix, options):
    with pqdb.open("db") as db:
        db.create_collection("c", **options).insert(1, {}, {"title": "one", "sizes": [1, 2]})
    sh(f"export db c one.{suffix}")
    sh(f"import db copy one.{suffix} --text-field title")
    assert everything("copy") == everything("c")


def test_one_space_goes_out_and_in_as_plain_vectors(sh, items):
    assert "pass --space with one of image" in sh.error("export db c images.npz")
    sh("delete db c none")
    assert "left out 3 rows" in sh("export db c images.npz --space image").stderr
    assert "need a --space" in sh.error("import db c images.npz --upsert")
    assert "no space 'next'" in sh.error("import db c images.npz --upsert --space next")
    before = everything("c")
    sh("add-space db c next --dim 3 --metric l2")
    sh("import db c images.npz --upsert --space next")
    sh("rename-space db c next image --replace", 1)
    sh("rename-space db c next image --replace --yes")
    assert everything("c") == before
    assert [hit["id"] for hit in sh.json("search db c --like 1 --space image -k 2")] == [2, 4]
    assert sh.json("get db c 6")[0]["vectors"] == {"taste (2, =x)": [1, 2]}
    sh("drop-space db c image --yes")
    assert list(sh.json("info db c")["spaces"]) == ["taste (2, =x)", "unused"]


@pytest.mark.parametrize(
    ("file", "content", "options"),
    [
        ("a.csv", 'id,p,t\n1,"[1, 2]",\n2,"[3, 4]",[5]\n', "--space image=p --space taste=t"),
        (
            "a.jsonl",
            '{"id": 1, "p": [1, 2], "t": null}\n{"id": 2, "p": [3, 4], "t": [5]}',
            "--space image=p --space taste=t",
        ),
        (
            "a.jsonl",
            '{"id": 1, "vector": {"image": [1, 2]}}\n{"id": 2, "vector": {"image": [3, 4], "taste": [5]}}',
            "",
        ),
    ],
)
def test_users_files_with_several_vectors(sh, file, content, options, monkeypatch):
    monkeypatch.setattr("pqdb.formats.batches.BATCH_ROWS", 1)
    write(file, content)
    sh(f"import db c {file} {options} --metric dot")
    shapes, records = everything("c")
    assert shapes == {"image": (2, "dot", "float32"), "taste": (1, "dot", "float32")}
    found = [
        ({name: each.tolist() for name, each in record.vectors.items()}, record.metadata)
        for record in records
    ]
    assert found == [({"image": [1, 2]}, {}), ({"image": [3, 4], "taste": [5]}, {})]


def test_a_bad_named_vector_is_located_and_nothing_is_imported(sh):
    lines = [
        {"id": 1, "vectors": {"a": [1, 2]}},
        {"id": 2, "vectors": {}},
        {"id": 3, "vectors": {"a": [1, 2, 3]}},
    ]
    assert "a.jsonl, line 3" in sh.refusal("a.jsonl", "\n".join(map(json.dumps, lines)))
    assert "garbled" in sh.refusal("b.jsonl", json.dumps({"id": 1, "pqdb": {"spaces": {"a": {"size": 2}}}}))
    np.save("c.npy", np.ones((2, 2)))
    assert "one vector a row" in sh.refusal("c.npy", None, "--space a=b")
    assert sh.json("info refused") == []


def test_the_index_commands_and_the_report_know_spaces_and_text(sh):
    rng = np.random.default_rng(0)
    with pqdb.open("db") as db:
        rows = db.create_collection("c", spaces={"<a>": 8, "b": 4, "empty": 2}, text="title")
        vectors = {"<a>": rng.normal(size=(300, 8)), "b": [*rng.normal(size=(280, 4)), *[None] * 20]}
        rows.insert(range(300), vectors, [{"title": f"row {n}"} for n in range(300)])
        db.create_collection("words", text="title").insert(1, None, {"title": "alone"})
    assert [own["trained"] for own in sh.json("train db c --space b")["spaces"].values()] == [
        False,
        True,
        False,
    ]
    assert sh.json("eval db c --space b")["queries"] == 280
    assert sh.json("drop-vectors db c --space b --yes")["spaces"]["b"]["keep"] == "codes"
    notes, page = sh.json("report db c c.html")["notes"], Path("c.html").read_text("utf-8")
    assert [note.split(":")[0] for note in notes] == ["<a>", "b", "empty"]
    assert "Space &lt;a&gt;" in page and "<a>" not in page and page.count("Map of a sample") == 2
    assert "text index of title" in sh("report db words -").stdout
    assert "no space 'z'" in sh.error("report db c c.html --space z")
