"""From filters and lists of ids to the slots that a call may see."""

from collections.abc import Sequence

import numpy as np

from pqdb.indexes.columns.column import distinct
from pqdb.indexes.columns.conditions import Condition, Untested
from pqdb.indexes.columns.leaves import Context
from pqdb.indexes.columns.view import columns_of
from pqdb.query.filtering import condition, text_queries
from pqdb.query.request import Request
from pqdb.rows.selection import EVERY_ROW, Lists, Scope, Selection, without
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Filter
from pqdb.values.metadata import Id

# In the time that marking one row takes: making a mask at all, and testing the rows that a search meets for
# each hit where all pass.
_MARKING, _TESTING = 300_000, 20_000
_INT32 = np.dtype(np.int32)
_FEW_LEFT = 1 / 16  # of the stored rows
_FEW_IDS = 8  # which are quicker to find one by one than with NumPy


def known_slots(txn: Transaction, view: View, ids: Sequence[Id]) -> np.ndarray:
    """Sorted int32 slots, without the unknown ids."""
    if len(ids) <= _FEW_IDS:
        few = []
        for id in ids:
            slot = view.find_one(txn, id)
            if slot >= 0:
                few.append(slot)
        few.sort()
        return np.array(few, _INT32)
    slots = view.find(txn, ids).astype(np.int32)
    slots.sort()
    return slots[slots.searchsorted(np.int32(0)) :]


def context_of(txn: Transaction, view: View) -> Context:
    return Context(txn, view, columns_of(txn, view))


def matches(txn: Transaction, view: View, where: Filter, among: Selection | None = None) -> Selection:
    """Exactly the live slots that meet a filter, and are among some if those are given."""
    return rows_of(view, condition(context_of(txn, view), where, among))


def rows_of(view: View, test: Condition, hits: int = 0) -> Selection:
    """`hits` is given for one search of the vector index, which finds so many."""
    if test.is_narrow:
        return Selection(view, slots=test.listed())
    is_size_known = 0 < hits < test.fewest and test.size <= 2 * test.fewest  # well enough to plan by
    if test.is_linkable and is_size_known:
        is_testing_quicker = _TESTING * hits * view.count < (_MARKING + view.count) * test.fewest
        return Untested(test, is_testing_quicker)
    return Selection(view, mask=test.marked(), count=test.size if test.size == test.fewest else None)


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


def _unexpired_rows(txn: Transaction, view: View) -> Scope:
    """Indexes plan for the rows that they hold. Where nearly all have expired, the rest count as a filter."""
    if view.count > _FEW_LEFT * view.head.count:
        return EVERY_ROW
    return view.remember("few left", lambda: Scope(Selection(view, slots=np.flatnonzero(view.live(txn)))))


def by_filters(txn: Transaction, view: View, request: Request, hits: int = 0) -> Scope:
    """`select`, regardless of the text."""
    if request.among is not None:
        allowed = allowed_rows(txn, view, request.where, request.among)
    elif request.where is not None:
        allowed = rows_of(view, condition(context_of(txn, view), request.where), hits)
    elif request.exclude or request.exclude_each:
        allowed = None
    else:
        return _unexpired_rows(txn, view) if view.tail.has_expired else EVERY_ROW
    each = None if request.exclude_each is None else _lists_of(txn, view, request.exclude_each)
    if not request.exclude or not len(excluded := known_slots(txn, view, request.exclude)):
        return Scope(allowed, None, each)
    if each is None:
        return Scope(allowed, excluded)
    return Scope(without(txn, view, allowed, excluded), None, each)


def select(txn: Transaction, view: View, request: Request, hits: int = 0) -> Scope:
    """The rows that a request's queries may find. `hits` is as for `rows_of`.

    With `match_all` the request has one text at most.
    """
    if not (request.match_all and request.texts):
        return by_filters(txn, view, request, hits)
    found, (query,) = by_filters(txn, view, request), text_queries(txn, view, request)
    slots = query.matches(True, None if found.allowed is None else found.allowed.mask)
    return found._replace(allowed=Selection(view, slots=slots))
