import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import pqdb
from pqdb.texts import ingesting
from tests.textin.conftest import Bags, cited, counts, write


def paragraphs(count, seed=0):
    random = np.random.default_rng(seed)
    return [" ".join(f"w{word}" for word in random.integers(1000, 9999, 40)) + "." for _ in range(count)]


def test_a_collection_follows_its_folder(notes, bags, folder):
    write(folder, {"a.md": "# A\n\none", "sub/b.txt": "two", "c.py": "three = 3", "d.txt": "four"})
    assert counts(notes.ingest(folder)) == (4, 0, 0, 0)
    write(folder, {"a.md": "# A\n\nnew", "d.txt": "\n", "e.txt": "five", "sub/b.txt": "two"})
    (folder / "c.py").unlink()
    bags.taken()
    done = notes.ingest(folder)
    assert counts(done) == (1, 1, 2, 1) and done.skipped == {"d.txt": "no text"}
    assert bags.taken() == ["# A\n\nnew", "five"]
    assert cited(notes) == [
        ("a.md", 1, "A", "# A\n\nnew"),
        ("e.txt", 1, "", "five"),
        ("sub/b.txt", 1, "", "two"),
    ]


@pytest.mark.parametrize("step", [0, 10**12])  # times that are trusted, and times that are too recent
def test_a_second_run_needs_no_model_and_writes_nothing(db, notes, folder, monkeypatch, step):
    monkeypatch.setattr(ingesting, "_CLOCK_STEP", step)
    write(folder, {"a.txt": "one", "empty.txt": "", "b.bin": b"\0"})
    notes.ingest(folder)
    monkeypatch.setattr(pqdb.Collection, "_write", None)
    with pqdb.open(db.path) as again:
        assert counts(again["notes"].ingest(folder)) == (0, 0, 0, 1)


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(notes, folder):
    write(folder, {"a.txt": "one"})
    before = (folder / "a.txt").stat()
    notes.ingest(folder)
    write(folder, {"a.txt": "two"})
    os.utime(folder / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert notes.ingest(folder).changed == 1


@pytest.mark.parametrize("separator", ["\n\n", "\n"])
def test_an_edit_embeds_only_the_passages_around_it(notes, bags, folder, separator):
    text = paragraphs(200)
    write(folder, {"a.txt": separator.join(text)})
    notes.ingest(folder)
    assert 50 <= len(notes) <= 80
    for place in (0, 7, 100, 150):
        text.insert(place, paragraphs(1, place + 1)[0])
        write(folder, {"a.txt": separator.join(text)})
        bags.taken()
        notes.ingest(folder)
        assert 1 <= len(bags.taken()) <= 4
    lines, found = separator.join(text).split("\n"), cited(notes)
    assert separator.join(passage for *_, passage in found) == separator.join(text)
    assert all(passage.startswith(lines[line - 1]) and len(passage) <= 1000 for _, line, _, passage in found)


def test_renames_and_moves_embed_nothing_and_keep_the_users_fields(notes, bags, folder):
    write(folder, {"a.txt": "one", "b.txt": "two"})
    notes.ingest(folder)
    notes.update_metadata(metadata={"tag": 1}, where={"source": "a.txt"})
    bags.taken()
    (folder / "a.txt").rename(folder / "c.txt")
    assert counts(notes.ingest(folder)) == (1, 0, 1, 1)
    moved = folder.rename(folder.with_name("moved"))
    notes.ingest(moved)
    assert bags.taken() == [] and [each[0] for each in cited(notes)] == ["b.txt", "c.txt"]
    assert notes.count({"tag": 1, "source": "c.txt"}) == 1


def test_it_touches_only_its_own_rows(notes, folder):
    other = folder.with_name("notes2")
    write(folder, {"a.txt": "one", "b.md": "two", ".private/c.txt": "three"})
    write(other, {"a.txt": "one"})
    notes.insert("mine", None, {"text": "mine", "source": "a.txt", "line": 1, "heading": ""})
    for path in (folder, other, folder / ".private", folder / "b.md"):
        notes.ingest(path)
    (passage,) = notes.scan(where={"source": "b.md"})
    notes.insert("copy", None, passage.metadata)
    assert len(notes) == 6 and counts(notes.ingest(folder, glob="*.md")) == (0, 0, 0, 1)
    (folder / "a.txt").unlink()
    (folder / "b.md").unlink()
    assert counts(notes.ingest(folder)) == (0, 0, 2, 0)
    assert [text for *_, text in cited(notes)] == ["mine", "one", "two", "three"]


def test_deleted_passages_come_back(notes, folder):
    write(folder, {"a.txt": "\n\n".join(paragraphs(12))})
    notes.ingest(folder)
    whole = cited(notes)
    for line in (whole[0][1], whole[2][1]):
        assert notes.delete(where={"line": line}) == 1
        assert notes.ingest(folder).changed == 1 and cited(notes) == whole


@pytest.mark.needs("symbolic links")
def test_what_is_skipped(notes, folder, tmp_path):
    write(tmp_path, {".git/HEAD": "", ".gitignore": "*.tmp\n", "secret.txt": "outside"})
    write(folder, {".gitignore": "\ufeffbuild/\r\n*.log\r\n", "sub/.ignore": "!kept.log", ".env": "key"})
    write(folder, dict.fromkeys(["build/a.txt", "a.log", "a.tmp", "sub/kept.log"], "words"))
    write(folder, {"a.png": b"\x89PNG\0", "old.txt": b"ok\ncaf\xe9", "a.js": "a=1;" * 999, "bad.pdf": "no"})
    for name, target in {
        "out.txt": tmp_path / "secret.txt",
        "up": tmp_path,
        "env.txt": folder / ".env",
    }.items():
        (folder / name).symlink_to(target)
    skipped = notes.ingest(folder).skipped
    assert skipped.pop("bad.pdf").startswith("unreadable PDF")
    assert skipped == {
        **dict.fromkeys([".env", ".gitignore", "sub/.ignore"], "hidden"),
        **dict.fromkeys(["build", "a.log", "a.tmp"], "ignored"),
        **dict.fromkeys(["out.txt", "up"], "a link that leaves the folder"),
        "env.txt": "a link to .env",
        "a.png": "binary",
        "a.js": "minified",
        "old.txt": "line 2 is not UTF-8; save the file as UTF-8",
    }
    assert [each[0] for each in cited(notes)] == ["sub/kept.log"]
    write(folder, {"sub/.ignore": ""})
    assert notes.ingest(folder).removed == 1


def test_what_is_missing_or_unreadable_deletes_nothing(notes, folder, monkeypatch):
    write(folder, {"a.txt": "one", "sub/b.txt": "two"})
    notes.ingest(folder)
    before, scandir, locked = cited(notes), os.scandir, [folder / "sub"]

    def refusing(path):
        if path in locked:
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    write(folder, {"a.txt": b"\xff"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        assert notes.ingest(folder).skipped["sub"] == "unreadable: Permission denied"
        locked.append(folder)
        with pytest.raises(pqdb.InvalidInput, match="Permission denied"):
            notes.ingest(folder)
    folder.rename(folder.with_name("away"))
    with pytest.raises(pqdb.NotFound):
        notes.ingest(folder)
    assert cited(notes) == before


_KILLED = """
import os, sys, pqdb
from pqdb.rows import writer
from pqdb.texts import ingesting
from tests.textin.conftest import Bags

ingesting._ROWS_A_COMMIT, put_rows, left = 4, writer.put_rows, [2]

def put_and_die(*arguments):
    written = put_rows(*arguments)
    left[0] -= 1
    return written if left[0] else os._exit(9)

writer.put_rows = put_and_die
pqdb.open(sys.argv[1], models={"bags": Bags()})["notes"].ingest(sys.argv[2])
"""


def test_a_kill_leaves_whole_files_and_the_next_run_mends_it(db, notes, folder):
    write(folder, {f"{n}.txt": "\n\n".join(paragraphs(16, n)) for n in range(3)})
    notes.ingest(folder)
    old = cited(notes)
    write(folder, {f"{n}.txt": "\n\n".join(paragraphs(16, 9 + n)) for n in range(3)})
    assert subprocess.run([sys.executable, "-c", _KILLED, db.path, folder]).returncode == 9
    fresh = db.create_collection("fresh", text="text", model="bags")
    fresh.ingest(folder)
    new = cited(fresh)
    assert cited(notes) == [row for row in new if row[0] == "0.txt"] + [
        row for row in old if row[0] != "0.txt"
    ]
    assert counts(notes.ingest(folder)) == (0, 2, 0, 1) and cited(notes) == new


def test_other_writers_go_on_while_it_embeds(tmp_path, folder):
    def model(texts):
        assert db._connection.environment.block_for_call(None) is None
        return Bags()(texts)

    write(folder, {"a.txt": "one"})
    with pqdb.open(tmp_path / "db", models={"m": model}) as db:
        assert db.create_collection("notes", model="m").ingest(folder).added == 1


def test_context(notes, folder):
    write(
        folder, {"a.md": "".join(f"# {word}\ntext\n" for word in ["ant", "bee", "cat", "dog"]), "b.md": "eel"}
    )
    notes.ingest(folder)
    notes.insert(1, None, {"text": "fox"})

    def context(word, count):
        return (
            notes.search(word, 1, context=count, fields=["line"])[0]
            .context.replace("\ntext", "")
            .split("\n\n")
        )

    assert context("bee", 0) == ["# bee"] and context("bee", 1) == ["# ant", "# bee", "# cat"]
    assert context("dog", 2) == ["# bee", "# cat", "# dog"]
    assert context("eel", 5) == ["eel"] and context("fox", 5) == ["fox"]
    hits = pickle.loads(pickle.dumps(notes.search_many(["eel"], 2, context=1)[0][:1]))
    assert dict(hits[0])["context"] == "eel" and notes.search("eel")[0].context is None


def test_context_obeys_the_filter_and_no_row_tells_a_path(notes, folder):
    write(folder, {"a.md": "# ant\na\n# bee\nb\n# cat\nc"})
    notes.ingest(folder)
    where = {"heading": {"$ne": "ant"}}
    for hits in (
        notes.search("bee", 1, context=1, where=where),
        notes.search("bee", 1, context=1, among=(row.id for row in notes.scan(where=where))),
        notes.search_many(["bee"], 1, context=1, where_each=[where])[0],
    ):
        assert hits[0].context == "# bee\nb\n\n# cat\nc"
    assert folder.parent.name not in str([row.metadata for row in notes])


def test_a_collection_that_would_not_search_passages_is_refused(db, folder):
    with pytest.raises(pqdb.InvalidInput, match="field 'text'"):
        db.create_collection("items", text="title", model="bags").ingest(folder)
