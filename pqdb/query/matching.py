"""Evaluating a filter on the stored columns, into one bool a slot."""

import bisect
import difflib
import itertools
from typing import Any

import numpy as np

from pqdb.kernels import loader
from pqdb.kernels.shapes import address_of
from pqdb.query.filters import All, Filter, Not, Test, tests_in
from pqdb.storage import records
from pqdb.storage.columns import Column, Run
from pqdb.storage.transaction import Transaction
from pqdb.storage.value_keys import LONGEST_STORED, TEXT, flatten, value_key
from pqdb.storage.view import View

_FEWEST_FOR_KERNEL = 12_800  # a small collection must not wait for the compiler
_FEWEST_FOR_ORDER, _NARROW = 100_000, 64  # rows in a run; and one row in so many is a narrow range
_MOST_COMPARED_RANGES = 4  # more are quicker through a table


def unknown_fields(txn: Transaction, view: View, fields: list[str]) -> str | None:
    """A message about the first of the fields that no row has ever had."""
    runs = view.column_runs(txn)
    for field in fields:
        if not any(field in run.names for run in runs) and field not in view.tail.past_fields:
            known = itertools.islice(itertools.chain.from_iterable(run.names for run in runs), 10_000)
            closest = difflib.get_close_matches(field, set(known), 1, 0)
            return f"no row has ever had the field {field!r}" + "".join(
                f"; the closest is {c!r}" for c in closest
            )
    return None


def named_fields(node: Filter, *, even_under_exists: bool = False) -> list[str]:
    return list(dict.fromkeys(t.field for t in tests_in(node) if even_under_exists or not t.may_be_unknown))


def _holds_without_fields(node: Filter) -> bool:
    if isinstance(node, Test):
        return False
    if isinstance(node, Not):
        return not _holds_without_fields(node.part)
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
    if len(edges) == 1:
        edge = edges[0]
        return [
            int(keys.searchsorted(edge[:width], "right" if len(edge) > width or not edge[-1] else "left"))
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
        run = loader.kernel("filtering.mark_range").raw
        run(address_of(codes), codes.itemsize, len(codes), low, high, address_of(found))
    else:  # codes are unsigned, so those under `low` wrap round to the top
        np.less(codes - low, high - low, out=found)
    return np.logical_or(found, _codes_in(column, ranges[1:]), out=found) if ranges[1:] else found


def _ranges(column: Column, test: Test) -> list[tuple[int, int]]:
    edges = (_first_at_or_after(column.keys, each) for each in (test.lows, test.highs))
    return [(low, high) for low, high in zip(*edges, strict=True) if low < high]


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


class _Order:
    """A large column's rows in the order of their codes, and each code cut down to a byte.

    A narrow range then costs only its matches, and a wide one a pass over bytes and its two edges.
    """

    def __init__(self, column: Column) -> None:
        codes, self._shift = column.codes, max(len(column.keys).bit_length() - 8, 0)
        self._rows = codes.argsort(kind="stable" if codes.itemsize < 4 else None).astype(np.int32)
        self._starts = np.append(0, np.bincount(codes, minlength=len(column.keys) + 1).cumsum()).astype(
            np.int32
        )
        self._coarse = column._replace(codes=(codes >> self._shift).astype(np.uint8))

    def mark(self, low: int, high: int, out: np.ndarray) -> None:
        starts, shift = self._starts, self._shift
        inner_low, inner_high = -(-low >> shift), high >> shift
        if inner_low >= inner_high or _NARROW * int(starts[high] - starts[low]) < len(out):
            out.fill(False)
            out.put(self._rows[starts[low] : starts[high]], True)
            return
        _codes_in(self._coarse, [(inner_low, inner_high)], out)
        for first, stop in ((low, inner_low << shift), (inner_high << shift, high)):
            out.put(self._rows[starts[first] : starts[stop]], True)


class _Evaluator:
    def __init__(self, txn: Transaction, view: View, run: Run) -> None:
        self._txn, self._view, self._run = txn, view, run

    def _mark_range(self, test: Test | None, out: np.ndarray) -> bool:
        """The commonest filters take one pass, straight into `out`. False if this is not one of them."""
        field = test and self._run.field(self._txn, test.field)
        if not (test and field) or field.elements is not None or field.values.rows is not None:
            return False
        (low, high), column = (_ranges(field.values, test) or [(0, 0)])[0], field.values
        if len(out) < _FEWEST_FOR_ORDER:
            _codes_in(column, [(low, high)], out)
            return True
        if test.field not in self._run.orders:
            self._run.orders[test.field] = _Order(column)
        self._run.orders[test.field].mark(low, high, out)
        return True

    def mark(self, node: Filter, one_range: Test | None, mask: np.ndarray) -> None:
        where = self._run.where
        if not (isinstance(where, slice) and self._mark_range(one_range, mask[where])):
            mask[where] = self(node)

    def __call__(self, node: Filter) -> np.ndarray:
        """A new array of one bool for each row of the run."""
        if isinstance(node, All) and self._mark_range(
            _as_one_range(node), found := np.empty(self._run.rows, bool)
        ):
            return found
        if isinstance(node, Test):
            return self._test(node)
        if isinstance(node, Not):
            found = self(node.part)
            return np.logical_not(found, out=found)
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
                flatten(records.unpack_metadata(each))
                for each in self._view.records(self._txn, slots[part])[1]
            )
            found[rows[part]] = [test.field in each and _holds_for(test, each[test.field]) for each in fields]


def empty_mask(view: View, fill: bool = False) -> np.ndarray:
    size = view.slot_limit + -view.slot_limit % 64
    return np.ones(size, bool) if fill else np.zeros(size, bool)


def evaluate(txn: Transaction, view: View, node: Filter) -> np.ndarray:
    """True for exactly the live slots that match; padded to 64."""
    mask, one_range = empty_mask(view, _holds_without_fields(node)), _as_one_range(node)
    for run in view.column_runs(txn):
        _Evaluator(txn, view, run).mark(node, one_range, mask)
    mask[view.slot_limit :] = False
    if view.count < view.slot_limit:
        mask[: view.slot_limit] &= view.live(txn)
    return mask
