"""From filters and lists of ids to the slots that a call may see."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.columns import matching
from pqdb.indexes.text.matching import rows_with
from pqdb.indexes.text.view import corpus_of
from pqdb.query.request import Request
from pqdb.rows.selection import Lists, Scope, Selection, mask_size
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import All, Filter, Not, Test, Words, tests_in
from pqdb.values.metadata import Id

_NO_SLOTS = np.empty(0, np.int64)


def known_slots(txn: Transaction, view: View, ids: Sequence[Id]) -> np.ndarray:
    """Sorted, without the unknown ids."""
    if not ids:
        return _NO_SLOTS
    slots = view.find(txn, ids)
    slots.sort()
    return slots[slots.searchsorted(0) :]


def _has_words(where: Filter) -> bool:
    return any(isinstance(test, Words) for test in tests_in(where))


def matches(txn: Transaction, view: View, where: Filter) -> Selection:
    """Exactly the live slots that meet a filter."""
    if isinstance(where, Test) or not _has_words(where):
        return matching.select(txn, view, where)
    if isinstance(where, Words):
        return Selection(view, mask=rows_with(txn, corpus_of(txn, view), where, mask_size(view)))
    if isinstance(where, Not):
        return Selection(view, mask=matches(txn, view, All([])).mask & ~matches(txn, view, where.part).mask)
    others = type(where)([part for part in where.parts if not _has_words(part)])
    mask, join = matches(txn, view, others).mask, np.logical_and if isinstance(where, All) else np.logical_or
    for part in filter(_has_words, where.parts):
        mask = join(mask, matches(txn, view, part).mask)
    return Selection(view, mask=mask)


def allowed_rows(
    txn: Transaction, view: View, where: Filter | None, among: Sequence[Id] | None
) -> Selection | None:
    """The live slots that meet both, or None if neither is given."""
    met = None if where is None else matches(txn, view, where)
    if among is None:
        return met
    slots = np.unique(known_slots(txn, view, among))
    return Selection(view, slots=slots if met is None else slots[met.mask[slots]])


def _lists_of(txn: Transaction, view: View, id_lists: Sequence[Sequence[Id]]) -> Lists:
    slots = view.find(txn, [id for ids in id_lists for id in ids])
    owners = np.repeat(np.arange(len(id_lists)), list(map(len, id_lists)))
    return Lists.of_pairs(np.sort((owners << 32 | slots)[slots >= 0]), len(id_lists))


def select(txn: Transaction, view: View, request: Request) -> Scope:
    allowed = allowed_rows(txn, view, request.where, request.among)
    each = None if request.exclude_each is None else _lists_of(txn, view, request.exclude_each)
    shared = known_slots(txn, view, request.exclude)
    if not len(shared):
        return Scope(allowed, each)
    if each is None and (allowed is None or allowed.is_listed):
        return Scope(allowed, Lists.shared(shared, request.queries))
    mask = (allowed or matches(txn, view, All([]))).mask
    mask[shared] = False
    return Scope(Selection(view, mask=mask), each, len(shared))
