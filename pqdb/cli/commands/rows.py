"""Reading, listing and counting rows."""

import itertools
from typing import Any

import click

import pqdb
from pqdb.cli import output, params
from pqdb.cli.commands.search import show_facet
from pqdb.formats.values import from_json, number_texts
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.metadata import Id

_ROWS_PER_TABLE = 10_000
_SHOWN_VALUES = 4  # of a vector


@click.command()
@params.collection
@click.argument("ids", nargs=-1, required=True, metavar="ID...", callback=params.id_list)
@params.fields
@params.as_json
def get(db: str, name: str, ids: list[Id], fields: Any, as_json: bool) -> None:
    """Print rows by id.

    7 is a number and '"7"' is text; 007 is text too. Put -- before a negative id. The exit status is 1 if an
    id is unknown, and --json has null in its place.

    \b
    Example:
      pqdb get shop.pqdb films 7 '"7"' tt0133093
    """
    with params.opened(db) as database:
        rows = database[name]
        records = rows.get(ids, fields=fields)
        missing = [params.unknown_id(rows, id) for id, each in zip(ids, records, strict=True) if each is None]
    if as_json:
        output.print_json([None if each is None else _as_json(each) for each in records])
    elif found := [each for each in records if each is not None]:
        _show(found)
    if missing:
        first, *others = missing
        raise pqdb.NotFound(f"{first}, and {len(others)} more are missing" if others else first)


def _as_lists(values: Any) -> list[Any]:
    """A vector, or a matrix."""
    return list(map(_as_lists, values)) if values.ndim == 2 else list(map(float, number_texts(values)))


def _as_json(record: pqdb.Record) -> dict[str, Any]:
    vectors = {name: _as_lists(each) for name, each in record.vectors.items()}
    members: dict[str, Any] = {"id": record.id}
    if vectors.keys() == {DEFAULT_SPACE}:
        members["vector"] = vectors[DEFAULT_SPACE]
    elif vectors:
        members["vectors"] = vectors
    return {**members, "metadata": record.metadata}


def _show(records: list[pqdb.Record]) -> None:
    spaces = dict.fromkeys(name for record in records for name in record.vectors)
    columns = {
        "vector" if name == DEFAULT_SPACE else f"vectors.{name}": [
            _beginning(each.vectors[name]) if name in each.vectors else "" for each in records
        ]
        for name in spaces
    }
    output.row_table(records, columns)


def _beginning(vector: Any) -> str:
    if vector.ndim == 2:
        return f"[{_beginning(vector[0])}{', ...' if len(vector) > 1 else ''}]"
    shown = ", ".join(f"{value:.4g}" for value in vector[:_SHOWN_VALUES])
    return f"[{shown}, ...]" if len(vector) > _SHOWN_VALUES else f"[{shown}]"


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


@click.command("list")
@params.collection
@params.where
@click.option(
    "--order-by",
    multiple=True,
    metavar="A,-B",
    callback=params.name_list,
    help="The fields to sort by. A - in front sorts from high to low.",
)
@click.option("--limit", type=click.IntRange(min=0), metavar="N", help="Print at most N rows. Default: all.")
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip the first N rows.")
@params.fields
@click.option("--vectors", is_flag=True, help="Print the vectors too.")
@params.as_json
def list_(db: str, name: str, as_json: bool, **options: Any) -> None:
    """Print matching rows, in the order of some fields.

    \b
    Example:
      pqdb list shop.pqdb films --order-by -year,title --limit 20 --fields title,year
    """
    with params.opened(db) as database, database.snapshot():
        records = database[name].scan(**options)
        if as_json:
            return output.json_list(map(_as_json, records))
        while page := list(itertools.islice(records, _ROWS_PER_TABLE)):
            _show(page)


@click.command()
@params.collection
@click.argument("field")
@params.where
@click.option(
    "--limit",
    type=params.POSITIVE,
    default=20,
    show_default=True,
    metavar="N",
    help="Print the N commonest values.",
)
@click.option(
    "--ranges",
    metavar="JSON",
    callback=params.parsed_by(from_json),
    help="Count the rows under, between and from these edges instead, such as [50, 100].",
)
@click.option("--stats", is_flag=True, help="Give the count, min, max, mean and sum of its numbers instead.")
@params.as_json
def facets(db: str, name: str, field: str, as_json: bool, **options: Any) -> None:
    """Count the rows that have each value of a field.

    \b
    Example:
      pqdb facets shop.pqdb films genre --where '{"year": {"$gte": 2000}}'
    """
    with params.opened(db) as database:
        counts = database[name].facets(field, **options)
    if options["ranges"] is not None or options["stats"]:
        return output.print_json(counts) if as_json else show_facet(field, counts, options["ranges"])
    if as_json:
        output.print_json([{"value": value, "count": count} for value, count in counts.items()])
    else:
        output.table(
            [field, "rows"],
            [[output.field_text(value), f"{count:,}"] for value, count in counts.items()],
            [1],
        )
