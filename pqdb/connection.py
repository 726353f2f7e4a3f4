"""One opening of a database, which a `Database` and its collections share."""

import contextlib
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pqdb import inputs
from pqdb.errors import InvalidInput, ReadOnly
from pqdb.inputs.models import own_models
from pqdb.maintenance import upkeep
from pqdb.platform import system
from pqdb.rows import access
from pqdb.store import registry, waiting
from pqdb.store.blocks import Block, BlockManager
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.arrays import describe, real_number

Result = TypeVar("Result")
_LONGEST_NAME = 255  # characters in one part of a path, on common file systems


def absolute(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInput(f"expected a path, got {describe(path)}")
    if max(map(len, Path(os.fsdecode(path)).parts), default=0) > _LONGEST_NAME:
        raise InvalidInput(f"the path cannot be used: a name in it has over {_LONGEST_NAME} characters")
    return system.spelled_in_full(Path(os.path.realpath(os.path.expanduser(os.fsdecode(path)))))


class _Closed:
    """Stands for the environment after `close`, so that calls need no test of their own."""

    def __getattr__(self, name: str) -> Any:
        raise InvalidInput("the database is closed")


class Connection:
    def __init__(self, path: Any, readonly: Any, sync: Any, timeout: Any = None, models: Any = None) -> None:
        self.path = absolute(path)
        self.readonly, self.sync = inputs.flag(readonly, "readonly"), inputs.flag(sync, "sync")
        self.timeout = None if timeout is None else real_number(timeout, "timeout", 0)
        self.models = own_models(models)
        self.model_loader: Any = None  # made by `texts`, when a model is first needed
        self.has_written = False
        self.streams: weakref.WeakSet[Any] = weakref.WeakSet()  # Arrow streams, which each hold a snapshot
        self.environment: Environment = registry.acquire(self.path, self, self.readonly, self.sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.path, self.readonly, self.sync, self.timeout, self.models)

    @property
    def is_closed(self) -> bool:
        return isinstance(self.environment, _Closed)

    def close(self, *, finishes: bool = True) -> None:
        """With `finishes`, it first does the upkeep that is due, if it has written or is the last."""
        if isinstance(environment := self.environment, Environment):
            for stream in list(self.streams):  # a reader such as DuckDB may keep one that it has given up
                stream.close()
            is_last = len(environment.handles) == 1 and not environment.in_use_here
            if finishes and (is_last or self.has_written):
                self.finish_upkeep()
            with upkeep.paused(environment) if is_last else contextlib.nullcontext():
                registry.release(environment, self)
                self.environment = _Closed()  # type: ignore[assignment]
            upkeep.tell(environment.path, 3)

    def for_writing(self) -> Environment:
        if self.readonly:
            raise ReadOnly(f"{self.path} was opened with readonly=True")
        return self.environment

    def transaction(self, handed: Block | None, handle_of: Callable[[Block], Any]) -> BlockManager:
        return self.for_writing().transaction(self.sync, self.timeout, handed, handle_of)

    def timed(self) -> contextlib.AbstractContextManager[None, None]:
        """Each write that begins inside this waits for its turn no longer than the timeout."""
        return waiting.limited_to(self.timeout)

    def finish_upkeep(self) -> None:
        with self.timed():
            upkeep.finish(self.environment)

    def write(self, work: Callable[[Transaction], Result], *, shared: bool = False) -> Result:
        self.has_written = True
        with self.timed():
            return access.write(self.for_writing(), work, self.sync, shared=shared)
