"""Every public call's docstring is complete, its example runs, and the reference page is made from them."""

import contextlib
import dataclasses
import doctest
import inspect
import subprocess
import sys

import numpy as np
import pytest

import pqdb
from pqdb.cluster import ShardedCollection
from pqdb.collection.docstrings import argument_names, entries, sections
from tools import api_reference

PUBLIC = api_reference.public()
MEMBERS = {
    f"{name}.{own}": member
    for name, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for own, member in api_reference.members(kind).items()
}
EVERYTHING = PUBLIC | MEMBERS
START_FROM_THE_SHOP = ("Collection", "Space", "Hit", "Hits", "BatchHits", "Record", "Recalls", "Evaluation")


def gaps(documented):
    """What its docstring lacks, or has though it should not."""
    parts = sections(documented)
    described = {name for heading in ("Args", "Keyword Args") for name in entries(parts.get(heading, ""))}
    found = [] if parts[""] else ["a summary"]
    if dataclasses.is_dataclass(documented):
        fields = {field.name for field in dataclasses.fields(documented)}
        found += sorted(fields ^ {*described, *entries(parts.get("Attributes", ""))})
    elif inspect.isroutine(documented):
        names = argument_names(documented) - {"self"}
        if "options" in described and "Keyword Args" not in parts:  # it names the call that explains them
            names &= inspect.signature(documented).parameters.keys()
        found += sorted((names ^ described) - ({"options"} - described))
        if inspect.signature(documented).return_annotation not in (None, "None") and "Returns" not in parts:
            found.append("Returns")
        if ">>>" not in parts.get("Example", ""):
            found.append("Example")
    found += [
        name for name in entries(parts.get("Raises", "")) if name not in PUBLIC and name != "ImportError"
    ]
    return found


def test_every_docstring_is_complete():
    assert {name: missing for name, each in EVERYTHING.items() if (missing := gaps(each))} == {}


def test_gaps_are_found():
    def call(new, kept) -> int:
        """Do it.

        Args:
            kept: Stays.
            old: Gone.

        Raises:
            Misspelt: Never.
        """

    assert gaps(call) == ["new", "old", "Returns", "Example", "Misspelt"]
    assert gaps(lambda: None) == ["a summary", "Returns", "Example"]


def test_every_search_explains_the_shared_options():
    searches = [each for each in vars(pqdb.collection.Searches).values() if inspect.isfunction(each)]
    with_options = [each for each in searches if "options" in inspect.signature(each).parameters]
    assert len(with_options) >= 5
    for each in with_options:
        assert (
            entries(sections(each)["Keyword Args"]).keys() == pqdb.types.SearchOptions.__annotations__.keys()
        )


def test_a_sharded_call_takes_what_the_plain_one_does():
    not_on_shards = {"options", "progress", "rerank", "rerank_depth", "context"}
    for name, sharded in api_reference.members(ShardedCollection).items():
        # On shards, `load` also takes Dask's collections, and cannot be atomic.
        if name != "load" and inspect.isfunction(plain := getattr(pqdb.Collection, name, None)):
            assert argument_names(sharded) - not_on_shards == argument_names(plain) - not_on_shards, name


def test_sharing_docstrings_works_where_python_has_dropped_them():
    program = (
        "from pqdb.collection.docstrings import *; documented_as(sections)(with_options_of(entries)(entries))"
    )
    subprocess.run([sys.executable, "-OO", "-c", program], check=True)


def test_the_reference_is_current():
    assert api_reference.PAGE.read_text("utf-8") == api_reference.text(), "run python -m tools.api_reference"


def run(documented, names):
    """Run its example with these variables, and add those that it sets."""
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, documented.__name__, None, 0)
    assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0
    names.update(example.globs)


def has_own_example(name):
    """Async calls have the plain ones' examples, and those of shards run in tests/cluster."""
    documented = EVERYTHING[name]
    is_copy = name.startswith("Async") and hasattr(documented, "__wrapped__")
    return (
        ">>>" in (documented.__doc__ or "")
        and not is_copy
        and not name.startswith(ShardedCollection.__name__)
    )


@pytest.mark.parametrize("name", list(filter(has_own_example, EVERYTHING)))
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner, names = name.split(".")[0], {"pqdb": pqdb, "np": np}
    with contextlib.ExitStack() as stack:
        if owner in START_FROM_THE_SHOP:
            run(pqdb.Collection, names)
            stack.enter_context(names["db"])
        elif owner == "ProductQuantizer":
            run(pqdb.ProductQuantizer, names)
        if name != "Collection":
            run(EVERYTHING[name], names)
