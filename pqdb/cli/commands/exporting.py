"""Commands that write whole files."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import click

import pqdb
from pqdb import formats
from pqdb.cli import output, params
from pqdb.formats import jsonl, table
from pqdb.inputs.options import space_name
from pqdb.results.summaries import counted
from pqdb.rows.head import DEFAULT_SPACE

_LISTS = ("csv", "tsv", "jsonl")


def _selection(
    rows: pqdb.Collection, where: Any, space: str | None, is_plain: bool, progress: output.Progress
) -> formats.Selection:
    """Plain vectors, if they are asked for or say everything, and otherwise every space by name."""
    info, options, scan = rows.info(), rows._definition(), functools.partial(rows.scan, where=where)
    described: dict[str, Any] = {name: options[name] for name in ("text", "language") if name in options}
    described |= {"metadata": options["metadata"]} if options["metadata"] else {}
    if not is_plain and {name: own.count for name, own in info.spaces.items()} != {DEFAULT_SPACE: info.count}:
        return formats.Selection(
            lambda: ((record.id, record.vectors, record.metadata) for record in scan()),
            *(rows.count(where), sum(own.dim for own in info.spaces.values()), None, False, progress),
            {"spaces": options["spaces"] or {}} | described,
        )
    if space is None and len(info.spaces) > 1:
        raise pqdb.InvalidInput(
            f"that file holds one space; pass --space with one of {', '.join(info.spaces)}"
        )
    own = info.spaces[space_name(info.spaces, space)]

    def having() -> Iterator[Any]:
        return (
            (each.id, each.vectors[own.name], each.metadata) for each in scan() if own.name in each.vectors
        )

    count = rows.count(where) if own.count == info.count else sum(1 for _ in having())
    if count < rows.count(where):
        output.say(f"left out {counted(rows.count(where) - count, 'row')} without a vector in {own.name!r}")
    return formats.Selection(having, count, own.dim, own.metric, True, progress, described)


def _wrote(file: str, count: int, noun: str, as_json: bool) -> None:
    if file != "-":
        output.result(as_json, {"path": file, f"{noun}s": count}, f"wrote {counted(count, noun)} to {file}")


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@params.where
@click.option("--vectors", type=params.FILE, help="Write the vectors to this second file instead.")
@click.option("--space", metavar="NAME", help="Only this space, and the rows that have it, as plain vectors.")
@params.file_format([name for name, each in formats.FORMATS.items() if each.write])
@params.force
@params.as_json
def export(
    db: str,
    name: str,
    file: str,
    where: Any,
    vectors: str | None,
    space: str | None,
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
        rows, progress = database[name], stack.enter_context(output.progress_bar())
        is_plain = space is not None or vectors is not None or not targets[file].keeps_metadata
        selection = _selection(rows, where, space, is_plain, progress)
        streams = [stack.enter_context(formats.destination(path, force, database.path)) for path in targets]
        for (path, kind), stream in zip(targets.items(), streams, strict=True):
            if kind.write is None:
                raise click.UsageError(f"{kind.name} files are only read; export to .npy or .npz")
            with_vectors = selection.with_vectors and vectors in (None, path)
            kind.write(stream, dataclasses.replace(selection, with_vectors=with_vectors))
        if vectors is None and not kind.keeps_metadata:
            lost = "metadata" if kind.keeps_ids else "ids and metadata"
            output.say(f"{file} leaves out {lost}; to keep them, export to a table with --vectors {file}")
        if any(own.keep == "codes" for each, own in rows.info().spaces.items() if space in (None, each)):
            output.say("the vectors were dropped, so these are decoded from their codes")
    _wrote("-" if "-" in targets else file, selection.count, "row", as_json)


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
@params.space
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
@params.where
@params.space
@click.option("--recall", type=params.RECALL, metavar="R", help="Find this share of them, through the index.")
@params.file_format(_LISTS)
@params.force
@params.as_json
def duplicates(
    db: str, name: str, file: str, format: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Write every pair of rows within a range to a file.

    It has a line for each pair: id, other and distance. Without --recall all pairs are compared, so the time
    grows with the square of the row count.

    \b
    Example:
      pqdb duplicates shop.pqdb films twins.csv --min-score 0.99
    """
    if (options["max_distance"] is None) == (options["min_score"] is None):
        raise click.UsageError("pass either --max-distance or --min-score")
    with params.opened(db) as database, database.snapshot(), output.progress_bar() as progress:
        progress("comparing", 0, 1)
        count = _write_list(
            database, file, format, force, ["id", "other", "distance"], database[name].duplicates(**options)
        )
    _wrote(file, count, "pair", as_json)
