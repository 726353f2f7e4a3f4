"""Compile a large kernel in another process, while this one compiles and runs those that come before it."""

import contextlib
import os
import subprocess
import sys
import tempfile
from typing import IO

from pqdb.platform import package, processes

# It leaves out what would take a third of its time: the rest of pqdb, collecting garbage, SciPy, and colours
# for the errors that Numba raises and catches.
_PROGRAM = """
import gc, importlib.machinery, importlib.util, os, sys
gc.disable()
name, home, *sys.path[:] = sys.argv[1:]
empty_package = importlib.util.module_from_spec(importlib.machinery.PathFinder.find_spec("pqdb", [home]))
sys.modules.update(pqdb=empty_package, scipy=None, colorama=None)
result, sys.stdout = sys.stdout.buffer, sys.stderr
from pqdb.kernels import loader
result.write(loader.image_of(name))
result.flush()
os._exit(0)
"""
_children: dict[str, tuple["subprocess.Popen[bytes]", IO[bytes]]] = {}
_inherited: list[object] = []  # in a forked child, kept so that nothing waits for them or warns


def start(name: str) -> None:
    """Unless there is no core to spare, or the program that runs this one is not a plain Python."""
    python = processes.python_program()
    if name not in _children and python and processes.usable_cores() > 1:
        with contextlib.suppress(OSError):
            output = tempfile.TemporaryFile()  # noqa: SIM115
            child = subprocess.Popen(
                [python, "-P", "-c", _PROGRAM, name, package.LOCATION.parent, *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                creationflags=processes.NO_WINDOW,
            )
            _children[name] = child, output


def is_running(name: str) -> bool:
    return name in _children and _children[name][0].poll() is None


def result(name: str) -> bytes | None:
    """Wait for it. None if it was not started, or failed."""
    if name not in _children:
        return None
    has_failed = _children[name][0].wait()
    with _children.pop(name)[1] as output:
        output.seek(0)
        image = output.read()
    return image if image.startswith(b"[") and not has_failed else None


def kill_all() -> None:
    for child, _ in list(_children.values()):
        child.kill()


def reap_all() -> None:
    for name in list(_children):
        result(name)


def _disown() -> None:
    _inherited.extend(_children.values())
    _children.clear()


processes.in_forked_child(_disown)
