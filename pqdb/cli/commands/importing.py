"""The command that reads a whole file."""

import contextlib
import dataclasses
import time
from collections.abc import Sequence
from typing import Any

import click

import pqdb
from pqdb import formats
from pqdb.cli import output, params
from pqdb.formats import cells, dates, options
from pqdb.operations import importing, loading
from pqdb.results.summaries import counted

_MAX_LISTED_FIELDS = 20


def _types(given: Sequence[str]) -> dict[str, str]:
    types = {column: kind for column, _, kind in (each.rpartition("=") for each in given)}
    if "" in types or not set(types.values()) <= set(cells.TYPES):
        raise ValueError(f"expected COLUMN=TYPE, where TYPE is one of {', '.join(cells.TYPES)}")
    return types


def _space_options(spaces: Sequence[str], has_plain_vectors: bool) -> dict[str, Any]:
    """The layout's `space` or its `spaces`."""
    bare = [each for each in spaces if "=" not in each]
    if bare and len(spaces) == 1:
        return {"space": bare[0]}
    if bare or (spaces and has_plain_vectors):
        raise click.UsageError(
            "pass one --space NAME for the file's vectors, or --space NAME=COLUMN for each"
        )
    return {"spaces": dict(each.split("=", 1) for each in spaces)}


def _stored_info(db: str, name: str) -> pqdb.Info | None:
    with contextlib.suppress(pqdb.NotFound), pqdb.open(db, readonly=True) as database:
        return database[name].info()
    return None


def _report(load: loading.Load, info: pqdb.Info) -> None:
    shape = f"{counted(info.count, 'row')}, {output.shape(info)}"
    output.line(f"imported {counted(load.rows, 'row')} into {info.name} ({shape})")
    if fields := [f"{field} ({' or '.join(types)})" for field, types in load.fields.items()]:
        if len(fields) > _MAX_LISTED_FIELDS:
            fields = [*fields[:_MAX_LISTED_FIELDS], "..."]
        output.line(f"fields: {', '.join(fields)}")


@click.command("import")
@params.collection
@click.argument("file", type=params.INPUT)
@click.option("--vectors", type=params.INPUT, help="A second file with the vectors of FILE's rows, in order.")
@click.option("--id-column", metavar="COLUMN", help="The column with the ids. Default: id, or row numbers.")
@click.option(
    "--vector-column",
    "vector_columns",
    metavar="COLUMN",
    multiple=True,
    help="The column with the vectors, or numeric columns as 'x,y,z', 'first:last' or 'emb_*'.",
)
@click.option(
    "--space",
    "spaces",
    metavar="NAME[=COLUMN]",
    multiple=True,
    help="Put the file's vectors, or those of this column, in this space.",
)
@params.text_index
@click.option("--upsert", is_flag=True, help="Replace rows whose id is stored already.")
@click.option("--first-id", type=int, metavar="N", help="Number the rows from N, and use those as the ids.")
@click.option("--text-ids", is_flag=True, help='Store every id as text: 7 becomes "7".')
@click.option("--ignore", "ignored", metavar="COLUMN", multiple=True, help="Leave out this column.")
@click.option(
    "--type",
    "types",
    metavar="COLUMN=TYPE",
    multiple=True,
    callback=params.parsed_by(_types),
    help=f"Read a column as one of {', '.join(cells.TYPES)}.",
)
@params.file_format()
@click.option(
    "--encoding",
    default="utf-8",
    metavar="NAME",
    callback=params.parsed_by(options.encoding),
    help="The encoding of a text file, such as cp1252. Default: UTF-8, or UTF-16 with a byte order mark.",
)
@click.option("--sheet", metavar="NAME", help="The sheet to read, if a workbook has several tables.")
@click.option(
    "--delimiter",
    metavar="X",
    callback=params.parsed_by(options.delimiter),
    help="What separates the cells of a CSV file: one character, tab or space.",
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of a table's numbers.")
@click.option(
    "--date-order",
    type=click.Choice(dates.ORDERS),
    help="Whether 01/02/2024 starts with the day or the month.",
)
@click.option("--header/--no-header", default=None, help="Whether a table's first row names the columns.")
@click.option(
    "--escapes/--no-escapes",
    default=None,
    help="Whether \\t in a TSV file means a tab, as in PostgreSQL's COPY.",
)
@click.option(
    "--skip-lines", type=click.IntRange(min=0), default=0, metavar="N", help="Skip the file's first N lines."
)
@click.option("--keep-case", is_flag=True, help="Do not turn a table's header Year or YEAR into year.")
@click.option(
    "--no-atomic",
    is_flag=True,
    help="Save memory when adding to a collection that has rows. If it fails, the rows so far stay.",
)
@params.settings
@params.as_json
def import_(
    db: str,
    name: str,
    file: str,
    vectors: str | None,
    format: str | None,
    upsert: bool,
    no_atomic: bool,
    spaces: tuple[str, ...],
    as_json: bool,
    **given: Any,
) -> None:
    """Load a file's rows, all or none.

    The collection and the database are created if they are missing. FILE may be gzipped, a folder of Parquet
    files, or - for stdin. Columns other than the id and the vector become metadata. With --text-field, the
    file needs no vectors.

    \b
    Examples:
      pqdb import shop.pqdb films films.csv
      pqdb import shop.pqdb films films.csv --vectors films.npy --upsert
      pqdb import shop.pqdb products products.xlsx --text-field Title
    """
    if given["first_id"] is not None and given["id_column"] is not None:
        raise click.UsageError("pass only one of --id-column and --first-id")
    if file == vectors == "-":
        raise click.UsageError("only one of FILE and --vectors can be stdin")
    started = time.perf_counter()
    given |= _space_options(spaces, has_plain_vectors=bool(vectors or given["vector_columns"]))
    # The options that do not describe the file are the collection's.
    of_file = [field.name for field in dataclasses.fields(formats.Layout) if field.name in given]
    layout = formats.Layout(**{option: given.pop(option) for option in of_file})
    existing = _stored_info(db, name)
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(formats.Source(file, output.say))
        second = None if vectors is None else stack.enter_context(formats.Source(vectors, output.say))
        job = importing.Import(
            name=name,
            settings=params.stated(given),
            upsert=upsert,
            atomic=not no_atomic,
            progress=stack.enter_context(output.progress_bar()),
            say=output.say,
        )
        load, info = job.run(importing.Input(source, second, format, layout), existing, lambda: pqdb.open(db))
    if as_json:
        summary = {"imported": load.rows, "fields": load.fields, "seconds": time.perf_counter() - started}
        output.print_json(summary | dataclasses.asdict(info))
    else:
        _report(load, info)
