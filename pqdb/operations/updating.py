"""Changing some fields of stored rows' metadata."""

import decimal
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.operations import embedded, writing
from pqdb.query import slips
from pqdb.query.local import Local
from pqdb.query.source import Source
from pqdb.rows import writer
from pqdb.rows.index import Written
from pqdb.values import paths
from pqdb.values.arrays import describe, python_list
from pqdb.values.filters import Filter
from pqdb.values.metadata import Id, plain_scalar, unpack_metadata
from pqdb.values.updates import refuse_operators

_NUMBERS = int, float, decimal.Decimal
_ROWS_AT_ONCE = 8192


class Update(NamedTuple):
    ids: list[Id] | None
    where: Filter | None
    fields: list[bytes | None]  # packed: one for each id, or one for all rows
    increment: dict[str, list[Any]]  # likewise, the amounts for each field
    unset: list[str]
    vectors_by_text: embedded.Embedded

    def only(self, rows: list[int]) -> "Update":
        """The same for some of its ids."""
        ids, fields = self.ids or [], self.fields
        amounts = {name: [each[row % len(each)] for row in rows] for name, each in self.increment.items()}
        return self._replace(
            ids=[ids[row] for row in rows],
            fields=[fields[row % len(fields)] for row in rows],
            increment=amounts,
        )


def _is_list(given: Any) -> bool:
    is_ordered = not isinstance(given, str | bytes | Mapping | set | frozenset)
    return isinstance(given, Iterable) and is_ordered and getattr(given, "ndim", 1) > 0


def _amounts(name: str, given: Any, ids: list[Id] | None) -> list[Any]:
    """One for all rows, or one for each id."""
    is_list = _is_list(given)
    amounts = list(map(plain_scalar, python_list(given, "increment") if is_list else [given]))
    if is_list and (ids is None or len(ids) != len(amounts)):
        problem = f"{name!r} has {len(amounts):,} amounts for {'no' if ids is None else f'{len(ids):,}'} ids"
        raise InvalidInput(problem, argument="increment", field=name)
    for row, amount in enumerate(amounts):
        if type(amount) not in _NUMBERS or (type(amount) is not int and not math.isfinite(amount)):
            problem = f"expected a finite number for {name!r}, got {describe(amount)}"
            raise InvalidInput(problem, argument="increment", field=name, row=row if is_list else None)
    return amounts


def checked(ids: Any, metadata: Any, unset: Any, where: Any, increment: Any) -> Update:
    if ids is None and where is None:
        raise InvalidInput("update_metadata needs ids or where")
    if isinstance(ids, Mapping):
        raise InvalidInput("update_metadata got a dict as ids; pass a filter as where=, or ids as a list")
    if increment is not None and not isinstance(increment, Mapping):
        raise InvalidInput(f"increment must be a dict of fields and amounts, got {describe(increment)}")
    if ids is not None and any(map(_is_list, (increment or {}).values())):
        ids = inputs.paired_ids(ids)
    if metadata is None or isinstance(metadata, Mapping):
        ids, fields = None if ids is None else inputs.id_list(ids), inputs.packed_metadata([metadata], 1)
    elif ids is None:
        raise InvalidInput(f"with where, metadata is one dict for all the rows, got {describe(metadata)}")
    else:
        ids = inputs.paired_ids(ids)
        fields = inputs.packed_metadata(metadata, len(ids))
    refuse_operators(fields)
    names = {
        inputs.field_name(name, "each key of increment"): each for name, each in (increment or {}).items()
    }
    amounts = {name: _amounts(name, given, ids) for name, given in names.items()}
    return Update(ids, writing.guarded_filter(where), fields, amounts, inputs.field_names(unset, "unset"), {})


def without_slips(source: Source, update: Update) -> Update:
    return update._replace(where=slips.for_write(source, update.ids, update.where, "changed"))


def _add(fields: dict[str, Any], name: str, amount: Any, id: Id) -> None:
    if (place := paths.holder_of(fields, name)) is None:
        problem = f"{name!r} of the row {id!r} leads into a list, not to one number; nothing was changed"
        raise InvalidInput(problem, argument="increment", field=name)
    holder, key = place
    value = 0 if holder.get(key) is None else holder[key]
    if type(value) not in _NUMBERS:
        problem = f"{name!r} of the row {id!r} is {describe(value)}, not a number; nothing was changed"
        raise InvalidInput(problem, argument="increment", field=name)
    if decimal.Decimal in (type(value), type(amount)):
        value, amount = decimal.Decimal(str(value)), decimal.Decimal(str(amount))
    holder[key] = value + amount


def _updated(update: Update, row: int, id: Id, old: bytes) -> bytes:
    fields = unpack_metadata(old) | unpack_metadata(update.fields[row % len(update.fields)] or b"")
    for name, amounts in update.increment.items():
        _add(fields, name, amounts[row % len(amounts)], id)
    for name in update.unset:
        paths.remove(fields, name)
    return inputs.packed_row(fields, row)


def apply(local: Local, update: Update) -> writing.Outcome:
    """A repeated id is updated as often as it comes. A row that ends as it was counts, but is not written."""
    txn, view = local.txn, local.view
    if update.ids is None:
        slots = writing.chosen_slots(local, None, update.where)
        rows = np.arange(len(slots))
    else:
        slots = view.find_all(txn, update.ids, "ids")
        rows = np.arange(len(slots))
        if update.where is not None:
            rows = rows[np.isin(slots, writing.chosen_slots(local, update.ids, update.where))]
    changed: dict[int, tuple[Id, bytes]] = {}
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        for row, slot, id, old in zip(
            some.tolist(), slots[some].tolist(), *view.records(txn, slots[some]), strict=True
        ):
            old = changed[slot][1] if slot in changed else old
            if (new := _updated(update, row, id, old)) != old:
                changed[slot] = id, new
    count = len(np.unique(slots[rows]))
    if not changed:
        return writing.Outcome(Written.of(view), count)
    ids, metadata = zip(*changed.values(), strict=True)
    slots = np.array(list(changed))
    vectors = embedded.completed(local, slots, {}, metadata, update.vectors_by_text)
    return writing.Outcome(writer.put_rows(txn, view, ids, slots, vectors, metadata), count)
