"""A collection that is created by its first rows, since frameworks do not say the dimension before then."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pqdb
from pqdb import inputs
from pqdb.aio.runner import Pools, Runner
from pqdb.indexes.columns import survey
from pqdb.inputs.models import StoredModel, model_of, stored_models
from pqdb.inputs.options import space_name
from pqdb.operations import reading, schema
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.texts.handle import loader_of
from pqdb.texts.models import Encoder
from pqdb.values.arrays import MOST_DIMENSIONS, python_list, whole_number
from pqdb.values.metadata import Id
from pqdb.values.scalars import plain_scalar

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


def id_text(id: Any) -> str:
    """The frameworks know ids as text, so `1` and `"1"` are one id to them."""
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
        self,
        path: str | os.PathLike[str],
        name: str,
        readonly: bool,
        text_field: str,
        options: dict[str, Any],
        needs_vectors: bool = True,
    ) -> None:
        """All `options` but `space`, `hybrid`, `timeout` and `models` go to `create_collection`.

        Unless it `needs_vectors`, a row may lack one, and the space is added with the first that comes.
        """
        self._needs_vectors = needs_vectors
        self.name, self._options = inputs.collection_name(name), dict(options)
        self._space, hybrid = self._options.pop("space", None), self._options.pop("hybrid", None)
        timeout, models = self._options.pop("timeout", None), self._options.pop("models", None)
        model = self._options.pop("model", None)
        self.is_hybrid = hybrid is not None and inputs.flag(hybrid, "hybrid")
        self._text: dict[str, Any] = {} if hybrid is not None and not hybrid else {"text": text_field}
        # Refused now, not after the first texts are embedded.
        schema.Design.of(**self._shape(MOST_DIMENSIONS) | self._text | self._options)
        self.database = pqdb.open(path, readonly=readonly, timeout=timeout, models=models)
        self._pools = Pools()
        try:
            if model is not None:
                self._create_with(model_of(model), text_field)
            if readonly or name in self.database:  # a reader cannot create it, so a missing one is a slip
                own = {
                    option: each
                    for option, each in self._options.items()
                    if option not in ("text", "language")
                }
                has_space = needs_vectors or self.database[name].info().spaces
                shape = (
                    self._shape(self.info().dim) if has_space else {"text": self.database[name].info().text}
                )
                self.database.create_collection(name, exist_ok=True, **shape, **own)
        except pqdb.Error:
            self.database.close()
            raise

    def _create_with(self, model: pqdb.Model, text_field: str) -> None:
        """A model tells the dimension, so the collection need not wait for its first rows."""
        options = {}
        if self.name not in self.database:
            model = dataclasses.replace(model, fields=model.fields or text_field)
            options = self._text | self._options
        spaces = {self._space or DEFAULT_SPACE: pqdb.Space(model=model)}
        self.database.create_collection(self.name, spaces=spaces, exist_ok=True, **options)

    def _space_name(self, collection: pqdb.Collection) -> str:
        return collection._read(lambda local: space_name(local.spaces, self._space))

    def model(self) -> StoredModel:
        """Of its space."""
        if collection := self.existing():
            models = collection._read(lambda local: stored_models(local.spaces))
            space = self._space_name(collection)
            if space in models:
                return models[space]
        raise pqdb.InvalidInput(
            f"{self.name!r} has no model of its own", advice="pass model= or an embedding"
        )

    def encoder(self) -> Encoder:
        return loader_of(self.database._connection).encoder(self.model())

    @property
    def runner(self) -> Runner:
        """What `pqdb.open_async` runs its calls with."""
        return Runner(self.database._connection, self._pools)

    def close(self) -> None:
        self.database.close()
        self._pools.release()

    def _shape(self, dim: int) -> dict[str, Any]:
        return {"spaces": {DEFAULT_SPACE if self._space is None else self._space: dim}}

    def has_space(self) -> bool:
        collection = self.existing()
        return collection is not None and collection._read(lambda local: bool(local.spaces))

    def info(self) -> pqdb.Info:
        """Of its space."""
        spaces = self.database[self.name].info().spaces
        return spaces[space_name(spaces, self._space)]

    def vector_of(self, record: pqdb.Record) -> Any:
        return record.vector if self._space is None else record.vectors.get(self._space)

    def _named(self, vectors: Any) -> Any:
        is_plain = self._space is None or vectors is None or isinstance(vectors, Mapping)
        return vectors if is_plain else {self._space: vectors}

    def index_text(self, prepare: Callable[[pqdb.Collection], None] = lambda _: None) -> None:
        """Under `hybrid=True`, give an existing collection the text index that a new one would have."""
        collection = self.existing()
        if self.is_hybrid and collection and not self.database.readonly:
            words: dict[str, Any] = self._text | {
                name: self._options[name] for name in ("text", "language") if name in self._options
            }
            info = collection.info()
            if not info.text or words.get("language", info.language) != info.language:
                with self.database.transaction():
                    prepare(collection)
                    collection.configure(**words)

    def existing(self) -> pqdb.Collection | None:
        try:
            return self.database[self.name]
        except pqdb.NotFound:
            return None

    def upsert(self, ids: list[str], vectors: Sequence[Sequence[float] | None], metadata: list[Any]) -> None:
        if not ids:
            return
        dim = next((len(vector) for vector in vectors if vector is not None), None)
        shape = {} if dim is None else self._shape(dim)
        with self.database.transaction():  # a refused first batch must not fix the dimension
            collection = self.existing() or self.database.create_collection(
                self.name, **shape | self._text | self._options
            )
            given: Any = self._named(vectors)
            if not self._needs_vectors:
                if dim is not None and not self.has_space():
                    collection.add_space(self._space or DEFAULT_SPACE, dim)
                # Only by the space's name may a row go without a vector.
                given = {self._space_name(collection): vectors} if self.has_space() else None
            stored = {str(row.id): row.id for row in self.get(filter(_INTEGER.fullmatch, ids))}
            collection.upsert([stored.get(id, id) for id in ids], given, metadata)

    def search(self, vector: Any, k: int, **options: Any) -> Sequence[pqdb.Hit]:
        collection = self.existing()
        options |= {name: spellings(options[name]) for name in ("among", "exclude") if name in options}
        if not (whole_number(k, "k", 0) and collection):
            return []
        try:
            return collection.search(self._named(vector), k, **options)
        except pqdb.InvalidInput:
            if "text" in options and not collection.info().text:
                advice = "open the store once with hybrid=True, which makes one"
                raise pqdb.InvalidInput(f"{self.name!r} has no text index", advice=advice) from None
            raise

    def scan(self, where: dict[str, Any] | None, ids: Any = None) -> Iterator[pqdb.Record]:
        """The records that meet the filter; with `ids`, those among them, in their order."""
        collection = self.existing()
        if collection is None or ids is None:
            return collection.scan(where=where) if collection else iter(())
        records = self.get(ids)
        if where is not None and records:
            among = [record.id for record in records]
            matching = set(collection._read(reading.ids_matching, among, inputs.where_filter(where)))
            records = [record for record in records if record.id in matching]
        return iter(records)

    def holds(self, field: str, kinds: bytes) -> bool:
        """Whether some row has a value of one of these kinds in the field. See `values.keys`."""
        collection, needs = self.existing(), [(field, kinds, survey.Among.ALL)]
        return collection is not None and collection._read(
            lambda local: survey.are_met(local.txn, local.view, needs)[0]
        )

    def get(self, ids: Any) -> list[pqdb.Record]:
        """The records of the ids that exist."""
        collection, texts = self.existing(), id_texts(ids)
        found = {str(row.id): row for row in collection.get(spellings(texts)) if row} if collection else {}
        return [found[id] for id in texts if id in found]

    def delete(self, ids: Any, where: dict[str, Any] | None) -> int:
        if ids is None and where is None:
            raise pqdb.InvalidInput("deleting needs ids or a filter; clear() removes everything")
        collection = self.existing()
        if not (collection and len(collection)):
            return 0
        return collection.delete(None if ids is None else spellings(ids), where=where)

    def clear(self) -> None:
        with self.database.transaction():
            if collection := self.existing():
                collection.delete([record.id for record in collection.scan(fields=(), vectors=False)])
