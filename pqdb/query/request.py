"""From a checked request to packed hits: choose the rows, plan, search, and vary the results."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pqdb.query import engine, filters, matching, packed, products, variety
from pqdb.query.engine import Lists
from pqdb.query.filters import Filter
from pqdb.query.plan import Effort, Need, plan, roughly
from pqdb.query.selection import Selection
from pqdb.storage.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_MOST_REMEMBERED = 256
_NO_SLOTS = np.empty(0, np.int64)


@dataclass
class Request:
    k: int = 10
    where: Filter | None = None
    among: Sequence[Id] | None = None
    exclude: Sequence[Id] = ()
    recall: float | None = None
    exact: bool = False
    diversity: float = 0.0
    group_by: str | None = None
    per_group: int = 1
    nprobe: int | None = None
    candidates: int | None = None
    like_rows: bool = False  # the queries are stored rows
    is_blend: bool = False  # the query is a mean of several vectors
    parts: int = 1

    def exactly(self) -> "Request":
        return dataclasses.replace(self, exact=True)


def known_slots(txn: Transaction, view: View, ids: Sequence[Id]) -> np.ndarray:
    """Sorted, without the unknown ids."""
    if not ids:
        return _NO_SLOTS
    slots = view.find(txn, ids)
    slots.sort()
    return slots[slots.searchsorted(0) :]


def lists_of(txn: Transaction, view: View, id_lists: Sequence[Sequence[Id]]) -> Lists:
    slots = view.find(txn, [id for ids in id_lists for id in ids])
    owners = np.repeat(np.arange(len(id_lists)), list(map(len, id_lists)))
    return Lists.of_pairs(np.sort((owners << 32 | slots)[slots >= 0]), len(id_lists))


def allowed_rows(
    txn: Transaction, view: View, where: Filter | None, among: Sequence[Id] | None
) -> Selection | None:
    """The live slots that meet both, or None if neither is given."""
    matches = None if where is None else matching.select(txn, view, where)
    if among is None:
        return matches
    slots = np.unique(known_slots(txn, view, among))
    return Selection(view, slots=slots if matches is None else slots[matches.mask[slots]])


def _search(
    txn: Transaction,
    view: View,
    request: Request,
    queries: np.ndarray,
    lists: Lists | None,
    excluded: int,
    threads: int | None,
    k: int,
    allowed: Selection | None,
) -> list[bytes]:
    effort = Effort(max(1, min(k, view.count)), exact=True)
    if not request.exact:
        matches = None if allowed is None else roughly(allowed.count)
        habits = request.nprobe, request.candidates, request.like_rows, request.is_blend, request.parts
        effort = plan(txn, view, Need(k, request.recall, matches, roughly(excluded), *habits))
    # Many queries share the reading of a few rows, which makes exact search the quickest.
    if len(queries) >= products.FEWEST_QUERIES and (effort.exact or effort.by_slot):
        return products.search(txn, view, queries, effort.k, allowed, lists, threads)
    return engine.search(txn, view, queries, effort, allowed, lists, threads)


def run(
    txn: Transaction,
    view: View,
    queries: np.ndarray,
    request: Request,
    each: Lists | None = None,
    threads: int | None = None,
) -> list[bytes]:
    """`each` holds more slots to leave out, for each query."""
    allowed = allowed_rows(txn, view, request.where, request.among)
    shared = known_slots(txn, view, request.exclude)
    k = variety.pool_size(request.k) if request.diversity else request.k
    # Calibration leaves a row's own slot out too, so that one needs no allowance.
    sizes = None if each is None else np.maximum(each.spans[:, 1] - each.spans[:, 0] - request.like_rows, 0)
    if len(shared) and (each is not None or (allowed is not None and not allowed.is_listed)):
        mask = (allowed or matching.select(txn, view, filters.All([]))).mask
        mask[shared] = False
        allowed = Selection(view, mask=mask)
    elif len(shared):
        each = Lists.shared(shared, len(queries))

    def searcher(part: slice | np.ndarray) -> Callable[[int, Selection | None], list[bytes]]:
        excluded = len(shared) + (0 if sizes is None else int(sizes[part].max(initial=0)))
        return partial(
            _search, txn, view, request, queries[part], each and each.part(part), excluded, threads
        )

    if request.group_by is not None:
        groups = request.group_by, request.per_group
        searchers = (searcher(slice(number, number + 1)) for number in range(len(queries)))
        found = [variety.grouped(txn, view, partial(_only, one), k, allowed, *groups) for one in searchers]
    elif sizes is None or (len(sizes) and sizes.min() == sizes.max()):
        found = searcher(slice(None))(k, allowed)
    else:
        found = [packed.EMPTY] * len(queries)
        classes = np.frexp(4 * sizes // k)[1]  # queries that exclude about as many share a plan
        for size_class in np.unique(classes):
            members = np.flatnonzero(classes == size_class)
            for number, hits in zip(members.tolist(), searcher(members)(k, allowed), strict=True):
                found[number] = hits
    if request.diversity:
        return [variety.diversified(txn, view, hits, request.k, request.diversity) for hits in found]
    return found


def _only(search: Callable[[int, Selection | None], list[bytes]], k: int, allowed: Selection | None) -> bytes:
    return search(k, allowed)[0]


def lookup(txn: Transaction, view: View, need: Need) -> engine.Lookup | None:
    """A search without filters, prepared for this view; None while NumPy serves the collection."""
    if len(view.lookups) > _MOST_REMEMBERED:
        view.lookups.clear()
    return None if engine.stays_plain(view) else engine.Lookup(txn, view, plan(txn, view, need))


def within(txn: Transaction, view: View, query: np.ndarray, limit: float, where: Filter | None) -> bytes:
    allowed, k = allowed_rows(txn, view, where, None), 1024
    while True:
        effort = Effort(max(1, min(k, view.count)), exact=True)
        (hits,) = engine.search(txn, view, query[None], effort, allowed)
        inside = int(packed.distances(hits).searchsorted(limit, "right"))
        if inside < k:
            return packed.take(hits, range(inside))
        k *= 16
