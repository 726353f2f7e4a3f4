"""What a type checker makes of the public calls."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import pqdb
from pqdb import types
from pqdb.inputs.options import SEARCH_OPTIONS
from pqdb.operations.recommending import STRATEGIES
from pqdb.values.forms import FORMS
from pqdb.values.metrics import METRICS
from tests.test_docs import PAGES, blocks

ROOT = Path(__file__).parents[2]
PROGRAM = """
import datetime, uuid
from typing import assert_type
import numpy as np
import pqdb
from distributed import Client
from pqdb.cluster import ShardedCollection
from pqdb.types import Boost, Condition, SearchOptions

db = pqdb.open("db")
items = db.create_collection("items", dim=2, metric="l2", keep="float16", bits=4)
items.insert(uuid.uuid4(), [1, 0.5], {"price": 1})
items.upsert(np.arange(2), np.eye(2), [{"price": 1}, None])
items.upsert(range(2), {"image": [np.ones(2), None]})
where = {"price": {"$gt": 0}, "brand": "Alta"}
new: Boost = {"field": "added", "near": datetime.date.today(), "half": datetime.timedelta(7)}
options: SearchOptions = {"where": where, "boost": [new, {"where": {"sale": True}, "weight": 2}]}
assert_type(items.search([1, 0], **options), pqdb.Hits)
assert_type(items.search_many(np.eye(2), exclude=np.arange(2))[0][0], pqdb.Hit)
assert_type(items.recommend({1: 2, "boot": 1}, strategy="best", exact=True), pqdb.Hits)
assert_type(items.get("boot"), pqdb.Record | None)
assert_type(items.get(["boot", 7]), list[pqdb.Record | None])

db.create_collection("items", dim=2, metric="cosin")  # type: ignore[arg-type]
pqdb.Space(2, metric="cosin")  # type: ignore[arg-type]
db.create_collection("items", dim=2, bits=5)  # type: ignore[arg-type]
items.search([1, 0], wher={})  # type: ignore[call-arg]
items.search_many([[1, 0]], groupby="brand")  # type: ignore[call-arg]
items.search([1, 0], boost=[{"field": "sold", "wieght": 2}])  # type: ignore[typeddict-unknown-key]
items.search([1, 0], where="price > 3")  # type: ignore[arg-type]
items.delete(where="price > 3")  # type: ignore[arg-type]
items.recommend([1], strategy="avg")  # type: ignore[arg-type]
items.get([1, 2]).metadata  # type: ignore[attr-defined]
items.search_many([[1, 0]], after="cursor")  # type: ignore[call-arg]
items.insert(1, "a text")  # type: ignore[arg-type]
items.get(1.5)  # type: ignore[call-overload]
cheap: Condition = {"$lesser": 3}  # type: ignore[typeddict-unknown-key]

async def main(awaited: pqdb.AsyncCollection) -> None:
    assert_type(await awaited.get([1]), list[pqdb.Record | None])
    await awaited.search([1, 0], where=where, group_by="brand")
    await awaited.search([1, 0], wher={})  # type: ignore[call-arg]
    await awaited.count("price > 3")  # type: ignore[arg-type]

def sharded(shards: ShardedCollection) -> None:
    assert_type(shards.get([1]), list[pqdb.Record | None])
    shards.search_many([[1, 0]], where=where, threads=2)
    shards.search([1, 0], wher={})  # type: ignore[call-arg]
    shards.configure(recal=0.9)  # type: ignore[call-arg]
    ShardedCollection.create(Client(), "/data", 2, metric="cosin")  # type: ignore[arg-type]
"""


def mypy(*arguments):
    pytest.importorskip("mypy")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_mypy_flags_the_slips_and_nothing_else(tmp_path):
    """An ignore that is not needed is an error too."""
    (program := tmp_path / "program.py").write_text(PROGRAM)
    mypy("--warn-unused-ignores", program)


def test_mypy_accepts_the_programs_in_the_users_pages(tmp_path):
    """Examples fetch ids that they know to be stored, and so do not check `get` for None."""
    programs = []
    for page in [page for page in PAGES if page.parent.name != "internals"]:
        if page.stem == "integrations":  # it imports two classes of one name
            continue
        codes = [code for language, _, code in blocks(page.read_text("utf-8")) if language == "python"]
        programs.append(tmp_path / f"{page.parent.name}_{page.stem}.py".replace("-", "_"))
        programs[-1].write_text("\n".join(codes), "utf-8")
    unchecked = [f"--disable-error-code={code}" for code in ("union-attr", "no-redef", "var-annotated")]
    mypy("--allow-untyped-defs", "--check-untyped-defs", *unchecked, *programs)


def test_the_types_name_what_the_calls_accept():
    assert types.PageOptions.__annotations__.keys() == SEARCH_OPTIONS.keys()
    assert set(get_args(types.Metric)) == {
        each for name in METRICS for each in (name, *METRICS[name].aliases)
    }
    assert set(get_args(types.Keep)) == {name for name, form in FORMS.items() if form.can_be_chosen}
    assert get_args(types.Strategy) == STRATEGIES
    configured = inspect.signature(pqdb.Collection.configure).parameters.keys() - {"self", "progress"}
    assert types.Settings.__annotations__.keys() == configured
    created = inspect.signature(pqdb.Database.create_collection).parameters.keys()
    assert types.CollectionOptions.__annotations__.keys() == created - {
        "self",
        "name",
        "dim",
        "exist_ok",
        "model",
    }
