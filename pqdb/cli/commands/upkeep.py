"""Checking, shrinking and restoring a database."""

from pathlib import Path

import click

import pqdb
from pqdb.cli import output, params
from pqdb.operations import importing
from pqdb.results.summaries import counted, size_text
from pqdb.store.folder import DATA, data_bytes


def _folder_bytes(folder: Path) -> int:
    others = sum(path.stat().st_size for path in folder.iterdir() if path.is_file() and path.name != DATA)
    with open(folder / DATA, "rb") as data:
        return others + data_bytes(data.fileno())


@click.command("warm-up")
@params.as_json
def warm_up(as_json: bool) -> None:
    """Compile pqdb's machine code now, so that no later call waits.

    Run it once after installing, such as in a Dockerfile. It serves every user of that installation.

    \b
    Example:
      pqdb warm-up
    """
    with output.progress_bar() as progress:
        kept = pqdb.warm_up(progress=progress)
    output.result(as_json, {"folder": str(kept)}, f"the kernels are in {kept}")


@click.command()
@params.database
@params.as_json
def verify(db: str, as_json: bool) -> None:
    """Check every stored byte, and list the problems.

    The exit status is 1 if there are any.

    \b
    Example:
      pqdb verify shop.pqdb
    """
    try:
        with params.opened(db) as database:
            problems = database.verify()
    except pqdb.Corrupt as error:
        problems = [str(error)]
    if as_json:
        output.print_json({"ok": not problems, "problems": problems})
    else:
        print("\n".join(map(output.printable, problems)) or "ok")
    if problems:
        raise click.ClickException(f"{db} has {counted(len(problems), 'problem')}")


@click.command()
@params.database
@params.as_json
def compact(db: str, as_json: bool) -> None:
    """Give unused space back to the file system.

    No other process may have the database open, and the disk needs room for a copy.

    \b
    Example:
      pqdb compact shop.pqdb
    """
    with params.opened(db, write=True) as database:
        before = _folder_bytes(database.path)
        importing.drop_abandoned_drafts(database)
        database.compact()
        after = _folder_bytes(database.path)
    text = f"compacted {db} from {size_text(before)} to {size_text(after)}"
    output.result(as_json, {"bytes_before": before, "bytes_after": after}, text)


@click.command()
@click.argument("backup", type=params.FOLDER)
@params.database
@click.option("--replace", is_flag=True, help="Overwrite a database at DB, which nothing may have open.")
@params.yes
@params.as_json
def restore(backup: str, db: str, replace: bool, yes: bool, as_json: bool) -> None:
    """Verify a backup and copy it to DB.

    \b
    Example:
      pqdb restore monday.pqdb restored.pqdb
    """
    if replace and Path(db).expanduser().exists():
        params.confirm(f"Replace everything in {db!r} with {backup!r}?", yes)
    pqdb.restore(backup, db, replace=replace)
    with params.opened(db) as restored:
        names, size = restored.collections(), _folder_bytes(restored.path)
    text = f"restored {counted(len(names), 'collection')} to {db} ({size_text(size)})"
    output.result(as_json, {"path": db, "collections": names, "bytes": size}, text)
