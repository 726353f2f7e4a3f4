"""Counting given rows by a field, in time that grows with those rows and not with the collection.

A *bin* is one value of the field, or one range of values. Each run's codes are mapped to bins once.
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import counting
from pqdb.indexes.columns.column import first_at_or_after, merged_keys
from pqdb.indexes.columns.counting import Tally
from pqdb.indexes.columns.leaves import Context
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.rows.cache import Cache
from pqdb.rows.keeping import kept_for
from pqdb.rows.selection import lazy
from pqdb.values.keys import BOOL, CUT_AT, KINDS_MET, NUMBER, OTHER, edges_at, nearest_doubles, next_kind

_COUNT_BINS = "indexes.columns.kernels.count_bins"
_NO_BIN = -1
_MOST_CHOSEN = 128  # values that the kernel picks by insertion
_MOST_KEPT_VALUES = 1 << 16
_KEPT_RANGES = 8  # sets of edges, for each field


class _Maps(NamedTuple):
    size: int  # bins
    arrays: list[np.ndarray]  # for each column, the bin of each code and of the code for no value
    addresses: bytes  # of those, in the order of `FieldTable.columns`


class Rows(NamedTuple):
    """Some live int32 slots, as the kernel takes them."""

    slots: np.ndarray
    address: int

    @classmethod
    def of(cls, slots: np.ndarray) -> "Rows":
        return cls(slots, address_of(slots))


class _Scratch:
    def __init__(self, bins: int) -> None:
        self.bins, self.out = bins, np.empty(bins + 1, np.int64)
        self._counts = np.zeros(2 * bins + 2, np.int32)  # all 0 between calls
        self.addresses = address_of(self._counts), address_of(self.out)
        self.halves = self.out.view(np.int32).data  # a count, its bin, the next count and so on


class _Kept(threading.local):
    scratch: _Scratch | None = None


_kept = _Kept()


class Bins:
    """Of one field. It lasts until a write changes that field."""

    def __init__(self, context: Context, name: str) -> None:
        self._name, self._table = name, context.columns.table(context.txn, name)
        fields = [run.field(context.txn, name) or (None, None) for run in self._table.runs]
        columns = [column for field in fields for column in field]
        self._is_present = [column is not None for column in columns]
        self.keys, self._places = merged_keys([column.keys for column in columns if column is not None])
        self._ranges: Cache[tuple[bytes, ...], _Maps] = Cache(_KEPT_RANGES)
        self._values: dict[int, Any] = {}  # of some bins with short keys

    def _maps(self, bins: np.ndarray, size: int) -> _Maps:
        """From the bin of each of `keys`."""
        arrays = [np.append(bins[places], _NO_BIN).astype(np.int32) for places in self._places]
        addresses = np.zeros(len(self._is_present), np.int64)
        addresses[self._is_present] = list(map(address_of, arrays))
        return _Maps(size, arrays, addresses.tobytes())

    @lazy
    def _by_value(self) -> _Maps:
        bins = np.arange(len(self.keys))
        bins[slice(*first_at_or_after(self.keys, [OTHER, next_kind(OTHER)]))] = _NO_BIN
        return self._maps(bins, len(bins))

    @lazy
    def _numbers(self) -> np.ndarray:
        return nearest_doubles(self.keys)

    @lazy
    def _may_share_keys(self) -> bool:
        """In a dict, to which True is 1."""
        bools, numbers, end = first_at_or_after(self.keys, [BOOL, NUMBER, next_kind(NUMBER)])
        return bools < numbers < end

    def _by_range(self, edges: tuple[bytes, ...]) -> _Maps:
        bins = np.full(len(self.keys), _NO_BIN)
        for kind in map(int.to_bytes, KINDS_MET[edges[0][0]]):
            own = [each for edge in edges for each in edges_at(edge, False) if each.startswith(kind)]
            cuts = first_at_or_after(self.keys, [kind, *own, next_kind(kind)])
            bins[cuts[0] : cuts[-1]] = np.arange(len(edges) + 1).repeat(np.diff(cuts))
        return self._maps(bins, len(edges) + 1)

    def _count(self, maps: _Maps, rows: Rows, once_a_row: bool, limit: int = 0) -> tuple[_Scratch, int]:
        """Where the kernel has written the bins that the rows fall in, and how many those are."""
        scratch = _kept.scratch
        if scratch is None or scratch.bins < maps.size:
            scratch = _kept.scratch = _Scratch(maps.size)
        arguments = maps.addresses, rows.address, len(rows.slots), once_a_row, limit, *scratch.addresses
        return scratch, kernel(_COUNT_BINS).raw(self._table.struct.address, *arguments)

    def _by_bin(self, rows: Rows, once_a_row: bool) -> tuple[np.ndarray, np.ndarray]:
        """The places in `keys` of the rows' values, rising, and how often each comes."""
        scratch, size = self._count(self._by_value, rows, once_a_row)
        found = np.sort(scratch.out[:size])
        return found >> 32, found & 0xFFFFFFFF

    def tally(self, rows: Rows) -> Tally:
        bins, counts = self._by_bin(rows, True)
        return Tally(self.keys[bins], counts)

    def commonest(self, context: Context, rows: Rows, limit: int) -> dict[Any, int] | None:
        """The most frequent values and their counts. None if that takes a whole `tally`."""
        if not 0 < limit <= _MOST_CHOSEN or self._may_share_keys:
            return None
        scratch, size = self._count(self._by_value, rows, True, limit)
        both = scratch.halves[: 2 * size].tolist()
        bins, values = both[1::2], self._values
        if unknown := sorted(set(bins).difference(values)):
            read = counting.values_of(context, self._name, self.keys[unknown]).values.tolist()
            values = {bin: values[bin] for bin in bins if bin in values} | dict(
                zip(unknown, read, strict=True)
            )
            if len(self._values) < _MOST_KEPT_VALUES:
                self._values.update({bin: values[bin] for bin in unknown if len(self.keys[bin]) < CUT_AT})
        found = dict(zip(map(values.__getitem__, bins), both[::2], strict=True))
        return found if len(found) == size else None

    def in_ranges(self, rows: Rows, edges: tuple[bytes, ...]) -> list[int]:
        """The rows under the first of some rising keys of one kind, and then from each on."""
        maps = self._ranges.get(edges) or self._ranges.put(edges, self._by_range(edges))
        found, (scratch, size) = [0] * maps.size, self._count(maps, rows, True)
        for place in range(0, 2 * size, 2):
            found[scratch.halves[place + 1]] = scratch.halves[place]
        return found

    def numbers(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """The numbers that the rows have, rising, and how often each comes."""
        bins, counts = self._by_bin(rows, False)
        numbers = self._numbers[bins]
        return numbers[~np.isnan(numbers)], counts[~np.isnan(numbers)]


def bins_of(context: Context, name: str) -> Bins:
    txn, view, _ = context
    known: Cache[str, Bins] = view.remember("bins", Cache)
    if (bins := known.get(name)) is None:
        kept = kept_for(view)
        bins = known.put(name, kept.get(txn, ("bins", name), [name]) or Bins(context, name))
        kept.put(txn, ("bins", name), bins)
    return bins
