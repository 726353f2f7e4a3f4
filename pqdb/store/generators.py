"""A block that is opened inside a generator, and the code that runs while the generator is paused.

That code shares the generator's thread and context. A loop that consumes the generator must be outside the
block, or a `break` would undo writes of the loop that had returned. The body of a context manager or a test
with a fixture must be inside, since the generator opened the block for them.
"""

import inspect
import itertools
from collections.abc import Container, Iterator
from types import FrameType

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
_ENTERING = ("__enter__", "__aenter__")


def stack_from(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame of the calling thread, and those that called it."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def is_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & _GENERATOR)


def _cannot_hold_a_block(frame: FrameType) -> bool:
    return not is_generator(frame) or frame.f_code.co_name == "<genexpr>"


class Generators:
    """Those that were running when a block opened, innermost first, and what had resumed each."""

    def __init__(self, opener: FrameType) -> None:
        self._consumers: dict[FrameType, FrameType] = {}
        self._iterated: set[FrameType] = set()  # by their own module, so not on behalf of anybody else
        self.frames: list[FrameType] = []
        for frame in filter(is_generator, itertools.dropwhile(_cannot_hold_a_block, stack_from(opener))):
            self.frames.append(frame)
            if (consumer := frame.f_back) is None or consumer.f_code.co_name in _ENTERING:
                continue
            if consumer.f_globals is frame.f_globals and not is_generator(consumer):
                self._iterated.add(frame)
            else:
                self._consumers[frame] = consumer

    def is_consumer(self, stack: Container[FrameType]) -> bool:
        """Whether the code with this stack is iterating over one of them.

        A function of another module that has started one and returned did so for its caller, as a framework
        does with a fixture.
        """
        for frame in self.frames:
            if frame in stack:
                return False
            if frame in self._iterated or self._consumers.get(frame) in stack:
                return True
        return False

    def forget_returned(self, stack: Container[FrameType]) -> None:
        """On the block's own thread. A finished function's variables could keep a dropped generator alive."""
        for frame in self.frames:
            consumer = self._consumers.get(frame)
            if consumer is not None and consumer not in stack and not is_generator(consumer):
                del self._consumers[frame], consumer
