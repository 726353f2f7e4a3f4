"""The public calls' docstrings, and their examples."""

import contextlib
import doctest
import inspect

import numpy as np
import pytest

import pqdb
from tools import api_reference

EXAMPLES = {
    f"{name}.{own}".rstrip("."): (owner, member)
    for name, owner in api_reference.public().items()
    for own, member in (
        {"": owner} | (api_reference.members(owner) if inspect.isclass(owner) else {})
    ).items()
    if ">>>" in (member.__doc__ or "")
}


def run(documented, names):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, documented.__name__, None, 0)
    assert doctest.DocTestRunner().run(example, clear_globs=False).failed == 0
    names.update(example.globs)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not name.startswith("AsyncCollection.")])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    owner, member = EXAMPLES[name]
    if name.startswith("AsyncDatabase.") and hasattr(member, "__wrapped__"):
        return
    names = {"pqdb": pqdb, "np": np}
    with contextlib.ExitStack() as stack:
        if owner is pqdb.Collection and member is not owner:
            run(owner, names)
            stack.enter_context(names["db"])
        run(member, names)
