"""Updating and deleting rows."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import click

import pqdb
from pqdb.cli import output, params
from pqdb.formats.values import from_json
from pqdb.results.summaries import counted
from pqdb.values.metadata import Id

_IDS = click.argument("ids", nargs=-1, metavar="[ID...]", callback=params.id_list)


class _RollBack(Exception):
    pass


def _dry_run(database: pqdb.Database, change: Callable[[], int]) -> int:
    """The real call, undone: `count` would accept filters that a change refuses."""
    count = 0
    with contextlib.suppress(_RollBack), database.transaction():
        count = change()
        raise _RollBack
    return count


def _carry_out(
    database: pqdb.Database, change: Callable[[], int], question: str, asks: bool, dry_run: bool
) -> int:
    """Returns the number of rows that `change` changes. `question` has a {} for them."""
    if dry_run:
        return _dry_run(database, change)
    if asks and sys.stdin.isatty() and (count := _dry_run(database, change)):
        params.confirm(question.format(counted(count, "row")), yes=False)
    return change()


def _amounts(given: Sequence[str]) -> dict[str, Any] | None:
    amounts: dict[str, Any] = {}
    for each in given:
        if each.lstrip().startswith("{"):
            amounts |= params.json_object(each)
        elif "=" in each:
            field, amount = each.rsplit("=", 1)
            amounts[field] = from_json(amount.removeprefix("+"))
        else:
            amounts[each] = 1
    return amounts or None


@click.command()
@params.collection
@_IDS
@params.where
@click.option(
    "--set",
    "--metadata",
    "metadata",
    metavar="JSON",
    callback=params.parsed_by(params.json_object),
    help="An object of the fields to set.",
)
@click.option(
    "--increment",
    multiple=True,
    metavar="FIELD[=N]",
    callback=params.parsed_by(_amounts),
    help="Add N, or 1, to a field.",
)
@click.option("--unset", multiple=True, metavar="FIELD", help="Remove this field.")
@click.option("--dry-run", is_flag=True, help="Only say how many rows would change.")
@params.yes
@params.as_json
def update(
    db: str, name: str, ids: list[Id], where: Any, dry_run: bool, yes: bool, as_json: bool, **changes: Any
) -> None:
    """Change the metadata of rows, by id or by filter.

    With both, a row must have one of the ids and match the filter. On a terminal, --where asks first.

    \b
    Example:
      pqdb update shop.pqdb films --where '{"year": 1979}' --set '{"classic": true}' --increment views=1
    """
    if (not ids and where is None) or not any(changes.values()):
        raise click.UsageError("pass ids or --where, and --set, --increment or --unset")
    with params.opened(db, write=True) as database:
        rows = database[name]
        for id in ids:
            if id not in rows:
                raise pqdb.NotFound(params.unknown_id(rows, id))
        change = functools.partial(rows.update_metadata, ids or None, where=where, **changes)
        count = _carry_out(
            database, change, f"Update {{}} of {len(rows):,}?", where is not None and not yes, dry_run
        )
    text = f"{'would update' if dry_run else 'updated'} {counted(count, 'row')}"
    output.result(as_json, {"updated": count, "dry_run": dry_run}, text)


@click.command()
@params.collection
@_IDS
@params.where
@click.option("--dry-run", is_flag=True, help="Only say how many rows would be deleted.")
@params.yes
@params.as_json
def delete(db: str, name: str, ids: list[Id], where: Any, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete rows by id or by filter.

    With both, a row must have one of the ids and match the filter. Unknown ids are skipped. On a terminal,
    --where asks first.

    \b
    Example:
      pqdb delete shop.pqdb films --where '{"year": {"$lt": 1950}}' --dry-run
    """
    if not ids and where is None:
        raise click.UsageError("pass ids or --where; pqdb drop removes a whole collection")
    with params.opened(db, write=True) as database:
        rows = database[name]
        for id in ids:
            if id not in rows:
                output.say(f"Warning: {params.unknown_id(rows, id)}")
        change = functools.partial(rows.delete, ids or None, where=where)
        deleted = _carry_out(
            database, change, f"Delete {{}} of {len(rows):,}?", where is not None and not yes, dry_run
        )
    text = f"{'would delete' if dry_run else 'deleted'} {counted(deleted, 'row')}"
    output.result(as_json, {"deleted": deleted, "dry_run": dry_run}, text)
