"""Commands that write whole files."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import click

import pqdb
from pqdb import formats
from pqdb.cli import output, params
from pqdb.formats import delimited, jsonl, parquet
from pqdb.operations import exporting
from pqdb.results.summaries import counted
from pqdb.values.forms import FORMS

_PAIR_FORMATS = ("csv", "tsv", "jsonl", "parquet")
_ROWS_BETWEEN_UPDATES = 1024  # of the progress bar


def _say_what_is_left_out(
    file: str, targets: dict[str, formats.Format], selection: formats.Selection
) -> None:
    if not targets[file].keeps_metadata:
        lost = "metadata" if targets[file].keeps_ids else "ids and metadata"
        output.say(f"{file} leaves out {lost}; to keep them, export to a table with --vectors {file}")
    if selection.metric not in (None, "cosine") and not any(kind.keeps_metric for kind in targets.values()):
        output.say(f"this format does not record the metric; import it with --metric {selection.metric}")


def _refuse_matrices(targets: dict[str, formats.Format], selection: formats.Selection) -> None:
    names = [name for name, space in selection.spaces.items() if space.multi]
    if names and (len(targets) > 1 or not all(kind.keeps_matrices for kind in targets.values())):
        advice = "export to one Parquet or JSON file, or choose another space with --space"
        raise pqdb.InvalidInput(f"the space {names[0]!r} holds matrices; {advice}")


def _wrote(file: str, count: int, noun: str, as_json: bool) -> None:
    if file != "-":
        output.result(as_json, {"path": file, f"{noun}s": count}, f"wrote {counted(count, noun)} to {file}")


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@params.where
@click.option("--vectors", type=params.FILE, help="Write the vectors to this second file instead.")
@click.option(
    "--space", metavar="NAME", help="Write only this space's vectors, and only the rows that have one."
)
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
    """Write rows to a file, as they are at one moment.

    JSON, Parquet, CSV and TSV files give back the very rows that were stored. A name that ends in .gz is
    gzipped, and - writes JSON Lines to stdout.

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
        chosen = exporting.Export(rows, where, progress)
        if space is not None or vectors is not None or not targets[file].keeps_metadata:
            selection = chosen.one_space(space, output.say)
        else:
            selection = chosen.every_space()
        _refuse_matrices(targets, selection)
        streams = [stack.enter_context(formats.destination(path, force, database.path)) for path in targets]
        for (path, kind), stream in zip(targets.items(), streams, strict=True):
            if kind.write is None:
                instead = ".csv" if kind.keeps_metadata else ".npy or .npz"
                raise click.UsageError(f"{kind.name} files are only read; export to {instead}")
            with_vectors = selection.with_vectors and vectors in (None, path)
            kind.write(stream, dataclasses.replace(selection, with_vectors=with_vectors))
        _say_what_is_left_out(file, targets, selection)
        if any(
            not FORMS[own.keep].has_vectors
            for each, own in rows.info().spaces.items()
            if space in (None, each)
        ):
            output.say("the vectors were dropped, so these are decoded from their codes")
    _wrote("-" if "-" in targets else file, selection.count, "row", as_json)


def _write_pairs(
    database: pqdb.Database,
    file: str,
    format: str | None,
    force: bool,
    names: list[str],
    lines: Iterable[Any],
) -> int:
    kind = formats.format_of(file, format or ("jsonl" if file == "-" else None)).name
    if kind not in _PAIR_FORMATS:
        raise click.UsageError(f"FILE must be one of {', '.join(_PAIR_FORMATS)}, not {kind}")
    with formats.destination(file, force, database.path) as stream:
        if kind == "parquet":
            return parquet.write_lines(stream, names, lines)
        if kind == "jsonl":
            return jsonl.write_lines(stream, names, lines)
        return delimited.write_lines(stream, names, lines, "," if kind == "csv" else "\t")


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@params.k
@params.where
@params.space
@click.option(
    "--weights",
    metavar="JSON",
    callback=params.parsed_by(params.json_object),
    help="Search several spaces, with this weight for each.",
)
@params.effort
@params.file_format(_PAIR_FORMATS)
@params.force
@params.as_json
def neighbors(
    db: str, name: str, file: str, format: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Write every row's nearest other rows to a file.

    It has a line for each pair: id, rank, neighbor, distance and score. --where limits which rows may be
    neighbours.

    \b
    Example:
      pqdb neighbors shop.pqdb films similar.csv -k 5
    """

    def lines(rows: pqdb.Collection, progress: output.Progress) -> Iterator[tuple[Any, ...]]:
        total = len(rows)
        for done, (id, hits) in enumerate(rows.neighbors(**options)):
            if done % _ROWS_BETWEEN_UPDATES == 0:
                progress("searching", done, total)
            found = zip(hits.ids, hits.distances.tolist(), hits.scores.tolist(), strict=True)
            yield from ((id, rank, *hit) for rank, hit in enumerate(found, 1))

    with params.opened(db) as database, database.snapshot(), output.progress_bar() as progress:
        names = ["id", "rank", "neighbor", "distance", "score"]
        count = _write_pairs(database, file, format, force, names, lines(database[name], progress))
    _wrote(file, count, "pair", as_json)


@click.command()
@params.collection
@click.argument("file", type=params.FILE)
@click.option("--max-distance", type=float, metavar="X", help="Pairs at most this far apart.")
@click.option("--min-score", type=float, metavar="X", help="Pairs with at least this score.")
@params.where
@params.space
@click.option(
    "--recall",
    type=params.RECALL,
    metavar="R",
    help="Go faster with the index, and find about this share of the pairs.",
)
@params.file_format(_PAIR_FORMATS)
@params.force
@params.as_json
def duplicates(
    db: str, name: str, file: str, format: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Write every pair of rows that are close together to a file.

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
        count = _write_pairs(
            database, file, format, force, ["id", "other", "distance"], database[name].duplicates(**options)
        )
    _wrote(file, count, "pair", as_json)
