"""From a checked request to packed hits: choose the rows, plan, search, and vary the results."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pqdb.query import engine, matching, packed, products, variety
from pqdb.query.engine import Lists
from pqdb.query.filters import Filter
from pqdb.query.plan import Effort, plan
from pqdb.storage.records import Id
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

_MOST_REMEMBERED = 256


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

    def exactly(self) -> "Request":
        return dataclasses.replace(self, exact=True)


def known_slots(txn: Transaction, view: View, ids: Sequence[Id]) -> np.ndarray:
    """Sorted, without the unknown ids."""
    slots = view.find(txn, ids)
    slots.sort()
    return slots[slots.searchsorted(0) :]


def lists_of(txn: Transaction, view: View, id_lists: Sequence[Sequence[Id]]) -> Lists:
    slots = view.find(txn, [id for ids in id_lists for id in ids])
    owners = np.repeat(np.arange(len(id_lists)), list(map(len, id_lists)))
    return Lists.of_pairs(np.sort((owners << 32 | slots)[slots >= 0]), len(id_lists))


def allowed(
    txn: Transaction, view: View, where: Filter | None, among: Sequence[Id] | None
) -> np.ndarray | None:
    """A mask of the live slots that meet both, or None if neither is given."""
    mask = None if where is None else matching.evaluate(txn, view, where)
    if among is not None:
        slots, listed = known_slots(txn, view, among), matching.empty_mask(view)
        listed[slots] = True if mask is None else mask[slots]
        return listed
    return mask


def _effort(
    txn: Transaction, view: View, request: Request, k: int, mask: np.ndarray | None, excluded: int
) -> Effort:
    if request.exact:
        return Effort(max(1, min(k, view.count)), exact=True)
    matches = None if mask is None else int(np.count_nonzero(mask))
    by_hand = {"nprobe": request.nprobe, "candidates": request.candidates}
    return plan(
        txn,
        view,
        k,
        request.recall,
        matches=matches,
        excluded=excluded,
        like_rows=request.like_rows,
        **by_hand,
    )


def run(
    txn: Transaction,
    view: View,
    queries: np.ndarray,
    request: Request,
    each: Lists | None = None,
    threads: int | None = None,
) -> list[bytes]:
    """`each` holds more slots to leave out, for each query."""
    mask = allowed(txn, view, request.where, request.among)
    if len(request.exclude):
        slots = known_slots(txn, view, request.exclude)
        if each is None:
            each = Lists.shared(slots, len(queries))
        else:
            each = Lists.of([np.union1d(each.row(number), slots) for number in range(len(queries))])

    def search(part: slice | np.ndarray, k: int, mask: np.ndarray | None, excluded: int) -> list[bytes]:
        effort, lists = _effort(txn, view, request, k, mask, excluded), each and each.part(part)
        if effort.exact:
            return products.search(txn, view, queries[part], effort.k, mask, lists, threads)
        return engine.search(txn, view, queries[part], effort, mask, lists, threads)

    # Excluded rows are often the nearest, so the search reaches past them; a row's own slot is calibrated for.
    sizes = (
        np.zeros(len(queries), np.int64) if each is None else np.diff(each.spans)[:, 0] - request.like_rows
    )
    k = variety.pool_size(request.k) if request.diversity else request.k
    found = [packed.EMPTY] * len(queries)
    if request.group_by is not None:
        for number, size in enumerate(sizes.tolist()):

            def search_one(k: int, mask: np.ndarray | None, number: int = number, size: int = size) -> bytes:
                return search(slice(number, number + 1), k, mask, max(size, 0))[0]

            found[number] = variety.grouped(
                txn, view, search_one, k, mask, request.group_by, request.per_group
            )
    elif len(queries) == 1 or each is None:
        found = search(slice(None), k, mask, max(int(sizes.max(initial=0)), 0))
    else:
        classes = np.frexp(np.maximum(sizes, 0) * 4 // min(k, 1 << 30))[
            1
        ]  # queries that exclude about as many share a plan
        for size_class in np.unique(classes):
            members = np.flatnonzero(classes == size_class)
            answers = search(members, k, mask, max(int(sizes[members].max()), 0))
            for number, hits in zip(members.tolist(), answers, strict=True):
                found[number] = hits
    if request.diversity:
        return [variety.diversified(txn, view, hits, request.k, request.diversity) for hits in found]
    return found


def lookup(txn: Transaction, view: View, k: int, recall: float | None) -> engine.Lookup | None:
    """Prepare and remember a plain search on this view; None while NumPy serves the collection."""
    if engine.stays_plain(view):
        return None
    efforts = view.sealed.searches.setdefault("efforts", {})
    for remembered in (efforts, view.lookups):
        if len(remembered) > _MOST_REMEMBERED:
            remembered.clear()
    effort = efforts.get((k, recall)) or efforts.setdefault((k, recall), plan(txn, view, k, recall))
    prepared = view.lookups[k, recall] = engine.Lookup(txn, view, effort)
    return prepared


def within(txn: Transaction, view: View, query: np.ndarray, limit: float, where: Filter | None) -> bytes:
    mask, k = allowed(txn, view, where, None), 1024
    while True:
        hits = engine.search(txn, view, query[None], Effort(max(1, min(k, view.count)), exact=True), mask)[0]
        inside = int(packed.distances(hits).searchsorted(limit, "right"))
        if inside < k:
            return packed.take(hits, range(inside))
        k *= 16
