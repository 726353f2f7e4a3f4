"""The metadata of a page of rows as Arrow arrays, a field at a time."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.formats import kinds
from pqdb.formats.streams import pyarrow
from pqdb.kernels import loader
from pqdb.kernels.fallback import Fallback
from pqdb.rows.record_pages import COPY_SPANS, ByteStrings, offsets_of
from pqdb.values.metadata import unpack_each

_SPLIT_FIELDS, _SPLIT_LISTS = "formats.field_kernels.split_fields", "formats.field_kernels.split_lists"
_without_kernels = Fallback(_SPLIT_FIELDS, COPY_SPANS)


def _validity(is_valid: np.ndarray) -> Any:
    """Arrow's bitmap, which an array without nulls does not need."""
    return None if is_valid.all() else pyarrow().py_buffer(np.packbits(is_valid, bitorder="little"))


def from_byte_strings(strings: ByteStrings, type: Any, is_valid: np.ndarray) -> Any:
    """An array of bytes, of text, or of the dates that the text spells."""
    pa = pyarrow()
    buffers = [_validity(is_valid), *map(pa.py_buffer, strings)]
    layout = pa.large_binary() if type == pa.binary() else pa.large_string()
    return pa.Array.from_buffers(layout, len(is_valid), buffers).cast(type)


def from_items(items: Any, lengths: np.ndarray, type: Any, is_valid: np.ndarray) -> Any:
    """An array of lists of these lengths."""
    pa = pyarrow()
    buffers = [_validity(is_valid), pa.py_buffer(offsets_of(lengths).astype(np.int32))]
    return pa.Array.from_buffers(type, len(lengths), buffers, children=[items])


class _Described(NamedTuple):
    """Values as `field_kernels.py` describes them."""

    kinds: np.ndarray
    numbers: np.ndarray
    sizes: np.ndarray

    @classmethod
    def zeros(cls, *shape: int) -> "_Described":
        return cls(np.zeros(shape, np.uint8), np.zeros(shape, np.int64), np.zeros(shape, np.int32))

    def array(self, type: Any) -> Any:
        pa, is_valid = pyarrow(), self.kinds > kinds.NULL
        if pa.types.is_list(type):
            offsets = offsets_of(self.sizes)
            items = _Described.zeros(offsets[-1])
            loader.kernel(_SPLIT_LISTS)(self.numbers, offsets, len(self.sizes), *items)
            return from_items(items.array(type.value_type), self.sizes, type, is_valid)
        if type == pa.bool_():
            values = np.packbits(self.numbers != 0, bitorder="little")
        elif type == pa.int64():
            values = self.numbers.copy()  # a view would keep the other columns' numbers in memory
        elif type == pa.float64():
            values = np.where(self.kinds == kinds.INT, self.numbers, self.numbers.view(np.float64))
        else:
            return from_byte_strings(ByteStrings.copied(self.numbers, self.sizes), type, is_valid)
        return pa.Array.from_buffers(type, len(is_valid), [_validity(is_valid), pa.py_buffer(values)])


class Fields:
    """Some fields of a page, read through Python objects, so that a few rows do not wait for the compiler."""

    def __init__(self, metadata: ByteStrings, names: Sequence[str]) -> None:
        self._metadata, self._names = metadata, names

    @functools.cached_property
    def rows(self) -> list[dict[str, Any]]:
        return list(unpack_each(self._metadata.to_list()))

    def rows_with_others(self) -> list[int]:
        """Those that have a field which is not among the names."""
        names = set(self._names)
        return [place for place, row in enumerate(self.rows) if not names.issuperset(row)]

    def kinds_of(self, name: str) -> set[int]:
        """Those that the field has, in the rows that have it."""
        return {kinds.kind_of(row[name]) for row in self.rows if name in row}

    def array(self, name: str, type: Any) -> Any:
        """The type must hold all the field's kinds. It is null where a row lacks the field or has None."""
        return pyarrow().array([row.get(name) for row in self.rows], type)


class SplitFields(Fields):
    """The same through kernels, with no Python object for a row unless `rows` is used."""

    def __init__(self, metadata: ByteStrings, names: Sequence[str]) -> None:
        super().__init__(metadata, names)
        count, packed_names = len(metadata.offsets) - 1, ByteStrings.of([name.encode() for name in names])
        described, self._has_others = _Described.zeros(len(names), count), np.zeros(count, np.uint8)
        if len(metadata.data):
            inputs = metadata.data, metadata.offsets, count, packed_names.data, packed_names.offsets
            loader.kernel(_SPLIT_FIELDS)(*inputs, len(names), *described, self._has_others)
        # These hold addresses in `_metadata`.
        self._columns = dict(zip(names, map(_Described, *described), strict=True))

    def rows_with_others(self) -> list[int]:
        return np.flatnonzero(self._has_others).tolist()

    def kinds_of(self, name: str) -> set[int]:
        return set(np.flatnonzero(np.bincount(self._columns[name].kinds)).tolist()) - {kinds.MISSING}

    def array(self, name: str, type: Any) -> Any:
        return self._columns[name].array(type)


def of_page(metadata: ByteStrings, names: Sequence[str], total_rows: int) -> Fields:
    """For one of the pages of a collection that has so many rows."""
    return (Fields if _without_kernels.applies(total_rows) else SplitFields)(metadata, names)
