"""Arguments and options that several commands share."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import webencodings

import pqdb
from pqdb import formats
from pqdb.formats.values import from_json, id_text, parse_id
from pqdb.values.metadata import Id

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(dir_okay=False, allow_dash=True, readable=False)
INPUT = click.Path(allow_dash=True, readable=False)  # Parquet may be a folder
FOLDER = click.Path(file_okay=False, readable=False)
POSITIVE = click.IntRange(min=1)
FACTOR = click.FloatRange(2, 32)
RECALL = click.FloatRange(0, 1, min_open=True)


def together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def parsed_by(parse: Callable[[Any], Any]) -> Callable[..., Any]:
    """A click callback for which a ValueError is wrong usage."""

    def callback(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
        try:
            return None if given is None else parse(given)
        except (ValueError, LookupError, OSError) as error:
            raise click.BadParameter(str(error)) from None

    return callback


def argument_text(given: str) -> str:
    """The argument itself, or what stdin holds for `-` and a file for `@FILE`."""
    if given != "-" and not given.startswith("@"):
        return given
    data = sys.stdin.buffer.read() if given == "-" else Path(given[1:]).read_bytes()
    text, _ = webencodings.decode(data, "utf-8", errors="strict")
    return text


def _filter(given: str) -> dict[str, Any]:
    example = """a filter is a JSON object in single quotes, such as '{"year": {"$gte": 2000}}'"""
    try:
        where = from_json(argument_text(given))
    except ValueError as error:
        raise ValueError(f"{error}; {example}") from None
    if not isinstance(where, dict):
        raise ValueError(example)
    if '"":' in given.replace(" ", "") and '"$' not in given:
        raise ValueError(f"a key is empty, as when the shell expands $gte; {example}")
    return where


def json_object(given: str) -> dict[str, Any]:
    value = from_json(argument_text(given))
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object in single quotes")
    return value


def _names(given: Sequence[str]) -> list[str] | None:
    return [name for each in given for name in each.split(",") if name] if given else None


def _text_fields(given: Sequence[str]) -> dict[str, float] | None:
    weights = {}
    for each in given:
        field, weight = each.rsplit("=", 1) if "=" in each else (each, "1")
        weights[field] = float(weight)
    return weights or None


def stated(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were passed. `--language none` is the library's None."""
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("language", "").lower() == "none":
        given["language"] = None
    return given


def _collection_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    with contextlib.suppress(pqdb.Error), pqdb.open(context.params["db"], readonly=True) as database:
        return [name for name in database.collections() if name.startswith(typed) and name.isprintable()]
    return []


def name_argument(required: bool = True) -> Decorator:
    return click.argument("name", required=required, shell_complete=_collection_names)


id_list = parsed_by(lambda texts: [parse_id(text) for text in texts])
database = click.argument("db", type=FOLDER)
collection = together(database, name_argument())
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask for confirmation.")
force = click.option("--force", is_flag=True, help="Overwrite an existing file.")
k = click.option(
    "-k", "k", type=POSITIVE, default=10, show_default=True, metavar="N", help="How many hits to find."
)
where = click.option(
    "--where", metavar="JSON", callback=parsed_by(_filter), help="Only the rows that match this filter."
)
name_list = parsed_by(_names)
fields = click.option(
    "--fields", multiple=True, metavar="A,B", callback=name_list, help="Show only these metadata fields."
)
space = click.option("--space", metavar="NAME", help="Which of a row's vectors to use, if it has several.")
model = click.option(
    "--model", metavar="MODEL", help="The embedding model: a name on Hugging Face, or a folder."
)
text_index = together(
    click.option(
        "--text-field",
        "text",
        multiple=True,
        metavar="FIELD[=WEIGHT]",
        callback=parsed_by(_text_fields),
        help="Make this field's words searchable. Repeat it for more fields.",
    ),
    click.option(
        "--language", metavar="NAME", help="The language of the text fields, or none. Default: english."
    ),
)
effort = together(
    click.option(
        "--recall",
        type=RECALL,
        metavar="R",
        help="The recall to aim for, in place of the collection's target.",
    ),
    click.option("--exact", is_flag=True, help="Compare with every row, without the index."),
    click.option(
        "--nprobe", type=POSITIVE, metavar="N", help="Tune by hand: how many of the index's cells to scan."
    ),
    click.option(
        "--candidates",
        type=POSITIVE,
        metavar="N",
        help="Tune by hand: how many rows to re-rank by exact distance.",
    ),
)
settings = together(
    click.option(
        "--metric",
        type=click.Choice(["cosine", "l2", "dot", "hamming", "euclidean", "ip"], case_sensitive=False),
        help="How vectors are compared. Default: cosine.",
    ),
    click.option(
        "--keep",
        type=click.Choice(["float32", "float16", "int8", "uint8"]),
        help="How vectors are stored. float16 takes half the room; int8 and uint8 take a quarter, and hold "
        "only whole numbers. Default: float32.",
    ),
    click.option(
        "--compress",
        type=FACTOR,
        metavar="N",
        help="Make the vectors and their index about N times smaller than float32, from 2 to 32. This "
        "loses some recall.",
    ),
    click.option(
        "--recall",
        type=RECALL,
        metavar="R",
        help="The share of the truly nearest rows that a search should find. Default: 0.95.",
    ),
    click.option(
        "--subspaces",
        type=POSITIVE,
        metavar="M",
        help="How many parts the index cuts a vector into. Default: chosen from the data.",
    ),
    click.option("--bits", type=click.Choice([4, 8]), help="The bits that the index keeps of each part."),
    click.option(
        "--nlist", type=POSITIVE, metavar="N", help="How many cells the index groups the rows into."
    ),
    click.option(
        "--auto-train/--no-auto-train",
        default=None,
        help="Whether the index is built and renewed as rows arrive. Default: on.",
    ),
)


def file_format(names: Any = formats.FORMATS) -> Decorator:
    listing = f"One of {', '.join(names)}. Default: as the file's name ends."
    return click.option("--format", type=click.Choice(list(names)), metavar="FORMAT", help=listing)


@contextlib.contextmanager
def opened(path: str, *, write: bool = False) -> Iterator[pqdb.Database]:
    """An existing database. Only a read-only open refuses to create one, so that comes first."""
    with pqdb.open(path, readonly=True) as existing:
        if not write:
            yield existing
            return
    with pqdb.open(path) as writable:
        yield writable


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    click.echo(f"{question} [y/N]: ", err=True, nl=False)  # before click 8.4, `confirm` also wrote to stdout
    answer = sys.stdin.readline()
    if not (answer and sys.stdin.isatty()):
        click.echo(err=True)
    if answer.strip().lower() not in ("y", "yes"):
        raise click.ClickException("not confirmed, so nothing was changed; --yes confirms")


def unknown_id(rows: pqdb.Collection, id: Id) -> str:
    """Says that an id is missing, and how to type a stored id of the other type that looks the same."""
    lookalike = str(id) if isinstance(id, int) else parse_id(id)
    message = f"there is no row with the id {id_text(id)}"
    if lookalike != id and lookalike in rows:
        kind = (
            f"text, typed as '{id_text(lookalike)}'"
            if isinstance(lookalike, str)
            else f"a number, typed as {lookalike}"
        )
        message += f" (there is one whose id is {kind})"
    return message
