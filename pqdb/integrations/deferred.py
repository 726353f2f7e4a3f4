"""A collection that is created by its first rows, since frameworks do not say the dimension before then."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pqdb
from pqdb import inputs
from pqdb.arrays import python_list, whole_number
from pqdb.options import index_settings
from pqdb.values.metadata import Id
from pqdb.values.scalars import plain_scalar

_OPTIONS = ("metric", "keep", "recall", "subspaces", "bits", "nlist", "auto_train")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def id_text(id: Any) -> str:
    """Both frameworks know ids as text, so `1` and `"1"` are one id to them."""
    return str(plain_scalar(id))


def id_texts(ids: Any) -> list[str]:
    if isinstance(ids, Mapping):
        raise pqdb.InvalidInput("got a dict as ids; pass a filter by its name, or ids as a list")
    return [id_text(ids)] if inputs.is_one_id(ids) else list(map(id_text, python_list(ids, "ids")))


def spellings(ids: Any) -> list[Id]:
    """The ids as text, and before those as the ints that a collection made elsewhere may hold."""
    texts = id_texts(ids)
    numbers = map(int, filter(_INTEGER.fullmatch, texts))
    return [*(number for number in numbers if -(2**63) <= number < 2**63), *filter(None, texts)]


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
        # Refused now, not after the first texts are embedded.
        index_settings(options)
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

    def upsert(self, ids: list[str], vectors: Sequence[Sequence[float]], metadata: list[Any]) -> None:
        if not ids:
            return
        with self.database.transaction():  # a refused first batch must not fix the dimension
            collection = self.existing() or self._ensure(len(vectors[0]))
            stored = {str(row.id): row.id for row in self.get(filter(_INTEGER.fullmatch, ids))}
            collection.upsert([stored.get(id, id) for id in ids], vectors, metadata)

    def search(self, vector: Any, k: int, **options: Any) -> Sequence[pqdb.Hit]:
        collection = self.existing()
        options |= {name: spellings(options[name]) for name in ("among", "exclude") if name in options}
        return collection.search(vector, k, **options) if whole_number(k, "k", 0) and collection else []

    def scan(self, where: dict[str, Any] | None, ids: Any = None) -> Iterator[pqdb.Record]:
        """The records that meet the filter; with `ids`, those among them, in their order."""
        collection = self.existing()
        if collection is None or ids is None:
            return collection.scan(where=where) if collection else iter(())
        records = self.get(ids)
        if where is not None and records:
            among = [record.id for record in records]
            matching = set(collection.search(records[0].vector, len(among), where=where, among=among).ids)
            records = [record for record in records if record.id in matching]
        return iter(records)

    def get(self, ids: Any) -> list[pqdb.Record]:
        """The records of the ids that exist."""
        collection, texts = self.existing(), id_texts(ids)
        found = {str(row.id): row for row in collection.get(spellings(texts)) if row} if collection else {}
        return [found[id] for id in texts if id in found]

    def delete(self, ids: Any, where: dict[str, Any] | None) -> None:
        if ids is None and where is None:
            raise pqdb.InvalidInput("deleting needs ids or a filter; clear() removes everything")
        collection = self.existing()
        if collection and len(collection):
            collection.delete(None if ids is None else spellings(ids), where=where)

    def clear(self) -> None:
        with self.database.transaction():
            if collection := self.existing():
                collection.delete([record.id for record in collection.scan()])
