import os
import shutil
import sys

import pytest

import pqdb
from pqdb.kernels import cache, loader
from pqdb.platform import memory, semaphores


@pytest.fixture
def db(tmp_path):
    """An empty database, which must verify when the test is over."""
    path = tmp_path / "test.pqdb"
    with pqdb.open(path) as database:
        yield database
    with pqdb.open(path, readonly=True) as reopened:
        assert reopened.verify() == []


@pytest.fixture(scope="session", autouse=True)
def warm_up_knows_every_kernel_that_ran():
    yield
    assert loader._loaded.keys() <= set(cache.kernel_names())


# What a test may need and a system lack: `@pytest.mark.needs("fork")`.
_POSIX = sys.platform != "win32"
_WINE = not _POSIX and "WINEPREFIX" in os.environ
FEATURES = {
    "fork": _POSIX,
    "fcntl": _POSIX,
    "signals between processes": _POSIX,
    "interval timers": _POSIX,
    "resource limits": _POSIX,
    "permission bits": _POSIX,
    "pseudo-terminals": _POSIX,
    "renaming or replacing open files": _POSIX,
    "root, to change users": _POSIX and os.geteuid() == 0,
    "/proc": sys.platform == "linux",
    "semaphores as LMDB's locks": semaphores.ARE_LMDB_LOCKS,
    "robust mutexes as LMDB's locks": _POSIX and not semaphores.ARE_LMDB_LOCKS,
    "maps that grow, which LMDB 1.0 asks of Windows": not _WINE,
    "maps that reach past the end of a file": not memory.MAP_SETS_LENGTH,
    "a C compiler and LD_PRELOAD": sys.platform == "linux" and bool(shutil.which("cc")),
    "files that opening protects": not _POSIX,
    "a JIT linker for Mach-O": _POSIX,  # llvmlite makes it ELF on Windows
    "a list of each process's sockets": not _WINE,
    "the socket calls that trio makes": not _WINE,
    "symbolic links": not _WINE,
    "access lists": not _POSIX,
    "prctl": sys.platform == "linux",
}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*features): skipped on a system that lacks any of them")


def pytest_collection_modifyitems(items):
    for item in items:
        needed = (name for mark in item.iter_markers("needs") for name in mark.args)
        if lacking := [name for name in needed if not FEATURES[name]]:
            item.add_marker(pytest.mark.skip(reason=f"this system lacks {lacking[0]}"))
