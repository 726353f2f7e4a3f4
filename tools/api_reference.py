"""Writes the reference of the Python API from its docstrings: `python -m tools.api_reference`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pqdb
from pqdb import cluster
from pqdb.collection.docstrings import entries, sections

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "api.md"
INTRODUCTION = """\
# Python API

<!-- Written from the docstrings by `python -m tools.api_reference`. Edit those, not this page. -->

`help()` shows the same text for each call. The examples assume `import numpy as np` and `import pqdb`.
Those that use `db` or `items` start from [the example of `Collection`](#collection).
[Data](data.md) says what ids, vectors and metadata may be, [Filters](filters.md) covers `where`, and
[Limits](limits.md) has the largest sizes."""
FIRST = {
    "Opening a database": ["open", "open_async", "restore", "warm_up"],
    "Databases": ["Database"],
    "Collections": ["Collection", "Space", "Model"],
    "Results": [
        "Hits",
        "Hit",
        "BatchHits",
        "Record",
        "Info",
        "Health",
        "Evaluation",
        "Recalls",
        "Observation",
        "Ingested",
    ],
    "Async and sharded collections": ["AsyncDatabase", "AsyncCollection", "ShardedCollection"],
    "Quantizers": ["lloyd", "LloydResult", "ProductQuantizer"],
}
COLUMNS = {"Args": "Argument", "Keyword Args": "Option", "Attributes": "Attribute", "Raises": "Raises"}


def public() -> dict[str, Any]:
    """Every public function and class, by name."""
    found = {name: getattr(module, name) for module in (pqdb, cluster) for name in module.__all__}
    return {name: each for name, each in found.items() if not inspect.ismodule(each)}


def members(kind: type) -> dict[str, Any]:
    """A class's public methods and properties, in the order of their source."""
    return {
        name: getattr(kind, name)
        for base in kind.__mro__
        if base.__module__.startswith("pqdb.") and (base is kind or base not in public().values())
        for name, member in vars(base).items()
        if not name.startswith("_")
        and name != "keys"  # only there for `dict(result)`
        and (inspect.isfunction(member) or isinstance(member, property | classmethod))
    }


def parameters(function: Any) -> list[inspect.Parameter]:
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def _call(name: str, function: Any) -> str:
    """As it is written in a call, without types."""
    bare = [each.replace(annotation=each.empty) for each in parameters(function)]
    return name + str(inspect.Signature(bare)).replace("Ellipsis", "...").replace("'", '"')


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def _table(heading: str, rows: dict[str, str]) -> str:
    lines = [f"| {heading} | {'When' if heading == 'Raises' else 'Meaning'} |", "|---|---|"]
    return "\n".join([*lines, *(f"| `{name}` | {_cell(text)} |" for name, text in rows.items())])


def _body(documented: Any) -> Iterator[str]:
    for heading, text in sections(documented).items():
        if heading == "Keyword Args" and documented is not pqdb.Collection.search:
            continue  # they are a copy
        if heading in COLUMNS:
            rows = dict(entry.strip().split(":", 1) for entry in entries(text).values())
            yield _table(COLUMNS[heading], rows)
        elif heading == "Example":
            yield f"```pycon\n{textwrap.dedent(text)}\n```"
        else:
            yield f"**{heading}:** {_cell(text)}" if heading else text


def _is_copy(kind: type, name: str) -> bool:
    """Whether a call of an async or sharded class only repeats that of `Collection` or `Database`."""
    plain = pqdb.Database if kind is pqdb.AsyncDatabase else pqdb.Collection
    is_twin = kind in (pqdb.AsyncDatabase, pqdb.AsyncCollection, cluster.ShardedCollection)
    return (
        is_twin and hasattr(plain, name) and _opening(getattr(kind, name)) == _opening(getattr(plain, name))
    )


def _opening(documented: Any) -> str:
    return sections(documented)[""]


def _entry(name: str, documented: Any) -> Iterator[str]:
    yield f"### {name}"
    if inspect.isfunction(documented) or "Args" in sections(documented):
        yield f"`{_call('pqdb.' + name, documented)}`"
    yield from _body(documented)
    for own, member in members(documented).items() if inspect.isclass(documented) else ():
        if _is_copy(documented, own):
            continue
        yield f"#### {name}.{own}"
        plain = getattr(pqdb.Collection, own, None)
        if documented is cluster.ShardedCollection and plain is not None:
            difference = _opening(member).removeprefix(_opening(plain)).strip()
            yield f"As [`Collection.{own}`](#collection{own}). {difference}"
            continue
        if not isinstance(member, property):
            yield f"`{_call(own, member)}`"
        yield from _body(member)


def _types() -> str:
    """The source of `pqdb.types`, after its imports."""
    source = inspect.getsource(pqdb.types)
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    return "\n".join(source.splitlines()[imports[-1].end_lineno :]).strip()


def text() -> str:
    rest = public()
    errors = {name: rest.pop(name) for name, each in public().items() if _is_exception(each)}
    groups = {title: {name: rest.pop(name) for name in names} for title, names in FIRST.items()}
    parts = []
    for title, group in (groups | ({"Others": rest} if rest else {})).items():
        parts.append(f"## {title}")
        for name, documented in group.items():
            parts += _entry(name, documented)
    parts += ["## Errors and warnings", *_entry("Error", errors.pop("Error")), "### Classes"]
    parts.append(_table("Class", {name: _opening(each) for name, each in errors.items()}))
    parts += ["## Types", "`pqdb.types` has the arguments' types, for annotating your own code."]
    parts.append(f"<!-- not run -->\n```python\n{_types()}\n```")
    titles = re.findall(r"^## (.*)", "\n".join(parts), re.MULTILINE)
    contents = "\n".join(f"- [{title}](#{title.lower().replace(' ', '-')})" for title in titles)
    return "\n\n".join([INTRODUCTION, contents, *parts]) + "\n"


def _is_exception(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Exception)


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
