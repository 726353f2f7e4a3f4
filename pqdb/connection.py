"""One opening of a database, which a `Database` and its collections share."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pqdb import inputs
from pqdb.errors import InvalidInput, ReadOnly
from pqdb.maintenance import upkeep
from pqdb.platform import system
from pqdb.rows import access
from pqdb.store import registry
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.values.arrays import describe

Result = TypeVar("Result")
_LONGEST_NAME = 255


def absolute(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInput(f"expected a path, got {describe(path)}")
    if max(map(len, Path(os.fsdecode(path)).parts), default=0) > _LONGEST_NAME:
        raise InvalidInput(f"the path cannot be used: a name in it has over {_LONGEST_NAME} characters")
    return system.spelled_in_full(Path(os.path.realpath(os.path.expanduser(os.fsdecode(path)))))


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise InvalidInput("the database is closed")


class Connection:
    def __init__(self, path: Any, readonly: Any, sync: Any) -> None:
        self.path = absolute(path)
        self.readonly, self.sync = inputs.flag(readonly, "readonly"), inputs.flag(sync, "sync")
        self.has_written = False
        self.environment: Environment = registry.acquire(self.path, self, self.readonly, self.sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.path, self.readonly, self.sync)

    def close(self, *, finishes: bool = True) -> None:
        """It finishes the upkeep if it has written, or is the last."""
        if isinstance(environment := self.environment, Environment):
            is_last = len(environment.handles) == 1 and not environment.in_use_here
            if finishes and (is_last or self.has_written):
                upkeep.finish(environment)
            with upkeep.paused(environment) if is_last else contextlib.nullcontext():
                registry.release(environment, self)
                self.environment = _Closed()  # type: ignore[assignment]
            upkeep.tell(environment.path, 3)

    def for_writing(self) -> Environment:
        if self.readonly:
            raise ReadOnly(f"{self.path} was opened with readonly=True")
        return self.environment

    def write(self, work: Callable[[Transaction], Result], *, shared: bool = False) -> Result:
        self.has_written = True
        return access.write(self.for_writing(), work, self.sync, shared=shared)
