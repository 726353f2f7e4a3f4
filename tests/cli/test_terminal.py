"""Escape codes in stored values and names reach the terminal only as text."""

import json
import os
import re
import threading
from pathlib import Path

import pytest

import pqdb
from pqdb.formats import destination

CODES = "\x1b]0;x\x07\x9b2J\x7f\u202e\r"
CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture
def stored(sh):
    with pqdb.open("db") as db:
        rows = db.create_collection("c", 2, text=f"t{CODES}", metadata={CODES: CODES})
        rows.insert([f"a{CODES[:-1]}", "b"], [[1, 0], [1, 1]], [{f"t{CODES}": f"x {CODES}", "f": CODES}] * 2)


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("export db c -", 0),
        ("neighbors db c -", 0),
        ("info db c", 0),
        ("list db c", 0),
        ("list db c --json", 0),
        ("facets db c f", 0),
        ("search db c --text x --explain", 0),
        ("""search db c --like b --explain --where '{"f\\u001b": 1}'""", 0),
        ("""delete db c --where '{"t": {"$ne": 1}}'""", 1),
        ("configure db c --recall 0.9", 0),
        ("report db c -", 0),
        (f"count db c --where '@{CODES}'", 2),
        (f"count db c '--{CODES}'", 2),
    ],
)
def test_in_what_commands_print(command, status, sh, stored):
    result = sh(command, status)
    assert result.output and not CONTROL.search(
        (result.stdout_bytes + result.stderr_bytes).decode().replace("\r\n", "")
    )


def test_json_keeps_the_value(sh, stored):
    assert json.loads(sh("export db c -").stdout.splitlines()[0])["metadata"]["f"] == CODES


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="this system has no pseudo-terminals")
@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv", "glove", "npy", "npz", "parquet"])
def test_in_an_export_to_a_terminal(format, sh, stored):
    screen, terminal = os.openpty()
    shown = bytearray()

    def watch():
        while not shown.endswith(b"END"):
            shown.extend(os.read(screen, 4096))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        sh(f"export db c {os.ttyname(terminal)} --format {format}")
    finally:
        with destination(os.ttyname(terminal), False, Path("db")) as stream:
            stream.write(b"END")
        watcher.join()
        os.close(screen)
        os.close(terminal)
    text = re.sub("\r+\n", "\n", shown.decode())
    assert "\\u00" in text and not CONTROL.search(text)
