"""What a search needs of the rows that it runs on: one collection, or all the shards of one."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from pqdb.errors import InvalidInput, UnknownFieldWarning
from pqdb.indexes.text.corpus import Statistics
from pqdb.query.found import Found
from pqdb.query.request import Request
from pqdb.rows.head import Shape
from pqdb.values.filters import Filter, named_fields
from pqdb.values.metadata import Id


class Source(Protocol):
    name: str
    is_sharded: bool

    @property
    def spaces(self) -> Mapping[str, Shape]: ...

    def rank(self, request: Request) -> Found:
        """Each query's best k rows by the whole score, regardless of groups and diversity."""

    def statistics(self, texts: Sequence[str]) -> list[Statistics]:
        """What BM25 knows of all the rows, for each text."""

    def vectors(self, space: str, ids: Sequence[Id]) -> dict[Id, np.ndarray | None]:
        """For those of the ids that exist; None where the row lacks the space."""

    def unknown_fields(self, fields: Sequence[str]) -> dict[str, str]:
        """A message for each field that no row is known to have had."""

    def is_empty(self) -> bool: ...


def require_vectors(source: Source, space: str, call: str) -> None:
    if source.spaces[space].keep == "codes":
        raise InvalidInput(
            f"the vectors of {source.name!r} were dropped",
            advice=f"{call} needs the vectors, which drop_vectors() removed",
        )


def warn_of_unknown(source: Source, where: Filter | None, *more: str | None) -> None:
    """The warning points at the caller's line outside pqdb."""
    fields = ([] if where is None else named_fields(where)) + [each for each in more if each is not None]
    if fields and (problems := source.unknown_fields(fields)) and not source.is_empty():
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals["__name__"].startswith("pqdb."):
            frame, level = frame.f_back, level + 1
        warnings.warn(next(iter(problems.values())), UnknownFieldWarning, stacklevel=level)
