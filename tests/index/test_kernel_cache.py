"""Compiling, keeping and loading kernels, each in a new process with its own copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pqdb
from pqdb.kernels import ahead, cache, loader
from pqdb.platform import processes

KERNEL = "kernels.dense.centre_rows"
PROGRAM = """
import sys, numpy as np
from pqdb.quantize.linear import centred
print("%g" % centred(np.full((1, 1), 1e9, np.float32), np.zeros(1), 1.0)[0, 0], "numba" in sys.modules)
"""
COMPILED, LOADED = (["1e+07", "True"], ""), (["1e+07", "False"], "")
EVERYTHING = """
import sys, numpy as np, pqdb
rows = np.random.default_rng(0).normal(size=(13_000, 8))
with pqdb.open("db") as db:
    films = db.create_collection("films", 8, text="title")
    films.insert(range(13_000), rows, [{"title": f"film {i % 99}", "year": i % 40} for i in range(13_000)])
    films.wait()
    assert films.info().trained and films.search(rows[7], 1).ids == [7]
    titles = {"$contains": "7"}, {"$phrase": "film 7"}
    for where in ({"year": {"$gt": 9}}, *({"year": 7, "title": title} for title in titles)):
        assert films.search(rows[7], text="film 7", where=where) and films.count(where)
        films.search(rows[7], where=where, group_by="year", diversity=0.5)
        list(films.scan(where=where, order_by="year", limit=5))
    assert len(films.search(text="7")) == 10
print("numba" in sys.modules)
"""


@pytest.fixture
def python(tmp_path):
    """Runs with an empty cache, and returns the words on stdout and the text on stderr."""
    shutil.copytree(
        Path(pqdb.__file__).parent, tmp_path / "pqdb", ignore=shutil.ignore_patterns("__pycache__")
    )
    usual = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}

    def run(program, **settings):
        environment = {name: value for name, value in (usual | settings).items() if value is not None}
        command = [sys.executable, "-c", program]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.split(), done.stderr

    return run


def test_the_cache_is_used_only_while_it_is_whole_and_current(python, tmp_path):
    assert python(PROGRAM, NUMBA_DISABLE_JIT="1") == COMPILED
    assert python(PROGRAM, NUMBA_NUM_THREADS="1") == LOADED
    (stored,) = (tmp_path / "cache").glob("pqdb/*/*")
    stored.write_bytes(stored.read_bytes()[:-100])
    assert python(PROGRAM) == COMPILED
    assert python(PROGRAM, NUMBA_OPT="0") == COMPILED
    constants = tmp_path / "pqdb/kernels/abi.py"  # not the file that defines the kernel
    constants.write_bytes(constants.read_bytes().replace(b"CLIP = 1e7", b"CLIP = 1.0e6"))
    assert python(PROGRAM) == (["1e+06", "True"], "")


def test_no_kernel_is_loaded_or_kept_after_an_upgrade_under_the_process(python, tmp_path):
    program = f"""
import pathlib, pqdb
from pqdb.kernels import loader
file = pathlib.Path(pqdb.__file__)
file.write_bytes(file.read_bytes().replace(pqdb.__version__.encode(), b"99.0"))
for call in lambda: loader.kernel("{KERNEL}"), pqdb.warm_up:
    try:
        call()
    except pqdb.Error as error:
        print("restart" in str(error))
"""
    assert python(program)[0] == ["True", "True"]
    assert not list((tmp_path / "cache").glob("pqdb/*/*"))


def test_the_hosts_own_functions_stay_python_under_numba_disable_jit(python):
    program = PROGRAM + "import numba; print(type(numba.njit(lambda: 0)).__name__)"
    assert python(program, NUMBA_DISABLE_JIT="1") == (["1e+07", "True", "function"], "")


@pytest.mark.parametrize("broken", ["platform.code.load", "kernels.compiler._Library.linked"])
def test_plain_numba_runs_a_kernel_that_cannot_be_loaded(python, broken):
    breaking = (
        f"import logging, pqdb.kernels.compiler; logging.basicConfig(); pqdb.{broken} = lambda *_: 1 / 0"
    )
    found, said = python(breaking + PROGRAM)
    assert found == COMPILED[0] and KERNEL in said and "ZeroDivisionError" in said


def test_the_wait_is_explained_once_and_only_to_somebody_who_watches_or_logs(python):
    twice = PROGRAM + "from pqdb.kernels.loader import kernel; kernel('kernels.masks.count_marked')"
    at_a_prompt = "import sys; sys.ps1 = '>>> '"
    assert python(at_a_prompt + twice)[1].count("pqdb warm-up") == 1
    assert python(at_a_prompt + twice) == LOADED
    said = python("import logging; logging.basicConfig(level='INFO')" + PROGRAM, NUMBA_OPT="1")[1]
    assert said.startswith("INFO:pqdb:pqdb is compiling")


def test_after_warm_up_any_user_of_the_installation_compiles_nothing(python, tmp_path):
    unset = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"))
    python("import os, pqdb.cli; os.umask(0o077); pqdb.cli.main(['warm-up'])", **unset)
    kept = list((tmp_path / "pqdb/__pycache__/kernels").rglob("*"))
    assert len(kept) == 1 + len(cache.kernel_names())
    for path in (*kept, kept[0].parent, kept[0].parent.parent):
        assert path.stat().st_mode & (needed := 0o5 if path.is_dir() else 0o4) == needed
    nowhere = str(tmp_path / "pqdb/__init__.py/home")
    assert python(EVERYTHING, **unset, HOME=nowhere, USERPROFILE=nowhere) == (["False"], "")


def test_warm_up_says_where_it_cannot_write(python, tmp_path):
    with pytest.raises(AssertionError, match=r"ReadOnly: the kernels cannot be kept .* set NUMBA_CACHE_DIR"):
        python("import pqdb; pqdb.warm_up()", NUMBA_CACHE_DIR=str(tmp_path / "pqdb/__init__.py/cache"))


def test_another_process_compiles_the_same_kernel_or_says_that_it_could_not(monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    image = loader.image_of(KERNEL)
    for name in (KERNEL, "kernels.dense.missing"):
        ahead.start(name)
    assert (ahead.result(KERNEL), ahead.result("kernels.dense.missing")) == (image, None)
