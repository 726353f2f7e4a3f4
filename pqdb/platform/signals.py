"""Work that a signal handler must not cut into, such as importing and compiling."""

import _thread
import ctypes
import queue
import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, TypeVar

Result = TypeVar("Result")


def run_shielded(work: Callable[..., Result], *arguments: Any) -> Result:
    """Run `work` on a thread of its own, and wait for it.

    Handlers run on the main thread, so one that calls pqdb can wait for the work like anybody else. Ctrl-C
    ends the wait, and the work goes on. Without a real thread to start, as at exit, it runs on this one.
    """
    outcome: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()

    def run() -> None:
        try:
            outcome.put((work(*arguments), None))
        except BaseException as error:
            outcome.put((None, error))

    if are_threads_green() or not start_thread(run):
        return work(*arguments)
    result, error = outcome.get()
    if error is not None:
        raise error
    return result


def are_threads_green() -> bool:
    """Whether gevent or eventlet has replaced them with coroutines, which all run on one real thread."""
    return not isinstance(_thread.start_new_thread, BuiltinFunctionType)


def start_thread(work: Callable[..., object], *arguments: Any) -> bool:
    """Returns whether it started. Not a `threading.Thread`, whose code Ctrl-C can leave holding a lock."""
    if sys.is_finalizing():  # Python 3.11 would start a thread that never runs
        return False
    try:
        _thread.start_new_thread(work, arguments)
    except RuntimeError:
        return False
    return True


def stop_thread(thread: int) -> None:
    """Raise SystemExit in it, as soon as it runs Python code."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))
