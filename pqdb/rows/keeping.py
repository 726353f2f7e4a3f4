"""Keeping what was worked out from some fields across the small writes that do not change them."""

from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

import msgpack

from pqdb.rows import blocks, records
from pqdb.rows.cache import Cache
from pqdb.rows.stored import Stored
from pqdb.rows.tail import ChangedVectors, Tail
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_MOST_COMPARED = 32  # written rows; comparing more takes longer than working a value out again


def _changed_fields(old: bytes, new: bytes) -> set[str]:
    """Top-level names. Values are compared as bytes, since Python takes 1, 1.0 and True for equal."""
    if old == new:
        return set()
    before = msgpack.unpackb(old) if old else {}
    after = msgpack.unpackb(new) if new else {}
    pack = msgpack.Packer().pack
    changed = {name for name in before.keys() & after.keys() if pack(before[name]) != pack(after[name])}
    return changed | (before.keys() ^ after.keys())


def _changes_between(txn: Transaction, stored: Stored, older: Tail, tail: Tail) -> set[str] | None:
    """The top-level fields that differ in some row. None if the rows differ, or if it is not known."""
    written, changed = tail.steps_since(older), set()
    if written is None or len(written) > _MOST_COMPARED or tail.taken != older.taken:
        return None
    for slot in set(written):
        if (row := tail.logged[slot]) is None:
            return None
        if earlier := older.logged.get(slot):
            old = earlier.metadata
        else:
            old = records.metadata_of(blocks.one_record(txn, stored.records, stored.head, slot)[1])
        changed |= _changed_fields(old, row.metadata)
    return changed


def includes_any(names: Set[str], fields: Iterable[str]) -> bool:
    """Whether any of the fields has one of these top-level names, or lies inside one."""
    return any(field == name or field.startswith(f"{name}.") for field in fields for name in names)


class Kept:
    """One view's access to the values that the views of one head share."""

    def __init__(self, stored: Stored, tail: Tail) -> None:
        self._stored, self._tail = stored, tail
        self._values: Cache[Any, tuple[Tail, Any]] = stored.remember(("kept",), Cache)
        self._changes: dict[Tail, set[str] | None] = {}  # by the older tail

    def get(self, txn: Transaction, key: Any, fields: Iterable[str]) -> Any:
        """What an earlier view has `put`. None if a row has since come, gone or changed in those fields."""
        older, value = self._values.get(key, (None, None))
        if older is None:
            return None
        if older not in self._changes:
            self._changes[older] = _changes_between(txn, self._stored, older, self._tail)
        changed = self._changes[older]
        if changed is None or includes_any(changed, fields):
            return None
        self.put(txn, key, value)
        return value

    def put(self, txn: Transaction, key: Any, value: Any) -> None:
        """The value must not refer to the view, nor to `Stored`, which keeps it."""
        if not txn.written:  # else the rows may yet be rolled back
            self._values.put(key, (self._tail, value))


def kept_for(view: View) -> Kept:
    return view.remember("kept", lambda: Kept(view.stored, view.tail))


@dataclass
class Drift:
    """How a later view of the same head differs from `base`, while that is in some rows' metadata alone."""

    base: View
    tail: Tail  # as far as it has been compared
    slots: frozenset[int] = frozenset()
    fields: frozenset[str] = frozenset()  # top-level names
    searches: int = 0  # of the later view that have run on the base


def drift_of(txn: Transaction, view: View) -> Drift | None:
    """`view.drift`, compared up to the view's own tail."""
    drift: Drift | None = view.drift
    if drift is None or drift.tail is view.tail:
        return drift
    older, tail = drift.tail, view.tail
    fields, slots = _changes_between(txn, view.stored, older, tail), tail.steps_since(older) or ()
    if fields is None or any(_vectors(older, slot) != _vectors(tail, slot) for slot in slots):
        drift = None
    else:
        drift = Drift(drift.base, tail, drift.slots.union(slots), drift.fields | fields)
    view.drift = drift
    return drift


def _vectors(tail: Tail, slot: int) -> ChangedVectors:
    return row.vectors if (row := tail.logged.get(slot)) else {}
