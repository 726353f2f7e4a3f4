"""A database: a folder of collections, with transactions, snapshots and upkeep."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from pqdb import inputs
from pqdb.arrays import describe
from pqdb.collection import Collection
from pqdb.errors import AlreadyExists, InvalidInput, ReadOnly
from pqdb.storage import catalog, copying, verify, writer
from pqdb.storage.catalog import Settings
from pqdb.store import registry
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction

StrPath = str | os.PathLike[str]
_DEFAULTS = Settings(1, "cosine", "float32", 0.95, None, None, None, True)


def _absolute(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path) or "\0" in os.fsdecode(path):
        raise InvalidInput(f"expected a path, got {describe(path)}")
    return Path(os.path.realpath(os.path.expanduser(os.fsdecode(path))))


class _Closed:
    def __getattr__(self, name: str) -> Any:
        raise InvalidInput("the database is closed")


class Database:
    """Safe to share among threads, to use after fork and to pickle. `pqdb.open` makes one."""

    def __init__(self, path: StrPath, readonly: bool = False, sync: bool = True) -> None:
        self.path = _absolute(path)
        self.readonly, self.sync = inputs.flag(readonly, "readonly"), inputs.flag(sync, "sync")
        self._environment: Environment = registry.acquire(self.path, self, self.readonly, self.sync)

    def __repr__(self) -> str:
        return f"<pqdb.Database {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.path, self.readonly, self.sync)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Waits for other threads' calls. Closing twice is harmless."""
        if isinstance(environment := self._environment, Environment):
            registry.release(environment, self)
            self._environment = _Closed()  # type: ignore[assignment]

    def _for_writing(self) -> Environment:
        if self.readonly:
            raise ReadOnly(f"{self.path} was opened with readonly=True")
        return self._environment

    def create_collection(
        self,
        name: str,
        dim: int,
        *,
        metric: str | None = None,
        keep: str | None = None,
        recall: float | None = None,
        subspaces: int | None = None,
        bits: int | None = None,
        nlist: int | None = None,
        auto_train: bool | None = None,
        exist_ok: bool = False,
    ) -> Collection:
        """Defaults: metric "cosine", keep "float32", recall 0.95, auto_train True; pqdb chooses the rest.

        With `exist_ok`, an existing collection is returned unless it differs in an option that was passed.
        """
        name = inputs.collection_name(name)
        options = {"metric": metric, "keep": keep, "recall": recall, "auto_train": auto_train}
        given = inputs.settings(dim, options | {"subspaces": subspaces, "bits": bits, "nlist": nlist})

        def exists(txn: Transaction) -> bool:
            number = catalog.names(txn).get(name)
            if number is None:
                return False
            if not exist_ok:
                raise AlreadyExists(
                    f"collection {name!r} exists already", advice="pass exist_ok=True to use it"
                )
            stored = vars(catalog.read_head(txn, number).settings)
            for option, value in given.items():
                if stored[option] != value:
                    raise AlreadyExists(
                        f"collection {name!r} exists with {option}={stored[option]!r}, not {value!r}"
                    )
            return True

        def create(txn: Transaction) -> None:
            if not exists(txn):
                writer.create_collection(txn, catalog.add(txn, name), dataclasses.replace(_DEFAULTS, **given))

        if not (exist_ok and self._environment.read(exists)):
            self._for_writing().write(create, self.sync)
        return Collection(self, name)

    def __getitem__(self, name: str) -> Collection:
        catalog.number_of(self._environment.read(catalog.names), inputs.collection_name(name))
        return Collection(self, name)

    def __contains__(self, name: object) -> bool:
        return name in self.collections()

    def __iter__(self) -> Iterator[str]:
        return iter(self.collections())

    def collections(self) -> list[str]:
        return sorted(self._environment.read(catalog.names))

    def rename_collection(self, old: str, new: str, *, replace: bool = False) -> None:
        """Handles follow names, so those on `new` see the renamed collection from this commit on."""
        names = inputs.collection_name(old), inputs.collection_name(new), inputs.flag(replace, "replace")
        self._for_writing().write(lambda txn: catalog.rename(txn, *names), self.sync)

    def drop_collection(self, name: str) -> None:
        name = inputs.collection_name(name)
        self._for_writing().write(lambda txn: catalog.drop(txn, name), self.sync)

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """The writes inside commit together or not at all. It belongs to the task, generator or thread."""
        return self._for_writing().transaction(self.sync)

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """The reads inside all see one commit, and writes raise."""
        return self._environment.snapshot()

    def verify(self) -> list[str]:
        """Check every stored byte. Returns the problems found, which is none for a sound store."""
        return verify.problems(self._environment)

    def backup(self, path: StrPath) -> None:
        """Make a consistent copy in a new folder, while the database stays in use."""
        copying.backup(self._environment, _absolute(path))

    def compact(self) -> None:
        """Give unused space back to the file system. Raises Busy while another process has the file open."""
        copying.compact(self._for_writing())


def open(path: StrPath, *, readonly: bool = False, sync: bool = True) -> Database:
    """Open the database in a folder, creating it unless `readonly`.

    With `sync=False` a power cut may lose the last commit, but never the store.
    """
    return Database(path, readonly, sync)


def restore(backup: StrPath, path: StrPath, *, replace: bool = False) -> None:
    """Verify a backup and copy it to `path`. An existing database is overwritten only with `replace`."""
    with open(backup, readonly=True) as source:
        copying.restore(source._environment, _absolute(path), inputs.flag(replace, "replace"))
