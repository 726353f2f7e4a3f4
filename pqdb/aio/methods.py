"""Async methods made from the plain ones, with their signatures and docstrings."""

import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from pqdb.aio.runner import Pool, Runner
from pqdb.errors import InvalidInput

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Plain = TypeVar("Plain")


class AsyncHandle(Generic[Plain]):
    """A plain database or collection, and the runner that takes its calls off the event loop."""

    def __init__(self, plain: Plain, runner: Runner) -> None:
        self._plain, self._runner = plain, runner

    def __reduce__(self) -> tuple[Any, ...]:
        if self._runner.block is not None:
            raise InvalidInput("a block's handle works only in this process, and cannot be pickled or copied")
        return _unpickled, (type(self), self._plain)


def _unpickled(kind: Any, plain: Any) -> Any:
    return kind(plain, Runner.of(plain._connection))


def _awaited(pool: Pool, method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    async def call(self: AsyncHandle[Any], /, *arguments: Any, **options: Any) -> Any:
        return await self._runner.run(pool, functools.partial(method, self._plain, *arguments, **options))

    return call


def reads(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    """For a call that never waits for a writer."""
    return _awaited(Pool.READS, method)


def writes(
    method: Callable[Concatenate[Any, Arguments], Result],
) -> Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]:
    """For a call that may wait for its turn to write."""
    return _awaited(Pool.WRITES, method)


def iterates(
    method: Callable[Concatenate[Any, Arguments], Iterator[Result]],
) -> Callable[Concatenate[Any, Arguments], AsyncIterator[Result]]:
    """For a call that returns an iterator."""

    @functools.wraps(method)
    def call(self: AsyncHandle[Any], /, *arguments: Any, **options: Any) -> AsyncIterator[Result]:
        return self._runner.iterate(functools.partial(method, self._plain, *arguments, **options))

    return call
