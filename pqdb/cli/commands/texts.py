"""Bringing text in, and serving it to an assistant."""

import dataclasses
import os
from collections import defaultdict

import click

import pqdb
from pqdb.cli import output, params
from pqdb.results.summaries import counted

_NAMES_A_REASON = 5


def _collection(
    database: pqdb.Database, name: str, model: str | None, language: str | None
) -> pqdb.Collection:
    given = params.stated({"model": model, "language": language})
    if name in database:
        return database.create_collection(name, exist_ok=True, **given) if model else database[name]
    output.say(f"loading {model}")
    given["model"] = pqdb.Model(given["model"], fields="text")
    return database.create_collection(name, text=["heading", "text"], exist_ok=True, **given)


def _exists(db: str, name: str) -> bool:
    try:
        with params.opened(db) as database:
            return name in database
    except pqdb.NotFound:
        return False


def _say_skipped(skipped: dict[str, str]) -> None:
    by_reason = defaultdict(list)
    for path, reason in skipped.items():
        by_reason[reason].append(path)
    for reason, paths in by_reason.items():
        rest = len(paths) - _NAMES_A_REASON
        more = f" and {rest:,} more, which --json lists" if rest > 0 else ""
        output.say(f"skipped {', '.join(paths[:_NAMES_A_REASON])}{more}: {reason}")


@click.command()
@params.collection
@click.argument("path", type=click.Path(readable=False))
@params.model
@click.option(
    "--glob", multiple=True, metavar="PATTERN", help="Only such files, as '*.md'. Repeat it for more."
)
@click.option("--language", metavar="NAME", help="The language of a new collection's text. Default: english.")
@params.as_json
def ingest(
    db: str,
    name: str,
    path: str,
    model: str | None,
    glob: tuple[str, ...],
    language: str | None,
    as_json: bool,
) -> None:
    """Keep a collection in step with a file or folder.

    It cuts text, Markdown, reStructuredText, HTML, PDF and source code into passages, and embeds those that
    are new. The first run needs --model, which the collection remembers.

    \b
    Example:
      pqdb ingest notes.pqdb notes ~/notes --model Xenova/all-MiniLM-L6-v2
    """
    if not os.path.exists(os.path.expanduser(path)):  # before a database is made for it
        raise pqdb.NotFound(f"there is no file or folder {path}; nothing was changed")
    if model is None and not _exists(db, name):
        raise click.UsageError("a new collection needs a model, as in --model Xenova/all-MiniLM-L6-v2")
    with pqdb.open(db) as database:
        rows = _collection(database, name, model, language)
        with output.progress_bar() as progress:
            done = rows.ingest(path, glob=glob or None, progress=progress)
        passages = len(rows)
    if not as_json:
        _say_skipped(done.skipped)
    files = f"{counted(done.added, 'file')} added, {done.changed:,} changed, {done.removed:,} removed"
    summary = f"{name}: {files}, {done.unchanged:,} unchanged; {counted(passages, 'row')}"
    output.result(as_json, dataclasses.asdict(done), summary)


@click.command()
@params.collection
@params.space
@params.as_json
def embed(db: str, name: str, space: str | None, as_json: bool) -> None:
    """Embed the rows that have text and lack a vector.

    \b
    Example, after `pqdb add-space notes.pqdb notes next --model MODEL`:
      pqdb embed notes.pqdb notes --space next
    """
    with params.opened(db, write=True) as database, output.progress_bar() as progress:
        count = database[name].embed(space=space, progress=progress)
    output.result(as_json, {"embedded": count}, f"{name}: embedded {counted(count, 'row')}")


@click.command()
@params.database
@click.option("--allow-writes", is_flag=True, help="Also offer the tools upsert and delete.")
def mcp(db: str, allow_writes: bool) -> None:
    """Serve a database to an assistant, over stdio.

    It speaks the Model Context Protocol, and offers the tools list_collections, search and get.

    \b
    Example:
      pqdb mcp notes.pqdb
    """
    from pqdb.cli import assistant

    with params.opened(db, write=allow_writes) as database:
        assistant.server_for(database).run("stdio")
