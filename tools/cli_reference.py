"""Write docs/reference/cli.md from the commands' own help: python -m tools.cli_reference"""

from pathlib import Path

import click

from pqdb.cli import SECTIONS, main

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "cli.md"
INTRODUCTION = """\
# Command line

<!-- Written by `python -m tools.cli_reference`. Edit that script, or the commands' help. -->

This page lists every command of `pqdb`, as `--help` prints it. `python -m pqdb` is the same program.
[Files](files.md) explains what `import` reads and what `export` writes.

These rules hold for all commands:

- **Output.** Results go to stdout, as JSON if you pass `--json`. Messages and progress bars go to stderr.
  Control characters in stored text are spelled out, so they cannot affect your terminal.
- **Exit status.** It is 0 on success, 1 if the command was refused or failed, and 2 for a wrong argument.
  Set `PQDB_TRACEBACK=1` to see where an error came from.
- **Databases.** Only `create`, `import`, `backup`, `restore` and `demo --db` make a new database. Other
  commands fail if there is none.
- **Ids.** An id is a number or text. `7` is the number, and `'"7"'` is the text. Anything that is not a
  plain integer, such as `007` or `tt01`, is text.
- **Filters.** `--where` takes a [filter](filters.md) as JSON, or `@FILE` to read it from a file. Write a
  date as `{"$date": "2024-01-31"}`.
- **Confirmation.** `drop`, `drop-space`, `compress`, `drop-vectors` and `--replace` ask before they remove
  anything. On a terminal, so do `delete --where` and `update --where`. `--yes` skips the question.
- **Files.** `-` in place of a file's name means stdin or stdout. A command that fails leaves no
  half-written file.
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
