"""A file that is made from a database is no more readable than the database."""

import os
from pathlib import Path

import pytest

from pqdb.formats import destination

pytestmark = pytest.mark.needs("permission bits")
COMMANDS = [
    "export db c out/a.csv",
    "export db c out/a.parquet.gz --vectors out/a.npy",
    "neighbors db c out/a.csv",
    "duplicates db c out/a.jsonl --max-distance 9",
    "report db c out/a.html",
]


@pytest.fixture(autouse=True)
def usual_umask(small):
    os.mkdir("out")
    os.chmod("db", 0o755)
    os.chmod("db/data.mdb", 0o644)
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes():
    return {path.stat().st_mode & 0o777 for path in Path("out").iterdir()}


@pytest.mark.parametrize("line", COMMANDS)
def test_every_command(line, sh):
    os.chmod("db/data.mdb", 0o600)
    sh(line)
    assert modes() == {0o600}


@pytest.mark.parametrize(
    ("folder", "file", "mode"),
    [
        (0o755, 0o644, 0o644),
        (0o700, 0o644, 0o600),
        (0o750, 0o644, 0o640),
        (0o755, 0o440, 0o640),
        (0o777, 0o666, 0o644),
    ],
)
def test_from_the_first_moment(folder, file, mode):
    os.chmod("db/data.mdb", file)
    os.chmod("db", folder)
    with destination("out/a.csv", False, Path("db")):
        assert modes() == {mode}
    assert modes() == {mode}


def test_a_private_folder_above_the_database_counts(sh):
    os.mkdir("home", 0o700)
    os.rename("db", "home/db")
    sh("export home/db c out/a.csv")
    assert modes() == {0o600}


@pytest.mark.parametrize(("old", "database"), [(0o644, 0o600), (0o600, 0o644)])
def test_overwriting_keeps_the_narrower_mode(old, database, sh):
    Path("out/a.csv").touch(old)
    os.chmod("db/data.mdb", database)
    sh("export db c out/a.csv --force")
    assert modes() == {0o600}


def test_another_group_gets_nothing(sh, monkeypatch):
    os.chmod("db/data.mdb", 0o640)
    monkeypatch.setattr("sys.platform", "linux")
    monkeypatch.setattr(os, "getegid", lambda: os.stat("db/data.mdb").st_gid + 1)
    sh("export db c out/a.csv")
    assert modes() == {0o600}
