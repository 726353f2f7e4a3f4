"""The async classes have every call of the plain ones, with the same signatures and docstrings."""

import ast
import inspect
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import get_origin

import pytest

import pqdb
from pqdb import aio

PAIRS = pytest.mark.parametrize(
    ("plain", "awaited"), [(pqdb.Collection, aio.AsyncCollection), (pqdb.Database, aio.AsyncDatabase)]
)
OWN_WORDS = ("close", "snapshot", "transaction")  # these differ enough to have docstrings of their own


def public(kind):
    return {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}


@PAIRS
def test_every_call_is_there_with_its_signature_and_docstring(plain, awaited):
    assert public(plain).keys() - public(awaited).keys() == set(), "add a line for each to pqdb/aio"
    for name, method in public(plain).items():
        if inspect.isfunction(method) and name not in OWN_WORDS:
            twin = getattr(awaited, name)
            assert twin.__wrapped__ is method and twin.__doc__ == method.__doc__
            iterates = get_origin(inspect.signature(method, eval_str=True).return_annotation) is Iterator
            assert inspect.iscoroutinefunction(twin) != iterates, name


def test_opening_takes_the_same_arguments():
    assert inspect.signature(aio.open_async).parameters == inspect.signature(pqdb.open).parameters


def overloads(kind):
    """Each one's name, parameters and result, as written."""
    own_classes = [each for each in kind.__mro__ if each.__module__.startswith("pqdb.")]
    functions = ast.walk(ast.parse("\n".join(map(inspect.getsource, own_classes))))
    return [
        (node.name, ast.unparse(node.args), ast.unparse(node.returns))
        for node in functions
        if "overload" in map(ast.unparse, getattr(node, "decorator_list", ()))
    ]


@PAIRS
def test_the_overloads_are_the_same(plain, awaited):
    assert overloads(awaited) == overloads(plain)


TYPED = """
from typing import assert_type
import pqdb
from pqdb.aio import AsyncCollection, AsyncDatabase, open_async

async def main() -> None:
    async with open_async("db") as db:
        assert_type(await open_async("db"), AsyncDatabase)
        items = await db.create_collection("items", dim=2)
        assert_type(items, AsyncCollection)
        assert_type(await items.search([1, 0], k=3), pqdb.Hits)
        assert_type(await items.get(1), pqdb.Record | None)
        async for record in items.scan(limit=3):
            assert_type(record, pqdb.Record)
        async for record in items:
            assert_type(record, pqdb.Record)
        async with db.transaction() as tx:
            assert_type(await tx["items"].count(), int)
        await items.search([1, 0], k="3")  # type: ignore[arg-type]
        await items.count(wher={})  # type: ignore[call-arg]
        await db.create_collection("items", dim="2")  # type: ignore[arg-type]
        items.count()  # type: ignore[unused-coroutine]

with pqdb.open("db").transaction() as plain:
    assert_type(plain["items"], pqdb.Collection)
"""


def test_mypy_sees_the_real_signatures(tmp_path):
    """An ignore that is not needed is an error too."""
    pytest.importorskip("mypy")
    (program := tmp_path / "program.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--warn-unused-ignores", "--follow-imports=silent", program]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_importing_pqdb_does_not_import_asyncio():
    program = "import pqdb, sys; sys.exit('asyncio' in sys.modules or 'pqdb.aio' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
