"""Evaluating a filter on the stored columns, into one bool a slot."""

import bisect
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns.runs import Column, Run, runs_of
from pqdb.indexes.columns.shapes import Order
from pqdb.kernels import loader
from pqdb.kernels.shapes import address_of
from pqdb.rows.selection import Selection, mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import All, Filter, Not, Test, Words
from pqdb.values.keys import LONGEST_STORED, TEXT, flatten, value_key
from pqdb.values.metadata import unpack_metadata

_FEWEST_FOR_KERNEL = 12_800  # a small collection must not wait for the compiler
_FEWEST_FOR_ORDER = 100_000  # rows in a run
_NARROW = 48  # a range is narrow if it holds under one row in so many
_MOST_COMPARED_RANGES = 4  # more are quicker through a table


def _holds_without_fields(node: Filter) -> bool:
    if isinstance(node, Test):
        return False
    if isinstance(node, Not):
        return not _holds_without_fields(node.part)
    assert not isinstance(node, Words)  # those go to the text index
    return (all if isinstance(node, All) else any)(map(_holds_without_fields, node.parts))


def _holds_for(test: Test, value: Any) -> bool:
    def in_ranges(item: Any) -> bool:
        key = value_key(item)
        place = bisect.bisect_right(test.lows, key) - 1
        return place >= 0 and key < test.highs[place]

    if type(value) is list and test.on_elements and any(map(in_ranges, value)):
        return True
    if test.substring is not None and type(value) is str:
        return test.substring in value_key(value)[1:]
    return test.on_values and in_ranges(value)


def _first_at_or_after(keys: np.ndarray, edges: list[bytes]) -> list[int]:
    """NumPy pads byte strings with zeros, and would copy `keys` to compare them with a longer one."""
    width = keys.dtype.itemsize
    if len(edges) <= 2:
        return [
            int(keys.searchsorted(edge[:width], "right" if len(edge) > width or not edge[-1] else "left"))
            for edge in edges
        ]
    cut, is_past = np.array(edges, keys.dtype), [len(edge) > width or not edge[-1] for edge in edges]
    return np.where(is_past, keys.searchsorted(cut, "right"), keys.searchsorted(cut)).tolist()


def _codes_in(column: Column, ranges: list[tuple[int, int]], out: np.ndarray | None = None) -> np.ndarray:
    codes = column.codes
    if len(ranges) > _MOST_COMPARED_RANGES:
        table = np.zeros(len(column.keys) + 1, bool)
        for low, high in ranges:
            table[low:high] = True
        return table.take(codes, out=out)
    (low, high), found = ranges[0], np.empty(len(codes), bool) if out is None else out
    if len(codes) >= _FEWEST_FOR_KERNEL:
        run = loader.kernel("indexes.columns.kernels.mark_range").raw
        run(address_of(codes), codes.itemsize, len(codes), low, high, address_of(found))
    else:  # codes are unsigned, so those under `low` wrap round to the top
        np.less(codes - low, high - low, out=found)
    return np.logical_or(found, _codes_in(column, ranges[1:]), out=found) if ranges[1:] else found


def _ranges(column: Column, test: Test) -> list[tuple[int, int]]:
    edges = _first_at_or_after(column.keys, test.lows + test.highs)
    return [(low, high) for low, high in zip(edges, edges[len(test.lows) :], strict=False) if low < high]


def _as_one_range(node: Filter) -> Test | None:
    """The filter as a single range of one field's values, if it is that wherever no row holds a list."""
    tests = node.parts if isinstance(node, All) else [node]
    ranges = [
        t for t in tests if isinstance(t, Test) and t.on_values and t.substring is None and len(t.lows) == 1
    ]
    if not ranges or len(ranges) < len(tests) or any(test.field != ranges[0].field for test in ranges):
        return None
    low, high = max(test.lows[0] for test in ranges), min(test.highs[0] for test in ranges)
    return Test(ranges[0].field, [low], [high]) if max(len(low), len(high)) < LONGEST_STORED else None


def _by_row(column: Column, found: np.ndarray, rows: int) -> np.ndarray:
    if column.rows is None:
        return found
    result = np.zeros(rows, bool)
    result[column.rows[found]] = True
    return result


def _order_of(column: Column) -> Order:
    codes, shift = column.codes, max(len(column.keys).bit_length() - 8, 0)
    sizes = np.bincount(codes, minlength=len(column.keys) + 1)
    return Order(
        count=len(codes),
        rows=codes.argsort(kind="stable" if codes.itemsize < 4 else None).astype(np.int32),
        starts=np.append(0, sizes.cumsum()).astype(np.int32),
        coarse=(codes >> shift).astype(np.uint8),
        shift=shift,
    )


class _Span(NamedTuple):
    """The commonest filter: one range of codes, in a column with a code for each row of its run."""

    column: Column
    low: int
    high: int
    order: Order | None  # of a large column

    @classmethod
    def of(cls, txn: Transaction, run: Run, test: Test | None) -> "_Span | None":
        field = test and run.field(txn, test.field)
        if not (test and field) or field.elements is not None or field.values.rows is not None:
            return None
        if run.rows >= _FEWEST_FOR_ORDER and test.field not in run.orders:
            run.orders[test.field] = _order_of(field.values)
        low, high = _first_at_or_after(field.values.keys, test.lows + test.highs)
        return cls(field.values, low, max(low, high), run.orders.get(test.field))

    def mark(self, out: np.ndarray) -> np.ndarray:
        if self.order is None:
            return _codes_in(self.column, [(self.low, self.high)], out)
        loader.kernel("indexes.columns.kernels.mark_ordered").raw(
            self.order.address, self.low, self.high, address_of(out)
        )
        return out

    def listed(self) -> np.ndarray | None:
        """The matching rows, if an order has them at hand."""
        order = self.order
        return None if order is None else order.rows[order.starts[self.low] : order.starts[self.high]]


class _Evaluator:
    def __init__(self, txn: Transaction, view: View, run: Run) -> None:
        self._txn, self._view, self._run = txn, view, run

    def __call__(self, node: Filter) -> np.ndarray:
        """A new array of one bool for each row of the run."""
        if isinstance(node, All) and (span := _Span.of(self._txn, self._run, _as_one_range(node))):
            return span.mark(np.empty(self._run.rows, bool))
        if isinstance(node, Test):
            return self._test(node)
        if isinstance(node, Not):
            found = self(node.part)
            return np.logical_not(found, out=found)
        assert not isinstance(node, Words)
        if not node.parts:
            return np.full(self._run.rows, isinstance(node, All))
        found, join = self(node.parts[0]), np.logical_and if isinstance(node, All) else np.logical_or
        for part in node.parts[1:]:
            join(found, self(part), out=found)
        return found

    def _test(self, test: Test) -> np.ndarray:
        field, rows = self._run.field(self._txn, test.field), self._run.rows
        if field is None:
            return np.zeros(rows, bool)
        parts, doubts = [], []
        for column, is_asked in ((field.values, test.on_values), (field.elements, test.on_elements)):
            if column is None or not is_asked or not test.lows:
                continue
            if ranges := _ranges(column, test):
                parts.append(_by_row(column, _codes_in(column, ranges), rows))
            if column.keys.dtype.itemsize == LONGEST_STORED:
                cut = [
                    edge[:LONGEST_STORED] for edge in test.lows + test.highs if len(edge) >= LONGEST_STORED
                ]
                doubts += [(column, np.isin(column.keys, cut))] if cut else []
        if test.substring is not None:
            keys = field.values.keys
            is_text = np.strings.startswith(keys, TEXT)
            contains = is_text & (np.strings.find(keys, test.substring, 1) >= 0)
            parts.append(self._having(field.values, contains))
            doubts.append((field.values, is_text & ~contains & (np.strings.str_len(keys) == LONGEST_STORED)))
        found = parts[0] if parts else np.zeros(rows, bool)
        for part in parts[1:]:
            found |= part
        for column, in_doubt in doubts:
            if in_doubt.any():
                self._settle(test, np.flatnonzero(self._having(column, in_doubt)), found)
        return found

    def _having(self, column: Column, keys: np.ndarray) -> np.ndarray:
        return _by_row(column, np.append(keys, False).take(column.codes), self._run.rows)

    def _settle(self, test: Test, rows: np.ndarray, found: np.ndarray) -> None:
        """Decide from the rows' own metadata, where a key was cut short."""
        slots = self._run.slot_array()[rows]
        is_live = self._view.live(self._txn)[slots]
        rows, slots = rows[is_live], slots[is_live]
        for start in range(0, len(rows), 4096):
            part = slice(start, start + 4096)
            fields = (
                flatten(unpack_metadata(each)) for each in self._view.records(self._txn, slots[part])[1]
            )
            found[rows[part]] = [test.field in each and _holds_for(test, each[test.field]) for each in fields]


def _mask_of(txn: Transaction, view: View, node: Filter, spans: dict[Run, _Span | None]) -> np.ndarray:
    covered = 0  # every slot under this is in some run
    for run in spans:
        if isinstance(run.slots, range) and run.slots.start <= covered:
            covered = max(covered, run.slots.stop)
    mask = np.empty(mask_size(view), bool)
    mask[covered:] = _holds_without_fields(node)
    for run, span in spans.items():
        if span and isinstance(run.where, slice):
            span.mark(mask[run.where])
        else:
            mask[run.where] = _Evaluator(txn, view, run)(node)
    mask[view.slot_limit :] = False
    return mask


def _slots_of(txn: Transaction, view: View, node: Filter, listed: dict[Run, np.ndarray | None]) -> np.ndarray:
    """For a filter that a row without fields fails."""
    parts: list[np.ndarray] = [np.empty(0, np.int32)]
    end = 0  # the runs so far cover no slot from `end` on
    for run, rows in listed.items():
        rows = np.flatnonzero(_Evaluator(txn, view, run)(node)) if rows is None else rows
        if not isinstance(run.slots, range):
            older, end = np.concatenate(parts), view.slot_limit
            parts = [older[~np.isin(older, run.slots)], run.slots[rows]]
            continue
        if run.slots.start < end:
            older = np.concatenate(parts)
            parts = [older[(older < run.slots.start) | (older >= run.slots.stop)]]
        parts.append(rows + run.slots.start)
        end = max(end, run.slots.stop)
    return np.concatenate(parts)


def select(txn: Transaction, view: View, node: Filter) -> Selection:
    """Exactly the live slots that match. A narrow range of a large column costs only its matches."""
    one_range, has_gaps = _as_one_range(node), view.count < view.slot_limit
    spans = {run: _Span.of(txn, run, one_range) for run in runs_of(txn, view)}
    listed = {run: span.listed() if span else None for run, span in spans.items()}
    if sum(run.rows - _NARROW * len(rows) for run, rows in listed.items() if rows is not None) > 0:
        slots = _slots_of(txn, view, node, listed)
        return Selection(view, slots=slots[view.live(txn)[slots]] if has_gaps else slots)
    mask = _mask_of(txn, view, node, spans)
    if has_gaps:
        mask[: view.slot_limit] &= view.live(txn)
    return Selection(view, mask=mask)
