"""What readers give and writers take: rows in batches of bounded size."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pqdb.formats import dates, fields
from pqdb.formats.streams import Source
from pqdb.formats.vectors import is_matrix
from pqdb.inputs.options import Space, main_space
from pqdb.rows.record_pages import RecordPage
from pqdb.values.metadata import Id

BATCH_BYTES, BATCH_ROWS = 32 << 20, 65_536  # of an import
_PAGE_ROWS, _PAGE_VALUES = 1024, 1 << 20  # of an export
_BYTES_PER_CHARACTER = 2  # of text once it is parsed, roughly

Progress = Callable[[str, int, int], None]  # the stage, how much is done, and the total


def rows_per_batch(row_bytes: int) -> int:
    return max(1, min(BATCH_ROWS, BATCH_BYTES // max(row_bytes, 1)))


@dataclass(frozen=True)
class Layout:
    """What is known of a file before it is read. Whatever is left open is worked out from the file.

    Most fields are the options of `pqdb import` with the same names.
    """

    wants: Literal["rows", "labels", "vectors", "queries"] = "rows"  # labels are ids and metadata
    id_column: str | None = None
    vector_columns: Sequence[str] = ()
    spaces: Mapping[str, str] = field(default_factory=dict)  # the column of lists that holds each
    space: str | None = None  # where the file's plain vectors go
    existing_spaces: Mapping[str, bool] = field(default_factory=dict)  # whether each one holds matrices
    may_lack_vectors: bool = False
    text_fields: Sequence[str] = ()  # what the text index reads, or is asked to
    indexed_fields: Sequence[str] = ()  # those of them whose spelling an existing collection has fixed
    ignored: Sequence[str] = ()
    first_id: int | None = None
    text_ids: bool = False
    encoding: str = "utf-8"
    sheet: str | None = None
    skip_lines: int = 0
    delimiter: str | None = None
    decimal: str | None = None
    date_order: dates.Order | None = None
    header: bool | None = None
    escapes: bool | None = None
    types: Mapping[str, str] = field(default_factory=dict)
    keep_case: bool = False
    count_vectors: Callable[[], int] | None = None  # those of the second file, which the labels are for

    @property
    def wants_metadata(self) -> bool:
        return self.wants in ("rows", "labels")

    def takes_matrices(self, space: str | None, described: Mapping[str, Space], first: Any = None) -> bool:
        """Whether the cells for a space, or with None for the plain vectors, are matrices.

        The collection decides, or else the file's description, or else the `first` cell. There a matrix of
        one vector is that vector, as many models give theirs.
        """
        known = {name: own.multi for name, own in described.items()} | dict(self.existing_spaces)
        name = space or self.space or main_space(known)
        if name in known:
            return known[name]
        return self.wants != "queries" and is_matrix(first) and len(first) > 1


@dataclass
class Batch:
    """Rows as `insert` takes them, and where they came from. A part that the file lacks is None."""

    file: str
    unit: str  # what messages call a row of the file: "line" or "row"
    numbers: Sequence[int]  # of the rows in the file
    share_read: float
    ids: Any = None
    vectors: Any = None  # see `stacked`; or by space, a list with None for a row that lacks it
    metadata: list[Any] | None = None
    metric: str | None = None  # if the file names one
    options: Mapping[str, Any] = field(default_factory=dict)  # for `create_collection`, from an export
    is_numbered: bool = False  # the ids are row numbers
    vector_batch: "Batch | None" = None  # if the vectors came from a second file

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "Batch":
        parts = {name: getattr(self, name) for name in ("numbers", "ids", "vectors", "metadata")}
        sliced = {name: part[rows] for name, part in parts.items() if part is not None}
        return dataclasses.replace(self, **sliced)

    def first_vectors(self) -> dict[str | None, np.ndarray]:
        """The first vector or matrix of each space. Plain vectors have the name None."""
        if self.vectors is None:
            return {}
        spaces = self.vectors if isinstance(self.vectors, dict) else {None: self.vectors}
        firsts = {
            name: next((each for each in own if each is not None), None) for name, own in spaces.items()
        }
        return {name: first for name, first in firsts.items() if first is not None}

    def place(self, row: int, of_vector: bool = False) -> str:
        """Where a row of the batch, or its vector, stands in the user's files."""
        if of_vector and self.vector_batch is not None:
            return self.vector_batch.place(row)
        return f"{self.file}, {self.unit} {self.numbers[row]}"


def stacked(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Vectors as a matrix, and matrices as an array of objects."""
    return np.stack(rows) if rows[0].ndim == 1 else np.fromiter(rows, object, len(rows))


class ParsedRow(NamedTuple):
    """One row of a file that is read row by row."""

    number: int
    characters: int
    id: Any
    vector: np.ndarray | None
    metadata: dict[str, Any] | None
    spaces: Mapping[str, np.ndarray] | None = None  # in place of `vector`


def in_batches(
    source: Source, rows: Iterable[ParsedRow], unit: str = "line", options: Mapping[str, Any] | None = None
) -> Iterator[Batch]:
    options = options or {}
    space_names = dict.fromkeys(options.get("spaces", ()))  # all that were seen so far, in order

    def batch_of(held: list[ParsedRow]) -> Batch:
        numbers, _, ids, vectors, metadata, spaces = map(list, zip(*held, strict=True))
        held.clear()  # so that only the batch keeps the rows
        batch = Batch(source.name, unit, numbers, source.share_read(), metadata=metadata, options=options)
        if ids[0] is not None:
            batch.ids = ids
        if vectors[0] is not None:
            batch.vectors = stacked(vectors)
        elif spaces[0] is not None:
            batch.vectors = {name: [own.get(name) for own in spaces] for name in space_names}
        return batch

    held: list[ParsedRow] = []
    size, first = 0, None
    for row in rows:
        first = first or row
        if row.vector is not None and first.vector is not None:
            expected, got = first.vector.shape[-1], row.vector.shape[-1]
            if got != expected:
                cause = f"expected {expected} values as on {unit} {first.number}, got {got}"
                raise source.error(row.number, cause, unit)
        held.append(row)
        size += _BYTES_PER_CHARACTER * row.characters
        if row.vector is not None:
            size += row.vector.nbytes
        for name, vector in (row.spaces or {}).items():
            space_names.setdefault(name)
            size += vector.nbytes
        if size >= BATCH_BYTES or len(held) >= BATCH_ROWS:
            size = 0
            yield batch_of(held)
    if held:
        yield batch_of(held)


Record = tuple[Id, Any, dict[str, Any]]  # with a vector or, if the selection has spaces, a dict of them


class PageVectors(NamedTuple):
    """One space of a page's rows."""

    lengths: np.ndarray  # how many vectors each row has
    values: np.ndarray  # all of those, as a matrix


@dataclass(frozen=True)
class Page:
    """Stored rows in a few arrays, for the writers that need no Python object for a row."""

    records: RecordPage
    vectors: Mapping[str, PageVectors]
    collection_rows: int

    def __len__(self) -> int:
        return len(self.records.id_numbers)

    def fields(self, names: Sequence[str]) -> fields.Fields:
        return fields.of_page(self.records.metadata, names, self.collection_rows)


@dataclass(frozen=True)
class Selection:
    """The rows to export. Every `scan()` and `read_pages` must give the same `count` rows."""

    scan: Callable[[], Iterator[Record]]
    read_pages: Callable[[Sequence[str]], Iterator[Page]]  # with the vectors of these spaces
    count: int
    dim: int  # the values of an average row, in all spaces together
    plain_space: tuple[str, Space] | None  # the only one, and its name, unless each goes by its name
    with_vectors: bool  # those of the plain space, in one column of their own
    progress: Progress
    options: Mapping[str, Any]  # for `create_collection`, with "spaces" if those are named

    @property
    def spaces(self) -> Mapping[str, Space]:
        return self.options.get("spaces", {})

    @property
    def metric(self) -> str | None:
        return self.plain_space[1].metric if self.plain_space else None

    def packed_pages(self, with_vectors: bool = True) -> Iterator[Page]:
        names = [self.plain_space[0]] if self.plain_space and self.with_vectors else list(self.spaces)
        done = 0
        for page in self.read_pages(names if with_vectors else ()):
            yield page
            done += len(page)
            self.progress("exporting" if with_vectors else "listing fields", done, self.count)

    def pages(self, stage: str = "exporting") -> Iterator[list[Record]]:
        page_rows = max(1, min(_PAGE_ROWS, _PAGE_VALUES // max(self.dim, 1)))
        records, done = self.scan(), 0
        while page := list(itertools.islice(records, page_rows)):
            yield page
            done += len(page)
            self.progress(stage, done, self.count)

    def records(self, stage: str = "exporting") -> Iterator[Record]:
        return itertools.chain.from_iterable(self.pages(stage))


def ids_of(records: Sequence[Record]) -> list[Id]:
    return [id for id, _, _ in records]


def matrix(records: Sequence[Record]) -> np.ndarray:
    return np.array([vector for _, vector, _ in records], "<f4")
