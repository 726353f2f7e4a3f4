"""The `pqdb` command: a thin layer on the public API."""

import contextlib
import errno
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import click
from click.shell_completion import get_completion_class

import pqdb
from pqdb.cli import demo
from pqdb.cli.commands import (
    backup,
    changes,
    collections,
    exporting,
    importing,
    index,
    rows,
    search,
    spaces,
    texts,
    upkeep,
)
from pqdb.cli.output import say
from pqdb.formats.escaping import printable
from pqdb.platform import system

SECTIONS = {
    "Start": [demo.demo, collections.create, importing.import_, exporting.export, collections.info],
    "Text": [texts.ingest, texts.embed, texts.mcp],
    "Rows": [search.search, rows.get, rows.list_, rows.count, rows.facets, changes.update, changes.delete],
    "Pairs": [exporting.neighbors, exporting.duplicates],
    "Index": [index.train, index.eval_, index.tune, index.report, index.compress, index.drop_vectors],
    "Collections": [collections.configure, collections.rename, collections.drop],
    "Spaces": [spaces.add_space, spaces.rename_space, spaces.drop_space],
    "Upkeep": [upkeep.verify, upkeep.compact, backup.backup, upkeep.restore, upkeep.warm_up],
}
_FLAGS_THAT_ALLOW = {
    "exist_ok": "use it",
    "replace": "replace it",
    "force": "overwrite it",
    "update": "bring a backup up to date",
}


def _advice(error: pqdb.Error, command: click.Command | None) -> str:
    """The library's own advice names Python's arguments, so the command's flag takes its place."""
    if isinstance(error, pqdb.AlreadyExists) and error.advice and command:
        for flag in command.params:
            if flag.name in _FLAGS_THAT_ALLOW:
                return f"; pass {flag.opts[0]} to {_FLAGS_THAT_ALLOW[flag.name]}"
    return ""


def _one_line(error: Exception, command: click.Command | None) -> str:
    if isinstance(error, pqdb.Error):
        place = error.argument if error.row is None else f"{error.argument}, row {error.row}"
        message = (f"{place}: " if error.argument else "") + error.problem + _advice(error, command)
    elif isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, MemoryError):
        message = "out of memory"
    else:
        message = f"unexpected {type(error).__name__}: {error} (PQDB_TRACEBACK=1 shows where)"
    return printable(message)


@contextlib.contextmanager
def _cleaning_up_on_termination() -> Iterator[None]:
    """SIGTERM unwinds like Ctrl-C, so that half-written files and imports are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


class _Commands(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:12}", each.get_short_help_str(64)) for each in commands])

    def main(self, *arguments: Any, **options: Any) -> Any:
        """On Windows, click would expand `*`, `~` and `$name` in queries, ids and filters."""
        options["windows_expand_args"] = False
        return super().main(*arguments, **options)

    def invoke(self, context: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding=system.output_encoding(), errors="backslashreplace")
        with warnings.catch_warnings(), _cleaning_up_on_termination():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: say(f"Warning: {message}")
            try:
                super().invoke(context)
                sys.stdout.flush()  # here, a closed pipe or a full disk is still ours to report
            except click.UsageError as error:  # it may quote a file or an argument
                message = " ".join(error.format_message().split())
                raise click.UsageError(printable(message), error.ctx) from None
            except (click.ClickException, click.Abort, click.exceptions.Exit):
                raise
            except Exception as error:
                if system.is_closed_pipe(error):
                    raise BrokenPipeError(errno.EPIPE, "stdout is closed") from None  # click ends quietly
                if os.environ.get("PQDB_TRACEBACK"):
                    raise
                command = self.commands.get(context.invoked_subcommand or "")
                raise click.ClickException(_one_line(error, command)) from error


@click.group("pqdb", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(pqdb.__version__, prog_name="pqdb")
def main() -> None:
    """An embedded vector database. DB is a folder, and NAME a collection in it.

    Results go to stdout, and messages to stderr. The exit status is 0 when done, 1 when refused or failed,
    and 2 for wrong usage. Each command's --help has an example.
    """


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script.

    It completes commands, options and the names of collections.

    \b
    Example, for ~/.bashrc:
      eval "$(pqdb completion bash)"
    """
    script = get_completion_class(shell)
    assert script is not None
    print(script(main, {}, "pqdb", "_PQDB_COMPLETE").source())


SECTIONS["Upkeep"].append(completion)
for _command in (command for section in SECTIONS.values() for command in section):
    main.add_command(_command)
main.add_command(backup.receive_backup)
