"""Commands that read or write whole files."""

import codecs
import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

import pqdb
from pqdb import formats
from pqdb.cli import loading, output, params
from pqdb.formats import cells, jsonl, table
from pqdb.summaries import counted

_LISTS = ("csv", "tsv", "jsonl")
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
@params.as_json
def import_(
    db: str,
    name: str,
    file: str,
    vectors: str | None,
    format: str | None,
    upsert: bool,
    no_atomic: bool,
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
    started = time.perf_counter()
    layout = formats.Layout(
        **{f.name: given.pop(f.name) for f in dataclasses.fields(formats.Layout) if f.name in given}
    )
    with contextlib.ExitStack() as stack:
        source = stack.enter_context(formats.Source(file, output.say))
        second = None if vectors is None else stack.enter_context(formats.Source(vectors, output.say))
        progress = stack.enter_context(output.progress_bar())
        batches = functools.partial(formats.rows, source, second, format, layout)
        load = loading.Load(batches, upsert, progress)
        info = load.into(db, name, given, atomic=not no_atomic)
    fields = [f"{field} ({' or '.join(types)})" for field, types in load.fields.items()]
    if as_json:
        summary = {"imported": load.rows, "fields": load.fields, "seconds": time.perf_counter() - started}
        return output.result(True, summary | dataclasses.asdict(info))
    shape = f"{counted(info.count, 'row')}, {counted(info.dim, 'dimension')}, {info.metric}"
    output.result(False, None, f"imported {counted(load.rows, 'row')} into {name} ({shape})")
    if fields:
        named = fields[:_MOST_NAMED_FIELDS] + ["..."] * (len(fields) > _MOST_NAMED_FIELDS)
        output.result(False, None, f"fields: {', '.join(named)}")


def _wrote(file: str, count: int, noun: str, as_json: bool) -> None:
    if file != "-":
        output.result(as_json, {"path": file, f"{noun}s": count}, f"wrote {counted(count, noun)} to {file}")


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@params.where
@click.option("--vectors", type=params.FILE, help="Write the vectors to this second file instead.")
@params.file_format([name for name, each in formats.FORMATS.items() if each.write])
@params.force
@params.as_json
def export(
    db: str,
    name: str,
    file: str,
    where: Any,
    vectors: str | None,
    format: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Write rows to a file, all from one commit.

    JSON Lines and Parquet give back exactly what was stored. A name that ends in .gz is gzipped, and - writes
    JSON Lines to stdout.

    \b
    Example:
      pqdb export shop.pqdb films recent.parquet --where '{"year": 2024}'
    """
    if file == vectors:
        raise click.UsageError("FILE and --vectors must be two files")
    targets = {file: formats.format_of(file, format or ("jsonl" if file == "-" else None))}
    if vectors is not None:
        if not targets[file].keeps_metadata:
            raise click.UsageError("with --vectors, FILE must be CSV, TSV, JSON Lines or Parquet")
        targets[vectors] = formats.format_of(vectors, None)
    with params.opened(db) as database, database.snapshot(), contextlib.ExitStack() as stack:
        rows = database[name]
        info, count, scan = rows.info(), rows.count(where), functools.partial(rows.scan, where=where)
        streams = [stack.enter_context(formats.destination(path, force, database.path)) for path in targets]
        progress = stack.enter_context(output.progress_bar())
        for (path, kind), stream in zip(targets.items(), streams, strict=True):
            if kind.write is None:
                raise click.UsageError(f"{kind.name} files are only read; export to .npy or .npz")
            kind.write(
                stream,
                formats.Selection(scan, count, info.dim, info.metric, vectors in (None, path), progress),
            )
        if vectors is None and not kind.keeps_metadata:
            lost = "metadata" if kind.keeps_ids else "ids and metadata"
            output.say(f"{file} leaves out {lost}; to keep them, export to a table with --vectors {file}")
        if info.keep == "codes":
            output.say("the vectors were dropped, so these are decoded from their codes")
    _wrote("-" if "-" in targets else file, count, "row", as_json)


def _write_list(
    database: pqdb.Database,
    file: str,
    format: str | None,
    force: bool,
    names: list[str],
    lines: Iterable[Any],
) -> int:
    kind = formats.format_of(file, format or ("jsonl" if file == "-" else None)).name
    if kind not in _LISTS:
        raise click.UsageError(f"FILE must be one of {', '.join(_LISTS)}, not {kind}")
    with formats.destination(file, force, database.path) as stream:
        if kind == "jsonl":
            return jsonl.write_lines(stream, names, lines)
        return table.write_lines(stream, names, lines, "," if kind == "csv" else "\t")


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@params.k
@params.where
@params.effort
@params.file_format(_LISTS)
@params.force
@params.as_json
def neighbors(
    db: str, name: str, file: str, format: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Write every row's nearest other rows to a file.

    It has a line for each pair: id, rank, neighbor, distance and score. --where restricts the neighbours.

    \b
    Example:
      pqdb neighbors shop.pqdb films similar.csv -k 5
    """

    def lines(rows: pqdb.Collection, progress: output.Progress) -> Iterator[tuple[Any, ...]]:
        total = len(rows)
        for done, (id, hits) in enumerate(rows.neighbors(**options)):
            if done % 1024 == 0:
                progress("searching", done, total)
            found = zip(hits.ids, hits.distances.tolist(), hits.scores.tolist(), strict=True)
            yield from ((id, rank, *hit) for rank, hit in enumerate(found, 1))

    with params.opened(db) as database, database.snapshot(), output.progress_bar() as progress:
        names = ["id", "rank", "neighbor", "distance", "score"]
        count = _write_list(database, file, format, force, names, lines(database[name], progress))
    _wrote(file, count, "pair", as_json)


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@click.option("--max-distance", type=float, metavar="X", help="Pairs at most this far apart.")
@click.option("--min-score", type=float, metavar="X", help="Pairs with at least this score.")
@params.file_format(_LISTS)
@params.force
@params.as_json
def duplicates(
    db: str, name: str, file: str, format: str | None, force: bool, as_json: bool, **bound: Any
) -> None:
    """Write every pair of rows within a range to a file.

    It has a line for each pair: id, other and distance. All pairs are compared, so the time grows with the
    square of the row count.

    \b
    Example:
      pqdb duplicates shop.pqdb films twins.csv --min-score 0.99
    """
    if list(bound.values()).count(None) != 1:
        raise click.UsageError("pass either --max-distance or --min-score")
    with params.opened(db) as database, database.snapshot(), output.progress_bar() as progress:
        progress("comparing", 0, 1)
        count = _write_list(
            database, file, format, force, ["id", "other", "distance"], database[name].duplicates(**bound)
        )
    _wrote(file, count, "pair", as_json)
