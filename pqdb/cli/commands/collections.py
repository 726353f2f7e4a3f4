"""Creating, describing, renaming and dropping collections."""

import dataclasses
from typing import Any

import click

import pqdb
from pqdb.cli import loading, output, params
from pqdb.summaries import counted, facts, size_text


@click.command()
@params.collection
@click.option("--dim", type=params.POSITIVE, required=True, metavar="D", help="Values a vector.")
@params.settings
@click.option("--exist-ok", is_flag=True, help="Accept an existing collection with these settings.")
@params.as_json
def create(db: str, name: str, dim: int, as_json: bool, **settings: Any) -> None:
    """Create an empty collection, and the database if it is missing.

    The index's shape is chosen from the data, unless options set it.

    \b
    Example:
      pqdb create shop.pqdb films --dim 64 --metric dot
    """
    with pqdb.open(db) as database:
        info = database.create_collection(name, dim, **settings).info()
    text = f"{name}: {counted(info.count, 'row')} of {counted(dim, 'dimension')}, {info.metric}"
    output.result(as_json, dataclasses.asdict(info), text)


@click.command()
@params.database
@params.name_argument(required=False)
@params.as_json
def info(db: str, name: str | None, as_json: bool) -> None:
    """List a database's collections, or describe one.

    \b
    Example:
      pqdb info shop.pqdb films
    """
    with params.opened(db) as database, database.snapshot():
        infos = [database[each].info() for each in (database.collections() if name is None else [name])]
    if as_json:
        described = list(map(dataclasses.asdict, infos))
        output.result(True, described if name is None else described[0])
    elif name is not None:
        output.pairs(facts(infos[0]))
    elif not infos:
        print("no collections")
    else:
        lines = [
            [
                each.name,
                f"{each.count:,}",
                str(each.dim),
                each.metric,
                each.keep,
                f"{each.code_bytes}-byte codes" if each.trained else "none",
                f"{each.recall:.3f}",
            ]
            for each in infos
        ]
        output.table(["name", "rows", "dim", "metric", "keeps", "index", "recall"], lines, (1, 2, 6))
        print(f"{size_text(infos[0].disk_bytes)} on disk")
    for each in filter(loading.is_draft, (each.name for each in infos)):
        output.say(f"{each} is an unfinished import; if it was killed, the next import or compact removes it")


@click.command()
@params.collection
@click.option("--recall", type=params.RECALL, metavar="R", help="The new recall target.")
@click.option("--auto-train/--no-auto-train", default=None, help="Whether to train as rows arrive.")
@params.as_json
def configure(db: str, name: str, recall: float | None, auto_train: bool | None, as_json: bool) -> None:
    """Change the recall target, or automatic training.

    \b
    Example:
      pqdb configure shop.pqdb films --recall 0.99
    """
    if recall is None and auto_train is None:
        raise click.UsageError("pass --recall, --auto-train or --no-auto-train")
    with params.opened(db, write=True) as database, output.progress_bar() as progress:
        database[name].configure(recall=recall, auto_train=auto_train, progress=progress)
        now = database[name].info()
    text = (
        f"{name}: recall target {now.target_recall:g}, automatic training {'on' if now.auto_train else 'off'}"
    )
    output.result(as_json, dataclasses.asdict(now), text)


@click.command()
@params.collection
@click.argument("new")
@click.option("--replace", is_flag=True, help="Drop a collection called NEW, in the same commit.")
@params.yes
@params.as_json
def rename(db: str, name: str, new: str, replace: bool, yes: bool, as_json: bool) -> None:
    """Give a collection another name.

    Programs that have NEW open see the renamed collection from their next call on.

    \b
    Example:
      pqdb rename shop.pqdb films-next films --replace --yes
    """
    with params.opened(db, write=True) as database:
        if replace and new != name and name in database and new in database:
            params.confirm(f"Drop {new!r} and its {counted(len(database[new]), 'row')}?", yes)
        database.rename_collection(name, new, replace=replace)
    output.result(as_json, {"renamed": name, "name": new}, f"renamed {name} to {new}")


@click.command()
@params.collection
@params.yes
@params.as_json
def drop(db: str, name: str, yes: bool, as_json: bool) -> None:
    """Remove a collection and its rows for good.

    \b
    Example:
      pqdb drop shop.pqdb films --yes
    """
    with params.opened(db, write=True) as database:
        if name not in database:
            database[name]  # raises, naming the collections that there are
        params.confirm(f"Drop {name!r} and all its rows?", yes)  # uncounted, as it may be damaged
        database.drop_collection(name)
    output.result(as_json, {"dropped": name}, f"dropped {name}")
