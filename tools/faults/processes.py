"""Children that report back, and numbers that they share.

Only Linux forks them. Elsewhere, or with PQDB_TEST_START=spawn, a child is a new Python that gets copies of
what its work refers to, and none of the parent's patches.
"""

import mmap
import multiprocessing
import os
import pickle
import sys
import tempfile
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

import cloudpickle
import numpy as np

START = os.environ.get("PQDB_TEST_START") or ("fork" if sys.platform == "linux" else "spawn")


class _SharedNumbers(np.ndarray):
    path: str

    def __reduce__(self) -> Any:
        return _numbers_in, (self.path, self.shape)


def _numbers_in(path: str, shape: tuple[int, ...]) -> np.ndarray:
    with open(path, "r+b") as file:
        numbers = _SharedNumbers(shape, np.int64, mmap.mmap(file.fileno(), 0))
    numbers.path = path
    return numbers


def _remove(path: str, maker: int) -> None:
    if os.getpid() == maker:
        with suppress(PermissionError):  # on Windows, while it is still mapped
            os.remove(path)


def shared_numbers(*shape: int) -> np.ndarray:
    with tempfile.NamedTemporaryFile(prefix="pqdb-numbers-", delete=False) as file:
        file.write(bytes(8 * int(np.prod(shape))))
    numbers = _numbers_in(file.name, shape)
    weakref.finalize(numbers.base, _remove, file.name, os.getpid())
    return numbers


def stay() -> NoReturn:
    """Until killed."""
    while True:
        time.sleep(60)


class Died(Exception):
    """A child ended on a signal, or hung, without an answer."""


class Child:
    """Runs `work(*arguments)`. As a context manager, it does not outlive the block."""

    def __init__(self, work: Callable[..., Any], *arguments: Any, method: str = START) -> None:
        context: Any = multiprocessing.get_context(method)
        self._answers, sender = context.Pipe(duplex=False)
        job = (work, arguments) if method == "fork" else cloudpickle.dumps((work, arguments))
        self.process = context.Process(target=_answer, args=(sender, job))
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
        if sys.platform == "win32":  # where LMDB takes a process for alive while it is referred to
            self.process._popen.close()  # type: ignore[attr-defined]

    @property
    def has_ended(self) -> bool:
        return self._has_answered(0)

    def _has_answered(self, patience: float) -> bool:
        try:
            return self._answers.poll(patience)
        except BrokenPipeError:  # as Windows tells of its death
            return True

    def result(self, patience: float = 300) -> Any:
        with self:
            if not self._has_answered(patience):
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


def _answer(sender: Any, job: Any) -> None:
    try:
        work, arguments = pickle.loads(job) if isinstance(job, bytes) else job
        sender.send((None, work(*arguments)))
    except BaseException:
        sender.send((traceback.format_exc(), None))
