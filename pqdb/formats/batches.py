"""What readers give and writers take: rows in batches of bounded size."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pqdb.formats.streams import Source
from pqdb.inputs.options import Space
from pqdb.values.metadata import Id

BATCH_BYTES, BATCH_ROWS = 32 << 20, 65_536
_PAGE_ROWS, _PAGE_VALUES = 1024, 1 << 20


def rows_a_batch(row_bytes: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_BYTES // max(row_bytes, 1)))


@dataclass(frozen=True)
class Layout:
    """What the user said about a file. Whatever is left open is worked out from the file."""

    wants: Literal["rows", "labels", "vectors", "queries"] = "rows"  # labels are ids and metadata
    id_column: str | None = None
    vector_columns: Sequence[str] = ()
    spaces: Mapping[str, str] = field(default_factory=dict)  # the column of lists that holds each
    may_lack_vectors: bool = False
    ignored: Sequence[str] = ()
    first_id: int | None = None
    text_ids: bool = False
    encoding: str = "utf-8"
    skip_lines: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    escapes: bool | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    keep_case: bool = False
    count_vectors: Callable[[], int] | None = None  # those of the second file, which the labels are for


@dataclass
class Batch:
    """Rows as `insert` takes them, and where they came from. A part that the file lacks is None."""

    file: str
    unit: str  # "line", counted from 1, or "row", counted from 0
    numbers: Sequence[int]
    share_read: float
    ids: Any = None
    vectors: Any = None  # a matrix, or by space a list with None for a row that lacks it
    metadata: list[Any] | None = None
    metric: str | None = None  # if the file names one
    described: Mapping[str, Any] = field(default_factory=dict)  # an export's options for its collection
    is_numbered: bool = False  # the ids are row numbers
    vector_batch: "Batch | None" = None  # if the vectors came from a second file

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Batch":
        parts = {name: getattr(self, name) for name in ("numbers", "ids", "vectors", "metadata")}
        return dataclasses.replace(
            self, **{name: part[rows] for name, part in parts.items() if part is not None}
        )

    def dims(self) -> dict[str | None, int]:
        """By the first vector of each space. A plain matrix has the name None."""
        spaces = self.vectors if isinstance(self.vectors, dict) else {None: self.vectors}
        firsts = {
            name: next((each for each in rows if each is not None), None)
            for name, rows in spaces.items()
            if rows is not None
        }
        return {name: len(first) for name, first in firsts.items() if first is not None}

    def place(self, row: int, of_vector: bool = False) -> str:
        if of_vector and self.vector_batch is not None:
            return self.vector_batch.place(row)
        return f"{self.file}, {self.unit} {self.numbers[row]}"


class Line(NamedTuple):
    """One row of a text file."""

    number: int
    characters: int
    id: Any
    vector: np.ndarray | None
    metadata: dict[str, Any] | None
    spaces: Mapping[str, np.ndarray] | None = None  # in place of `vector`


def gathered(
    source: Source, lines: Iterable[Line], unit: str = "line", described: Mapping[str, Any] | None = None
) -> Iterator[Batch]:
    names = dict.fromkeys((described or {}).get("spaces", ()))
    held: list[Line] = []
    size, first = 0, None

    def batch() -> Batch:
        numbers, _, ids, vectors, metadata, spaces = map(list, zip(*held, strict=True))
        held.clear()
        named = None if spaces[0] is None else {name: [own.get(name) for own in spaces] for name in names}
        return Batch(
            source.name,
            unit,
            numbers,
            source.share_read(),
            None if ids[0] is None else ids,
            named if vectors[0] is None else np.stack(vectors),
            metadata,
            described=described or {},
        )

    for line in lines:
        first = first or line
        if line.vector is not None and first.vector is not None and len(line.vector) != len(first.vector):
            cause = f"expected {len(first.vector)} values as on {unit} {first.number}, got {len(line.vector)}"
            raise source.error(line.number, cause, unit)
        held.append(line)
        size += 2 * line.characters + (0 if line.vector is None else line.vector.nbytes)
        for name, vector in (line.spaces or {}).items():
            names[name], size = None, size + vector.nbytes
        if size >= BATCH_BYTES or len(held) >= BATCH_ROWS:
            size = 0
            yield batch()
    if held:
        yield batch()


Record = tuple[Id, Any, dict[str, Any]]  # with a vector or, if the selection has spaces, a dict of them


@dataclass(frozen=True)
class Selection:
    """The rows to export. Every `scan()` must give the same `count` records."""

    scan: Callable[[], Iterator[Record]]
    count: int
    dim: int  # of all spaces together
    metric: str | None
    with_vectors: bool  # in one column of their own
    progress: Callable[[str, int, int], None]
    described: Mapping[str, Any]  # options for `create_collection`, with "spaces" if those are named

    @property
    def spaces(self) -> Mapping[str, Space]:
        return self.described.get("spaces", {})

    def pages(self, stage: str = "exporting") -> Iterator[list[Record]]:
        records, done = self.scan(), 0
        while page := list(itertools.islice(records, min(_PAGE_ROWS, _PAGE_VALUES // max(self.dim, 1) or 1))):
            yield page
            done += len(page)
            self.progress(stage, done, self.count)

    def records(self, stage: str = "exporting") -> Iterator[Record]:
        return itertools.chain.from_iterable(self.pages(stage))


def ids_of(records: Sequence[Record]) -> list[Id]:
    return [id for id, _, _ in records]


def matrix(records: Sequence[Record]) -> np.ndarray:
    return np.array([vector for _, vector, _ in records], "<f4")
