"""Context managers that clean up wherever Ctrl-C lands.

With contextlib's, an interrupt at the end of `__enter__` or the start of `__exit__` leaves the generator
suspended for as long as the traceback lives, which at a prompt is until the next error. A suspended
transaction would keep the write lock, and swallow the thread's later writes.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


def _leave(manager: "Manager", kind: Any, error: BaseException | None, traceback: Any) -> None:
    try:
        if kind is None:
            next(manager.generator, None)
        else:
            manager.generator.throw(kind() if error is None else error)
    except BaseException as raised:
        if raised is not error and not (isinstance(error, StopIteration) and raised.__cause__ is error):
            raise
        assert error is not None
        error.__traceback__ = traceback
    manager.watch = None  # an interrupt inside its callback would be ignored


class _Exit:
    """A `with` statement holds the only reference to its `__exit__`, so that dies when the statement ends."""

    def __get__(self, manager: "Manager | None", _: type) -> Callable[..., None]:
        if manager is None:
            return _leave
        generator, leave = manager.generator, functools.partial(_leave, manager)
        manager.watch = weakref.ref(leave, lambda _: generator.gi_suspended and generator.close())
        return leave


class Manager:
    """Runs a generator up to its `yield` on entering, and to its end on leaving."""

    __slots__ = ("generator", "watch")
    __exit__ = _Exit()

    def __init__(self, generator: Any) -> None:
        self.generator = generator
        self.watch: Any = None  # set when a `with` statement looks up `__exit__`, which it does first

    def __enter__(self) -> Any:
        return next(self.generator)


def contextmanager(
    function: Callable[Arguments, Iterator[Value]],
) -> Callable[Arguments, contextlib.AbstractContextManager[Value, None]]:
    """Like contextlib's, for generators that never swallow an error."""

    @functools.wraps(function)
    def start(*arguments: Arguments.args, **options: Arguments.kwargs) -> Any:
        return Manager(function(*arguments, **options))

    return start
