"""Making a backup and keeping it up to date, here or on another machine."""

import contextlib
import math
import shlex
import sys
from collections.abc import Iterator
from time import monotonic, sleep
from typing import Any

import click

import pqdb
from pqdb.cli import output, params
from pqdb.connection import absolute
from pqdb.maintenance.replication import pipe, sending
from pqdb.maintenance.replication.messages import Exchange
from pqdb.maintenance.replication.receiving import Receiver
from pqdb.results.summaries import counted, size_text

_LONGEST_PERIOD = 366 * 86400  # seconds


def _words(command: str) -> list[str]:
    if not (words := shlex.split(command)):
        raise ValueError('expected a command, such as "ssh host"')
    return words


def _period(seconds: float) -> float:
    if math.isnan(seconds) or not 0 < seconds <= _LONGEST_PERIOD:
        raise ValueError("expected a number of seconds above 0, and up to a year")
    return seconds


def _back_up(db: str, dest: str, update: bool, exchange: Exchange | None) -> dict[str, Any]:
    """The database is open only meanwhile, so that it can be compacted between updates."""
    with params.opened(db) as database, database.snapshot():
        if exchange is None:
            sent = database.backup(dest, update=update)
        else:
            sent = sending.send(database._environment, exchange, dest, update)
        return {
            "path": dest,
            "collections": database.collections(),
            "version": database.version,
            "bytes": sent,
        }


def _connected(via: list[str] | None) -> contextlib.AbstractContextManager[Exchange | None]:
    return contextlib.nullcontext() if via is None else pipe.through(via)


def _updates(db: str, dest: str, via: list[str] | None, period: float) -> Iterator[dict[str, Any]]:
    """The first, and then each that sent something. After the first, it outlasts failures that may pass."""
    has_worked = False
    while True:
        try:
            with _connected(via) as exchange:
                while True:
                    started = monotonic()
                    result = _back_up(db, dest, True, exchange)
                    if result["bytes"] or not has_worked:
                        yield result
                    has_worked = True
                    sleep(max(0.0, started + period - monotonic()))
        except (pipe.Disconnected, pqdb.Busy, pqdb.DiskFull) as error:
            if not has_worked:
                raise
            output.say(f"Warning: {error.problem}; the next update is in {period:g} s")
            sleep(period)


def _report(result: dict[str, Any], as_json: bool) -> None:
    path, version, sent = result["path"], result["version"], result["bytes"]
    names = counted(len(result["collections"]), "collection")
    text = f"backed up {names} to {path} ({size_text(sent)}, version {version})"
    output.result(as_json, result, text if sent else f"{path} is up to date (version {version})")
    sys.stdout.flush()


@click.command()
@params.database
@click.argument("dest", type=click.Path(readable=False))
@click.option(
    "--update", is_flag=True, help="If DEST is an earlier backup of DB, send only what has changed."
)
@click.option(
    "--every",
    type=float,
    metavar="SECONDS",
    callback=params.parsed_by(_period),
    help="With --update: update this often, until stopped.",
)
@click.option(
    "--via",
    metavar="COMMAND",
    callback=params.parsed_by(_words),
    help='A command that starts pqdb where DEST is, such as "ssh host". The data goes through its pipes.',
)
@params.as_json
def backup(
    db: str, dest: str, update: bool, every: float | None, via: list[str] | None, as_json: bool
) -> None:
    """Copy a database, or bring a copy up to date.

    Both stay in use. An update is one commit in the copy, and is refused if the copy has been written to.

    \b
    Example:
      pqdb backup shop.pqdb monday.pqdb
      pqdb backup shop.pqdb monday.pqdb --update
    """
    if every is None:
        with _connected(via) as exchange:
            _report(_back_up(db, dest, update, exchange), as_json)
    elif update:
        for result in _updates(db, dest, via, every):
            _report(result, as_json)
    else:
        raise click.UsageError("--every needs --update")


@click.command(pipe.RECEIVER[1], hidden=True)
def receive_backup() -> None:
    """The other end of `pqdb backup --via`, which speaks to it through stdin and stdout."""
    if not pipe.serve(Receiver(absolute), sys.stdin.buffer, sys.stdout.buffer):
        raise click.exceptions.Exit(1)
