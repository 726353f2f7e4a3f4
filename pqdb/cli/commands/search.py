"""Searching by vectors, words and examples."""

import re
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

import pqdb
from pqdb.cli import output, params
from pqdb.formats.values import from_json
from pqdb.formats.vectors import as_vector, parse_vector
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


def _query(given: str) -> Any:
    text = params.argument_text(given)
    if re.match(r'\s*\{\s*"', text):
        return {space: as_vector(each) for space, each in from_json(text).items()}
    return parse_vector(text)


def _boosts(given: Sequence[str]) -> list[Any]:
    terms = [from_json(params.argument_text(each)) for each in given]
    return [term for each in terms for term in (each if isinstance(each, list) else [each])]


@click.command(cls=_TakingIdLists)
@params.collection
@click.option(
    "--vector",
    metavar="JSON",
    callback=params.parsed_by(_query),
    help="A list of numbers, or an object of them by space; - reads stdin, and @FILE a file.",
)
@click.option("--text", metavar="WORDS", help="Keywords, alone or with --vector.")
@params.together(
    *(
        click.option(name, multiple=True, metavar="ID...", callback=params.id_list, help=text)
        for name, text in _ID_OPTIONS.items()
    )
)
@params.k
@params.where
@params.space
@params.fields
@click.option(
    "--text-weight", type=click.FloatRange(0, 1), metavar="X", help="0 is the vector's ranking, 1 the words'."
)
@click.option(
    "--weights", metavar="JSON", callback=params.parsed_by(params.json_object), help="Of each space."
)
@click.option(
    "--boost",
    multiple=True,
    metavar="JSON",
    callback=params.parsed_by(_boosts),
    help="A term to add to the score, or a list.",
)
@click.option("--strategy", type=click.Choice(["mean", "best", "spread"]), help="With --like. Default: mean.")
@params.effort
@click.option("--diversity", type=click.FloatRange(0, 1), metavar="X", help="0 is relevance, 1 variety.")
@click.option("--group-by", metavar="FIELD", help="Limit the hits that share a value of this field.")
@click.option("--per-group", type=params.POSITIVE, metavar="N", help="That limit. Default: 1.")
@click.option("--max-distance", type=float, metavar="X", help="No hit is farther.")
@click.option("--min-score", type=float, metavar="X", help="No hit scores less.")
@click.option("--paged", is_flag=True, help="Also give the cursor of the next page.")
@click.option("--after", metavar="CURSOR", help="The page after that one; implies --paged.")
@click.option("--explain", is_flag=True, help="Say which way the search went.")
@params.as_json
def search(
    db: str,
    name: str,
    vector: Any,
    like: list[Id],
    k: int,
    paged: bool,
    explain: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Find the best rows for a vector, for words, or near other rows.

    With only --vector, --where and one of --max-distance and --min-score, it finds every row in range.

    \b
    Examples:
      pqdb search shop.pqdb films --vector '[0.1, 0.7, 0.2]' -k 5
      pqdb search shop.pqdb films --like 1 2 --where '{"year": {"$gte": 2000}}'
      pqdb search shop.pqdb films --text 'lost in space' --boost '{"field": "votes", "log": true}'
    """
    options = {key: value for key, value in given.items() if value is not False and value not in (None, [])}
    options |= {} if given["fields"] is None else {"fields": given["fields"]}
    if bool(like) == (vector is not None) and (like or "text" not in options):
        raise click.UsageError("pass either --vector or --like, or else --text alone")
    for option, needed in (("unlike", "like"), ("strategy", "like"), ("per_group", "group_by")):
        if option in options and not (like if needed == "like" else needed in options):
            raise click.UsageError(f"--{option} needs --{needed}".replace("_", "-"))
    if not like and (space := options.pop("space", None)) is not None:
        if vector is None or isinstance(vector, dict):
            raise click.UsageError("--space names the space of --like, or of one plain --vector")
        vector = {space: vector}
    is_paged, bounds = paged or "after" in options, options.keys() & {"max_distance", "min_score"}
    has_k = click.get_current_context().get_parameter_source("k") is not ParameterSource.DEFAULT
    is_range = len(bounds) == 1 and not (
        like or has_k or is_paged or options.keys() - bounds - {"where", "exact"}
    )
    with params.opened(db) as database:
        rows = database[name]
        for id in (*like, *given["unlike"]):
            if id not in rows:
                raise pqdb.NotFound(params.unknown_id(rows, id))
        if is_range and not (isinstance(vector, dict) and len(vector) > 1):
            options.pop("exact", None)
            hits = rows.within(vector, **options)
        else:
            hits = rows.recommend(like, k=k, **options) if like else rows.search(vector, k, **options)
        for line in hits.explain().splitlines() if explain else ():
            output.say(line)
    if as_json:
        found = [hit._asdict() | ({"parts": hit.parts} if len(hit.parts) > 1 else {}) for hit in hits]
        return output.result(True, {"hits": found, "cursor": hits.cursor} if is_paged else found)
    show_hits(hits)
    if is_paged:
        output.say(f"next page: --after={hits.cursor}" if hits.cursor else "this is the last page")


def show_hits(hits: pqdb.Hits) -> None:
    columns = {"distance": hits.distances, "score": hits.scores}
    output.row_table(hits, {name: [f"{x + 0:#.4g}" for x in column] for name, column in columns.items()})
