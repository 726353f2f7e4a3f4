"""Training the index, and measuring how well it does."""

import dataclasses
from typing import Any

import click
import numpy as np

import pqdb
from pqdb import formats
from pqdb.cli import output, params
from pqdb.cli.report import gather, page
from pqdb.results.summaries import KIND_COLUMNS, counted, facts, kind_rows

_QUERY_OPTIONS = params.together(
    params.file_format(),
    click.option(
        "--vector-column", metavar="COLUMN", multiple=True, help="The column with the queries, as for import."
    ),
)


def _queries(path: str, format: str | None, columns: tuple[str, ...]) -> np.ndarray:
    layout = formats.Layout(vector_columns=columns, wants="queries")
    with formats.Source(path, output.say) as source:
        return np.concatenate([batch.vectors for batch in formats.read(source, format, layout)])


def _describe(info: pqdb.Info, as_json: bool) -> None:
    if as_json:
        output.print_json(dataclasses.asdict(info))
    else:
        output.pairs(facts(info))


@click.command()
@params.collection
@click.option("--space", metavar="NAME", help="The space to train. Default: all that have enough rows.")
@params.as_json
def train(db: str, name: str, space: str | None, as_json: bool) -> None:
    """Train or retrain the index now.

    Other processes can read and write meanwhile.

    \b
    Example:
      pqdb train shop.pqdb films
    """
    with params.opened(db, write=True) as database:
        with output.progress_bar() as progress:
            database[name].train(space=space, progress=progress)
        _describe(database[name].info(), as_json)


@click.command("eval")
@params.collection
@click.option(
    "--queries", type=params.FILE, help="A file of query vectors. Default: up to 1,000 stored rows."
)
@_QUERY_OPTIONS
@click.option(
    "--min-recall", type=params.RECALL, metavar="R", help="Exit with status 1 if the mean recall is lower."
)
@params.k
@params.where
@params.space
@params.effort
@params.as_json
def eval_(
    db: str,
    name: str,
    queries: str | None,
    format: str | None,
    vector_column: tuple[str, ...],
    min_recall: float | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure recall and latency against exact search.

    Recall is the share of the truly nearest rows that a search finds. A stored row that serves as a query
    does not count as its own hit. Of an ann-benchmarks file, the queries are its `test` set.

    \b
    Example:
      pqdb eval shop.pqdb films --queries queries.npy --min-recall 0.9
    """
    with params.opened(db) as database, output.progress_bar() as progress:
        rows = database[name]
        progress("measuring", 0, 1)
        found = rows.evaluate(
            None if queries is None else _queries(queries, format, vector_column), **options
        )
    if as_json:
        output.print_json(dataclasses.asdict(found))
    else:
        output.pairs(
            {
                f"recall@{found.k}": f"{found.recall:.3f}",
                "5th percentile": f"{found.recall_p5:.3f}",
                "lowest": f"{found.recall_min:.3f}",
                "latency": f"{found.latency_ms:.3g} ms a query",
                "queries": f"{found.queries:,}",
            }
        )
        if found.kinds:
            click.echo()
            output.table(KIND_COLUMNS, kind_rows(found), range(1, 5))
    if min_recall is not None and found.recall < min_recall:
        raise click.ClickException(f"recall is {found.recall:.4f}, below --min-recall {min_recall:g}")


@click.command()
@params.collection
@click.argument("queries", type=params.FILE)
@_QUERY_OPTIONS
@click.option("--recall", type=params.RECALL, metavar="R", help="Also set the recall target.")
@params.space
@params.as_json
def tune(
    db: str,
    name: str,
    queries: str,
    format: str | None,
    vector_column: tuple[str, ...],
    recall: float | None,
    space: str | None,
    as_json: bool,
) -> None:
    """Make the recall target hold for your own queries.

    Use it if your queries are unlike the stored rows. They are stored, and used again after each training.

    \b
    Example:
      pqdb tune shop.pqdb films queries.npy --recall 0.98
    """
    with params.opened(db, write=True) as database:
        database[name].tune(_queries(queries, format, vector_column), recall=recall, space=space)
        _describe(database[name].info(), as_json)


@click.command()
@params.collection
@click.argument("file", type=params.FILE, metavar="FILE.html")
@click.option(
    "--color-by", metavar="FIELD", help="Colour the map by this field. Default: a field with few values."
)
@click.option("--space", metavar="NAME", help="The space to report on. Default: all.")
@params.force
@params.as_json
def report(
    db: str, name: str, file: str, space: str | None, color_by: str | None, force: bool, as_json: bool
) -> None:
    """Write a web page on a collection's health.

    It shows recall against latency, the state of the index, disk use and a map of some rows, in one file
    without scripts. The map holds those rows' ids and some of their metadata. An earlier report is
    overwritten.

    \b
    Example:
      pqdb report shop.pqdb films films.html
    """
    may_overwrite = force or page.is_report(file)
    with (
        params.opened(db) as database,
        formats.destination(file, may_overwrite, database.path) as stream,
        output.progress_bar() as progress,
    ):
        findings = gather.report(database[name], space, color_by, progress)
        stream.write(page.render(findings).encode())
    if file != "-":
        output.result(as_json, {"path": file, "notes": page.notes(findings)}, f"wrote {file}")


@click.command()
@params.collection
@click.argument("times", type=params.FACTOR)
@params.space
@params.yes
@params.as_json
def compress(db: str, name: str, times: float, space: str | None, yes: bool, as_json: bool) -> None:
    """Make the vectors and their index about TIMES times smaller than float32, for good.

    Some recall is lost, and `pqdb info` shows how much. Everything else goes on working. Run `pqdb compact`
    afterwards to free the disk space.

    \b
    Example:
      pqdb compress shop.pqdb films 4 --yes
    """
    with params.opened(db, write=True) as database:
        rows = database[name]
        params.confirm(f"Compress the vectors of {counted(len(rows), 'row')} for good?", yes)
        with output.progress_bar() as progress:
            rows.compress(times, space=space, progress=progress)
        _describe(rows.info(), as_json)


@click.command("drop-vectors")
@params.collection
@params.space
@params.yes
@params.as_json
def drop_vectors(db: str, name: str, space: str | None, yes: bool, as_json: bool) -> None:
    """Delete the vectors for good, and keep only short codes.

    Distances become estimates, recall falls, and the index cannot be trained or evaluated again. Run
    `pqdb compact` afterwards to free the disk space.

    \b
    Example:
      pqdb drop-vectors shop.pqdb films --yes
    """
    with params.opened(db, write=True) as database:
        rows = database[name]
        params.confirm(f"Drop the vectors of {counted(len(rows), 'row')} for good?", yes)
        with output.progress_bar() as progress:
            rows.drop_vectors(space=space, progress=progress)
        _describe(rows.info(), as_json)
