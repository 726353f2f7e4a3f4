"""Checking a whole database: LMDB's pages, every checksum, and that the parts agree with each other."""

import struct
from collections.abc import Iterator

import numpy as np

from pqdb.errors import Corrupt
from pqdb.kernels.shapes import FRESH, MERGED
from pqdb.storage import blocks, catalog, survey
from pqdb.storage.columns import Column, Run
from pqdb.storage.sealed import Sealed
from pqdb.storage.tail import Tail
from pqdb.storage.view import View
from pqdb.store import keys
from pqdb.store.environment import Environment
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import unpack_metadata

_ROWS_AT_ONCE = 8192
_MISFITS = ValueError, LookupError, TypeError, struct.error  # checksums hold, but the parts do not fit


def problems(environment: Environment) -> list[str]:
    try:
        environment.check_pages(thorough=True)
    except Corrupt as error:  # LMDB must not follow these pages
        return [str(error)]
    with environment.reading() as txn:
        return problems_in(txn)


def problems_in(txn: Transaction) -> list[str]:
    found = list(checksums(txn))
    try:
        collections = catalog.names(txn)
    except Corrupt as error:
        return list(dict.fromkeys([*found, str(error)]))
    stored = {keys.split(key)[0] for key in txn.raw.cursor().iternext(values=False)}
    for number in sorted(stored - {0, *collections.values()}):
        found.append(f"there are values of collection #{number}, which is not in the catalog")
    for name, number in collections.items():
        found = [problem.replace(f"collection #{number} ", f"collection {name!r} ") for problem in found]
        for problem in _collection(txn, name, number):
            found.append(problem.replace(f"collection #{number} ", f"collection {name!r} "))
    return list(dict.fromkeys(found))


def _collection(txn: Transaction, name: str, number: int) -> Iterator[str]:
    prefix = f"collection {name!r}: "

    def parts() -> Iterator[str]:
        view = fresh_view(txn, number)
        for check in (_rows, _columns, _index, _history):
            yield from _attempt(prefix, check(txn, view))

    return _attempt(prefix, parts(), label=False)


def fresh_view(txn: Transaction, number: int) -> View:
    """A view that trusts nothing that this process has read before."""
    head = catalog.read_head(txn, number)
    version, tail_records = catalog.TIP.unpack(txn.get(keys.key(number, Kind.TIP)))
    if version != head.version:
        raise Corrupt(f"the head and the tip of collection #{number} disagree")
    return View(Sealed(txn, head, None, bool(txn.written)), Tail().extended(txn, head, tail_records))


def _attempt(prefix: str, check: Iterator[str], label: bool = True) -> Iterator[str]:
    try:
        yield from (prefix * label + problem for problem in check)
    except Corrupt as error:
        yield str(error)
    except _MISFITS as error:
        yield f"{prefix}its parts cannot be read together ({error!r})"


def checksums(txn: Transaction) -> Iterator[str]:
    for key in map(bytes, txn.raw.cursor().iternext(values=False)):
        try:
            txn.get(key)
        except Corrupt as error:
            yield str(error)


def _pages_of(slots: np.ndarray) -> list[np.ndarray]:
    return [slots[start : start + _ROWS_AT_ONCE] for start in range(0, len(slots), _ROWS_AT_ONCE)]


def _rows(txn: Transaction, view: View) -> Iterator[str]:
    head, live = view.head, view.sealed.live(txn)
    if np.count_nonzero(live) != head.count or np.count_nonzero(view.live(txn)) != view.count:
        yield "its count differs from the number of live rows"
    if view.sealed.ids(txn).count(txn) != head.count:
        yield "its id map does not hold one id for each row"
    has_vectors = head.settings.keep != "codes"
    for kind, rows in ((Kind.VECTORS, head.vector_rows), (Kind.RECORDS, head.record_rows)):
        stored = txn.keys_between(keys.key(head.number, kind), keys.key(head.number, kind + 1))
        needed = (
            np.flatnonzero(blocks.live_blocks(live, rows)).tolist()
            if has_vectors or kind == Kind.RECORDS
            else []
        )
        if [keys.split(key)[2] for key in stored] != needed:
            yield f"its blocks of {kind.name.lower()} are not those that its rows need"
    for slots in _pages_of(np.flatnonzero(view.live(txn))):
        ids, metadata = view.records(txn, slots)
        for each in metadata:
            unpack_metadata(each)
        if (wrong := view.find(txn, ids) != slots).any():
            yield f"the id {ids[wrong.argmax()]!r} does not lead to its row"
        if has_vectors and not np.isfinite(view.vectors(txn, slots)).all():
            yield "a vector is not finite"


def _history(txn: Transaction, view: View) -> Iterator[str]:
    head = view.head
    survey.trainings(txn, view)
    if head.has_queries and txn.load(head.number, Kind.QUERIES).shape[1:] != (head.settings.dim,):
        yield "its tuning queries have the wrong dimension"


def _pairs(column: Column | None, slots: np.ndarray, counted: np.ndarray) -> list[np.ndarray]:
    """A column's slots and keys, for the rows that count."""
    if column is None:
        return [np.empty(0, np.int64), np.empty(0, "S1")]
    rows = np.arange(len(slots)) if column.rows is None else column.rows
    present = (column.codes < len(column.keys)) & counted[rows]
    return [slots[rows[present]], column.keys[column.codes[present]]]


def _columns(txn: Transaction, view: View) -> Iterator[str]:
    sealed = View(view.sealed, Tail())
    uncovered = sealed.live(txn)
    for run in reversed(sealed.column_runs(txn)):
        slots = run.slot_array()
        counted = uncovered[slots]
        uncovered[slots] = False
        current = slots[counted]
        rebuilt = Run.of_rows(
            current, (each for page in _pages_of(current) for each in sealed.records(txn, page)[1])
        )
        for name in run.names | rebuilt.names:
            for stored, fresh in zip(
                *(each.field(txn, name) or (None, None) for each in (run, rebuilt)), strict=True
            ):
                pairs = _pairs(stored, slots, counted), _pairs(fresh, current, np.ones(len(current), bool))
                if not all(map(np.array_equal, *pairs)):
                    yield f"the filter column of {name!r} differs from the rows' metadata"
    if any(any(sealed.records(txn, page)[1]) for page in _pages_of(np.flatnonzero(uncovered))):
        yield "some rows' metadata is in no filter column"


def _index(txn: Transaction, view: View) -> Iterator[str]:
    head, sealed = view.head, View(view.sealed, Tail())
    for seal in range(head.merged_seal + 1, head.seal + 1):
        view.sealed.delta(txn, seal)
    if not head.model:
        return
    txn.load(head.number, Kind.CALIBRATION, head.calibration)
    model, directory, layers = view.model(txn), view.sealed.directory(txn), view.sealed.layers(txn)
    homes = np.zeros(len(layers.states), np.uint8)

    def groups() -> Iterator[np.ndarray]:
        assert layers.fresh is not None
        yield from _pages_of(layers.fresh)
        waiting = []
        for segment in directory.segments:
            entries = directory.entries(txn, segment)
            current = layers.states[entries["slot"]] == MERGED
            if layers.all_merged_current and not current.all():
                raise Corrupt(f"the cells of collection #{head.number} hold rows that are gone")
            waiting.append(entries.compress(current))
            if sum(map(len, waiting)) * head.settings.dim > 1 << 23 or segment == directory.segments[-1]:
                yield np.concatenate(waiting)
                waiting = []

    for entries in groups():
        np.add.at(homes, entries["slot"], 1)
        if head.settings.keep != "codes" and len(entries):
            wrong = model.miscoded(sealed.vectors(txn, entries["slot"].astype(np.int64)), entries)
            if wrong.any():
                yield f"{np.count_nonzero(wrong)} codes do not match their vectors; train() rebuilds them"
    is_coded = (layers.states == MERGED) | (layers.states == FRESH)
    if (homes[is_coded] == 0).any() or homes.max(initial=0) > 1 + model.spills:
        yield "a row is in no cell, or in too many; train() rebuilds them"
