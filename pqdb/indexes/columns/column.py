"""A column: the sorted distinct keys of a field, and a small code for each row.

A comparison with a value thus becomes a range of codes.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.structs import Inverted
from pqdb.values.keys import ALIGNED, CUT_AT, GATHERED, OTHER, PAST_GATHERED, stored_key, value_key
from pqdb.values.metadata import unpack_metadata
from pqdb.values.paths import Gathered, flatten

LEFT_OUT = b"\xfe"  # a stored key that stands for any long value; it sorts last
_DENSE_SHARE = 0.25  # of a run's rows, from which a code for every row takes less room than a list of them
_KINDS = np.array([bytes([kind]) for kind in range(1, 256)])


class Column(NamedTuple):
    keys: np.ndarray  # sorted, distinct, each as `stored_key` gives it
    codes: np.ndarray  # positions in `keys`; len(keys) for a row without the field
    rows: np.ndarray | None  # each code's row in the run, rising; None when there is one code for every row

    @classmethod
    def of(cls, keys: np.ndarray, codes: np.ndarray, rows: np.ndarray, run_rows: int | None) -> "Column":
        """With a code for each of `run_rows` rows, if that is given and enough of them have the field."""
        codes = codes.astype(np.min_scalar_type(len(keys)))
        if run_rows is None or len(rows) < _DENSE_SHARE * run_rows:
            return cls(keys, codes, rows.astype("<i4"))
        dense = np.full(run_rows, len(keys), codes.dtype)
        dense[rows] = codes
        return cls(keys, dense, None)

    def among(self, counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that have the field and are set in `counted`, and their codes."""
        rows = np.arange(len(counted)) if self.rows is None else self.rows
        present = (self.codes < len(self.keys)) & counted[rows]
        return rows[present], self.codes[present]

    def at(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The codes that some rows have, each after its row's position in `rows`."""
        if self.rows is None:
            codes = self.codes[rows]
            positions = np.flatnonzero(codes < len(self.keys))
            return positions, codes[positions]
        starts = self.rows.searchsorted(rows := rows.astype(np.int32))
        sizes = self.rows.searchsorted(rows, "right") - starts
        positions = np.arange(len(rows)).repeat(sizes)
        return positions, self.codes[np.arange(len(positions)) + (starts + sizes - sizes.cumsum())[positions]]

    def code_of(self, key: bytes) -> int | None:
        """None if no row has the key."""
        code = int(self.keys.searchsorted(np.array(key, self.keys.dtype)))
        return code if code < len(self.keys) and self.keys[code] == key else None

    def rows_between(self, low: int, high: int) -> np.ndarray:
        """The rows with a code from `low` up to but not including `high`, rising. Some may repeat."""
        entries = np.flatnonzero((self.codes >= low) & (self.codes < high))
        return entries if self.rows is None else self.rows[entries]

    def rows_with(self, key: bytes) -> np.ndarray:
        code = self.code_of(key)
        return np.empty(0, np.int64) if code is None else self.rows_between(code, code + 1)

    def gathered_codes(self) -> range:
        """Those that stand for the values in a list of dicts."""
        return range(*first_at_or_after(self.keys, [GATHERED, PAST_GATHERED]).tolist())

    def gathered_rows(self) -> np.ndarray:
        codes = self.gathered_codes()
        return self.rows_between(codes.start, codes.stop)

    def are_between(self, edges: list[bytes], codes: np.ndarray) -> np.ndarray:
        """Whether each code's key is in one of some ranges, whose lows and highs are given in turn."""
        if not edges:
            return np.zeros(len(codes), bool)
        bounds = np.maximum.accumulate(first_at_or_after(self.keys, edges))
        return bounds.searchsorted(codes, "right") % 2 == 1

    def kinds(self) -> set[int]:
        """The first bytes of its keys."""
        starts = self.keys.searchsorted(_KINDS)
        return set((np.flatnonzero(starts[1:] != starts[:-1]) + 1).tolist())

    def each(self, of_keys: Callable[[np.ndarray], np.ndarray], codes: np.ndarray) -> np.ndarray:
        """A function of the codes' keys, worked out for all keys if they are fewer."""
        return of_keys(self.keys)[codes] if len(self.keys) < len(codes) else of_keys(self.keys[codes])

    def inverted(self, run_rows: int) -> Inverted:
        keys, codes, rows = self
        shift = max(len(keys).bit_length() - 8, 0)  # which fits a code into a byte
        pairs = np.sort(codes.astype(np.int64) << 32 | (np.arange(run_rows) if rows is None else rows))
        pairs = pairs[np.append(True, pairs[1:] != pairs[:-1])]  # a list may repeat an element
        inverted = Inverted(
            keys=keys.view(np.uint8),
            key_count=len(keys),
            key_bytes=keys.itemsize,
            codes=codes.view(np.uint8),
            code_bytes=codes.itemsize,
            is_dense=rows is None,
            rows=pairs.astype(np.int32),
            starts=_starts(pairs >> 32, len(keys)),
            shift=shift,
        )
        if rows is None:
            inverted.coarse = (codes >> shift).astype(np.uint8) if shift else codes
        else:
            inverted.firsts = _starts(rows, run_rows)
        return inverted


def _starts(values: np.ndarray, count: int) -> np.ndarray:
    """Where each number from 0 up to and with `count` begins among sorted values."""
    return np.append(0, np.bincount(values, minlength=count)[:count].cumsum()).astype(np.int32)


def first_at_or_after(keys: np.ndarray, edges: list[bytes]) -> np.ndarray:
    """NumPy pads byte strings with zeros, and would copy `keys` to compare them with a longer one."""
    cut = np.array(edges, keys.dtype)
    is_past = [len(edge) > keys.itemsize or not edge[-1] for edge in edges]
    return np.where(is_past, keys.searchsorted(cut, "right"), keys.searchsorted(cut))


def distinct(values: np.ndarray) -> np.ndarray:
    """Sorted. `np.unique` takes several times as long."""
    values = np.sort(values)
    return values[np.append(True, values[1:] != values[:-1])] if len(values) else values


def merged_keys(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The union of sorted, distinct keys, and where each part's keys are in it."""
    if len(parts) == 1:
        return parts[0], [np.arange(len(parts[0]))]
    keys = np.concatenate([np.empty(0, "S1"), *parts])
    order = keys.argsort(kind="stable")  # which merges sorted parts
    keys, is_new, places = keys[order], np.ones(len(keys), bool), np.empty(len(keys), np.int64)
    is_new[1:] = keys[1:] != keys[:-1]
    places[order] = is_new.cumsum() - 1
    return keys[is_new], np.split(places, np.cumsum([len(part) for part in parts], dtype=int))[:-1]


class Field(NamedTuple):
    values: Column
    elements: Column | None  # of the rows whose value is a list

    @property
    def is_whole(self) -> bool:
        return not any(column and column.keys[-1] == LEFT_OUT for column in self)

    @property
    def has_gathered(self) -> bool:
        """Whether it lies inside a list of dicts in some row."""
        return self.elements is not None and len(self.values.gathered_codes()) > 0

    def gathered(self, run_rows: int) -> Column | None:
        """The elements of those rows in which it does."""
        if self.elements is None or not self.has_gathered:
            return None
        is_gathered = np.zeros(run_rows, bool)
        is_gathered[self.values.gathered_rows()] = True
        rows, codes = self.elements.among(is_gathered)
        return Column(self.elements.keys, codes, rows)


class _ColumnBuilder:
    def __init__(self, is_prose: bool) -> None:
        self.rows: list[int] = []
        self.seen: list[int] = []
        self.distinct: dict[Any, int] = {}
        self._is_prose = is_prose

    def add(self, row: int, value: Any) -> None:
        kind = type(value)
        if kind is str and len(value) >= CUT_AT:
            value = LEFT_OUT if self._is_prose else stored_key(value_key(value))
        elif kind is Gathered:
            value = ALIGNED if value.is_aligned else GATHERED
        elif kind is not str and kind is not int:  # which would equal a bool
            value = OTHER if kind is list or kind is dict else stored_key(value_key(value))
        self.rows.append(row)
        self.seen.append(self.distinct.setdefault(value, len(self.distinct)))

    def finish(self, run_rows: int | None) -> Column:
        found = [each if type(each) is bytes else stored_key(value_key(each)) for each in self.distinct]
        keys, ranks = np.unique(np.array(found), return_inverse=True)
        return Column.of(keys, ranks[self.seen], np.array(self.rows), run_rows)


def flat_row(packed: bytes) -> dict[str, Any]:
    return flatten(unpack_metadata(packed)) if packed else {}


def build_field(flat_rows: Iterable[dict[str, Any]], rows: int, name: str) -> Field | None:
    return build_fields(({name: row[name]} if name in row else {} for row in flat_rows), rows).get(name)


def build_fields(
    flat_rows: Iterable[dict[str, Any]], rows: int, prose: Container[str] = ()
) -> dict[str, Field]:
    """From so many rows. The long texts of the fields in `prose` are left out."""
    builders: dict[str, tuple[_ColumnBuilder, _ColumnBuilder]] = {}
    for row, values in enumerate(flat_rows):
        for name, value in values.items():
            if name not in builders:
                builders[name] = _ColumnBuilder(name in prose), _ColumnBuilder(name in prose)
            builders[name][0].add(row, value)
            if isinstance(value, list):
                for element in value:
                    builders[name][1].add(row, element)
    return {
        name: Field(values.finish(rows), elements.finish(None) if elements.rows else None)
        for name, (values, elements) in builders.items()
    }


def _merged_column(pieces: Iterable[tuple[Column | None, np.ndarray]], run_rows: int | None) -> Column | None:
    parts = []
    for column, places in pieces:
        if column is None:
            continue
        rows = places if column.rows is None else places[column.rows]
        stays = (rows >= 0) & (column.codes < len(column.keys))
        if len(codes := column.codes[stays]):
            is_used = np.bincount(codes, minlength=len(column.keys)) > 0
            parts.append((column.keys[is_used], (is_used.cumsum() - 1)[codes], rows[stays]))
    if not parts:
        return None
    keys, moved = merged_keys([keys for keys, _, _ in parts])
    codes = np.concatenate([own[codes] for own, (_, codes, _) in zip(moved, parts, strict=True)])
    rows = np.concatenate([rows for _, _, rows in parts])
    order = rows.argsort(kind="stable")
    return Column.of(keys.astype(f"S{np.strings.str_len(keys).max()}"), codes[order], rows[order], run_rows)


def merged_fields(pieces: Iterable[tuple[dict[str, Field], np.ndarray]], rows: int) -> dict[str, Field]:
    """Each piece comes with the new row of each of its own, or -1 for one of which nothing is to stay."""
    by_name, merged = defaultdict(list), {}
    for fields, places in pieces:
        for name, field in fields.items():
            by_name[name].append((field, places))
    for name, own in by_name.items():
        if values := _merged_column(((field.values, places) for field, places in own), rows):
            merged[name] = Field(
                values, _merged_column(((field.elements, places) for field, places in own), None)
            )
    return merged
