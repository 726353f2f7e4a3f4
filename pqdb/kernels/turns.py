"""Let threads that make short kernel calls pass the GIL between them without sleeping.

A thread that returns to find the GIL taken goes to sleep, and waking it takes longer than a search. Another
searching thread holds the GIL for only a few microseconds, so it is quicker to wait for that in the kernel.
The turn is only a hint: one word for the process, which is 1 from a kernel's return to the next one's start.
"""

from typing import Any

from numba import types

from pqdb.kernels.abi import Int64s
from pqdb.kernels.compiler import helper
from pqdb.kernels.lanes import operation

_MOST_LOOKS = 40_000  # about 10 µs, after which the holder is taken to be at other work


@operation(types.int64)
def _look(builder: Any, kinds: Any, word: Any) -> Any:
    return builder.load_atomic(word, "monotonic", 8)


@operation(types.int64)
def _swap(builder: Any, kinds: Any, word: Any, value: Any) -> Any:
    return builder.atomic_rmw("xchg", word, value, "monotonic")


@helper
def end_turn(turn: Int64s) -> None:
    """Call this first in the kernel, when the GIL has just been given up."""
    _swap(turn, 0)


@helper
def await_turn(turn: Int64s) -> None:
    """Call this last in the kernel."""
    for _ in range(_MOST_LOOKS):
        if not _look(turn) and not _swap(turn, 1):
            return
