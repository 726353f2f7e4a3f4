"""The examples of a sharded collection's docstrings, most of which are those of `Collection`."""

import numpy as np
import pytest

import pqdb
from pqdb.cluster import ShardedCollection
from tests.api.test_help import run
from tools.api_reference import members

CALLS = {name: each for name, each in members(ShardedCollection).items() if callable(each)}


@pytest.mark.parametrize("name", CALLS)
def test_the_example_runs(name, client, tmp_path):
    names = {"pqdb": pqdb, "np": np, "client": client, "folder": tmp_path}
    run(ShardedCollection, names)
    run(CALLS[name], names)
