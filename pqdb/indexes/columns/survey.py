"""Which fields the live rows have, and with what kinds of value. Deleted and replaced rows never count."""

import difflib
import itertools
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from pqdb.indexes.columns import ids
from pqdb.indexes.columns.column import LEFT_OUT, Column, Field, first_at_or_after
from pqdb.indexes.columns.view import columns_of
from pqdb.rows import blocks, records
from pqdb.rows.cache import Cache
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import ID, Test
from pqdb.values.keys import TEXT, next_kind, value_key
from pqdb.values.metadata import unpack_metadata
from pqdb.values.paths import MISSING, Gathered, value_at

ANY_KIND = bytes(range(1, 255))
_MOST_NAMES = 10_000  # that a misspelt one is compared with


class Among(IntEnum):
    """Which of a field's values count."""

    ALL = 0
    ELEMENTS = 1  # those of lists
    SINGLES = 2  # those that a dict holds directly, and not in a list of its own
    IDS = 3  # the row's id instead


Need = tuple[str, bytes, Among]  # some row has a key of one of these kinds in this field


def _row_has(id: int | str, metadata: bytes, need: Need) -> bool:
    name, kinds, among = need
    value = id if among == Among.IDS else value_at(unpack_metadata(metadata), name)
    if value is MISSING:
        return False
    items = [] if among == Among.ELEMENTS else [value]
    if type(value) is Gathered or (type(value) is list and among != Among.SINGLES):
        items += value
    return any(value_key(item)[0] in kinds for item in items)


def _columns_for(field: Field, among: Among, run_rows: int) -> list[Column]:
    if among == Among.SINGLES:
        return list(filter(None, [field.values, field.gathered(run_rows)]))
    return list(filter(None, [field.elements] if among == Among.ELEMENTS else field))


def _slots_that_have(txn: Transaction, view: View, need: Need) -> Iterator[np.ndarray]:
    name, kinds, among = need
    if among == Among.IDS:
        lows = [bytes([kind]) for kind in kinds]
        yield ids.slots_with(txn, view, Test(ID, lows, list(map(next_kind, lows))))
        return
    columns, wanted = columns_of(txn, view), set(kinds + LEFT_OUT if TEXT in kinds else kinds)
    is_prose = any(name in index.prose_fields() for index in view.head.indexes)
    for number, run in enumerate(columns.runs):
        # What a column of running text leaves out is all strs, so those need not be read.
        field = run.stored_field(txn, name) if is_prose else run.field(txn, name)
        if field is None:
            continue
        for column in _columns_for(field, among, run.rows):
            for kind in wanted & column.kinds():
                codes = first_at_or_after(column.keys, [bytes([kind]), bytes([kind + 1])])
                slots = run.slots_at(column.rows_between(*codes.tolist()))
                yield slots[columns.run_of[slots] == number]


def _first_row(txn: Transaction, view: View) -> tuple[int, int | str, bytes] | None:
    """The slot, id and metadata of a live row: a stored one, unless the tail has changed them all."""
    is_stored = view.live(txn)
    is_stored[list(view.tail.logged)] = False
    if is_stored.any():
        slot = int(is_stored.argmax())
        number, record = blocks.one_record(txn, view.stored.records, view.head, slot)
        return slot, records.id_of(number, record), records.metadata_of(record)
    return next(((slot, row.id, row.metadata) for slot, row in view.tail.live_rows().items()), None)


def _example(txn: Transaction, view: View, need: Need) -> int | None:
    """The slot of a row that has what is needed. Mostly any row will do, and then no column is read."""
    first = _first_row(txn, view)
    if first is not None and _row_has(first[1], first[2], need):
        return first[0]
    return next((int(slots[0]) for slots in _slots_that_have(txn, view, need) if len(slots)), None)


def _has(txn: Transaction, view: View, need: Need) -> bool:
    # A stored row stays an example, from commit to commit, until the tail changes it.
    examples: Cache[Need, int] = view.stored.remember_until_flush("examples", Cache)
    lacking: Cache[Need, None] = view.remember("lacking", Cache)
    if need in lacking:
        return False
    slot = examples.get(need)
    if slot is not None and slot not in view.tail.rows:
        return True
    if (slot := _example(txn, view, need)) is None:
        lacking.put(need, None)
    elif slot not in view.tail.rows:
        examples.put(need, slot)
    return slot is not None


def are_met(txn: Transaction, view: View, needs: list[Need]) -> list[bool]:
    return [_has(txn, view, need) for need in needs]


def _exists(txn: Transaction, view: View, name: str) -> bool:
    return _has(txn, view, (name, ANY_KIND, Among.ALL))


def _names(txn: Transaction, view: View) -> Iterator[str]:
    """Also those that only deleted rows had."""
    return itertools.chain.from_iterable(run.names for run in columns_of(txn, view).runs)


def has_inner_fields(txn: Transaction, view: View, name: str) -> bool:
    """Whether the field is a dict that is not empty in some row, or a list with one."""
    return any(each.startswith(f"{name}.") and _exists(txn, view, each) for each in _names(txn, view))


class Hint(NamedTuple):
    """A field that some row has, and how like a misspelt name it is."""

    likeness: float  # from 0 to 1
    name: str


def closest_field(txn: Transaction, view: View, name: str) -> list[Hint]:
    """One hint, or none if no row has a field."""

    def find() -> list[Hint]:
        names = set(itertools.islice(_names(txn, view), _MOST_NAMES))
        for each in difflib.get_close_matches(name, names, max(len(names), 1), 0):
            if _exists(txn, view, each):
                return [Hint(difflib.SequenceMatcher(None, each, name).ratio(), each)]
        return []

    hints: Cache[str, list[Hint]] = view.remember("hints", Cache)
    known = hints.get(name)
    return hints.put(name, find()) if known is None else known
