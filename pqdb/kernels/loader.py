"""Compile a kernel once a machine, and load its machine code afterwards without importing Numba."""

import atexit
import contextlib
import ctypes
import functools
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.errors import Busy, Error, ReadOnly
from pqdb.kernels import ahead, cache, cpu, requirements
from pqdb.kernels.abi import Struct, checked_address
from pqdb.platform import code, package, processes, signals, system

_SCALARS = {"int": ctypes.c_int64, "float": ctypes.c_double}
_WAIT = "pqdb is compiling its kernels, once for this machine; `pqdb warm-up` does that in advance"
_STOP_EVERY = 0.05  # seconds
_loaded: dict[str, "Kernel"] = {}
_lock = processes.fork_safe_lock()
_working_thread: int | None = None  # which holds the lock
_log = logging.getLogger("pqdb")


class Kernel:
    """A loaded kernel. Calls release the GIL.

    `raw` takes addresses and checks nothing. `bare` is quicker still, and takes only ctypes' values.
    """

    def __init__(self, parameters: Sequence[str], address: int) -> None:
        self._parameters, self.address = parameters, address
        kinds: list[Any] = [_SCALARS.get(kind, ctypes.c_void_p) for kind in parameters]
        self.raw: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *kinds)(address)
        bare: Any = ctypes.CFUNCTYPE(ctypes.c_int64)(address)
        bare.argtypes = None
        self.bare = bare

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
        if cache.has_sources():
            with contextlib.suppress(OSError):  # without a cache, each process compiles for itself
                cache.write(name, image, cache.own_folder())
    return image


def _compile_others_while_waiting(name: str) -> None:
    """Use the time in which another process compiles that kernel."""
    if not ahead.is_running(name):
        return
    for other in cache.kernel_names():
        if other != name and ahead.is_running(name) and not cache.holds(other):
            with contextlib.suppress(Exception):
                image_of(other)


def _uses_plain_numba() -> bool:
    return bool(os.environ.get("PQDB_PLAIN_NUMBA"))


def _load(name: str) -> Kernel:
    requirements.check_version()
    requirements.check_running()
    if _uses_plain_numba() or not cache.holds(name):
        requirements.check_compiling()
    _compile_others_while_waiting(name)
    if not _uses_plain_numba():
        try:
            header, body = image_of(name).split(b"\n", 1)
            symbol, parameters = json.loads(header)
            return Kernel(parameters, code.load(cpu.target_machine(), body, symbol))
        except (MemoryError, TimeoutError):
            raise
        except Exception as error:
            _explain(f"pqdb cannot load {name}, so Numba compiles it each time: {error!r}", logging.WARNING)
    from pqdb.kernels import compiler

    parameters, address, compiled = compiler.with_plain_numba(name)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(compiled))  # never freed, for the reason in `code.load`
    return Kernel(parameters, address)


def _load_once(name: str) -> None:
    if name not in _loaded:
        _loaded[name] = _load(name)


def _one_at_a_time(work: Callable[..., None], *arguments: Any) -> None:
    """Run a step of compiling or loading, neither of which is reentrant."""

    def run() -> None:
        global _working_thread
        with _lock:
            if _working_thread is not None:  # it is this one, which had no other to shield the work on
                raise Busy("a signal handler needs a kernel while the code that it interrupted loads one")
            try:
                _working_thread = threading.get_ident()
                work(*arguments)
            finally:
                _working_thread = None

    signals.run_shielded(run)


@atexit.register
def _stop_step() -> None:
    """One is left if Ctrl-C ended the wait for it. LLVM must not be running while the process ends."""
    while (thread := _working_thread) is not None:  # again, since a finalizer would swallow the request
        signals.stop_thread(thread)
        ahead.kill_all()
        time.sleep(_STOP_EVERY)
    ahead.kill_all()
    with _lock:
        ahead.reap_all()


def kernel(name: str) -> Kernel:
    """A kernel by its path in the package, such as "kernels.dense.tally"."""
    if name not in _loaded:
        if not cache.holds(name):
            _explain(_WAIT)
        _one_at_a_time(_load_once, name)
    return _loaded[name]


def is_ready(name: str) -> bool:
    """Whether `kernel(name)` would return without compiling."""
    return name in _loaded or (cache.holds(name) and requirements.can_run())


def expect(name: str) -> None:
    """Say that a large kernel will be needed after some other work."""
    if not is_ready(name) and not _uses_plain_numba():
        _one_at_a_time(_start_ahead, name)


def _start_ahead(name: str) -> None:
    requirements.check_running()
    requirements.check_compiling()
    ahead.start(name)


def warm_up(*, progress: Callable[[str, int, int], object] | None = None) -> Path:
    """Compile every kernel now, so that no later call or process waits for one.

    Args:
        progress: Called before each kernel with "compiling", the number done and the number in all.

    Returns:
        The folder that keeps them. That is inside the installed package, where all users find it. It is the
        user's cache folder if the package is read-only, zipped or frozen, or if NUMBA_CACHE_DIR or
        XDG_CACHE_HOME is set.

    Raises:
        ReadOnly: That folder cannot be written.
        Error: This system cannot compile kernels, or pqdb was installed without its .py files.

    Example:
        >>> pqdb.warm_up().is_dir()
        True
    """
    if not cache.has_sources():
        raise Error("kernels cannot be kept, since pqdb was installed without its .py files")
    folder, names = _warm_up_folder(), cache.kernel_names()
    for done, name in enumerate(names):
        if progress is not None:
            progress("compiling", done, len(names))
        if cache.read(name, folder) is None:
            _one_at_a_time(_keep, name, folder)
    return folder


def _warm_up_folder() -> Path:
    is_chosen = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME")
    if is_chosen or not package.is_lasting_folder():
        return cache.own_folder()
    installed = cache.installed_folder()
    nearest = next(filter(os.path.exists, (installed, *installed.parents)))
    return installed if system.can_write(nearest) else cache.own_folder()


def _keep(name: str, folder: Path) -> None:
    requirements.check_version()
    requirements.check_compiling()
    image = image_of(name)
    try:
        cache.write(name, image, folder)
    except OSError as error:
        problem = f"the kernels cannot be kept in {folder} ({error.strerror})"
        raise ReadOnly(f"{problem}; set NUMBA_CACHE_DIR to a writable folder") from None
