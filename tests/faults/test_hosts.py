"""Hosts that are not a plain Python program: green threads, exit and signal handlers, hardened services,
other processors, and zipped or frozen programs. Each runs in a new process.
"""

import os
import pkgutil
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipapp
from importlib import metadata
from pathlib import Path

import lmdb
import pytest

import pqdb
from pqdb.kernels import cache, cpu, requirements
from pqdb.platform import code, package
from tests.faults.support import PATIENCE
from tools import frozen_app

ROOT = Path(pqdb.__file__).parents[1]
USE_A_KERNEL = """
def use_a_kernel():
    import numpy as np
    from pqdb.quantize.linear import centred
    return centred(np.full((1, 1), 3, np.float32), np.ones(1), 1.0)[0, 0]
"""
REPORT_ERROR = """
import pqdb
try:
    use_a_kernel()
except pqdb.Error as error:
    print(error)
"""


@pytest.fixture
def python(tmp_path):
    """Runs a program, which must end well and leave stderr empty. Returns what it printed."""

    def run(*arguments, first_path=ROOT, **settings):
        search_path = os.pathsep.join([str(first_path), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        environment["PYTHONPATH"] = search_path
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0 and not done.stderr, done.stderr
        return done.stdout.strip()

    return run


PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    # Its own resolver imports cryptography, if that is installed, over whose classes the patching stumbles.
    "eventlet": "import os, warnings; os.environ['EVENTLET_NO_GREENDNS'] = 'yes'; "
    "warnings.simplefilter('ignore'); import eventlet; eventlet.monkey_patch()",
}
OPEN = "import numpy as np, pqdb; db = pqdb.open('db', sync=False); rows = db.create_collection('rows', 8)"
LOAD_AND_SEARCH = """
import threading, time
from pqdb.maintenance import background
vectors, searches, is_loaded = np.random.default_rng(0).normal(size=(30_000, 8)), [], False

def search():
    while not is_loaded:
        searches.append(rows.search(vectors[0], 1, exact=True).ids)
        time.sleep(0.02)

for start in range(0, 30_000, 1000):
    rows.insert(range(start, start + 1000), vectors[start : start + 1000])
    if start == 20_000:
        (searcher := threading.Thread(target=search, daemon=True)).start()
    time.sleep(0.005)
    if start < 28_000 and any(job.thread for job in background.jobs_of(())):
        rows.wait()  # for a job that is under way
rows.wait()
with db.transaction():
    rows.delete(1)
time.sleep(0.05)
is_loaded = True
searcher.join()
assert searches and all(ids == [0] for ids in searches)
print(len(rows), rows.info().trainings > 1, db.verify())
db.close()
"""


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("when", ["before the import", "after opening"])
def test_upkeep_runs_and_ends_on_green_threads(python, library, when):
    start = [PATCHES[library], OPEN] if when == "before the import" else [OPEN, PATCHES[library]]
    assert python("-c", "\n".join([*start, LOAD_AND_SEARCH])) == "29999 True []"


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("kind", ["Lock", "RLock"])
def test_a_lock_from_before_the_patch_keeps_green_threads_apart(python, library, kind):
    program = f"""
from pqdb.platform import locks
lock = locks.{kind}()
{PATCHES[library]}
import threading, time

def visit():
    with lock:
        print("in", end=" ")
        time.sleep(0.01)
        print("out", end=" ")

visitors = [threading.Thread(target=visit) for _ in range(2)]
for step in (threading.Thread.start, threading.Thread.join):
    for visitor in visitors:
        step(visitor)
"""
    assert python("-c", program) == "in out in out"


@pytest.mark.parametrize("first_import", ["import pqdb", ""])
def test_the_first_use_in_an_exit_handler_is_quiet(python, tmp_path, first_import):
    program = f"{USE_A_KERNEL}{first_import}\nimport atexit; atexit.register(lambda: print(use_a_kernel()))"
    for _ in ("compiling", "loading"):
        assert python("-c", program, NUMBA_CACHE_DIR=tmp_path) == "2.0"


@pytest.mark.needs("signals between processes")
@pytest.mark.parametrize("threads", ["real", "green"])
def test_a_signal_handler_that_needs_a_kernel_while_one_loads(python, threads):
    program = f"""
{PATCHES["gevent"] if threads == "green" else ""}
{USE_A_KERNEL}
import os, signal, time, pqdb
from pqdb.kernels import loader, threads
from pqdb.platform import code

def handle(*_):
    try:
        print(*threads.in_chunks(lambda *_: use_a_kernel(), 2, 1, threads=2))
    except pqdb.Busy:
        print("Busy")

def load_with_a_signal(*arguments, load=code.load):
    code.load = load
    os.kill(os.getpid(), signal.SIGUSR1)
    until = time.monotonic() + 0.2
    while time.monotonic() < until:
        pass
    return load(*arguments)

signal.signal(signal.SIGUSR1, handle)
code.load = load_with_a_signal
loader.kernel("kernels.masks.count_marked")
print(use_a_kernel())
"""
    assert python("-c", program).splitlines() == ["2.0 2.0" if threads == "real" else "Busy", "2.0"]


@pytest.mark.needs("signals between processes")
def test_ctrl_c_ends_a_program_that_is_compiling(python):
    program = """
import os, signal, time
from pqdb.kernels import loader

def compile_for_ever(name):
    os.kill(os.getpid(), signal.SIGINT)
    while True:
        time.sleep(0.01)

signal.signal(signal.SIGINT, signal.default_int_handler)
loader.image_of = compile_for_ever
try:
    loader.kernel("kernels.masks.count_marked")
except KeyboardInterrupt:
    print("interrupted")
"""
    assert python("-c", program) == "interrupted"


@pytest.mark.needs("prctl")
def test_without_executable_memory_kernels_raise_and_small_collections_work(python):
    forbid = """
import ctypes, sys
PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
if ctypes.CDLL(None).prctl(PR_SET_MDWE, *map(ctypes.c_ulong, (REFUSE_EXEC_GAIN, 0, 0, 0))):
    print("unsupported")
    sys.exit()
"""
    small = f"{OPEN}; rows.insert(range(8), np.eye(8)); print(rows.search(np.eye(8)[5], 1).ids)"
    python("-c", USE_A_KERNEL + "use_a_kernel()")  # so that it is only loaded
    if (said := python("-c", forbid + USE_A_KERNEL + REPORT_ERROR + small)) == "unsupported":
        pytest.skip("Linux before 6.3 cannot forbid executable memory")
    assert re.fullmatch(r"cannot allocate executable memory.*MemoryDenyWriteExecute=no\n\[5\]", said)


@pytest.mark.parametrize("name", ["neoverse-n1" if code.architecture() == "x86_64" else "x86-64-v3", "typo"])
def test_a_processor_that_llvm_does_not_know_here_is_an_error(python, name):
    said = python("-c", USE_A_KERNEL + REPORT_ERROR, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="")
    assert said.startswith(f"NUMBA_CPU_NAME={name} ") and f"no {code.architecture()} processor" in said


def test_the_advice_for_x86_is_refused_on_arm_and_on_an_older_x86(monkeypatch):
    monkeypatch.setattr(cpu, "target", lambda: cpu.Target("x86-64-v3", ""))
    monkeypatch.setattr(code, "processor_features", lambda: "+sse2,+f16c,-avx2")
    with pytest.raises(pqdb.Error, match="needs avx2, which this processor lacks"):
        requirements.check_running.__wrapped__()
    monkeypatch.setattr(code, "architecture", lambda: "aarch64")
    with pytest.raises(pqdb.Error, match=r"no aarch64 processor.*NUMBA_CPU_NAME=cortex-a72"):
        requirements.check_compiling.__wrapped__()


def test_llvm_knows_the_processors_that_the_guide_names(python):
    advised = re.findall(
        r"AS base-(\w+)\nENV NUMBA_CPU_NAME=(\S+)", (ROOT / "docs/guide/install.md").read_text("utf-8")
    )
    triples = {"amd64": "x86_64-unknown-linux-gnu", "arm64": "aarch64-unknown-linux-gnu"}
    assert dict(advised).keys() == triples.keys()
    program = "import llvmlite.binding as llvm; llvm.initialize_all_targets()\n"
    for architecture, name in advised:
        program += f"llvm.Target.from_triple({triples[architecture]!r}).create_target_machine({name!r})\n"
    python("-c", program)  # an unknown name is reported on stderr


def test_lmdbs_cffi_back_end_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(lmdb, "Environment", type("Environment", (), {"__module__": "lmdb.cffi"}))
    with pytest.raises(pqdb.Error, match="cffi back end") as refusal:
        pqdb.open(tmp_path / "db")
    assert refusal.type is pqdb.Error and not (tmp_path / "db").exists()


@pytest.mark.parametrize("name", ["numba", "llvmlite"])
def test_no_untested_release_of_the_compiler_is_allowed(name):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (bound,) = re.findall(rf"{name}>=[\d.]+,<(\d+)\.(\d+)", " ".join(dependencies))
    assert tuple(map(int, metadata.version(name).split(".")[:2])) < tuple(map(int, bound))


def copy_of_package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(package.LOCATION, tmp_path / "app" / "pqdb", ignore=ignored).parent


def test_a_zipapp_trains_searches_and_knows_its_kernels(python, tmp_path):
    """tools/check_frozen.sh also compiles them all, and builds a frozen program."""
    app = copy_of_package(tmp_path)
    shutil.copy(frozen_app.__file__, app / "__main__.py")
    zipapp.create_archive(app, archive := tmp_path / "app.pyz")
    assert python(archive).startswith("trained=True found=([7], [7])")
    program = """
import pqdb
from pqdb.kernels import ahead, cache, loader
assert "app.pyz" in pqdb.__file__
print(*cache.kernel_names())
cache.kernel_names = lambda: ["kernels.dense.centre_rows"]
ahead.processes.usable_cores = lambda: 2
ahead.start("kernels.dense.centre_rows")
assert ahead.result("kernels.dense.centre_rows") == cache.read("kernels.dense.centre_rows", pqdb.warm_up())
"""
    assert python("-c", program, first_path=archive).split() == cache.kernel_names()


def test_without_sources_kernels_run_but_are_not_kept(python, tmp_path):
    app = copy_of_package(tmp_path)
    python("-m", "compileall", "-q", "-b", app)
    for source in app.rglob("*.py"):
        source.unlink()
    program = USE_A_KERNEL + "print(use_a_kernel())" + REPORT_ERROR.replace("use_a_kernel", "pqdb.warm_up")
    said = python("-c", program, first_path=app, NUMBA_CACHE_DIR=tmp_path / "cache")
    assert re.fullmatch(r"2\.0\n.*without its \.py files", said) and not (tmp_path / "cache").exists()


def test_pyinstaller_is_told_of_every_kernel_and_file():
    entry_points = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]
    (folder,) = pkgutil.resolve_name(entry_points["pyinstaller40"]["hook-dirs"])()
    hook = runpy.run_path(os.path.join(folder, "hook-pqdb.py"))
    assert {f"pqdb.{name.rpartition('.')[0]}" for name in cache.kernel_names()} == set(hook["hiddenimports"])
    bundled = {Path(folder, Path(source).name) for source, folder in hook["datas"]}
    needed = [*package.LOCATION.rglob("*.npy"), *package.LOCATION.rglob("*.py")]
    assert {path.relative_to(ROOT) for path in needed} <= bundled
