"""Creating, describing, renaming and dropping collections."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, cast

import click

import pqdb
from pqdb.cli import output, params
from pqdb.formats.values import to_json
from pqdb.operations import importing
from pqdb.results.summaries import counted, facts, size_text
from pqdb.rows.head import DEFAULT_SPACE


def _spaces(given: Sequence[str]) -> dict[str, pqdb.Space] | None:
    spaces = {}
    for name, _, shape in (each.rpartition("=") for each in given):
        dim, _, metric = shape.partition(":")
        if not name or not dim.isdecimal():
            raise ValueError("expected NAME=DIM or NAME=DIM:METRIC")
        spaces[name] = pqdb.Space(int(dim), metric=cast(pqdb.types.Metric, metric) or None)
    return spaces or None


_METADATA = click.option(
    "--metadata",
    metavar="JSON",
    callback=params.parsed_by(params.json_object),
    help="An object to store with the collection itself.",
)
_EXPIRES = click.option(
    "--expires",
    metavar="FIELD",
    help="A row is gone once the time in this field has passed: a datetime, or seconds since 1970.",
)


@click.command()
@params.collection
@click.option("--dim", type=params.POSITIVE, metavar="D", help="How many numbers each vector has.")
@click.option(
    "--space",
    "spaces",
    multiple=True,
    metavar="NAME=D[:METRIC]",
    callback=params.parsed_by(_spaces),
    help="Give each row a vector of this name, in place of --dim. Repeat it for more.",
)
@params.model
@params.settings
@params.text_index
@_EXPIRES
@_METADATA
@click.option("--exist-ok", is_flag=True, help="Accept an existing collection with these settings.")
@params.as_json
def create(db: str, name: str, as_json: bool, **settings: Any) -> None:
    """Create an empty collection, and the database if it is missing.

    The index is set up from the data, so --subspaces, --bits and --nlist are seldom needed.

    \b
    Examples:
      pqdb create shop.pqdb films --dim 64 --metric dot
      pqdb create shop.pqdb items --space image=512 --space taste=64:dot --text-field title
    """
    if not (settings["dim"] or settings["spaces"] or settings["text"] or settings["model"]):
        raise click.UsageError("pass --dim, --space or --text-field, or else --model")
    with pqdb.open(db) as database:
        info = database.create_collection(name, **params.stated(settings)).info()
    output.result(
        as_json, dataclasses.asdict(info), f"{name}: {counted(info.count, 'row')} of {output.shape(info)}"
    )


def _space_line(label: str, space: pqdb.Info) -> list[str]:
    indexes = [f"{space.code_bytes}-byte codes"] if space.trained else []
    if space.text:
        indexes.append("text")
    shape = [str(space.dim), space.metric, space.keep]
    return [label, f"{space.count:,}", *shape, ", ".join(indexes) or "none", f"{space.recall:.3f}"]


def _lines(info: pqdb.Info) -> Iterator[list[str]]:
    """One for the collection, and one for each named space."""
    if info.spaces.keys() == {DEFAULT_SPACE}:
        yield _space_line(info.name, info)
        return
    yield [info.name, f"{info.count:,}", "", "", "", "text" if info.text else "", ""]
    for name, space in info.spaces.items():
        yield _space_line(f"  {name}", space)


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
        metadata = [database[each.name].metadata for each in infos]
    if as_json:
        described = [
            dataclasses.asdict(each) | {"metadata": own} for each, own in zip(infos, metadata, strict=True)
        ]
        output.print_json(described if name is None else described[0])
    elif name is not None:
        described_in_words = facts(infos[0])
        if metadata[0]:
            described_in_words["metadata"] = to_json(metadata[0])
        output.pairs(described_in_words)
    elif not infos:
        print("no collections")
    else:
        lines = [line for each in infos for line in _lines(each)]
        output.table(["name", "rows", "dim", "metric", "keeps", "index", "recall"], lines, (1, 2, 6))
        print(f"{size_text(infos[0].disk_bytes)} on disk")
    for each in filter(importing.is_draft, (each.name for each in infos)):
        output.say(f"{each} is an unfinished import; if it was killed, the next import or compact removes it")


@click.command()
@params.collection
@click.option("--recall", type=params.RECALL, metavar="R", help="The new recall target.")
@click.option(
    "--auto-train/--no-auto-train",
    default=None,
    help="Whether the index is built and renewed as rows arrive.",
)
@params.text_index
@click.option("--no-text", is_flag=True, help="Drop the text index.")
@_EXPIRES
@click.option("--no-expiry", is_flag=True, help="Let no more rows expire.")
@_METADATA
@params.as_json
def configure(db: str, name: str, no_text: bool, no_expiry: bool, as_json: bool, **given: Any) -> None:
    """Change the recall target, training, text index, expiry or metadata.

    \b
    Examples:
      pqdb configure shop.pqdb films --recall 0.99
      pqdb configure shop.pqdb films --text-field title=2 --text-field plot
    """
    if no_text and given["text"]:
        raise click.UsageError("pass only one of --text-field and --no-text")
    if no_expiry and given["expires"] is not None:
        raise click.UsageError("pass only one of --expires and --no-expiry")
    given["text"] = [] if no_text else given["text"]
    options = params.stated(given) | ({"expires": None} if no_expiry else {})
    if not options:
        raise click.UsageError("pass --recall, --auto-train, --no-auto-train or another option to change")
    with params.opened(db, write=True) as database, output.progress_bar() as progress:
        database[name].configure(**options, progress=progress)
        now = database[name].info()
    parts = [
        f"recall target {own.target_recall:g}, automatic training {'on' if own.auto_train else 'off'}"
        for own in now.spaces.values()
    ]
    parts = list(dict.fromkeys(parts))
    if now.text:
        parts.append(f"text in {', '.join(now.text)}")
    if now.expires:
        parts.append(f"rows expire at the time in {now.expires}")
    output.result(as_json, dataclasses.asdict(now), f"{name}: {'; '.join(parts)}")


@click.command()
@params.collection
@click.argument("new")
@click.option("--replace", is_flag=True, help="Drop a collection called NEW, in the same step.")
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
