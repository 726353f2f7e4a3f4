"""Counting given rows by some fields, in time that grows with those rows and not with the collection.

A *bin* is one value of a field, or one range of values. Each run's codes are mapped to bins once.
"""

import threading
from array import array
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import counting
from pqdb.indexes.columns.column import first_at_or_after, merged_keys
from pqdb.indexes.columns.counting import Tally
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.structs import EVERY_COUNT, FULLEST, IN_USE, STATISTICS, Counters, Counting
from pqdb.indexes.columns.view import columns_of
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.rows.cache import Cache
from pqdb.rows.keeping import kept_for
from pqdb.rows.selection import lazy
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.keys import BOOL, CUT_AT, KINDS_MET, NUMBER, OTHER, edges_at, nearest_doubles, next_kind

_COUNT_FACETS = "indexes.columns.count_kernels.count_facets"
_MOST_CHOSEN = 128  # values that the kernel picks by insertion
_MOST_KEPT_VALUES = 1 << 16
_KEPT_RANGES = 8  # sets of edges, for each field
_MOST_KEPT_WORDS = 1 << 21  # of one thread's memory for reports


class Sums(NamedTuple):
    """Of the numbers that some rows have in a field."""

    size: int
    least: float
    most: float
    total: float


class _Maps(NamedTuple):
    bins: int
    arrays: list[np.ndarray]  # for each column, the bin of each code and of the code for no value
    addresses: np.ndarray  # of those, in the order of `FieldTable.columns`


class Count(NamedTuple):
    """One thing to count, for a `Counter`."""

    struct: Counting
    maps: _Maps  # which the struct points to
    read: Callable[[Transaction, View, memoryview], Any]  # makes the result from the kernel's report


class Bins:
    """Of one field. It lasts until a write changes that field."""

    def __init__(self, context: Context, name: str) -> None:
        self._name, self._table = name, context.columns.table(context.txn, name)
        fields = [run.field(context.txn, name) or (None, None) for run in self._table.runs]
        columns = [column for field in fields for column in field]
        self._is_present = [column is not None for column in columns]
        self._column_keys = [column.keys for column in columns if column is not None]
        self._ranges: Cache[tuple[bytes, ...], _Maps] = Cache(_KEPT_RANGES)
        self._values: dict[int, Any] = {}  # of some bins with short keys

    @lazy
    def _merged(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The keys of all the columns, and where each column's are among them."""
        return merged_keys(self._column_keys)

    @property
    def _keys(self) -> np.ndarray:
        return self._merged[0]

    def _maps(self, each_column: list[np.ndarray], bins: int) -> _Maps:
        """From the bin of each key. The spare bin, which is not reported, has the number `bins`."""
        arrays = [np.append(own, bins).astype(np.int32) for own in each_column]
        addresses = np.zeros(len(self._is_present), np.int64)
        addresses[self._is_present] = list(map(address_of, arrays))
        return _Maps(bins, arrays, addresses)

    def _bin_for_each_key(self, is_counted: np.ndarray) -> _Maps:
        keys, places = self._merged
        bins = np.where(is_counted, np.arange(len(keys)), len(keys))
        return self._maps([bins[own] for own in places], len(keys))

    @lazy
    def _by_value(self) -> _Maps:
        is_single = np.ones(len(self._keys), bool)
        is_single[slice(*first_at_or_after(self._keys, [OTHER, next_kind(OTHER)]))] = False
        return self._bin_for_each_key(is_single)

    @lazy
    def _by_number(self) -> tuple[_Maps, np.ndarray]:
        numbers = nearest_doubles(self._keys)
        return self._bin_for_each_key(~np.isnan(numbers)), numbers

    def _by_range(self, edges: tuple[bytes, ...]) -> _Maps:
        size = len(edges) + 1
        each_column = [np.full(len(keys), size, np.int32) for keys in self._column_keys]
        for kind in map(int.to_bytes, KINDS_MET[edges[0][0]]):
            own = [each for edge in edges for each in edges_at(edge, False) if each.startswith(kind)]
            for keys, bins in zip(self._column_keys, each_column, strict=True):
                cuts = first_at_or_after(keys, [kind, *own, next_kind(kind)])
                bins[cuts[0] : cuts[-1]] = np.arange(size).repeat(np.diff(cuts))
        return self._maps(each_column, size)

    @lazy
    def _may_share_keys(self) -> bool:
        """In a dict, to which True is 1."""
        bools, numbers, end = first_at_or_after(self._keys, [BOOL, NUMBER, next_kind(NUMBER)])
        return bools < numbers < end

    def _count(self, maps: _Maps, read: Callable[..., Any], **fields: Any) -> Count:
        struct = Counting(table=self._table.struct, maps=maps.addresses, bins=maps.bins, **fields)
        return Count(struct, maps, read)

    def in_ranges(self, edges: tuple[bytes, ...]) -> Count:
        """Gives a list: the rows under the first of some rising keys of one kind, and then from each on."""
        maps = self._ranges.get(edges) or self._ranges.put(edges, self._by_range(edges))
        return self._count(maps, _read_counts, report=EVERY_COUNT, report_words=maps.bins)

    def sums(self) -> Count:
        """Gives `Sums`."""
        maps, numbers = self._by_number
        return self._count(maps, _read_sums, report=STATISTICS, numbers=numbers, report_words=4)

    def tally(self) -> Count:
        """Gives a `Tally`."""
        maps = self._by_value
        return self._count(maps, self._read_tally, report=IN_USE, report_words=1 + maps.bins)

    def commonest(self, limit: int) -> Count:
        """Gives a dict of the most frequent values and their counts, or a `Tally` if that is needed first."""
        if not 0 < limit <= _MOST_CHOSEN or self._may_share_keys:
            return self.tally()
        return self._count(
            self._by_value, self._read_commonest, report=FULLEST, limit=limit, report_words=1 + 2 * limit
        )

    def _read_tally(self, txn: Transaction, view: View, report: memoryview) -> Tally:
        pairs = np.sort(report[1 : 1 + report[0]])
        return Tally(self._keys[pairs >> 32], pairs & 0xFFFFFFFF)

    def _read_commonest(self, txn: Transaction, view: View, report: memoryview) -> dict[Any, int]:
        size, limit = report[0], len(report) // 2
        bins, counts = report[1 : 1 + size], report[1 + limit :]
        with_known_values = zip(map(self._values.__getitem__, bins), counts)  # noqa: B905 (`strict=` is slow)
        try:
            if len(found := dict(with_known_values)) == size:
                return found
        except KeyError:
            pass
        values = self._values_of(Context(txn, view, columns_of(txn, view)), bins.tolist())
        return counting.as_dict(values, counts[:size].tolist())

    def _values_of(self, context: Context, bins: list[int]) -> list[Any]:
        values = {bin: self._values[bin] for bin in bins if bin in self._values}
        unknown = sorted(set(bins).difference(values))
        read = counting.values_of(context, self._name, self._keys[unknown]).values.tolist()
        values.update(zip(unknown, read, strict=True))
        if len(self._values) < _MOST_KEPT_VALUES:
            self._values.update({bin: values[bin] for bin in unknown if len(self._keys[bin]) < CUT_AT})
        return [values[bin] for bin in bins]


def _read_counts(txn: Transaction, view: View, report: memoryview) -> list[int]:
    return report.tolist()


def _read_sums(txn: Transaction, view: View, report: memoryview) -> Sums:
    return Sums(report[0], *report[1:].cast("B").cast("d"))


def bins_of(context: Context, name: str) -> Bins:
    txn, view, _ = context
    known: Cache[str, Bins] = view.remember("bins", Cache)
    if (bins := known.get(name)) is None:
        kept = kept_for(view)
        bins = known.put(name, kept.get(txn, ("bins", name), [name]) or Bins(context, name))
        kept.put(txn, ("bins", name), bins)
    return bins


class Workspace:
    """Memory for the kernel, for so many bins and so many words of reports."""

    def __init__(self, bins: int, words: int) -> None:
        self.bins, self.words = bins, words
        self._struct = Counters(
            counts=np.zeros(bins + 1, np.int32),
            visits=np.zeros(bins + 1, np.int32),
            in_use=np.empty(bins + 2, np.int64),
            out=np.empty(words, np.int64),
        )
        self.address, self.reports = self._struct.address, self._struct.out.data


class _Kept(threading.local):
    workspace: Workspace | None = None


_kept = _Kept()


class Counter:
    """Several counts on one view, which one call of the kernel makes for any rows."""

    def __init__(self, counts: Sequence[Count]) -> None:
        self.counts = counts
        self.addresses = array("q", [count.struct.address for count in counts]).tobytes()
        self._bins = max((count.maps.bins for count in counts), default=0)
        self._readers, self._words = [], 0
        for count in counts:
            start, self._words = self._words, self._words + count.struct.report_words
            self._readers.append((count.read, slice(start, self._words)))

    def workspace(self) -> Workspace:
        """This thread's, grown if need be."""
        kept = _kept.workspace or Workspace(0, 0)
        if kept.bins < self._bins or kept.words < self._words:
            kept = Workspace(max(kept.bins, self._bins), max(kept.words, self._words))
        if kept.words <= _MOST_KEPT_WORDS:
            _kept.workspace = kept
        return kept

    def results(self, txn: Transaction, view: View, workspace: Workspace) -> list[Any]:
        """Of each count, once the kernel has run."""
        reports = workspace.reports
        return [read(txn, view, reports[place]) for read, place in self._readers]

    def count(self, txn: Transaction, view: View, slots: np.ndarray) -> list[Any]:
        """The results for some live, distinct int32 slots."""
        workspace, run = self.workspace(), kernel(_COUNT_FACETS).raw
        run(self.addresses, len(self.counts), address_of(slots), len(slots), workspace.address)
        return self.results(txn, view, workspace)
