"""Runs the examples in README.md and docs/, a page's blocks in order in one namespace and one empty folder.

A python block is executed. In a console block:
- `$ pqdb ...` must succeed, or be refused if an `Error:` is shown. It must print the lines that are shown,
  in that order, unless they depend on the machine. `...` stands for lines that are left out.
- `$ cat FILE` writes the lines shown to a new file, or compares them with an existing one.
- `$ cat > FILE <<'EOF'` and pipelines with pqdb in them go to the shell. Other commands are not run.

`<!-- not run -->` on the line before a block leaves it out.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from pqdb.cli import main

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^(<!-- not run -->\n)?^( *)```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
STEP = re.compile(
    r"^\$ ([^\n]*<<'EOF'\n.*?^EOF|(?:[^\n]*\\\n)*[^\n]*)\n(.*?)(?=^\$ |\Z)", re.MULTILINE | re.DOTALL
)
VARYING = re.compile(r"pqdb (demo|info|eval|train|tune|drop-vectors|compact|backup|restore)\b")


def blocks(text):
    for match in BLOCK.finditer(text):
        if not match[1] and match[3] in ("python", "console"):
            code = re.sub(f"(?m)^{match[2]}", "", match[4])
            yield match[3], text.count("\n", 0, match.start(4)), code


def run_command(command):
    """Its status and all that it printed. A plain command runs in this process, which is much quicker."""
    if command.startswith("pqdb ") and not re.search(r"[|<>&;$]", re.sub(r"'[^']*'", "", command)):
        result = CliRunner().invoke(main, shlex.split(command.replace("\\\n", ""), comments=True)[1:])
        return result.exit_code, result.output
    if sys.platform == "win32":
        pytest.skip("this system lacks a POSIX shell, which the rest of the page needs")
    script = f'set -eo pipefail; pqdb() {{ {shlex.quote(sys.executable)} -m pqdb "$@"; }}\n{command}'
    done = subprocess.run(["bash", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def run_console(code):
    for command, shown in STEP.findall(code):
        if (file := re.fullmatch(r"cat (\S+)", command)) and not os.path.exists(file[1]):
            Path(file[1]).write_text(shown, "utf-8")
        elif re.search(r"^cat |(^|\| *)pqdb ", command):
            status, printed = run_command(command)
            assert bool(status) == ("Error: " in shown), f"$ {command}\n{printed}"
            lines = iter([line.split() for line in printed.splitlines()])
            for line in [] if VARYING.match(command) else shown.splitlines():
                assert line.strip() in ("", "...") or line.split() in lines, f"$ {command}\n{printed}"


def run_page(text, name):
    namespace = {"__name__": "__main__"}
    for language, line, code in blocks(text):
        if language == "python":
            exec(compile("\n" * line + code, name, "exec"), namespace)
        else:
            run_console(code)


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if any(blocks(page.read_text("utf-8")))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text("utf-8"), str(page))


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("python", "assert x == 2"),
        ("console", "$ pqdb count db missing"),
        ("console", "$ pqdb count db c\n5"),
        ("console", "$ pqdb count db missing | cat"),
    ],
)
def test_a_wrong_example_fails(language, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = "```python\nx = 1\n```\n```console\n$ pqdb create db c --dim 1 --exist-ok\n```\n"
    block = f"```{language}\n{code}\n```\n"
    run_page(f"{start}<!-- not run -->\n{block}", "page")
    with pytest.raises(AssertionError):
        run_page(start + block, "page")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("bench/*.md")]:
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))
        ):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    pages = [page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []
