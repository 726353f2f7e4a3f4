"""Write docs/cli.md from the commands' own help: python -m tools.cli_reference"""

from pathlib import Path

import click

from pqdb.cli import SECTIONS, main

PAGE = Path(__file__).parent.parent / "docs" / "cli.md"
INTRODUCTION = """\
# Command line

<!-- Written by `python -m tools.cli_reference`. Edit that script, or the commands' help. -->

`pqdb` and `python -m pqdb` are the same program. [Files](files.md) covers the formats of `import` and
`export`.

| Topic | Rule |
|---|---|
| Output | Results go to stdout, as JSON with `--json`. Messages and progress bars go to stderr. |
| Exit status | 0 done, 1 refused or failed, 2 wrong usage. `PQDB_TRACEBACK=1` adds a traceback to an error. |
| Databases | Only `create`, `import`, `backup`, `restore` and `demo --db` make a new one. |
| Ids | `7` is a number. `'"7"'`, `007` and `tt01` are text. Tables print an id as it is typed. |
| Filters | `--where` takes JSON or `@FILE`. A date is `{"$date": "2024-01-31"}`. |
| Confirmation | `drop`, `drop-vectors` and `--replace` ask, and so does `delete --where` on a terminal. |
| Files | `-` is stdin or stdout. Output is whole or absent, and no more readable than its database. |
"""


def help_of(command: click.Command) -> str:
    root = click.Context(main, info_name="pqdb", terminal_width=100, **main.context_settings)
    context = root if command is main else click.Context(command, root, command.name)
    return f"```text\n{command.get_help(context)}\n```\n"


def page() -> str:
    parts = [INTRODUCTION, help_of(main)]
    for command in (command for section in SECTIONS.values() for command in section):
        parts += [f"## {command.name}\n", help_of(command)]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
