"""Compile a large kernel in another process, while this one compiles and runs those that come before it."""

import atexit
import contextlib
import os
import subprocess
import sys
from pathlib import Path

from pqdb.platform import processes

# Collecting garbage, SciPy, and colouring Numba's many caught errors would take a fifth of the time.
_PROGRAM = """
import gc, os, sys
gc.disable()
sys.path[:] = sys.argv[2:]
sys.modules["scipy"] = sys.modules["colorama"] = None
result, sys.stdout = sys.stdout.buffer, sys.stderr
from pqdb.kernels import loader
result.write(loader.image_of(sys.argv[1]))
result.flush()
os._exit(0)
"""
_children: dict[str, "subprocess.Popen[bytes]"] = {}
_inherited: list[object] = []


def start(name: str) -> None:
    """Unless there is no core to spare, or the program that runs this one is not a plain Python."""
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    if name not in _children and is_python and processes.usable_cores() > 1:
        with contextlib.suppress(OSError):
            _children[name] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-c",
                    _PROGRAM,
                    name,
                    str(Path(__file__).parents[2]),
                    *map(str, sys.path),
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )


def is_running(name: str) -> bool:
    return name in _children and _children[name].poll() is None


def result(name: str) -> bytes | None:
    """Wait for it. None if it was not started, or failed."""
    if (child := _children.pop(name, None)) is None:
        return None
    with child:
        try:
            image = child.communicate()[0]
        finally:
            child.kill()
    return image if child.returncode == 0 and image.startswith(b"[") else None


@atexit.register
def _stop() -> None:
    while _children:
        with _children.popitem()[1] as child:
            child.kill()


def _disown() -> None:
    _inherited.extend(_children.values())
    _children.clear()


processes.around_fork(lambda: None, lambda: None, _disown)
