"""Searching, reading, counting and deleting rows."""

import contextlib
import re
import sys
from typing import Any

import click

import pqdb
from pqdb.cli import output, params
from pqdb.formats.values import number_texts
from pqdb.formats.vectors import parse_vector
from pqdb.summaries import counted
from pqdb.values.metadata import Id

_ID_OPTIONS = {
    "--like": "Search near these rows, which are left out of the hits.",
    "--unlike": "With --like: and away from these.",
    "--among": "Only these rows may be hits.",
    "--exclude": "These rows may not.",
}
_IS_OPTION = re.compile(r"-(?![0-9])").match


class _TakingIdLists(click.Command):
    """Reads `--like 1 2` as `--like 1 --like 2`, which is the only form that click knows."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        for argument in args:
            if len(spelled_out) > 1 and spelled_out[-2] in _ID_OPTIONS and not _IS_OPTION(argument):
                spelled_out.append(spelled_out[-2])
            spelled_out.append(argument)
        return super().parse_args(context, spelled_out)


@click.command(cls=_TakingIdLists)
@params.collection
@click.option(
    "--vector",
    metavar="JSON",
    callback=params.parsed_by(lambda given: parse_vector(params.argument_text(given))),
    help="The query, as a list of numbers; - reads stdin, and @FILE a file.",
)
@params.together(
    *(
        click.option(name, multiple=True, metavar="ID...", callback=params.id_list, help=text)
        for name, text in _ID_OPTIONS.items()
    )
)
@params.k
@params.where
@params.effort
@click.option("--diversity", type=click.FloatRange(0, 1), metavar="X", help="0 is relevance, 1 variety.")
@click.option("--group-by", metavar="FIELD", help="Limit the hits that share a value of this field.")
@click.option("--per-group", type=params.POSITIVE, metavar="N", help="That limit. Default: 1.")
@click.option("--max-distance", type=float, metavar="X", help="With --vector: every row this near, not k.")
@click.option("--min-score", type=float, metavar="X", help="The same, by score.")
@params.as_json
def search(db: str, name: str, vector: Any, like: list[Id], k: int, as_json: bool, **given: Any) -> None:
    """Find the rows nearest to a vector, or to other rows.

    \b
    Examples:
      pqdb search shop.pqdb films --vector '[0.1, 0.7, 0.2]' -k 5
      pqdb search shop.pqdb films --like 1 2 --where '{"year": {"$gte": 2000}}'
    """
    options = {key: value for key, value in given.items() if value is not False and value not in (None, [])}
    bounds = options.keys() & {"max_distance", "min_score"}
    if (vector is None) == (not like):
        raise click.UsageError("pass either --vector or --like")
    if "unlike" in options and not like:
        raise click.UsageError("--unlike needs --like")
    if "per_group" in options and "group_by" not in options:
        raise click.UsageError("--per-group needs --group-by")
    if bounds and (like or len(bounds) > 1 or options.keys() - bounds - {"where", "exact"}):
        raise click.UsageError("pass one of --max-distance and --min-score, with only --vector and --where")
    with params.opened(db) as database:
        rows = database[name]
        for id in (*like, *given["unlike"]):
            if id not in rows:
                raise pqdb.NotFound(params.unknown_id(rows, id))
        if bounds:
            options.pop("exact", None)
            hits = rows.within(vector, **options)
        else:
            hits = rows.recommend(like, k=k, **options) if like else rows.search(vector, k, **options)
    if as_json:
        output.result(True, [hit._asdict() for hit in hits])
    else:
        show_hits(hits)


def show_hits(hits: pqdb.Hits) -> None:
    columns = {"distance": hits.distances, "score": hits.scores}
    output.row_table(hits, {name: [f"{x + 0:#.4g}" for x in column] for name, column in columns.items()})


@click.command()
@params.collection
@click.argument("ids", nargs=-1, required=True, metavar="ID...", callback=params.id_list)
@params.as_json
def get(db: str, name: str, ids: list[Id], as_json: bool) -> None:
    """Print rows by id.

    7 is a number and '"7"' is text; 007 is text too. Put -- before a negative id. The exit status is 1 if an
    id is unknown, and --json has null in its place.

    \b
    Example:
      pqdb get shop.pqdb films 7 '"7"' tt0133093
    """
    with params.opened(db) as database:
        rows = database[name]
        records = rows.get(ids)
        missing = [params.unknown_id(rows, id) for id, each in zip(ids, records, strict=True) if each is None]
    if as_json:
        output.result(True, [each and _in_full(each) for each in records])
    elif found := [each for each in records if each is not None]:
        output.row_table(found, {"vector": [_beginning(each.vector) for each in found]})
    if missing:
        raise pqdb.NotFound(
            missing[0] + (f", and {len(missing) - 1} more are missing" if missing[1:] else "")
        )


def _in_full(record: pqdb.Record) -> dict[str, Any]:
    return record._asdict() | {"vector": list(map(float, number_texts(record.vector)))}


def _beginning(vector: Any) -> str:
    return "[" + ", ".join([f"{value:.4g}" for value in vector[:4]] + ["..."] * (len(vector) > 4)) + "]"


@click.command()
@params.collection
@params.where
@params.as_json
def count(db: str, name: str, where: Any, as_json: bool) -> None:
    """Count rows.

    \b
    Example:
      pqdb count shop.pqdb films --where '{"genre": "comedy"}'
    """
    with params.opened(db) as database:
        rows = database[name].count(where)
    output.result(as_json, {"count": rows}, str(rows))


class _Rehearsed(Exception):
    """Rolls a transaction back."""


def _rehearse_delete(database: pqdb.Database, name: str, ids: list[Id] | None, where: Any) -> int:
    """The real call, undone: `count` would accept filters that `delete` refuses."""
    with contextlib.suppress(_Rehearsed), database.transaction():
        deleted = database[name].delete(ids, where=where)
        raise _Rehearsed
    return deleted


@click.command()
@params.collection
@click.argument("ids", nargs=-1, metavar="[ID...]", callback=params.id_list)
@params.where
@click.option("--dry-run", is_flag=True, help="Only say how many rows would go.")
@params.yes
@params.as_json
def delete(db: str, name: str, ids: list[Id], where: Any, dry_run: bool, yes: bool, as_json: bool) -> None:
    """Delete rows by id or by filter.

    With both, a row must meet both. Unknown ids are skipped. On a terminal, --where asks first.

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
        asks = where is not None and not yes and sys.stdin.isatty()
        deleted = _rehearse_delete(database, name, ids or None, where) if dry_run or asks else 0
        if not dry_run:
            params.confirm(f"Delete {counted(deleted, 'row')} of {len(rows):,}?", yes=not deleted)
            deleted = rows.delete(ids or None, where=where)
    text = f"{'would delete' if dry_run else 'deleted'} {counted(deleted, 'row')}"
    output.result(as_json, {"deleted": deleted, "dry_run": dry_run}, text)
