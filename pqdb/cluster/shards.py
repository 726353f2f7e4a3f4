"""All shards as one source of rows: ask each, and merge the answers."""

import functools
from collections.abc import Callable, Sequence
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from pqdb.cluster import worker
from pqdb.cluster.dispatch import Dispatcher
from pqdb.cluster.layout import Layout, ids_by_shard
from pqdb.indexes.text.corpus import Statistics
from pqdb.query.found import Found
from pqdb.query.page import ordered
from pqdb.query.request import Request
from pqdb.query.source import Answer
from pqdb.rows.head import Shape
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id


class Shards:
    is_sharded = True
    read_ahead = None

    def __init__(self, dispatcher: Dispatcher, path: str, layout: Layout) -> None:
        self.name, self._dispatcher, self.all = path, dispatcher, layout.shards(path)
        self.spaces: dict[str, Shape] = {}
        self.language: str | None = None
        self.confirmed: set[Any] = set()

    def everywhere(self, work: Callable[..., Any], payload_bytes: int = 0) -> list[Any]:
        return self._dispatcher.each(dict.fromkeys(self.all, work), payload_bytes)

    def on_first(self, work: Callable[..., Any]) -> Any:
        """For what all shards have alike."""
        return self._dispatcher.each({self.all[0]: work})[0]

    def read_spaces(self) -> None:
        self.spaces = self.on_first(worker.shapes)
        self.language = self.on_first(functools.partial(worker.ask, attrgetter("language")))

    def by_id(self, ids: Sequence[Id], work_for: Callable[[list[Id]], Any]) -> list[Any]:
        """The work that `work_for` makes of each shard's ids, on the shards that have any."""
        parts = zip(self.all, ids_by_shard(ids, len(self.all)), strict=True)
        return self._dispatcher.each({shard: work_for(own) for shard, own in parts if own}, 16 * len(ids))

    def rank(self, request: Request) -> Found:
        listed = sum(map(len, [request.among or (), request.exclude, *(request.exclude_each or ())]))
        size = 16 * listed + sum(rows.nbytes for rows in request.vectors.values())
        request = request.but(parts=request.parts * len(self.all))
        work = functools.partial(worker.rank, request=request, spaces=self.spaces)
        parts = self.everywhere(work, size)
        found = Found.merge(parts, request.k)
        if request.order:
            found[:] = [ordered.merge(hits, request.order, request.k) for hits in zip(*parts, strict=True)]
        return found

    def statistics(self, request: Request) -> list[Statistics]:
        texts = Request(texts=request.texts, prefix=request.prefix, typos=request.typos)
        parts = self.everywhere(functools.partial(worker.ask, methodcaller("statistics", texts)))
        return list(map(Statistics.total, zip(*parts, strict=True)))

    def vectors(self, space: str, ids: Sequence[Id]) -> dict[Id, np.ndarray | None]:
        parts = self.by_id(
            ids, lambda own: functools.partial(worker.ask, methodcaller("vectors", space, own))
        )
        return {id: vector for part in parts for id, vector in part.items()}

    def ask(self, question: Callable[[Transaction, View], Answer]) -> list[Answer]:
        return self.everywhere(functools.partial(worker.ask_view, question))
