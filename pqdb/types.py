"""The types of the public calls' arguments, for annotating your own code."""

import datetime
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from enum import Enum
from types import EllipsisType
from typing import Any, Literal, Protocol, SupportsFloat, TypedDict

import numpy as np

from pqdb.values.metadata import Id as Id  # int | str, as pqdb returns it


class Array(Protocol):
    """A NumPy array, a torch tensor, or a column or table of pandas, Polars or Arrow."""

    def __array__(self) -> Any: ...


class SparseMatrix(Protocol):
    """A sparse matrix or array of SciPy."""

    def tocsr(self) -> Any: ...


class UUID(Protocol):
    """A `uuid.UUID`, whose module is slow to import."""

    @property
    def urn(self) -> str: ...


Metric = Literal["cosine", "l2", "euclidean", "dot", "ip", "hamming"]
Keep = Literal["float32", "float16", "int8", "uint8"]
Bits = Literal[4, 8]
Strategy = Literal["mean", "best", "spread"]

OneId = Id | UUID | Enum | np.integer  # as pqdb takes it
Ids = OneId | Iterable[OneId]

Vector = Sequence[SupportsFloat] | Array | bytes | int  # a hash may be bytes or an int
Matrix = Iterable[Vector | None] | Array  # None stands for a row without a vector
# A Vector, a Matrix, or for a space with many vectors a row, a Matrix for each row.
_InOneSpace = Iterable[SupportsFloat | Vector | Matrix | None] | Array | bytes | int
Vectors = _InOneSpace | Mapping[str, _InOneSpace | None]  # a dict has a key for each space
_OneQuery = Vector | Sequence[Vector] | str  # several vectors are one matrix, and a str is a question
Query = _OneQuery | Mapping[str, _OneQuery]
Questions = Sequence[str] | Mapping[str, Sequence[str]]
Examples = OneId | Iterable[OneId | Vector] | Array | Mapping[Any, float]  # a dict gives each id a weight

# One dict, or a dict or None for each row. To a type checker, a list of unlike dicts is a list of objects.
Metadata = Mapping[str, Any] | Iterable[Any] | Array
TextFields = str | Sequence[str] | Mapping[str, float]  # a dict gives each field a weight
Edges = Sequence[float | Decimal] | Sequence[datetime.date] | Array  # between ranges, rising
Progress = Callable[[str, int, int], object]  # takes the stage, how much of it is done, and its total

ModelName = str | os.PathLike[str]
Models = Mapping[str, Callable[[list[str]], Any] | ModelName]  # a function gives a vector for each text
Rerank = Callable[[str, list[str]], Iterable[SupportsFloat]]  # takes a question and texts, and scores each

# The keys are your own fields, which a type checker cannot know. Each has a plain value or a Condition.
Filter = Mapping[str, Any]


class Place(TypedDict):
    """A point on the Earth, in degrees."""

    lat: float
    lon: float


class Circle(Place):
    """The places at most so many metres from a point."""

    metres: float


Condition = TypedDict(
    "Condition",
    {
        "$eq": object,
        "$ne": object,
        "$gt": object,
        "$gte": object,
        "$lt": object,
        "$lte": object,
        "$in": Iterable[object],
        "$nin": Iterable[object],
        "$exists": bool,
        "$contains": object,
        "$prefix": str,
        "$match": str,
        "$phrase": str,
        "$elemMatch": Filter,
        "$within": Circle,
        "$not": "Condition",
    },
    total=False,
)


class Boost(TypedDict, total=False):
    """One term of `boost`. It has either `field` or `where`, and `near` goes with `half`."""

    field: str
    log: bool
    near: float | Decimal | datetime.date | Place
    half: float | Decimal | datetime.timedelta
    where: Filter
    weight: float
    times: bool


class Facet(TypedDict, total=False):
    """One entry of `facets`. It needs `field`, and may have either `ranges` or `stats`."""

    field: str
    name: str
    limit: int | None
    ranges: Edges
    stats: bool
    where: Filter | None


class SearchOptions(TypedDict, total=False):
    """The options that all searches share. `Collection.search` explains them. None is as if not given."""

    where: Filter | None
    among: Ids | None
    exclude: Ids | None
    min_score: float | None
    max_distance: float | None
    text: str | None
    text_weight: float | None
    prefix: bool | None
    typos: bool | None
    match: Literal["any", "all"] | None
    weights: Mapping[str, float] | None
    boost: Boost | Sequence[Boost] | None
    fields: Sequence[str] | None
    group_by: str | None
    per_group: int | None
    diversity: float | None
    order_by: str | Sequence[str] | None
    offset: int | None
    pinned: Mapping[Any, int] | None
    total: bool | None
    facets: Sequence[str | Facet] | None
    recall: float | None
    exact: bool | None
    nprobe: int | None
    candidates: int | None


class PageOptions(SearchOptions, total=False):
    """The options of `search` and `recommend`, which can go on from an earlier page."""

    after: str | None


class QuestionOptions(SearchOptions, total=False):
    """The options of `search_many`."""

    rerank: Rerank | None
    rerank_depth: int | None
    context: int | None


class QuestionPageOptions(QuestionOptions, PageOptions, total=False):
    """The options of `search`."""


class Settings(TypedDict, total=False):
    """The options of a collection that `Collection.configure` can change."""

    recall: float | None
    auto_train: bool | None
    text: TextFields | None
    language: str | EllipsisType | None
    expires: str | EllipsisType | None
    metadata: Mapping[str, Any] | None


class CollectionOptions(Settings, total=False):
    """The options of `Database.create_collection`."""

    spaces: Mapping[str, Any] | None  # each is a length or a `pqdb.Space`
    metric: Metric | None
    keep: Keep | None
    compress: float | None
    subspaces: int | None
    bits: Bits | None
    nlist: int | None
