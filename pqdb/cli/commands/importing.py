"""The command that reads a whole file."""

import codecs
import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np

import pqdb
from pqdb import formats
from pqdb.cli import loading, output, params
from pqdb.formats import cells
from pqdb.results.summaries import counted

_MOST_NAMED_FIELDS = 20


def _delimiter(given: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(given, given)
    if len(character) != 1 or character in '"\r\n':
        raise ValueError("expected one character, tab or space")
    return character


def _types(given: Sequence[str]) -> dict[str, str]:
    types = {column: kind for column, _, kind in (each.rpartition("=") for each in given)}
    if "" in types or not set(types.values()) <= cells.PARSERS.keys():
        raise ValueError(f"expected COLUMN=TYPE, where TYPE is one of {', '.join(cells.PARSERS)}")
    return types


def _may_lack_vectors(db: str, name: str, text: Any) -> bool:
    """Only a collection without spaces, or a new one with a text index, takes a file without vectors."""
    with contextlib.suppress(pqdb.NotFound), pqdb.open(db, readonly=True) as database:
        return not database[name].info().spaces
    return bool(text)


@click.command("import")
@params.collection
@click.argument("file", type=params.INPUT)
@click.option("--vectors", type=params.INPUT, help="A second file with the vectors of FILE's rows, in order.")
@click.option("--id-column", metavar="C", help="Default: id, or else the rows are numbered.")
@click.option(
    "--vector-column",
    "vector_columns",
    metavar="C",
    multiple=True,
    help="A column of lists, or numeric columns as 'x,y,z', 'first:last' or 'emb_*'.",
)
@click.option(
    "--space",
    "spaces",
    metavar="NAME[=C]",
    multiple=True,
    help="Put the vectors in this space; with C, those of that column of lists.",
)
@click.option("--upsert", is_flag=True, help="Replace rows whose id is stored already.")
@click.option("--first-id", type=int, metavar="N", help="Number the rows from N.")
@click.option("--text-ids", is_flag=True, help='Store every id as text: 7 becomes "7".')
@click.option("--ignore", "ignored", metavar="C", multiple=True, help="Leave out this column.")
@params.file_format()
@click.option(
    "--encoding",
    default="utf-8",
    metavar="E",
    callback=params.parsed_by(lambda name: codecs.lookup(name).name),
    help="Of a text file, such as cp1252 or utf-16. Default: utf-8.",
)
@click.option("--delimiter", metavar="X", callback=params.parsed_by(_delimiter), help="CSV: between cells.")
@click.option("--decimal", type=click.Choice([".", ","]), help="CSV: the decimal mark.")
@click.option("--header/--no-header", default=None, help="CSV: whether the first row names the columns.")
@click.option(
    "--escapes/--no-escapes", default=None, help="TSV: whether \\t is a tab and \\N null, as in COPY."
)
@click.option("--skip-lines", type=click.IntRange(min=0), default=0, metavar="N", help="Of a text file.")
@click.option(
    "--type",
    "types",
    metavar="C=TYPE",
    multiple=True,
    callback=params.parsed_by(_types),
    help=f"CSV: read a column as {', '.join(cells.PARSERS)}.",
)
@click.option("--keep-case", is_flag=True, help="CSV: do not turn the header Year or YEAR into year.")
@click.option("--no-atomic", is_flag=True, help="Commit batch by batch into a collection that has rows.")
@params.settings
@params.text_index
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
    files, or - for stdin. Columns other than the id and the vector become metadata.

    \b
    Examples:
      pqdb import shop.pqdb films films.csv
      pqdb import shop.pqdb films films.csv --vectors films.npy --upsert
    """
    if given["first_id"] is not None and given["id_column"] is not None:
        raise click.UsageError("pass only one of --id-column and --first-id")
    if file == vectors == "-":
        raise click.UsageError("only one of FILE and --vectors can be stdin")
    whole = [each for each in spaces if "=" not in each]
    if (whole and spaces[1:]) or (spaces and not whole and (vectors or given["vector_columns"])):
        raise click.UsageError(
            "pass one --space NAME for the file's vectors, or --space NAME=COLUMN for each"
        )
    given["spaces"] = dict(each.split("=", 1) for each in spaces if "=" in each)
    given["may_lack_vectors"] = not spaces and _may_lack_vectors(db, name, given["text"])
    started = time.perf_counter()
    layout = formats.Layout(
        **{f.name: given.pop(f.name) for f in dataclasses.fields(formats.Layout) if f.name in given}
    )
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(formats.Source(file, output.say))
        second = None if vectors is None else stack.enter_context(formats.Source(vectors, output.say))
        progress = stack.enter_context(output.progress_bar())

        def batches() -> Iterator[formats.Batch]:
            for batch in formats.rows(source, second, format, layout):
                if whole and not isinstance(batch.vectors, np.ndarray):
                    raise source.error(None, "it names its own spaces, so --space cannot")
                yield dataclasses.replace(batch, vectors={whole[0]: batch.vectors}) if whole else batch

        load = loading.Load(batches, upsert, progress)
        info = load.into(db, name, params.stated(given), atomic=not no_atomic)
    fields = [f"{field} ({' or '.join(types)})" for field, types in load.fields.items()]
    if as_json:
        summary = {"imported": load.rows, "fields": load.fields, "seconds": time.perf_counter() - started}
        return output.result(True, summary | dataclasses.asdict(info))
    shape = f"{counted(info.count, 'row')}, {output.shape(info)}"
    output.result(False, None, f"imported {counted(load.rows, 'row')} into {name} ({shape})")
    if fields:
        named = fields[:_MOST_NAMED_FIELDS] + ["..."] * (len(fields) > _MOST_NAMED_FIELDS)
        output.result(False, None, f"fields: {', '.join(named)}")
