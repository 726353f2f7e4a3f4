"""From filters and lists of ids to the slots that a call may see."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.columns.column import distinct
from pqdb.indexes.columns.conditions import Condition, Untested
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.view import columns_of
from pqdb.query.filtering import condition
from pqdb.query.request import Request
from pqdb.rows.selection import Lists, Scope, Selection
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import All, Filter
from pqdb.values.metadata import Id

_NO_SLOTS = np.empty(0, np.int64)
# In the time that marking one row takes: making a mask at all, and testing the rows that a search meets for
# each hit where all pass.
_MARKING, _TESTING = 300_000, 20_000


def known_slots(txn: Transaction, view: View, ids: Sequence[Id]) -> np.ndarray:
    """Sorted, without the unknown ids."""
    if not ids:
        return _NO_SLOTS
    slots = view.find(txn, ids)
    slots.sort()
    return slots[slots.searchsorted(0) :]


def context_of(txn: Transaction, view: View) -> Context:
    return Context(txn, view, columns_of(txn, view))


def matches(txn: Transaction, view: View, where: Filter, among: Selection | None = None) -> Selection:
    """Exactly the live slots that meet a filter, and are among some if those are given."""
    return rows_of(view, condition(context_of(txn, view), where, among))


def rows_of(view: View, met: Condition, hits: int = 0) -> Selection:
    """`hits` is given for one search of the vector index, which finds so many."""
    if met.is_narrow:
        return Selection(view, slots=met.listed())
    is_known = 0 < hits < met.fewest and met.size <= 2 * met.fewest  # well enough to plan by
    if met.is_linkable and is_known:
        return Untested(met, _TESTING * hits * view.count < (_MARKING + view.count) * met.fewest)
    return Selection(view, mask=met.marked(), count=met.size if met.size == met.fewest else None)


def allowed_rows(
    txn: Transaction, view: View, where: Filter | None, among: Sequence[Id] | None
) -> Selection | None:
    """The live slots that meet both, or None if neither is given."""
    listed = None if among is None else Selection(view, slots=distinct(known_slots(txn, view, among)))
    return listed if where is None else matches(txn, view, where, listed)


def _lists_of(txn: Transaction, view: View, id_lists: Sequence[Sequence[Id]]) -> Lists:
    slots = view.find(txn, [id for ids in id_lists for id in ids])
    owners = np.repeat(np.arange(len(id_lists)), list(map(len, id_lists)))
    return Lists.of_pairs(np.sort((owners << 32 | slots)[slots >= 0]), len(id_lists))


def select(txn: Transaction, view: View, request: Request) -> Scope:
    is_by_vector = request.texts is None and not (request.is_weighted or request.scales)
    if is_by_vector and request.queries == 1 and request.where is not None and request.among is None:
        met = condition(context_of(txn, view), request.where)
        allowed: Selection | None = rows_of(view, met, request.k)
    else:
        allowed = allowed_rows(txn, view, request.where, request.among)
    each = None if request.exclude_each is None else _lists_of(txn, view, request.exclude_each)
    shared = known_slots(txn, view, request.exclude)
    if not len(shared):
        return Scope(allowed, each)
    if each is None and (allowed is None or allowed.is_listed or allowed.sieve()):
        return Scope(allowed, Lists.shared(shared, request.queries))
    mask = (allowed or matches(txn, view, All([]))).mask
    mask[shared] = False
    return Scope(Selection(view, mask=mask), each)
