"""Caches that threads share without a lock."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class lazy:
    """`functools.cached_property`, without the lock that it takes up to Python 3.11."""

    def __init__(self, make: Callable[[Any], Any]) -> None:
        self._make, self._name = make, make.__name__

    def __get__(self, instance: Any, _: Any = None) -> Any:
        value = instance.__dict__[self._name] = self._make(instance)
        return value


class Cache(dict[Key, Value]):
    """A dict whose `put` drops the oldest entry once it is full. Reading is a plain `get`."""

    __slots__ = ("_size",)

    def __init__(self, size: int = 256) -> None:
        self._size = size

    def put(self, key: Key, value: Value) -> Value:
        self[key] = value
        while len(self) > self._size:
            with contextlib.suppress(KeyError, RuntimeError, StopIteration):  # another thread changed it
                del self[next(iter(self))]
        return value
