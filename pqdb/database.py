"""A database: a folder of collections, with transactions, snapshots and upkeep."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any, Self

from pqdb import inputs
from pqdb.collection import Collection
from pqdb.connection import Connection, absolute
from pqdb.inputs.options import Space
from pqdb.maintenance import copying, upkeep, verify
from pqdb.operations import schema
from pqdb.store import catalog
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction

StrPath = str | os.PathLike[str]


class Database:
    """Safe to share among threads, to use after fork and to pickle. `pqdb.open` makes one."""

    def __init__(self, path: StrPath, readonly: bool = False, sync: bool = True) -> None:
        own = self._connection = Connection(path, readonly, sync)
        self.path, self.readonly, self.sync = own.path, own.readonly, own.sync

    @property
    def _environment(self) -> Environment:
        return self._connection.environment

    def __repr__(self) -> str:
        return f"<pqdb.Database {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.path, self.readonly, self.sync)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._connection.close(finishes=kind is not KeyboardInterrupt)

    def close(self) -> None:
        """Finishes the upkeep that is due, and waits for other threads' calls. Closing twice is harmless."""
        self._connection.close()

    def create_collection(
        self,
        name: str,
        dim: int | None = None,
        *,
        spaces: Mapping[str, int | Space] | None = None,
        text: str | Sequence[str] | Mapping[str, float] | None = None,
        language: str | EllipsisType | None = ...,
        metadata: Mapping[str, Any] | None = None,
        metric: str | None = None,
        keep: str | None = None,
        recall: float | None = None,
        subspaces: int | None = None,
        bits: int | None = None,
        nlist: int | None = None,
        auto_train: bool | None = None,
        exist_ok: bool = False,
    ) -> Collection:
        """Defaults: metric "cosine", keep "float32", recall 0.95, auto_train True, language "english".

        With `exist_ok`, an existing collection is returned unless it differs in an option that was passed.
        """
        name = inputs.collection_name(name)
        given = {"metric": metric, "keep": keep, "recall": recall, "auto_train": auto_train}
        given |= {"subspaces": subspaces, "bits": bits, "nlist": nlist}
        design = schema.Design.of(dim, spaces, text, language, metadata, **given)

        def create(txn: Transaction) -> None:
            if not schema.exists(txn, name, design, exist_ok):
                schema.create(txn, name, design)

        if not (exist_ok and self._environment.read(schema.exists, name, design, exist_ok)):
            self._connection.write(create)
        return Collection(self._connection, name)

    def __getitem__(self, name: str) -> Collection:
        self._environment.read(catalog.number_of, inputs.collection_name(name))
        return Collection(self._connection, name)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._environment.read(catalog.find, name) is not None

    def __iter__(self) -> Iterator[str]:
        return iter(self.collections())

    def collections(self) -> list[str]:
        return sorted(self._environment.read(catalog.names))

    def rename_collection(self, old: str, new: str, *, replace: bool = False) -> None:
        """Handles follow names, so those on `new` see the renamed collection from this commit on."""
        names = inputs.collection_name(old), inputs.collection_name(new), inputs.flag(replace, "replace")
        self._connection.write(lambda txn: catalog.rename(txn, *names))

    def drop_collection(self, name: str) -> None:
        name = inputs.collection_name(name)
        self._connection.write(lambda txn: catalog.drop(txn, name))

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """The writes inside commit together or not at all. It belongs to the task, generator or thread."""
        return self._connection.for_writing().transaction(self.sync)

    def snapshot(self) -> contextlib.AbstractContextManager[None]:
        """The reads inside all see one commit, and writes raise."""
        return self._environment.snapshot()

    def verify(self) -> list[str]:
        """Check every stored byte. Returns the problems found, which is none for a sound store."""
        return verify.problems(self._environment)

    def backup(self, path: StrPath) -> None:
        """Make a consistent copy in a new folder, while the database stays in use."""
        destination = absolute(path)
        upkeep.finish(self._environment)
        copying.backup(self._environment, destination)

    def compact(self) -> None:
        """Give unused space back to the file system. Raises Busy while another process has the file open."""
        environment = self._connection.for_writing()
        environment.require_plain_thread("compact()")
        upkeep.finish(environment)
        with upkeep.paused(environment):
            copying.compact(environment)


def open(path: StrPath, *, readonly: bool = False, sync: bool = True) -> Database:
    """Open the database in a folder, creating it unless `readonly`.

    With `sync=False` a power cut may lose the last commit, but never the store.
    """
    return Database(path, readonly, sync)


def restore(backup: StrPath, path: StrPath, *, replace: bool = False) -> None:
    """Verify a backup and copy it to `path`. An existing database is overwritten only with `replace`."""
    with open(backup, readonly=True) as source:
        copying.restore(source._environment, absolute(path), inputs.flag(replace, "replace"))
