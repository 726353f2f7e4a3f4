import json
import shlex
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import pqdb
from pqdb.cli import main
from tests.oracle import clustered


class Shell:
    """Runs `pqdb ...` in this process, in an empty folder. The database is `db`, and the collection `c`."""

    def __call__(self, line, status=0, input=None):
        result = CliRunner().invoke(main, shlex.split(line), input=input, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    def json(self, line, status=0):
        return json.loads(self(f"{line} --json", status).stdout)

    def error(self, line, input=None):
        """The message of a refusal, which is one line and the last."""
        message = self(line, 1, input).stderr.splitlines()[-1]
        assert message.startswith("Error: ") and "unexpected" not in message.split(":")[1]
        return message.removeprefix("Error: ")

    def rows(self, name="c", path="db"):
        with pqdb.open(path, readonly=True) as db:
            return {id: (vector.tolist(), metadata) for id, vector, metadata in db[name].scan()}

    def load(self, file, content, options=""):
        """The rows that a file gives."""
        write(file, content)
        shutil.rmtree("db", ignore_errors=True)
        self(f"import db c {file} {options}")
        return self.rows()

    def refusal(self, file, content, options=""):
        write(file, content)
        return self.error(f"import refused c {file} {options}")


def write(file, content):
    if content is not None:
        Path(file).write_bytes(content.encode() if isinstance(content, str) else content)


def tiny_reads(monkeypatch, size):
    monkeypatch.setattr("pqdb.formats.streams._CHUNK_BYTES", size)
    monkeypatch.setattr("pqdb.formats.jsonl._CHUNK_CHARACTERS", max(size, 5))


@pytest.fixture
def sh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shell()


@pytest.fixture
def small(sh):
    """Five rows on a line, under l2."""
    with pqdb.open("db") as db:
        years = [{"year": 1990 + 10 * n, "kind": "ab"[n % 2]} for n in range(5)]
        db.create_collection("c", 2, metric="l2").insert(
            [7, "7", "007", -3, 2**53 + 1], [[0, 0], [3, 4], [6, 8], [9, 12], [12, 16]], years
        )


@pytest.fixture(scope="session")
def trained_folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "db"
    with pqdb.open(path) as db:
        rows = db.create_collection("c", 16, metric="l2", nlist=8)
        rows.insert(range(600), clustered(600, 16), [{"kind": f"k{n % 3}"} for n in range(600)])
        rows.train()
    return path


@pytest.fixture
def trained(sh, trained_folder):
    shutil.copytree(trained_folder, "db")


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr("pqdb.formats.batches.BATCH_ROWS", 3)
