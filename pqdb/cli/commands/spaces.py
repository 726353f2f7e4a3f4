"""Adding, renaming and dropping a collection's spaces."""

import dataclasses
from typing import Any

import click

import pqdb
from pqdb.cli import output, params
from pqdb.inputs.options import space_name
from pqdb.results.summaries import counted


def _show(rows: pqdb.Collection, as_json: bool) -> None:
    info = rows.info()
    output.result(as_json, dataclasses.asdict(info), f"{info.name}: {output.shape(info)}")


def _confirm_dropping(rows: pqdb.Collection, space: str, yes: bool) -> None:
    spaces = rows.info().spaces
    params.confirm(
        f"Drop {space!r} and its {counted(spaces[space_name(spaces, space)].vectors, 'vector')}?", yes
    )


@click.command("add-space")
@params.collection
@click.argument("space")
@click.option("--dim", type=params.POSITIVE, metavar="D", help="How many numbers each vector has.")
@click.option("--multi", is_flag=True, help="Each row holds a matrix, and is ranked by MaxSim.")
@params.model
@params.settings
@params.as_json
def add_space(db: str, name: str, space: str, as_json: bool, **settings: Any) -> None:
    """Let each row have another vector, under a new name.

    `pqdb import --upsert --space` fills it, or `pqdb embed` if it has a model. Options that you leave out are
    taken from the collection.

    \b
    Example:
      pqdb add-space shop.pqdb films poster --dim 512
    """
    if not (settings["dim"] or settings["model"]):
        raise click.UsageError("pass --dim or --model")
    with params.opened(db, write=True) as database:
        database[name].add_space(space, pqdb.Space(**settings))
        _show(database[name], as_json)


@click.command("rename-space")
@params.collection
@click.argument("space")
@click.argument("new")
@click.option(
    "--replace", is_flag=True, help="Drop the space NEW. Every row that has it must have SPACE too."
)
@params.yes
@params.as_json
def rename_space(db: str, name: str, space: str, new: str, replace: bool, yes: bool, as_json: bool) -> None:
    """Give a space another name.

    \b
    Example:
      pqdb rename-space shop.pqdb films next default --replace --yes
    """
    with params.opened(db, write=True) as database:
        rows = database[name]
        if replace and new != space and {space, new} <= rows.info().spaces.keys():
            _confirm_dropping(rows, new, yes)
        rows.rename_space(space, new, replace=replace)
        _show(rows, as_json)


@click.command("drop-space")
@params.collection
@click.argument("space")
@params.yes
@params.as_json
def drop_space(db: str, name: str, space: str, yes: bool, as_json: bool) -> None:
    """Remove a space and its vectors for good.

    \b
    Example:
      pqdb drop-space shop.pqdb films poster --yes
    """
    with params.opened(db, write=True) as database:
        _confirm_dropping(database[name], space, yes)
        database[name].drop_space(space)
        _show(database[name], as_json)
