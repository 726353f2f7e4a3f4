"""The conditions that look at one field."""

from ctypes import addressof, c_int64
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns import reading
from pqdb.indexes.columns.column import distinct
from pqdb.indexes.columns.conditions import ARITHMETIC, READING, Condition
from pqdb.indexes.columns.structs import FAILS, HOLDS, IN_DOUBT, Ranges
from pqdb.indexes.columns.view import ELEMENTS, KERNELS, VALUES, ColumnsView, uses_kernels
from pqdb.kernels import loader
from pqdb.kernels.abi import address_of
from pqdb.rows.check import pages_of
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.checking import HaveWords, meets, rows_meeting
from pqdb.values.filters import Filter, Test, Within
from pqdb.values.keys import BYTES, CUT_AT, TEXT, text_of
from pqdb.values.metadata import unpack_each
from pqdb.values.places import metres_between

_WORDS = len(Ranges.annotations)
_TABLE, _EDGES, _BOUNDS, _IF_TRUE, _IF_FALSE = range(_WORDS)  # the places of its fields
_SIZES = [bytes([size]) for size in range(256)]
_ROWS_A_KEY = 16  # that can be tested in the time that listing one key takes
_MOST_READ_DIRECTLY = 4096  # rows whose texts are quicker to read than to look up


class Context(NamedTuple):
    txn: Transaction
    view: View
    columns: ColumnsView


class Keys(Condition):
    """A test whose edges are those of stored keys, and at least two."""

    is_linkable = True

    def __init__(self, context: Context, test: Test, edges: list[bytes]) -> None:
        txn, _, columns = context
        self.columns, self._table = columns, columns.table(txn, test.field)
        # A `Ranges` followed by its bounds, which is several times quicker to make than a `Struct`.
        self._ranges = ranges = (c_int64 * (_WORDS + len(self._table.runs) * len(edges)))()
        self._address = address = addressof(ranges)
        ranges[_TABLE], ranges[_EDGES] = self._table.struct.address, len(edges)
        ranges[_BOUNDS] = address + 8 * _WORDS
        joined = b"".join([_SIZES[len(edge)] + edge for edge in edges])
        sides = test.on_values << VALUES | test.on_elements << ELEMENTS
        self.size = loader.kernel(KERNELS["locate"]).raw(address, joined, sides)
        is_one_value = edges[1:] == [edges[0] + b"\0"]
        self._may_repeat = columns.contents(txn, test.field).has_lists and not is_one_value
        if not self._may_repeat:
            self.fewest = max(self.size - self._table.stale, 0)

    def linked(self, if_true: int, if_false: int) -> int:
        self._ranges[_IF_TRUE], self._ranges[_IF_FALSE] = if_true, if_false
        return self._address

    def holds(self, slots: np.ndarray) -> np.ndarray:
        found, check = np.empty(len(slots), bool), loader.kernel(KERNELS["check_slots"]).raw
        check(self.linked(HOLDS, FAILS), address_of(slots), len(slots), address_of(found))
        return found

    def _run(self, kernel: str, *arguments: int) -> int:
        return loader.kernel(KERNELS[kernel]).raw(self._address, *arguments)

    def listed(self) -> np.ndarray:
        slots = np.empty(self.size + 1, np.int32)
        slots = slots[: self._run("list_matches", address_of(slots))]
        return distinct(slots) if self._may_repeat else slots

    def marked(self, value: bool = True) -> np.ndarray:
        mask = np.empty(self.columns.size, bool)
        self._run("mark_matches", value, address_of(mask))
        return mask

    def unmarked(self) -> np.ndarray:
        return self.marked(False)


class PlainKeys(Condition):
    """`Keys` in NumPy, so that a small collection works before any kernel is compiled."""

    def __init__(self, context: Context, test: Test, edges: list[bytes]) -> None:
        self._txn, _, self.columns = context
        self.size, self._field, self._edges = self.columns.count, test.field, edges
        wanted = {VALUES: test.on_values, ELEMENTS: test.on_elements}
        self._sides = tuple(side for side in wanted if wanted[side])

    def holds(self, slots: np.ndarray) -> np.ndarray:
        found = np.zeros(len(slots), bool)
        for column, positions, codes in self.columns.entries(self._txn, self._field, slots, self._sides):
            found[positions[column.are_between(self._edges, codes)]] = True
        return found


def between(context: Context, test: Test, edges: list[bytes]) -> Condition:
    return (Keys if context.columns.is_compiled else PlainKeys)(context, test, edges)


class Read(Condition):
    """A test's substring, or else its one range, decided from each row's metadata."""

    cost = READING

    def __init__(self, context: Context, test: Test) -> None:
        self._txn, self._view, self.columns = self._context = context
        self.size, self._test = self.columns.count, test
        is_text = test.lows[0][:1] == TEXT and test.highs[0] <= BYTES
        self._is_compiled = is_text and uses_kernels(self.size, ("check_texts",))

    def holds(self, slots: np.ndarray) -> np.ndarray:
        txn, view, test, found = self._txn, self._view, self._test, np.full(len(slots), IN_DOUBT, np.uint8)
        if self._is_compiled:
            name, low = test.field.encode(errors="surrogatepass"), text_of(test.lows[0])
            high = b"" if test.substring is not None else text_of(test.highs[0])
            sizes = len(name), len(low), len(high) if test.substring is None else -1
            if not reading.on_records(
                txn, view, "check_texts", slots, name + low + high, *sizes, address_of(found)
            ):
                return found.view(bool)
        doubts = np.flatnonzero(found == IN_DOUBT)
        found[doubts] = [
            meets(test, each) for each in reading.values_at(txn, view, test.field, slots[doubts])
        ]
        return found.view(bool)


class Substring(Read):
    """Many rows are decided by their keys, where those are whole."""

    def _verdicts(self, keys: np.ndarray) -> np.ndarray:
        """HOLDS, FAILS or IN_DOUBT for each key."""
        starts = keys.astype(f"S{min(keys.itemsize, CUT_AT)}")
        verdicts = np.full(len(keys), FAILS, np.uint8)
        verdicts[np.strings.str_len(keys) > CUT_AT] = IN_DOUBT
        verdicts[np.strings.find(starts, self._test.substring or b"", 1) >= 0] = HOLDS
        verdicts[~np.strings.startswith(keys, TEXT)] = FAILS
        return verdicts

    def holds(self, slots: np.ndarray) -> np.ndarray:
        is_few = self._is_compiled and len(slots) <= _MOST_READ_DIRECTLY
        if is_few or not self.columns.contents(self._txn, self._test.field).is_whole:
            return super().holds(slots)
        found = np.zeros(len(slots), np.uint8)
        for column, positions, codes in self.columns.entries(self._txn, self._test.field, slots):
            found[positions] = column.each(self._verdicts, codes)
        if len(doubts := np.flatnonzero(found == IN_DOUBT)):
            found[doubts] = super().holds(slots[doubts])
        return found.view(bool)

    def narrow(self, mask: np.ndarray) -> np.ndarray:
        """Where the field has few values, the test becomes one for those that have the substring."""
        fields = [
            field for run in self.columns.runs if (field := run.stored_field(self._txn, self._test.field))
        ]
        keys = [
            field.values.keys for field in fields if field.is_whole and field.values.keys.itemsize < CUT_AT
        ]
        if len(keys) < len(fields) or _ROWS_A_KEY * sum(map(len, keys)) > np.count_nonzero(mask):
            return super().narrow(mask)
        having = sorted({key for own in keys for key in own[self._verdicts(own) == HOLDS].tolist()})
        edges = [key + end for key in having for end in (b"", b"\0")] or [TEXT, TEXT]
        test = self._test._replace(on_values=True, on_elements=False)
        return np.logical_and(mask, between(self._context, test, edges).marked(), out=mask)


class Near(Condition):
    """For rows that have one place."""

    cost = ARITHMETIC

    def __init__(self, context: Context, circle: Within) -> None:
        self._txn, _, self.columns = context
        self.size, self._circle = self.columns.count, circle

    def holds(self, slots: np.ndarray) -> np.ndarray:
        circle = self._circle
        lats, lons = (
            self.columns.numbers(self._txn, f"{circle.field}.{axis}", slots) for axis in ("lat", "lon")
        )
        return metres_between(circle.lat, circle.lon, lats, lons) <= circle.metres


class OnMetadata(Condition):
    """Any filter, decided from each row's whole metadata. It is for what no column can tell."""

    cost = READING

    def __init__(self, context: Context, where: Filter, have_words: HaveWords) -> None:
        self._txn, self._view, self.columns = context
        self.size, self._where, self._have_words = self.columns.count, where, have_words

    def holds(self, slots: np.ndarray) -> np.ndarray:
        found = [np.empty(0, bool)]
        for page in pages_of(slots):
            rows = list(unpack_each(self._view.records(self._txn, page)[1]))
            found.append(rows_meeting(self._where, rows, self._have_words))
        return np.concatenate(found)
