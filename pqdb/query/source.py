"""What a search needs of the rows that it runs on: one collection, or all the shards of one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.text.corpus import Statistics
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.rows.cache import Cache
from pqdb.rows.head import Shape
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.forms import FORMS
from pqdb.values.metadata import Id

Answer = TypeVar("Answer")
Rank = Callable[[Request], Found]


class Source(Protocol):
    name: str
    is_sharded: bool

    @property
    def spaces(self) -> Mapping[str, Shape]: ...

    @property
    def language(self) -> str | None:
        """That of the text index."""

    def rank(self, request: Request) -> Found:
        """Each query's best k rows by the whole score, or its first k in an order. No collector applies."""

    def statistics(self, request: Request) -> list[Statistics]:
        """What BM25 knows of all the rows, for each of the request's texts."""

    def vectors(self, space: str, ids: Sequence[Id]) -> dict[Id, np.ndarray | None]:
        """For those of the ids that exist; None where the row lacks the space."""

    def ask(self, question: Callable[[Transaction, View], Answer]) -> list[Answer]:
        """The answer of the collection, or of each shard. The question must be picklable."""

    @property
    def read_ahead(self) -> Cache[Any, Any] | None:
        """Where hits for later pages may wait until the rows change; None if a change cannot be told."""

    @property
    def confirmed(self) -> set[Any]:
        """Where `slips.warn` notes what it has found the rows to have, so that it need not ask again."""


def require_one_vector(source: Source, space: str, call: str) -> None:
    if source.spaces[space].multi:
        raise InvalidInput(f"{call} does not apply to {space!r}, which has many vectors a row")


def require_vectors(source: Source, space: str, call: str) -> None:
    if FORMS[source.spaces[space].keep].is_dropped:
        raise InvalidInput(
            f"the vectors of {source.name!r} were dropped",
            advice=f"{call} needs the vectors, which drop_vectors() removed",
        )
