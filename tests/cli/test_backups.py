"""`pqdb backup` with --update, --every and --via."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest

import pqdb
from pqdb.cli.commands import backup
from pqdb.maintenance.replication import pipe

pytestmark = pytest.mark.usefixtures("small")
# As ssh does, it drops the host, starts in another folder, and has a shell read the other arguments.
LIKE_SSH = """
import subprocess, sys
sys.exit(subprocess.call(f'"{sys.executable}" -m ' + " ".join(sys.argv[2:]), shell=True, cwd="home"))
"""


@pytest.fixture
def via(sh):
    """Makes the option for a Python script, with a host as its argument."""
    Path("home").mkdir()
    return lambda script=LIKE_SSH: "--via " + shlex.quote(shlex.join([sys.executable, "-c", script, "host"]))


def write(id):
    with pqdb.open("db") as db:
        db["c"].insert(id, [1, 2])
        return db.version


def test_update(sh):
    assert sh.json("backup db copy --update")["bytes"] > 4096
    assert sh.error("backup db copy").endswith("pass --update to bring a backup up to date")
    assert "copy is up to date" in sh("backup db copy --update").stdout
    version = write(100)
    result = sh.json("backup db copy --update")
    assert result["version"] == version and 0 < result["bytes"] < 4096 and sh.rows(path="copy") == sh.rows()
    sh("delete copy c 100")
    assert "has been written to" in sh.error("backup db copy --update")


@pytest.mark.parametrize("options", ["--every 1", "--update --every 0", "--update --every nan", "--via ''"])
def test_wrong_usage(sh, options):
    sh(f"backup db copy {options}", 2)
    assert not Path("copy").exists()


def test_via_takes_the_path_as_data(sh, via):
    name = "é 'a'; echo $(echo) `echo` & mkdir made"
    Path("db/data.mdb").chmod(0o600)
    sh(f"backup db {shlex.quote(name)} {via()}")
    assert "pass --update" in sh.error(f"backup db {shlex.quote(name)} {via()}")
    write(100)
    assert 0 < sh.json(f"backup db {shlex.quote(name)} --update {via()}")["bytes"] < 4096
    assert os.listdir("home") == [name] and sh.rows(path=f"home/{name}") == sh.rows()
    assert Path("home", name, "data.mdb").stat().st_mode == Path("db/data.mdb").stat().st_mode


def test_via_a_command_that_fails(sh, via):
    assert "cannot be run" in sh.error("backup db copy --via ./missing")
    assert "ended with status 3" in sh.error(f"backup db copy {via('raise SystemExit(3)')}")
    assert "Welcome" in sh.error("backup db copy " + via("print('Welcome to this machine')"))
    assert os.listdir("home") == []


def test_every_outlasts_a_lost_connection_but_not_a_refusal(sh, via, monkeypatch):
    def cut():
        write(101)
        monkeypatch.setattr(pipe, "ask", lost)

    def lost(*_):
        monkeypatch.setattr(pipe, "ask", ask)
        raise EOFError

    ask, nothing = pipe.ask, lambda: None
    between = iter([nothing, lambda: write(100), lambda: pqdb.open("db").compact(), cut, nothing, spoil])
    monkeypatch.setattr(backup, "sleep", lambda _: next(between)())
    result = sh(f"backup db copy --update --every 60 --json {via()}", 1)
    versions = [json.loads(line)["version"] for line in result.stdout.splitlines()]
    assert versions == list(range(versions[0], versions[0] + 4))
    assert "the next update is in 60 s" in result.stderr and "has been written to" in result.stderr
    assert 101 in sh.rows(path="home/copy")


def spoil():
    """Between updates, nothing has the copy open."""
    with pqdb.open("home/copy") as copy:
        copy.compact()
        copy["c"].delete(100)
