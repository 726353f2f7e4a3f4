"""Compile a kernel once a machine, and load its machine code afterwards without importing Numba."""

import contextlib
import ctypes
import functools
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.errors import ReadOnly
from pqdb.kernels import ahead, cache, cpu
from pqdb.kernels.abi import Struct, checked_address
from pqdb.platform import code, processes, system

_SCALARS = {"int": ctypes.c_int64, "float": ctypes.c_double}
_WAIT = "pqdb is compiling its kernels, once for this machine; `pqdb warm-up` does that in advance"
_loaded: dict[str, "Kernel"] = {}
_lock = processes.fork_safe_lock()
_log = logging.getLogger("pqdb")


class Kernel:
    """A loaded kernel. Calls release the GIL.

    `raw` takes addresses and checks nothing. `bare` is quicker still, and takes only ctypes' values.
    """

    def __init__(self, parameters: Sequence[str], address: int, owner: object) -> None:
        self._parameters, self.address = parameters, address
        kinds: list[Any] = [_SCALARS.get(kind, ctypes.c_void_p) for kind in parameters]
        function: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(address)
        self.raw, function.owner = function, owner  # of the machine code
        bare: Any = ctypes.CFUNCTYPE(ctypes.c_int64)(address)
        self.bare, bare.argtypes, bare.owner = bare, None, owner

    def __call__(self, *arguments: Any) -> int:
        return self.raw(*map(_word, self._parameters, arguments))


def _word(kind: str, value: Any) -> Any:
    if isinstance(value, Struct):
        return value.address
    if isinstance(value, np.ndarray):
        return checked_address(value, kind)
    return value


@functools.cache
def _explain(message: str, level: int = logging.INFO) -> None:
    """Log it once. Somebody at a terminal or prompt sees it, unless they have set logging up otherwise."""
    is_watched = hasattr(sys, "ps1") or os.isatty(2)
    _log.log(logging.WARNING if is_watched else level, message)
    is_set_up = any(type(each) is not logging.NullHandler for each in _log.handlers + logging.root.handlers)
    if is_watched and not is_set_up and _log.isEnabledFor(logging.WARNING) and logging.lastResort:
        logging.lastResort.handle(logging.makeLogRecord({"msg": message}))


def image_of(name: str) -> bytes:
    """A line of JSON with the symbol and its parameters, followed by object code."""
    image = ahead.result(name) or cache.read(name)
    if image is None:
        from pqdb.kernels import compiler

        image = compiler.to_image(name)
        with contextlib.suppress(OSError):  # without a cache, each process compiles for itself
            cache.write(name, image, cache.own_folder())
    return image


def _load(name: str) -> Kernel:
    if not cache.holds(name):
        _explain(_WAIT)
    for other in cache.kernel_names() if ahead.is_running(name) else ():  # instead of waiting for it
        if other != name and ahead.is_running(name) and not cache.holds(other):
            with contextlib.suppress(Exception):
                image_of(other)
    if not os.environ.get("PQDB_PLAIN_NUMBA"):
        try:
            header, body = image_of(name).split(b"\n", 1)
            symbol, parameters = json.loads(header)
            return Kernel(parameters, *code.load(cpu.target_machine(), body, symbol))
        except (MemoryError, TimeoutError):
            raise
        except Exception as error:
            _explain(f"pqdb cannot load {name}, so Numba compiles it each time: {error!r}", logging.WARNING)
    from pqdb.kernels import compiler

    return Kernel(*compiler.with_plain_numba(name))


def kernel(name: str) -> Kernel:
    """A kernel by its path in the package, such as "kernels.dense.tally"."""
    if name not in _loaded:
        with _lock:
            if name not in _loaded:
                _loaded[name] = _load(name)
    return _loaded[name]


def is_ready(name: str) -> bool:
    """Whether `kernel(name)` would return without compiling."""
    return name in _loaded or cache.holds(name)


def expect(name: str) -> None:
    """Say that a large kernel will be needed after some other work."""
    if not is_ready(name) and not os.environ.get("PQDB_PLAIN_NUMBA"):
        with _lock:
            ahead.start(name)


def warm_up(*, progress: Callable[[str, int, int], object] | None = None) -> Path:
    """Compile every kernel now, so that no later call or process waits for one. Returns their folder.

    That is inside the installed package, where all users find it, unless the package is read-only or
    NUMBA_CACHE_DIR or XDG_CACHE_HOME is set.
    """
    is_chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    nearest = next(filter(os.path.exists, (cache.installed_folder(), *cache.installed_folder().parents)))
    folder = cache.own_folder() if is_chosen or not system.can_write(nearest) else cache.installed_folder()
    names = cache.kernel_names()
    for done, name in enumerate(names):
        if progress is not None:
            progress("compiling", done, len(names))
        with _lock:
            if cache.read(name, folder) is None:
                image = image_of(name)
                try:
                    cache.write(name, image, folder)
                except OSError as error:
                    problem = f"the kernels cannot be kept in {folder} ({error.strerror})"
                    raise ReadOnly(f"{problem}; set NUMBA_CACHE_DIR to a writable folder") from None
    return folder
