"""From pages of stored rows to Arrow's record batches.

A column has one type and a field may have any, so the rows are surveyed first. The fields that get no column
of their own go into one more, `metadata`, as a JSON object.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pqdb.errors import Busy
from pqdb.formats import description, fields, kinds
from pqdb.formats.batches import Page, PageVectors, Selection
from pqdb.formats.columns import ID_NAMES, PANDAS_INDEX, VECTOR_NAMES, normalized
from pqdb.formats.streams import pyarrow
from pqdb.formats.values import id_text, to_json
from pqdb.inputs.options import Space
from pqdb.rows.record_pages import RecordPage

MOST_FIELD_COLUMNS = 1000
OTHER_FIELDS = "metadata"  # the column's name


def _exact_types() -> list[tuple[set[int], Any]]:
    """Each type, with the kinds of value that it gives back unchanged."""
    pa = pyarrow()
    return [
        ({kinds.TEXT}, pa.string()),
        ({kinds.BOOL}, pa.bool_()),
        ({kinds.INT, kinds.WIDE_INT}, pa.int64()),
        ({kinds.FLOAT}, pa.float64()),
        ({kinds.BYTES}, pa.binary()),
        ({kinds.DATE}, pa.date32()),
        ({kinds.DATETIME}, pa.timestamp("us")),
        ({kinds.EMPTY_LIST, kinds.TEXT_LIST}, pa.list_(pa.string())),
    ]


def _equal_types() -> list[tuple[set[int], Any]]:
    """More types, which give back an equal value: a float for an int, or the same moment in UTC."""
    pa = pyarrow()
    return [
        ({kinds.INT, kinds.FLOAT}, pa.float64()),
        ({kinds.ZONED_DATETIME}, pa.timestamp("us", "UTC")),
        ({kinds.EMPTY_LIST, kinds.INT_LIST}, pa.list_(pa.int64())),
        ({kinds.EMPTY_LIST, kinds.INT_LIST, kinds.FLOAT_LIST}, pa.list_(pa.float64())),
    ]


def _id_types(records: RecordPage) -> set[type]:
    texts = np.count_nonzero(np.diff(records.id_texts.offsets))
    return {kind for kind, count in ((str, texts), (int, len(records.id_numbers) - texts)) if count}


class _Survey:
    """The types of some pages' ids, and the kinds of value in each of their first fields."""

    def __init__(self, pages: Iterable[Page], names: Sequence[str] | None) -> None:
        """`names` are the only fields to look at, or None for all."""
        self.id_types: set[type] = set()
        self.kinds: dict[str, set[int]] = {name: set() for name in names or ()}
        self.has_more_fields = False
        for page in pages:
            self.id_types |= _id_types(page.records)
            split = page.fields(list(self.kinds))
            if names is None and not self.has_more_fields and (rows := split.rows_with_others()):
                self._add_names(name for row in rows for name in split.rows[row])
                split = page.fields(list(self.kinds))
            for name, seen in self.kinds.items():
                seen |= split.kinds_of(name)

    def _add_names(self, names: Iterable[str]) -> None:
        new = [name for name in dict.fromkeys(names) if name not in self.kinds]
        room = MOST_FIELD_COLUMNS - len(self.kinds)
        self.kinds |= {name: set() for name in new[:room]}
        self.has_more_fields = len(new) > room


def _vector_array(vectors: PageVectors, type: Any) -> Any:
    pa, (lengths, values) = pyarrow(), vectors
    is_valid, width = lengths > 0, values.shape[1]
    if pa.types.is_fixed_size_list(type):
        if not is_valid.all():  # a null takes up a vector's room too
            values = np.zeros((len(lengths), width), values.dtype)
            values[is_valid] = vectors.values
            return pa.FixedSizeListArray.from_arrays(values.ravel(), type=type, mask=pa.array(~is_valid))
        return pa.FixedSizeListArray.from_arrays(values.ravel(), type=type)
    if pa.types.is_fixed_size_list(type.value_type):  # a matrix a row
        items = pa.FixedSizeListArray.from_arrays(values.ravel(), type=type.value_type)
        return fields.from_items(items, lengths, type, is_valid)
    return fields.from_items(pa.array(values.ravel()), lengths * width, type, is_valid)


class Writer(ABC):
    """Gives a selection as record batches. A subclass says which columns those have."""

    def __init__(
        self, selection: Selection, pages: Iterable[Page], names: Sequence[str] | None = None
    ) -> None:
        """It surveys the `pages`, which need no vectors. `names` are the fields to give, or None for all."""
        self._survey = survey = _Survey(pages, names)
        self._takes_all_fields = names is None
        types = {name: self._field_type(name, seen) for name, seen in survey.kinds.items()}
        self.field_columns = {name: type for name, type in types.items() if type is not None}
        self._has_other_fields = survey.has_more_fields or len(self.field_columns) < len(types)
        # By its column: each space's name and options.
        self._spaces = {description.space_column(name): (name, own) for name, own in selection.spaces.items()}
        if selection.plain_space and selection.with_vectors:
            self._spaces["vector"] = selection.plain_space
        vectors = {column: self._vector_type(column, space) for column, (_, space) in self._spaces.items()}
        about: dict[str, Any] = {"metric": selection.metric, "mixed_ids": len(survey.id_types) > 1}
        if selection.options:
            about["collection"] = to_json(description.as_json(selection.options))
        self.schema = pyarrow().schema(self._columns(vectors), {description.KEY: json.dumps(about)})

    @abstractmethod
    def _field_type(self, name: str, seen: set[int]) -> Any:
        """None if the field gets no column."""

    @abstractmethod
    def _columns(self, vectors: Mapping[str, Any]) -> dict[str, Any]:
        """Each one's type, in order, given those of the vectors."""

    def _vector_type(self, column: str, space: Space) -> Any:
        pa = pyarrow()
        item = pa.uint8() if space.metric == "hamming" else pa.float32()
        vector = pa.list_(item, description.values_a_row(space))
        return pa.list_(vector) if space.multi else vector

    def _ids(self, records: RecordPage, type: Any) -> Any:
        pa = pyarrow()
        if len(self._survey.id_types) > 1:
            as_text: Callable[[Any], str] = to_json if type == pa.json_() else id_text
            return pa.array(list(map(as_text, records.ids())), type)
        if type == pa.int64():
            return pa.array(records.id_numbers)
        return fields.from_byte_strings(records.id_texts, type, np.ones(len(records.id_numbers), bool))

    def _other_fields(self, row: dict[str, Any]) -> str | None:
        others = {
            name: value
            for name, value in row.items()
            if name not in self.field_columns and (self._takes_all_fields or name in self._survey.kinds)
        }
        return to_json(others) if others else None

    def _column(self, name: str, type: Any, page: Page, split: fields.Fields) -> Any:
        pa = pyarrow()
        if name == "id":
            return self._ids(page.records, type)
        if name in self._spaces:
            return _vector_array(page.vectors[self._spaces[name][0]], type)
        if name == OTHER_FIELDS:
            if not self._has_other_fields:
                return pa.nulls(len(page), type)
            return pa.array(list(map(self._other_fields, split.rows)), type)
        if type == pa.json_():
            return pa.array([to_json(row[name]) if name in row else None for row in split.rows], type)
        return split.array(name, type)

    def _fits_survey(self, page: Page, split: fields.Fields) -> bool:
        survey = self._survey
        if self._takes_all_fields and not survey.has_more_fields and split.rows_with_others():
            return False
        has_known_kinds = all(split.kinds_of(name) <= seen for name, seen in survey.kinds.items())
        return has_known_kinds and _id_types(page.records) <= survey.id_types

    def record_batches(self, pages: Iterable[Page]) -> Iterator[Any]:
        columns = list(zip(self.schema.names, self.schema.types, strict=True))
        for page in pages:
            split = page.fields(list(self._survey.kinds))
            if not self._fits_survey(page, split):  # shards and open transactions have no snapshot
                raise Busy("a write added a field or a type while the table was being read; read it again")
            arrays = [self._column(name, type, page, split) for name, type in columns]
            yield pyarrow().record_batch(arrays, schema=self.schema)


class FileWriter(Writer):
    """For Parquet files, which give back the very rows that were stored."""

    def _field_type(self, name: str, seen: set[int]) -> Any:
        is_reserved = normalized(name) in (*ID_NAMES, *VECTOR_NAMES, OTHER_FIELDS, "")
        if is_reserved or "." in name or not name.isprintable():
            return None
        return next((type for held, type in _exact_types() if seen <= held), None)

    def _vector_type(self, column: str, space: Space) -> Any:
        """Parquet has no null lists of a fixed size."""
        type = super()._vector_type(column, space)
        return type if column == "vector" else pyarrow().list_(type.value_type)

    def _columns(self, vectors: Mapping[str, Any]) -> dict[str, Any]:
        pa = pyarrow()
        columns = {"id": pa.string() if str in self._survey.id_types else pa.int64(), **self.field_columns}
        # Even without any field, so that an import that upserts replaces the stored metadata.
        if self._has_other_fields or not self.field_columns:
            columns[OTHER_FIELDS] = pa.string()
        return {**columns, **vectors}


class TableWriter(Writer):
    """For tables in memory, which have a column for each field. JSON holds what no other type can."""

    def _field_type(self, name: str, seen: set[int]) -> Any:
        is_reserved = normalized(name) in ("id", *VECTOR_NAMES, OTHER_FIELDS, PANDAS_INDEX, "")
        if is_reserved or name.startswith(description.SPACE_PREFIX) or not name.isprintable():
            return None
        types = (type for held, type in _exact_types() + _equal_types() if seen - {kinds.NULL} <= held)
        return next(types, pyarrow().json_())

    def _columns(self, vectors: Mapping[str, Any]) -> dict[str, Any]:
        pa, id_types = pyarrow(), self._survey.id_types
        id_type = pa.json_() if len(id_types) > 1 else pa.string() if str in id_types else pa.int64()
        others = {OTHER_FIELDS: pa.json_()} if self._has_other_fields else {}
        return {"id": id_type, **vectors, **self.field_columns, **others}
