import re
import zlib

import numpy as np
import pytest

import pqdb

MINILM = "Xenova/all-MiniLM-L6-v2"


class Bags:
    """A model that counts words, and notes what it was given."""

    def __init__(self, dim=64, salt=""):
        self.dim, self.salt, self.seen = dim, salt, []

    def vector(self, text):
        words = [
            zlib.crc32((self.salt + word).encode()) % self.dim for word in re.findall(r"\w+", text.lower())
        ]
        return np.bincount(words, minlength=self.dim).astype(np.float32)

    def __call__(self, texts):
        self.seen += texts
        return list(map(self.vector, texts))

    def taken(self):
        seen, self.seen = self.seen, []
        return sorted(seen)


@pytest.fixture
def bags():
    return Bags()


@pytest.fixture
def db(tmp_path, bags):
    with pqdb.open(tmp_path / "db", models={"bags": bags, "other": Bags(32)}, sync=False) as database:
        yield database
        assert database.verify() == []


@pytest.fixture
def notes(db, bags):
    rows = db.create_collection("notes", text="text", model="bags")
    bags.taken()
    return rows


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "notes").mkdir()
    return tmp_path / "notes"


@pytest.fixture(scope="session")
def minilm():
    """The real model's folder."""
    from pqdb.texts import model_files

    try:
        return model_files.downloaded(MINILM, None)
    except pqdb.ModelError as error:
        pytest.skip(str(error))


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def cited(rows):
    fields = (row.metadata for row in rows.scan(vectors=False))
    return sorted((each["source"], each["line"], each["heading"], each["text"]) for each in fields)


def counts(done):
    return done.added, done.changed, done.removed, done.unchanged
