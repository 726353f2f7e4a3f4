"""The database around a collection, where `load` fills a draft. `Database` itself is a layer higher."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from pqdb.connection import Connection
from pqdb.operations import schema
from pqdb.store import catalog


class Siblings:
    """The calls of `importing.Database`. They take only checked names and settled models."""

    def __init__(self, connection: Connection, collection: Callable[[str], Any]) -> None:
        self._connection, self._collection, self.path = connection, collection, connection.path

    def __contains__(self, name: str) -> bool:
        return self._connection.environment.read(catalog.find, name) is not None

    def __getitem__(self, name: str) -> Any:
        return self._collection(name)

    def collections(self) -> list[str]:
        return list(self._connection.environment.read(catalog.names))

    def create_collection(self, name: str, exist_ok: bool = False, **options: Any) -> Any:
        design = schema.Design.of(**options)
        if not self._connection.environment.read(schema.exists, name, design, exist_ok):
            self._connection.write(lambda txn: schema.create(txn, name, design))
        return self[name]

    def rename_collection(self, old: str, new: str, replace: bool) -> None:
        self._connection.write(lambda txn: catalog.rename(txn, old, new, replace))

    def drop_collection(self, name: str) -> None:
        self._connection.write(lambda txn: catalog.drop(txn, name))

    def transaction(self) -> AbstractContextManager[Any]:
        return self._connection.transaction(None, lambda block: None)
