"""What readers give and writers take: rows in batches of bounded size."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

import pqdb
from pqdb.cli.files.streams import Source
from pqdb.cli.output import Progress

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
    types: Mapping[str, str] = field(default_factory=dict)
    keep_case: bool = False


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


def gathered(source: Source, lines: Iterable[Line]) -> Iterator[Batch]:
    held: list[Line] = []
    size, first = 0, None

    def batch() -> Batch:
        numbers, _, ids, vectors, metadata = map(list, zip(*held, strict=True))
        held.clear()
        return Batch(
            source.name,
            "line",
            numbers,
            source.share_read(),
            None if ids[0] is None else ids,
            None if vectors[0] is None else np.stack(vectors),
            metadata,
        )

    for line in lines:
        first = first or line
        if line.vector is not None and first.vector is not None and len(line.vector) != len(first.vector):
            cause = f"expected {len(first.vector)} values as on line {first.number}, got {len(line.vector)}"
            raise source.error(line.number, cause)
        held.append(line)
        size += 2 * line.characters + (0 if line.vector is None else line.vector.nbytes)
        if size >= BATCH_BYTES or len(held) >= BATCH_ROWS:
            size = 0
            yield batch()
    if held:
        yield batch()


class Selection:
    """The rows to export. Inside a snapshot, every pass over them gives the same records."""

    def __init__(self, rows: pqdb.Collection, where: Any, with_vectors: bool, progress: Progress) -> None:
        self._rows, self._where, self._progress = rows, where, progress
        self.info, self.count, self.with_vectors = rows.info(), rows.count(where), with_vectors

    def pages(self, stage: str = "exporting") -> Iterator[list[pqdb.Record]]:
        records, done = self._rows.scan(where=self._where), 0
        while page := list(itertools.islice(records, min(_PAGE_ROWS, _PAGE_VALUES // self.info.dim))):
            yield page
            done += len(page)
            self._progress(stage, done, self.count)

    def records(self, stage: str = "exporting") -> Iterator[pqdb.Record]:
        return itertools.chain.from_iterable(self.pages(stage))


def matrix(records: Sequence[pqdb.Record]) -> np.ndarray:
    return np.array([record.vector for record in records], "<f4")
