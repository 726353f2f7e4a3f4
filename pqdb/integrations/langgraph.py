"""A LangGraph store on a pqdb collection.

An item is one row, which has the vector of its first text. Each further text adds a row with only its vector
and the fields that a search selects by. A search groups the rows by item, so an item's best text counts.
"""

import asyncio
import datetime
import hashlib
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

try:
    from langgraph.store import base
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [langgraph] extra", name=error.name) from error

import pqdb
from pqdb.aio.runner import Runner
from pqdb.integrations.deepening import best_passing
from pqdb.integrations.langgraph_filters import meets_condition, meets_filter, tags_of
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.arrays import describe, real_number, whole_number

Fields = dict[str, Any]  # the metadata of an item's first row
Vectors = dict[str, np.ndarray]  # by text
_EXPIRES = "expires_at"
_EVERY_ITEM = "*"  # a tag, so that pqdb never warns of a filter on tags that no row has any


def _path(namespace: tuple[str, ...]) -> str:
    """No label holds a period, so a namespace starts with another exactly if its path does."""
    return "".join(f"{label}." for label in namespace)


def _namespace(path: str) -> tuple[str, ...]:
    return tuple(path.split(".")[:-1])


def _item_id(namespace: tuple[str, ...], key: str) -> str:
    """A digest, since keys may be longer than ids. No label holds a NUL."""
    return hashlib.blake2b(f"{_path(namespace)}\0{key}".encode(), digest_size=16).hexdigest()


def _row_ids(item: str, texts: int) -> list[str]:
    return [item, *(f"{item}.{number}" for number in range(1, texts))]


def _unit(vector: list[float]) -> np.ndarray:
    """The score is then a dot product. Unlike pqdb's cosine, that takes a zero vector, and gives it 0."""
    return np.divide(vector, np.linalg.norm(vector) or 1.0)


def _deadline(minutes: float | None) -> float | None:
    return None if minutes is None else time.time() + 60 * minutes


def _as_item(fields: Fields) -> dict[str, Any]:
    """The arguments of `Item` and `SearchItem`."""
    same = {name: fields[name] for name in ("key", "value", "created_at", "updated_at")}
    return same | {"namespace": _namespace(fields["namespace"])}


def _window(op: base.SearchOp | base.ListNamespacesOp) -> slice:
    start = whole_number(op.offset, "offset", 0)
    return slice(start, start + whole_number(op.limit, "limit", 0))


def _opened(database: pqdb.Database, name: str, dims: int | None) -> pqdb.Collection:
    """A new collection has no space until its first vectors come, since `dims` may be unknown till then."""
    if name not in database and not database.readonly:
        with database.transaction():
            if name not in database:
                database.create_collection(name, 1, expires=_EXPIRES).drop_space(DEFAULT_SPACE)
    info = database[name].info()
    if info.expires != _EXPIRES:
        raise pqdb.InvalidInput(f"{name!r} is no LangGraph store", advice="pass another collection_name")
    if None not in (dims, info.dim) and dims != info.dim:
        raise pqdb.InvalidInput(f"the vectors in {name!r} have {info.dim} dimensions, and dims is {dims}")
    return database[name]


class _Put(NamedTuple):
    op: base.PutOp
    texts: list[str]  # to embed


class _Batch(NamedTuple):
    ops: list[base.Op]
    puts: dict[str, _Put]  # the last one for each item
    texts: list[str]  # distinct, as are the queries
    queries: list[str]


class PqdbStore(base.BaseStore):
    """LangGraph's long-term memory in the database at `path`. Every write is durable on return.

    Args:
        path: The database's folder.
        index: LangGraph's settings for semantic search: `embed`, and optionally `dims` and `fields`.
        ttl: LangGraph's settings for expiry: `default_ttl` in minutes, and `refresh_on_read`. An expired item
            is never returned, so there is no sweeper to start.
        collection_name: The collection that holds the items.
        readonly: Whether to refuse writes. Reads then do not prolong an item's life.
        timeout: As for `pqdb.open`.
    """

    supports_ttl = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        index: base.IndexConfig | None = None,
        ttl: base.TTLConfig | None = None,
        collection_name: str = "store",
        readonly: bool = False,
        timeout: float | None = None,
    ) -> None:
        self.index_config, self.ttl_config = index, ttl
        self.embeddings = base.ensure_embeddings(index.get("embed")) if index else None
        self._database = pqdb.open(path, readonly=readonly, timeout=timeout)
        self._runner = Runner.of(self._database._connection)
        try:
            self.collection = _opened(self._database, collection_name, (index or {}).get("dims"))
        except pqdb.Error:
            self._database.close()
            raise

    def close(self) -> None:
        self._database.close()
        self._runner.pools.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def batch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        """The reads see the store as it was before the batch, and the writes commit together."""
        batch, model = self._checked(ops), self.embeddings
        documents = model.embed_documents(batch.texts) if model and batch.texts else []
        results, read = self._read(batch, list(map(model.embed_query, batch.queries)) if model else [])
        if batch.puts or read:
            self._write(batch, documents, read)
        return results

    async def abatch(self, ops: Iterable[base.Op]) -> list[base.Result]:
        batch, model = self._checked(ops), self.embeddings
        documents = await model.aembed_documents(batch.texts) if model and batch.texts else []
        queries = await asyncio.gather(*map(model.aembed_query, batch.queries)) if model else []
        results, read = await self._runner.read(self._read, batch, queries)
        if batch.puts or read:
            await self._runner.write(self._write, batch, documents, read)
        return results

    def _checked(self, given: Iterable[base.Op]) -> _Batch:
        ops, puts = list(given), {}
        for op in ops:
            if not isinstance(op, base.Op):
                raise pqdb.InvalidInput(f"expected one of LangGraph's store operations, got {describe(op)}")
            base.validate_op_namespace(op)
            if isinstance(op, base.PutOp):
                puts[_item_id(op.namespace, op.key)] = _Put(op, self._texts_of(op))
        texts = [text for put in puts.values() for text in put.texts]
        queries = [op.query for op in ops if isinstance(op, base.SearchOp) and op.query and self.embeddings]
        return _Batch(ops, puts, list(dict.fromkeys(texts)), list(dict.fromkeys(queries)))

    def _texts_of(self, op: base.PutOp) -> list[str]:
        if not self.index_config or op.value is None or op.index is False:
            return []
        paths = self.index_config.get("fields") or ["$"] if op.index is None else op.index
        texts = (text for path in paths for text in base.get_text_at_path(dict(op.value), path))
        return list(dict.fromkeys(texts))

    # Reading

    def _read(self, batch: _Batch, queries: list[list[float]]) -> tuple[list[Any], list[str]]:
        """The results, and the items whose lives these reads prolong."""
        vectors = dict(zip(batch.queries, map(_unit, queries), strict=True))
        results: list[Any] = []
        read: list[Fields] = []
        with self._database.snapshot():
            for op in batch.ops:
                if isinstance(op, base.GetOp):
                    found = self._items([_item_id(op.namespace, op.key)])
                    results.append(base.Item(**_as_item(found[0])) if found else None)
                    read += found if op.refresh_ttl else []
                elif isinstance(op, base.SearchOp):
                    scored = self._search(op, vectors.get(op.query or ""))
                    results.append([base.SearchItem(**_as_item(each), score=score) for each, score in scored])
                    read += [each for each, _ in scored if op.refresh_ttl]
                else:
                    results.append(self._namespaces(op) if isinstance(op, base.ListNamespacesOp) else None)
        return results, [each["item"] for each in read if each["ttl"] and not self._database.readonly]

    def _items(self, ids: list[str]) -> list[Fields]:
        return [row.metadata for row in self.collection.get(ids, vectors=False) if row]

    def _search(self, op: base.SearchOp, query: np.ndarray | None) -> list[tuple[Fields, float | None]]:
        """As in InMemoryStore, the items that have no vector follow those with a score."""
        window, filter = _window(op), op.filter or {}
        where: list[Any] = [{"tags": tag} for tag in tags_of(filter)]
        where += [{"namespace": {"$prefix": _path(op.namespace_prefix)}}] if op.namespace_prefix else []
        found: list[tuple[Fields, float | None]] = []
        if query is not None and self._has_space() and window.stop:
            found += self._nearest(query, where, filter, window.stop)
        if wanted := window.stop - len(found):
            where += [{"texts": {"$gte": 0} if query is None else 0}]  # only an item's first row has this
            found += [(each, None) for each in self._oldest(where, filter, wanted)]
        return found[window]

    def _has_space(self) -> bool:
        return self.collection._read(lambda local: DEFAULT_SPACE in local.spaces)

    def _nearest(
        self, query: np.ndarray, where: list[Any], filter: dict[str, Any], count: int
    ) -> list[tuple[Fields, float]]:
        def search(k: int) -> list[tuple[Fields, float]]:
            hits = self.collection.search(
                query, k, where={"$and": where} if where else None, group_by="item", fields=["item"]
            )
            items = self._items([hit.metadata["item"] for hit in hits])
            return [(each, hit.score) for each, hit in zip(items, hits, strict=True)]

        if not filter:
            return search(count)
        return best_passing(search, lambda scored: meets_filter(scored[0]["value"], filter), count)

    def _oldest(self, where: list[Any], filter: dict[str, Any], count: int) -> Iterator[Fields]:
        rows = self.collection.scan(
            where={"$and": where}, order_by="created_at", limit=None if filter else count, vectors=False
        )
        passing = (row.metadata for row in rows if meets_filter(row.metadata["value"], filter))
        return itertools.islice(passing, count)

    def _namespaces(self, op: base.ListNamespacesOp) -> list[tuple[str, ...]]:
        found = {
            namespace[: op.max_depth]
            for namespace in map(_namespace, self.collection.facets("namespace", limit=None))
            if all(meets_condition(namespace, condition) for condition in op.match_conditions or ())
        }
        return sorted(found)[_window(op)]

    # Writing

    def _write(self, batch: _Batch, documents: list[list[float]], read: list[str]) -> None:
        if len(documents) != len(batch.texts):
            raise pqdb.InvalidInput(
                f"the embedding gave {len(documents)} vectors for {len(batch.texts)} texts"
            )
        with self._database.transaction():
            self._prolong(read)
            if documents and not self._has_space():
                dims = (self.index_config or {}).get("dims", len(documents[0]))
                self.collection.add_space(DEFAULT_SPACE, pqdb.Space(dims, metric="dot"))
            if batch.puts:
                self._replace(batch.puts, dict(zip(batch.texts, map(_unit, documents), strict=True)))

    def _prolong(self, items: list[str]) -> None:
        """They are read again, since another writer may have changed them."""
        by_ttl: dict[float | None, list[str]] = defaultdict(list)
        for each in self._items(items):
            by_ttl[each["ttl"]] += _row_ids(each["item"], each["texts"])
        for minutes, ids in by_ttl.items():  # by a filter, which passes over any that expire meanwhile
            self.collection.update_metadata(
                where={"$id": {"$in": ids}}, metadata={_EXPIRES: _deadline(minutes)}
            )

    def _replace(self, puts: dict[str, _Put], vectors: Vectors) -> None:
        old = {each["item"]: each for each in self._items(list(puts))}
        self.collection.delete([id for item, each in old.items() for id in _row_ids(item, each["texts"])])
        ids: list[str] = []
        rows: list[Any] = []
        metadata: list[Fields] = []
        for item, (op, texts) in puts.items():
            if op.value is None:
                continue
            now = datetime.datetime.now(datetime.UTC)
            minutes = None if op.ttl is None else real_number(op.ttl, "ttl", 0)
            shared: Fields = {"item": item, "namespace": _path(op.namespace), _EXPIRES: _deadline(minutes)}
            shared["tags"] = [_EVERY_ITEM, *tags_of(op.value)]
            own = {"key": op.key, "value": op.value, "ttl": minutes, "texts": len(texts), "updated_at": now}
            own["created_at"] = old[item]["created_at"] if item in old else now
            ids += _row_ids(item, len(texts))
            rows += [vectors[text] for text in texts] or [None]
            metadata += [shared | own, *[shared] * (len(texts) - 1)]
        if ids:
            self.collection.insert(ids, {DEFAULT_SPACE: rows} if vectors else {}, metadata)
