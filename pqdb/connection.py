"""One opening of a database, which a `Database` and its collections share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pqdb import inputs
from pqdb.arrays import describe
from pqdb.errors import InvalidInput, ReadOnly
from pqdb.platform import system
from pqdb.rows import access
from pqdb.store import registry
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction

Result = TypeVar("Result")


def absolute(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInput(f"expected a path, got {describe(path)}")
    return system.spelled_in_full(Path(os.path.realpath(os.path.expanduser(os.fsdecode(path)))))


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise InvalidInput("the database is closed")


class Connection:
    def __init__(self, path: Any, readonly: Any, sync: Any) -> None:
        self.path = absolute(path)
        self.readonly, self.sync = inputs.flag(readonly, "readonly"), inputs.flag(sync, "sync")
        self.environment: Environment = registry.acquire(self.path, self, self.readonly, self.sync)

    def __reduce__(self) -> tuple[Any, ...]:
        return Connection, (self.path, self.readonly, self.sync)

    def close(self) -> None:
        if isinstance(environment := self.environment, Environment):
            registry.release(environment, self)
            self.environment = _Closed()  # type: ignore[assignment]

    def for_writing(self) -> Environment:
        if self.readonly:
            raise ReadOnly(f"{self.path} was opened with readonly=True")
        return self.environment

    def write(self, work: Callable[[Transaction], Result]) -> Result:
        return access.write(self.for_writing(), work, self.sync)
