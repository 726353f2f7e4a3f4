"""What readers give and writers take: rows in batches of bounded size."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pqdb.formats.streams import Source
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
    vectors: Any = None
    metadata: list[Any] | None = None
    metric: str | None = None  # if the file names one
    is_numbered: bool = False  # the ids are row numbers
    vector_batch: "Batch | None" = None  # if the vectors came from a second file

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Batch":
        parts = {name: getattr(self, name) for name in ("numbers", "ids", "vectors", "metadata")}
        return dataclasses.replace(
            self, **{name: part[rows] for name, part in parts.items() if part is not None}
        )

    @property
    def dim(self) -> int:
        return self.vectors.shape[1]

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


def gathered(source: Source, lines: Iterable[Line], unit: str = "line") -> Iterator[Batch]:
    held: list[Line] = []
    size, first = 0, None

    def batch() -> Batch:
        numbers, _, ids, vectors, metadata = map(list, zip(*held, strict=True))
        held.clear()
        return Batch(
            source.name,
            unit,
            numbers,
            source.share_read(),
            None if ids[0] is None else ids,
            None if vectors[0] is None else np.stack(vectors),
            metadata,
        )

    for line in lines:
        first = first or line
        if line.vector is not None and first.vector is not None and len(line.vector) != len(first.vector):
            cause = f"expected {len(first.vector)} values as on {unit} {first.number}, got {len(line.vector)}"
            raise source.error(line.number, cause, unit)
        held.append(line)
        size += 2 * line.characters + (0 if line.vector is None else line.vector.nbytes)
        if size >= BATCH_BYTES or len(held) >= BATCH_ROWS:
            size = 0
            yield batch()
    if held:
        yield batch()


Record = tuple[Id, np.ndarray, dict[str, Any]]


@dataclass(frozen=True)
class Selection:
    """The rows to export. Every `scan()` must give the same `count` records."""

    scan: Callable[[], Iterator[Record]]
    count: int
    dim: int
    metric: str
    with_vectors: bool
    progress: Callable[[str, int, int], None]

    def pages(self, stage: str = "exporting") -> Iterator[list[Record]]:
        records, done = self.scan(), 0
        while page := list(itertools.islice(records, min(_PAGE_ROWS, _PAGE_VALUES // self.dim))):
            yield page
            done += len(page)
            self.progress(stage, done, self.count)

    def records(self, stage: str = "exporting") -> Iterator[Record]:
        return itertools.chain.from_iterable(self.pages(stage))


def ids_of(records: Sequence[Record]) -> list[Id]:
    return [id for id, _, _ in records]


def matrix(records: Sequence[Record]) -> np.ndarray:
    return np.array([vector for _, vector, _ in records], "<f4")
