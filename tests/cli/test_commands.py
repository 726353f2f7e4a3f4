import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import pqdb
from pqdb.cli import main
from tests import oracle
from tools import cli_reference

PQDB = [sys.executable, "-m", "pqdb"]


@pytest.mark.parametrize("name", [name for name, command in main.commands.items() if not command.hidden])
def test_every_command_has_examples_that_parse(name, sh):
    command = main.commands[name]
    examples = [
        line.strip() for line in command.help.partition("Example")[2].splitlines()[1:] if line.strip()
    ]
    assert examples and all(f"pqdb {name}" in example for example in examples)
    if name not in ("completion", "mcp"):
        assert "--json" in sh(f"{name} --help").stdout
        for example in examples:
            command.make_context(name, shlex.split(example)[2:])


def test_the_reference_is_current():
    assert cli_reference.PAGE.read_text("utf-8") == cli_reference.page(), "run python -m tools.cli_reference"


@pytest.mark.parametrize(
    "line",
    [
        "info db",
        "get db c 1",
        "count db c",
        "search db c --like 1",
        "export db c out.csv",
        "eval db c",
        "report db c out.html",
        "neighbors db c out.csv",
        "duplicates db c out.csv --max-distance 1",
        "verify db",
        "backup db copy",
        "restore db copy",
        "compact db",
        "train db c",
        "tune db c q.npy",
        "configure db c --recall 0.9",
        "delete db c 1",
        "rename db c d",
        "drop db c --yes",
        "drop-vectors db c --yes",
    ],
)
def test_a_mistyped_database_is_not_created(line, sh):
    assert "there is no database" in sh.error(line)
    assert os.listdir() == []


@pytest.mark.parametrize(
    "line",
    [
        "search db c",
        "search db c --vector [1,2] --like 7",
        "search db c --vector [1,x]",
        "search db c --vector @missing.json",
        "search db c --vector [1,2] --unlike 7",
        "search db c --like 7 -k 0",
        "search db c --like 7 --vector [1,2]",
        "search db c --like 7 --per-group 3",
        "count db c --where year=3",
        "count db c --where [1]",
        """count db c --where '{"year": {"": 3}}'""",
        "delete db c",
        "configure db c",
        "create db d",
        "duplicates db c out.csv",
        "neighbors db c out.npy",
        "import db c in.csv --type year",
        "import db c in.csv --encoding klingon",
        "import db c in.csv --delimiter ab",
        "import db c - --vectors -",
    ],
)
def test_wrong_usage_exits_with_2(line, sh, small):
    assert sh(line, 2).stdout == ""


def test_create_configure_rename_and_drop(sh):
    made = sh.json("create db c --dim 8 --metric euclidean --keep float16 --bits 8 --nlist 1 --no-auto-train")
    wanted = {"dim": 8, "metric": "l2", "keep": "float16", "bits": 8, "nlist": 1, "auto_train": False}
    assert wanted.items() <= made.items()
    assert "--exist-ok" in sh.error("create db c --dim 8")
    assert sh.json("create db c --dim 8 --exist-ok")["metric"] == "l2"
    assert sh.json("configure db c --recall 0.99")["target_recall"] == 0.99
    sh("create db d --dim 3")
    assert "--replace" in sh.error("rename db c d")
    assert "--yes" in sh.error("rename db c d --replace")
    sh("rename db c d --replace --yes")
    assert [(each["name"], each["dim"]) for each in sh.json("info db")] == [("d", 8)]
    assert "the database has: 'd'" in sh.error("drop db c")
    assert "not confirmed" in sh.error("drop db d", input="n\n")
    sh("drop db d", input="y\n")
    assert sh("info db").stdout == "no collections\n"


def test_ids_of_both_types_can_be_addressed(sh, small):
    found = json.loads(sh(f"""get db c --json -- 7 '"7"' 007 -3 {2**53 + 1}""").stdout)
    assert [each["id"] for each in found] == [7, "7", "007", -3, 2**53 + 1]
    assert found[1] == {"id": "7", "vector": [3, 4], "metadata": {"year": 2000, "kind": "b"}}
    shown = [line.split()[0] for line in sh("search db c --vector [0,0]").stdout.splitlines()]
    assert shown == ["id", "7", '"7"', "007", "-3", str(2**53 + 1)]
    assert sh.json("delete db c 7")["deleted"] == 1
    assert """text, typed as '"7"'""" in sh.error("get db c 7")
    assert """text, typed as '"7"'""" in sh.error("search db c --like 7")
    assert [each and each["id"] for each in sh.json("get db c 7 007", 1)] == [None, "007"]


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ("--vector '[0. 0.]' -k 2", [7, "7"]),
        ("""--vector 0,0 --where '{"year": {"$gte": 2010}}' -k 2""", ["007", -3]),
        ("--like 7 -3 -k 2", ["7", "007"]),
        ("--like -3 --like 007 --unlike 7 -k 1", [2**53 + 1]),
        ("--vector [0,0] --among 007 -3 7 --exclude 7", ["007", -3]),
        ("--vector [0,0] --group-by kind", [7, "7"]),
        ("--vector [0,0] --diversity 1 -k 2", [7, 2**53 + 1]),
        ("--vector [0,0] --max-distance 0", [7]),
        ("--vector [0,0] --min-score -10", [7, "7", "007"]),
    ],
)
def test_search(options, ids, sh, small):
    assert sorted(map(repr, (hit["id"] for hit in sh.json(f"search db c {options}")))) == sorted(
        map(repr, ids)
    )


def test_a_query_from_stdin_or_a_file(sh, small):
    Path("q.json").write_text("[3, 4.5]\n")
    wanted = [{"id": "7", "distance": 0.5, "score": -0.5, "metadata": {"year": 2000, "kind": "b"}}]
    assert sh.json("search db c --vector @q.json -k 1") == wanted
    assert json.loads(sh("search db c --vector - -k 1 --json", input="3 4.5").stdout) == wanted
    assert "expected 2 values" in sh.error("search db c --vector [1,2,3]")


def test_warnings_go_to_stderr_as_one_line(sh, small):
    result = sh("""count db c --where '{"yaer": 1}'""")
    assert result.stdout == "0\n"
    assert (
        result.stderr.startswith("Warning: ") and "'year'" in result.stderr and result.stderr.count("\n") == 1
    )


def test_stored_text_cannot_drive_the_terminal(sh):
    row = {"id": "a\nb", "vector": [1], "\x1b[2J": "\x1b]0;x\x07[red]\u202e"}
    sh.load("in.jsonl", json.dumps(row))
    header, line = sh("search db c --vector 1").stdout.splitlines()
    assert (
        header.endswith(r"\x1b[2J")
        and line.startswith(r'"a\nb"')
        and line.endswith(r"\x1b]0;x\x07[red]\u202e")
    )


def test_delete_and_its_dry_run(sh, small):
    line = """delete db c --where '{"kind": "a"}'"""
    assert sh(f"{line} --dry-run").stdout == "would delete 3 rows\n"
    assert "nothing was deleted" in sh.error("""delete db c --where '{"knid": {"$ne": "a"}}' --dry-run""")
    assert sh.json("count db c") == {"count": 5}
    assert sh(f"{line} 7 -- -3").stdout == "deleted 1 row\n"
    assert sh.json(line)["deleted"] == 2
    assert set(sh.rows()) == {"7", -3}


def test_neighbors_and_duplicates(sh, small):
    sh("delete db c -- -3")
    assert sh.json("neighbors db c near.jsonl -k 2") == {"path": "near.jsonl", "pairs": 8}
    lines = list(map(json.loads, Path("near.jsonl").read_text("utf-8").splitlines()))
    assert [list(each.values()) for each in lines if each["id"] == 7] == [
        [7, 1, "7", 5, -5],
        [7, 2, "007", 10, -10],
    ]
    header, *pairs = sh("duplicates db c - --format csv --max-distance 5").stdout.splitlines()
    assert header == '"id","other","distance"'
    assert sorted(sorted(pair.split(",")) for pair in pairs) == [
        ['"\'007"', '"\'7"', "5.0"],
        ['"\'7"', "5.0", "7"],
    ]


def test_train_eval_tune_and_drop_vectors(sh, trained):
    assert sh.json("train db c")["trainings"] == 2
    queries = oracle.clustered(640, 16)[600:]
    np.save("q.npy", queries)
    with pqdb.open("db") as db:
        found = db["c"].search_many(queries, nprobe=1, candidates=10).ids
    recall = oracle.recall("l2", oracle.clustered(600, 16), queries, found, 10)
    line = "eval db c --queries q.npy --nprobe 1 --candidates 10"
    assert sh.json(line)["recall"] == pytest.approx(recall)
    assert "below --min-recall" in sh.error(f"{line} --min-recall 1")
    assert sh.json("eval db c --exact --min-recall 1")["queries"] == 600
    assert sh.json("tune db c q.npy --recall 0.9")["target_recall"] == 0.9
    assert "--yes" in sh.error("drop-vectors db c")
    assert sh.json("info db c")["keep"] == "float32"
    assert "codes only" in sh("drop-vectors db c --yes").stdout
    assert sh.error("eval db c") == "the vectors of 'c' were dropped"


def test_backup_restore_verify_and_compact(sh, trained):
    before = sh.rows()
    assert sh.json("backup db copy")["collections"] == ["c"]
    assert "exists already" in sh.error("backup db copy")
    sh("""delete db c --where '{"kind": {"$ne": "k0"}}'""")
    sizes = sh.json("compact db")
    assert sizes["bytes_after"] < sizes["bytes_before"]
    assert "--replace" in sh.error("restore copy db")
    assert "--yes" in sh.error("restore copy db --replace")
    assert len(sh.rows()) == 200
    sh("restore copy db --replace --yes")
    assert sh.rows() == before and sh("verify db").stdout == "ok\n"

    data = Path("copy/data.mdb").read_bytes()
    Path("copy/data.mdb").write_bytes(data.replace(np.float32(before[5][0]).tobytes(), bytes(64)))
    assert sh.json("verify copy", 1)["problems"]
    assert "damaged" in sh.error("restore copy other")


def test_help_and_info_do_not_load_numba(sh, trained):
    script = (
        "import sys; from pqdb.cli import main\n"
        "for line in ['--help'], ['info', 'db'], ['info', 'db', 'c']: main(line, standalone_mode=False)\n"
        "print(sorted({'numba', 'pyarrow', 'h5py'} & sys.modules.keys()))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "8 cells" in printed and printed.endswith("[]\n")


def test_completion_knows_collections(sh, small):
    assert "_PQDB_COMPLETE" in sh("completion zsh").stdout
    words = {"_PQDB_COMPLETE": "bash_complete", "COMP_WORDS": "pqdb search db ", "COMP_CWORD": "3"}
    assert CliRunner().invoke(main, env=words).stdout == "plain,c\n"


def on_a_terminal(arguments, typed=b""):
    ours, theirs = os.openpty()
    os.write(ours, typed)
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    with subprocess.Popen([*PQDB, *arguments], **streams, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # Linux's way to say that the other end has closed
            while more := os.read(ours, 4096):
                screen += more
        os.close(ours)
        return screen.decode(), process.stdout.read().decode()


@pytest.mark.needs("pseudo-terminals")
def test_a_terminal_gets_progress_and_questions_but_stdout_does_not(sh, small):
    screen, printed = on_a_terminal(["export", "db", "c", "-"])
    assert "exporting" in screen and len(list(map(json.loads, printed.splitlines()))) == 5
    screen, printed = on_a_terminal(["delete", "db", "c", "--where", '{"kind": "a"}'], b"n\n")
    assert "Delete 3 rows of 5?" in screen and printed == "" and len(sh.rows()) == 5


def test_a_closed_pipe_ends_quietly(sh, trained):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*PQDB, "export", "db", "c", "-"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")


def test_the_demo_finds_the_snowman(sh):
    result = sh.json("demo")
    assert result["hits"]["snowmn"][0]["metadata"]["character"] == "\N{SNOWMAN}"
    assert {hit["metadata"]["category"] for hit in result["hits"]["infinty"]} == {"Sm"}
    assert result["info"]["trained"] and result["info"]["count"] > 30_000
    assert result["evaluation"]["recall"] >= 0.94
    assert os.listdir() == []
