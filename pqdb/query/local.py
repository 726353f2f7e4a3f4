"""One collection under one transaction, as a `Source`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.indexes.text.corpus import Statistics
from pqdb.indexes.text.view import language_of
from pqdb.query import plan
from pqdb.query.filtering import text_queries
from pqdb.query.found import Found
from pqdb.query.page import ordered
from pqdb.query.request import Request
from pqdb.query.source import Answer, require_vectors
from pqdb.rows.cache import Cache
from pqdb.rows.head import Shape
from pqdb.rows.view import SpaceView, View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_MOST_READ_AHEAD = 8  # searches that are being paged through


def _as_bytes(row: np.ndarray) -> np.ndarray:
    return row.astype(np.uint8)


class Local:
    is_sharded = False

    def __init__(self, txn: Transaction, view: View, name: str) -> None:
        self.txn, self.view, self.name = txn, view, name

    @property
    def spaces(self) -> Mapping[str, Shape]:
        return self.view.head.spaces

    @property
    def language(self) -> str | None:
        return language_of(self.view.head)

    def space(self, name: str) -> SpaceView:
        return SpaceView(self.view, self.view.head.spaces[name])

    def check(self, request: Request) -> None:
        if request.exact or request.recall is not None:
            for space in request.vectors:
                require_vectors(self, space, "exact=True" if request.exact else "recall=")

    def rank(self, request: Request) -> Found:
        self.check(request)
        return (ordered if request.order else plan).rank(self.txn, self.view, request)

    def statistics(self, request: Request) -> list[Statistics]:
        each_text = (request.but(texts=[text]) for text in request.texts or ())
        return [text_queries(self.txn, self.view, each)[0].statistics() for each in each_text]

    def vectors_at(self, space: str, slots: np.ndarray) -> list[np.ndarray | None]:
        """Each live slot's vector, or None. They are copies, as views would keep all the others in memory."""
        own = self.space(space)
        copy: Any = _as_bytes if own.blocks.bit_count else np.ndarray.copy
        if own.is_whole:
            return list(map(copy, own.read(self.txn, slots)))
        has = own.has(self.txn, slots)
        found = map(copy, own.read(self.txn, slots[has]))
        return [next(found) if each else None for each in has.tolist()]

    def vectors(self, space: str, ids: Sequence[Id]) -> dict[Id, np.ndarray | None]:
        slots = self.view.find(self.txn, ids)
        known = (ids[row] for row in np.flatnonzero(slots >= 0).tolist())
        return dict(zip(known, self.vectors_at(space, slots[slots >= 0]), strict=True))

    def ask(self, question: Callable[[Transaction, View], Answer]) -> list[Answer]:
        return [question(self.txn, self.view)]

    @property
    def read_ahead(self) -> Cache[Any, Any]:
        return self.view.remember("read ahead", lambda: Cache(_MOST_READ_AHEAD))

    @property
    def confirmed(self) -> set[Any]:
        return self.view.remember("confirmed", set)
