"""Searching by vectors, words and examples."""

import itertools
import re
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

import pqdb
from pqdb.cli import output, params
from pqdb.formats.escaping import printable
from pqdb.formats.values import from_json, id_text, parse_id
from pqdb.formats.vectors import as_vector, parse_vector
from pqdb.results.summaries import counted
from pqdb.texts import passages
from pqdb.values.metadata import Id

_MATRIX = re.compile(r"\s*\[\s*\[[^\]]*,")  # as JSON, and not a vector as NumPy prints it
_ID_OPTIONS = {
    "--like": "Search near these rows, which are left out of the hits.",
    "--unlike": "With --like, also search away from these rows.",
    "--among": "Only these rows may be hits.",
    "--exclude": "These rows may not be hits.",
}
_STAND_ALONE = "text", "boost", "order_by", "total", "facets"  # options that need no query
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


def _vector_or_matrix(value: Any) -> Any:
    """A matrix of one vector serves as either."""
    if isinstance(value, list) and value and isinstance(value[0], list):
        return list(map(as_vector, value))
    return as_vector(value)


def _query(given: str) -> Any:
    text = params.argument_text(given)
    if re.match(r'\s*\{\s*"', text):
        return {space: _vector_or_matrix(each) for space, each in from_json(text).items()}
    return _vector_or_matrix(from_json(text)) if _MATRIX.match(text) else parse_vector(text)


def _boosts(given: Sequence[str]) -> list[Any]:
    terms = [from_json(params.argument_text(each)) for each in given]
    return [term for each in terms for term in (each if isinstance(each, list) else [each])]


def _facets(given: Sequence[str]) -> list[Any]:
    return [from_json(each) if each.lstrip().startswith("{") else each for each in given]


def _pinned(given: Sequence[str]) -> list[tuple[Id, int]]:
    pairs = [each.rpartition("=")[::2] for each in given]
    if not all(id and position.isdecimal() for id, position in pairs):
        raise ValueError("expected an id, = and a position from 0, such as boot=0")
    return [(parse_id(id), int(position)) for id, position in pairs]


def _check_usage(vector: Any, like: list[Id], options: dict[str, Any]) -> None:
    has_both = like and vector is not None
    has_no_query = not like and vector is None and options.keys().isdisjoint(_STAND_ALONE)
    if has_both or has_no_query:
        raise click.UsageError(
            "pass either --vector or --like, or --ask, or else --text, --boost or --order-by alone"
        )
    for option in ("prefix", "typos", "match"):
        if option in options and "text" not in options and not isinstance(vector, str):
            raise click.UsageError(f"--{option} needs --text or --ask")
    for option in ("unlike", "strategy"):
        if option in options and not like:
            raise click.UsageError(f"--{option} needs --like")
    if "per_group" in options and "group_by" not in options:
        raise click.UsageError("--per-group needs --group-by")
    if "space" in options and not like and (vector is None or isinstance(vector, dict)):
        raise click.UsageError("--space names the space of --like, or of one plain --vector")


def _asks_for_a_range(vector: Any, options: dict[str, Any]) -> bool:
    has_several_spaces = isinstance(vector, dict) and len(vector) > 1
    return not has_several_spaces and options.keys() - {"where", "exact"} in ({"max_distance"}, {"min_score"})


def _hit_as_json(hit: pqdb.Hit, snippets: Sequence[str]) -> dict[str, Any]:
    fields = hit._asdict() | ({} if hit.context is None else {"context": hit.context})
    if snippets:
        fields["snippets"] = {field: hit.snippet(field) for field in snippets}
    return {**fields, "parts": hit.parts} if len(hit.parts) > 1 else fields


@click.command(cls=_TakingIdLists)
@params.collection
@click.option(
    "--vector",
    metavar="JSON",
    callback=params.parsed_by(_query),
    help="A list of numbers, a matrix, or an object with one for each space. Also - for stdin, or @FILE.",
)
@click.option("--ask", metavar="QUESTION", help="A question, for a collection that has a model.")
@click.option(
    "--context", type=click.IntRange(min=0), metavar="N", help="Also show N passages on each side of a hit."
)
@click.option("--text", metavar="WORDS", help="Words to search for, alone or with --vector.")
@click.option("--prefix", is_flag=True, help="The last word also matches the words that it starts.")
@click.option("--typos", is_flag=True, help="A word also matches those that are a typo or two away.")
@click.option(
    "--match", type=click.Choice(["any", "all"]), help="How many of the words a row needs. Default: any."
)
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
    "--text-weight",
    type=click.FloatRange(0, 1),
    metavar="X",
    help="From 0, which ranks by the vector alone, to 1, by the words alone.",
)
@click.option(
    "--weights",
    metavar="JSON",
    callback=params.parsed_by(params.json_object),
    help="The weight of each space, in a query of several.",
)
@click.option(
    "--boost",
    multiple=True,
    metavar="JSON",
    callback=params.parsed_by(_boosts),
    help="Add a field's value to the score, or multiply by it. One boost, or a list of them.",
)
@click.option(
    "--strategy",
    type=click.Choice(["mean", "best", "spread"]),
    help="How to combine the rows of --like. Default: mean.",
)
@params.effort
@click.option(
    "--diversity",
    type=click.FloatRange(0, 1),
    metavar="X",
    help="From 0, the best hits, to 1, hits that differ most from each other.",
)
@click.option("--group-by", metavar="FIELD", help="Limit the hits that share a value of this field.")
@click.option(
    "--per-group",
    type=params.POSITIVE,
    metavar="N",
    help="How many hits may share a value of --group-by. Default: 1.",
)
@click.option("--max-distance", type=float, metavar="X", help="Leave out hits that are farther away.")
@click.option("--min-score", type=float, metavar="X", help="Leave out hits that score less.")
@click.option(
    "--order-by",
    multiple=True,
    metavar="FIELD",
    help="Sort the matches by this field; --order-by=-FIELD descends. Repeat it to break ties.",
)
@click.option("--offset", type=click.IntRange(0), metavar="N", help="Skip the first N hits.")
@click.option(
    "--pin",
    "pinned",
    multiple=True,
    metavar="ID=POSITION",
    callback=params.parsed_by(_pinned),
    help="Put this row at this position, from 0.",
)
@click.option("--total", is_flag=True, help="Also count all the matches.")
@click.option(
    "--facet",
    "facets",
    multiple=True,
    metavar="FIELD",
    callback=params.parsed_by(_facets),
    help='Also count the matches by this field, or by JSON such as {"field": "price", "ranges": [50]}.',
)
@click.option(
    "--snippet",
    "snippets",
    multiple=True,
    metavar="FIELD",
    help="Also give this field's best passage as HTML, with the matched words marked.",
)
@click.option("--paged", is_flag=True, help="Also print the cursor that leads to the next page.")
@click.option(
    "--after", metavar="CURSOR", help="Give the next page, from the cursor that the last one printed."
)
@click.option("--explain", is_flag=True, help="Say how the search was carried out.")
@params.as_json
def search(
    db: str,
    name: str,
    vector: Any,
    ask: str | None,
    like: list[Id],
    k: int,
    snippets: Sequence[str],
    paged: bool,
    explain: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Find the best rows for a question, a vector, words or other rows.

    To find every row in a range, pass --vector and either --max-distance or --min-score, with no -k and no
    other option but --where.

    \b
    Examples:
      pqdb search notes.pqdb notes --ask "how do I get my money back?"
      pqdb search shop.pqdb films --vector '[0.1, 0.7, 0.2]' -k 5
      pqdb search shop.pqdb films --like 1 2 --where '{"year": {"$gte": 2000}}'
      pqdb search shop.pqdb films --text 'lost in space' --boost '{"field": "votes", "log": true}'
      pqdb search shop.pqdb films --text 'lost in spa' --prefix --typos --total --facet genre
    """
    options = {
        key: value for key, value in given.items() if value is not False and value not in (None, [], ())
    }
    if given["fields"] is not None:  # an empty list asks for none
        options["fields"] = given["fields"]
    if given["context"] is not None:  # 0 asks for the passage alone
        options["context"] = given["context"]
    if ask is not None and (like or vector is not None):
        raise click.UsageError("--ask takes the place of --vector and --like")
    vector = vector if ask is None else ask
    if "pinned" in options:
        options["pinned"] = dict(options["pinned"])
    _check_usage(vector, like, options)
    if not like and "space" in options:
        vector = {options.pop("space"): vector}
    is_paged = paged or "after" in options
    has_k = click.get_current_context().get_parameter_source("k") is not ParameterSource.DEFAULT
    is_range = not (like or ask is not None or has_k or is_paged) and _asks_for_a_range(vector, options)
    with params.opened(db) as database:
        rows = database[name]
        for id in (*like, *given["unlike"]):
            if id not in rows:
                raise pqdb.NotFound(params.unknown_id(rows, id))
        if is_range:
            options.pop("exact", None)
            hits = rows.within(vector, **options)
        elif like:
            hits = rows.recommend(like, k=k, **options)
        else:
            hits = rows.search(vector, k, **options)
        if explain:
            for line in hits.explain().split("\n"):
                output.say(line)
    if as_json:
        found = [_hit_as_json(hit, snippets) for hit in hits]
        more = {key: hits[key] for key in hits.keys() if key != "hits"}  # noqa: SIM118
        return output.print_json({"hits": found} | more if is_paged or len(more) > 1 else found)
    if hits and all(passages.OWN in hit.metadata or hit.context for hit in hits):
        _show_passages(hits)
    else:
        show_hits(hits)
    _show_extras(hits, snippets, options.get("facets", ()))
    if is_paged:
        output.say(f"next page: --after={hits.cursor}" if hits.cursor else "this is the last page")


def _show_passages(hits: pqdb.Hits) -> None:
    """Each under its citation, as `source:line`, which editors and terminals can open."""
    for hit in hits:
        fields, place = hit.metadata, id_text(hit.id)
        if passages.OWN in fields:
            page = f", page {fields['page']}, line " if "page" in fields else ":"
            place = f"{fields.get('source')}{page}{fields.get('line')}  {fields.get('heading', '')}"
        click.secho(printable(f"{hit.score:z.2f}  {place}".rstrip()), bold=True)
        for line in (hit.context or str(fields.get("text", ""))).expandtabs(4).split("\n"):
            output.line(f"      {line}".rstrip())
        print()


def show_hits(hits: pqdb.Hits) -> None:
    columns = {"distance": hits.distances, "score": hits.scores}
    output.row_table(
        hits, {name: [f"{x:z#.4g}" for x in column.tolist()] for name, column in columns.items()}
    )


def _show_extras(hits: pqdb.Hits, snippets: Sequence[str], facets: Sequence[Any]) -> None:
    for field in snippets:
        click.echo()
        for hit in hits:
            click.echo(printable(f"{id_text(hit.id)}  {hit.snippet(field)}"))
    for (name, facet), asked in zip(hits.facets.items(), facets, strict=True):
        click.echo()
        show_facet(name, facet, asked.get("ranges") if isinstance(asked, dict) else None)
    if hits.total is not None:
        click.echo(f"\n{counted(hits.total, 'matching row')}")


def _range_names(edges: Sequence[Any]) -> list[str]:
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(edges)]
    return [f"under {edges[0]}", *between, f"{edges[-1]} and up"]


def show_facet(name: str, facet: Any, edges: Sequence[Any] | None) -> None:
    """Counts by value or in the ranges between some edges, or statistics."""
    pairs = facet.items() if edges is None else zip(_range_names(edges), facet, strict=True)
    lines = [[output.field_text(key), "" if value is None else f"{value:,.12g}"] for key, value in pairs]
    output.table([name, ""], lines, [1])
