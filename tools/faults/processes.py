"""Forked children that report back, and numbers that they share."""

import mmap
import multiprocessing
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np


def shared_numbers(*shape: int) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, 8 * int(np.prod(shape))), np.int64).reshape(shape)


class Died(Exception):
    """A child ended on a signal, or hung, without an answer."""


class Child:
    """Runs `work(*arguments)`. As a context manager, it does not outlive the block."""

    def __init__(self, work: Callable[..., Any], *arguments: Any, method: str = "fork") -> None:
        context: Any = multiprocessing.get_context(method)
        self._answers, sender = context.Pipe(duplex=False)
        self.process = context.Process(target=_answer, args=(sender, work, arguments))
        self.process.start()
        sender.close()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._answers.close()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    @property
    def has_ended(self) -> bool:
        return self._answers.poll()

    def result(self, patience: float = 300) -> Any:
        with self:
            if not self._answers.poll(patience):
                raise Died("the child hung")
            try:
                failure, value = self._answers.recv()
            except EOFError:
                self.process.join()
                raise Died(f"the child ended with status {self.process.exitcode}") from None
            self.process.join(patience)
        if failure:
            raise AssertionError(f"in a child process:\n{failure}")
        return value


def _answer(sender: Any, work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        sender.send((None, work(*arguments)))
    except BaseException:
        sender.send((traceback.format_exc(), None))
