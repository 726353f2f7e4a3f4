"""The handles that `transaction()` and `snapshot()` give: the same calls, each run inside the block."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, TypeVar

from pqdb.collection import Collection
from pqdb.connection import Connection
from pqdb.errors import InvalidInput
from pqdb.store.blocks import Block

Result = TypeVar("Result")
Class = TypeVar("Class", bound=type)
_NOT_CALLS = ("__init__", "__repr__", "__bool__", "__reduce__", "__enter__", "__exit__")
_END = object()


class InBlock:
    """The first base of a handle's class. The second is the class whose calls it has."""

    _connection: Connection
    _block: Block

    def _run(self, call: Callable[[], Result]) -> Result:
        return self._connection.environment.run_inside(self._block, call)

    def _iterate(self, items: Iterator[Any]) -> Iterator[Any]:
        while (item := self._run(lambda: next(items, _END))) is not _END:
            yield item

    def __reduce__(self) -> NoReturn:
        raise InvalidInput("a block's handle works only in this process, and cannot be pickled or copied")


def _in_block(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: InBlock, /, *arguments: Any, **options: Any) -> Any:
        result = self._run(lambda: method(self, *arguments, **options))
        return self._iterate(result) if isinstance(result, Iterator) else result

    return call


def calls_in_block(handle_class: Class) -> Class:
    """Make every public call that the class inherits run inside the handle's block."""
    for name in dir(handle_class):
        is_private = name.startswith("_") and not name.endswith("__")
        if is_private or name in _NOT_CALLS or name in vars(handle_class):
            continue
        member = inspect.getattr_static(handle_class, name)
        if isinstance(member, property) and member.fget is not None:
            setattr(handle_class, name, property(_in_block(member.fget)))
        elif inspect.isfunction(member):
            setattr(handle_class, name, _in_block(member))
    return handle_class


@calls_in_block
class BlockCollection(InBlock, Collection):
    """What `tx[name]` gives: a collection whose calls are inside the block, from any thread or task."""

    def __init__(self, connection: Connection, name: str, block: Block) -> None:
        super().__init__(connection, name)
        self._block = block
