"""Looking at call stacks, those of other threads too."""

import gc
import opcode
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate, compress, repeat, takewhile
from types import FrameType
from typing import Any


def _in_one_step(builtin: Callable[[], Any]) -> Any:
    """With no other thread and no garbage collection in between, so none sees the collector turned off.

    In Python 3.11, looking at another thread's frames can start a collection, which lets that thread run.
    That can deadlock the interpreter, or free the frame.
    """
    restore = gc.enable if gc.isenabled() else gc.disable
    return [*map(operator.call, (gc.disable, builtin, restore))][1]


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, as they are asked for. It runs no Python code."""
    return takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame)) if frame else iter(())


def of_threads(threads: Iterable[int] | None = None) -> list[FrameType]:
    """All frames of those threads or of every thread, each one's innermost first."""
    tops = _in_one_step(sys._current_frames)
    stacks = (_in_one_step(partial(list, stack(tops.get(thread)))) for thread in threads or tops)
    return [frame for frames in stacks for frame in frames]


def running(generators: list[FrameType]) -> set[FrameType]:
    """Those that are not suspended."""
    return _in_one_step(partial(set, compress(generators, map(getattr, generators, repeat("f_back")))))


def _instruction(frame: FrameType, step: int = 0) -> tuple[str, int]:
    code, at = frame.f_code.co_code, frame.f_lasti + 2 * step
    return (opcode.opname[code[at]], code[at + 1]) if 0 <= at < len(code) else ("", 0)


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (0x20 | 0x200))  # as in `inspect`, which is slow to import


def is_plain_with(frame: FrameType) -> bool:
    """Whether the frame is entering a `with` statement that it cannot leave suspended."""
    is_with = _instruction(frame)[0] == "BEFORE_WITH" or _instruction(frame, -1)[0] == "LOAD_SPECIAL"
    is_coroutine = frame.f_code.co_flags & 0x80
    return is_with and not is_coroutine and not is_generator(frame)


def is_awaiting(frame: FrameType) -> bool:
    """Whether a suspended generator stopped at an `await`, not at a `yield`."""
    return any(name == "RESUME" and why & 3 == 3 for name, why in map(_instruction, (frame, frame), (0, 1)))
