"""Compile a kernel once a machine, and load its machine code afterwards without importing Numba.

Numba's own cache misses edits to other files, fails where nothing is writable and trusts damaged
files. Ours is one checksummed file a kernel, named after the processor, the kernel's module and all
that it imports.
"""

import contextlib
import ctypes
import hashlib
import importlib
import json
import os
import re
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.kernels import cpu
from pqdb.kernels.shapes import Struct, checked_address
from pqdb.platform import code, processes

_SCALARS = {"int": ctypes.c_int64, "float": ctypes.c_double}
_PACKAGE = Path(__file__).parent.parent
_IMPORT = re.compile(r"^from pqdb\.([\w.]+) import ([\w ,]*)", re.MULTILINE)
_loaded: dict[str, "Kernel"] = {}
_lock = processes.fork_safe_lock()


class Kernel:
    """A loaded kernel. Calls release the GIL. `raw` takes addresses and checks nothing."""

    def __init__(self, image: bytes) -> None:
        header, body = image.split(b"\n", 1)
        symbol, self._parameters = json.loads(header)
        kinds = [_SCALARS.get(kind, ctypes.c_void_p) for kind in self._parameters]
        self.raw = code.load(target_machine(), body, symbol, kinds)

    def __call__(self, *arguments: Any) -> int:
        return self.raw(*map(_word, self._parameters, arguments))


def _word(kind: str, value: Any) -> Any:
    if isinstance(value, Struct):
        return value.address
    if isinstance(value, np.ndarray):
        return checked_address(value, kind)
    return value


def target_machine() -> Any:
    return code.target_machine(*cpu.target())


@cache
def _folder() -> Path:
    import llvmlite

    digest = hashlib.sha256(repr((llvmlite.__version__, code.architecture(), cpu.target())).encode())
    home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(home), "pqdb", digest.hexdigest()[:16])


@cache
def _source(module: str) -> bytes:
    """Empty for a name that is no module's."""
    path = _PACKAGE.joinpath(*module.split(".")).with_suffix(".py")
    return path.read_bytes() if path.is_file() else b""


@cache
def _path(name: str) -> Path:
    modules, digest = [name.rpartition(".")[0]], hashlib.sha256()
    for module in modules:
        digest.update(_source(module))
        for parent, names in _IMPORT.findall(_source(module).decode()):
            imported = [parent, *(f"{parent}.{each}" for each in re.findall(r"\w+", names))]
            modules += [each for each in imported if each not in modules]
    return _folder() / f"{name}-{digest.hexdigest()[:16]}"


def _read(name: str) -> bytes | None:
    try:
        stored = _path(name).read_bytes()
    except OSError:
        return None
    return stored[32:] if hashlib.sha256(stored[32:]).digest() == stored[:32] else None


def _write(name: str, image: bytes) -> None:
    with contextlib.suppress(OSError):  # without a cache, each process compiles for itself
        _folder().mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as draft:
            draft.write(hashlib.sha256(image).digest() + image)
        os.chmod(draft.name, 0o644)  # an image may be built by one user and run by another
        os.replace(draft.name, _path(name))


def is_ready(name: str) -> bool:
    """Whether `kernel(name)` would return without compiling."""
    return name in _loaded or os.path.isfile(_path(name))


def kernel(name: str) -> Kernel:
    """A kernel by its path in the package, such as "kernels.dense.tally"."""
    if name not in _loaded:
        with _lock:
            if name not in _loaded:
                image = _read(name)
                if image is None:
                    image = importlib.import_module("pqdb.kernels.compiler").compile_kernel(name)
                    _write(name, image)
                _loaded[name] = Kernel(image)
    return _loaded[name]
