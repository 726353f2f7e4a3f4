"""A collection that is created by its first rows, since frameworks do not say the dimension before then."""

import os
from collections.abc import Sequence
from typing import Any

import pqdb
from pqdb import inputs

_OPTIONS = ("metric", "keep", "recall", "subspaces", "bits", "nlist", "auto_train")


class DeferredCollection:
    def __init__(
        self, path: str | os.PathLike[str], name: str, readonly: bool, options: dict[str, Any]
    ) -> None:
        """`options` are those of `create_collection`; an existing collection must agree with them."""
        self.name, self._options = inputs.collection_name(name), options
        if unknown := options.keys() - set(_OPTIONS):
            raise pqdb.InvalidInput(
                f"unknown option {min(unknown)!r}; a collection takes {', '.join(_OPTIONS)}"
            )
        inputs.settings(
            inputs.MOST_DIMENSIONS, options
        )  # refused now, not after the first texts are embedded
        self.database = pqdb.open(path, readonly=readonly)
        try:
            if readonly or name in self.database:  # a reader cannot create it, so a missing one is a slip
                self._ensure(self.database[name].info().dim)
        except pqdb.Error:
            self.database.close()
            raise

    def _ensure(self, dim: int) -> pqdb.Collection:
        return self.database.create_collection(self.name, dim, exist_ok=True, **self._options)

    def existing(self) -> pqdb.Collection | None:
        try:
            return self.database[self.name]
        except pqdb.NotFound:
            return None

    def metric(self) -> str:
        """The default's name while there is no collection, and so no distance to interpret."""
        collection = self.existing()
        return collection.info().metric if collection else "cosine"

    def upsert(self, ids: list[str], vectors: Sequence[Sequence[float]], metadata: list[Any]) -> None:
        if ids:
            with self.database.transaction():  # a refused first batch must not fix the dimension
                (self.existing() or self._ensure(len(vectors[0]))).upsert(ids, vectors, metadata)

    def search(self, vector: Any, k: int, **options: Any) -> Sequence[pqdb.Hit]:
        collection = self.existing()
        return collection.search(vector, k, **options) if collection else []

    def get(self, ids: Sequence[int | str]) -> list[pqdb.Record]:
        """The records of the ids that exist."""
        collection = self.existing()
        return [record for record in collection.get(inputs.id_list(ids)) if record] if collection else []

    def delete(self, ids: Sequence[str] | None, where: dict[str, Any] | None) -> None:
        if ids is None and where is None:
            raise pqdb.InvalidInput("deleting needs ids or a filter; clear() removes everything")
        collection = self.existing()
        if collection and len(collection):
            collection.delete(ids, where=where)

    def clear(self) -> None:
        with self.database.transaction():
            if collection := self.existing():
                collection.delete([record.id for record in collection.scan()])
