"""A bounded cache that threads share without a lock."""

import contextlib
from typing import TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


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
