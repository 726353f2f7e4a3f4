"""The calls that write rows. Each checks what it can first, and gives the work for a write transaction."""

from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from pqdb import inputs
from pqdb.errors import AlreadyExists, InvalidInput
from pqdb.indexes.ivfpq.health import poor_fit
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.inputs import options
from pqdb.operations import embedded
from pqdb.query import scope
from pqdb.query.local import Local
from pqdb.rows import changes, tail, writer
from pqdb.rows.head import Shape
from pqdb.rows.index import Progress, Written
from pqdb.values import filters
from pqdb.values.arrays import python_list
from pqdb.values.filters import Filter
from pqdb.values.forms import FORMS
from pqdb.values.metadata import Id

# By space: the positions of the rows that have a vector (None for all), and those vectors.
GivenVectors = dict[str, tuple[np.ndarray | None, np.ndarray]]


class Outcome(NamedTuple):
    written: Written
    rows: int = 0  # that the call changed
    warning: str | None = None


Work = Callable[[Local], Outcome]


def are_few(ids: Any) -> bool:
    return ids is not None and (
        inputs.is_one_id(ids) or (isinstance(ids, Sized) and len(ids) <= tail.MOST_ROWS)
    )


def _has_nulls(column: Any) -> bool:
    nulls = 0 if hasattr(column, "columns") else getattr(column, "null_count", 0)
    return bool(nulls() if callable(nulls) else nulls)  # Polars has a method, and Arrow a number


def vectors_by_space(spaces: Mapping[str, Shape], given: Any, count: int) -> GivenVectors:
    """In a dict, a list may hold None for a row that lacks the space."""
    if given is None and not spaces:
        return {}
    if not isinstance(given, Mapping):
        name = options.space_name(spaces, None)
        return {name: (None, inputs.vectors_to_keep(given, spaces[name], count))}
    found: GivenVectors = {}
    for key, values in given.items():
        name, places = options.space_name(spaces, str(key) if key is None else key), None
        argument, values = f"vectors[{name!r}]", [None] * count if values is None else values
        if str(getattr(values, "dtype", "")) == "object" or _has_nulls(values):
            values = python_list(values, argument)
        if isinstance(values, list | tuple) and len(values) == count and any(each is None for each in values):
            places = np.flatnonzero([each is not None for each in values])
            no_rows: Any = [] if spaces[name].multi else np.empty((0, spaces[name].dim), np.float32)
            values = [values[row] for row in places] or no_rows
        try:
            rows = inputs.vectors_to_keep(
                values, spaces[name], count if places is None else len(places), argument
            )
        except InvalidInput as error:
            row = error.row if error.row is None or places is None else int(places[error.row])
            raise error.at(argument, row) from None
        found[name] = places, rows
    return found


def _last_of_each(
    ids: list[Id], vectors: GivenVectors, metadata: Sequence[bytes | None]
) -> tuple[list[Id], GivenVectors, list[bytes | None]]:
    """As if the rows were written one by one."""
    last = {id: row for row, id in enumerate(ids)}
    given = {id: each for id, each in zip(ids, metadata, strict=True) if each is not None}
    rows, kept = np.array(list(last.values())), {}
    for name, (places, values) in vectors.items():
        sources = np.full(len(ids), -1)
        sources[slice(None) if places is None else places] = np.arange(len(values))
        kept[name] = np.flatnonzero(sources[rows] >= 0), values[sources[rows][sources[rows] >= 0]]
    return list(last), dict(kept), [given.get(id) for id in last]


def _counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    done = reported = 0

    def count(rows: int) -> None:
        nonlocal done, reported
        done = min(done + rows, total)
        if progress is not None and done > reported and (done == total or 100 * (done - reported) >= total):
            reported = done
            progress("writing", done, total)

    return count


def put(
    ids: Any,
    vectors: Any,
    metadata: Any,
    progress: Progress | None,
    *,
    new: bool,
    stored: bool,
    ready: embedded.Embedded | None = None,
) -> Work:
    """`new` and `stored` say which ids are allowed. Where stored ones are, the last of a repeated id wins.

    `ready` has the texts that are embedded already.
    """
    vectors_by_text = {} if ready is None else ready
    all_ids = inputs.paired_ids(ids)
    if not stored:
        inputs.refuse_repeats(all_ids)
    all_metadata = inputs.packed_metadata(metadata, len(all_ids))

    def work(local: Local) -> Outcome:
        txn, view, ids, packed = local.txn, local.view, all_ids, all_metadata
        has_models = embedded.has_models(local)
        given = {} if has_models and vectors is None else vectors_by_space(local.spaces, vectors, len(ids))
        if not ids:
            return Outcome(Written.of(view))
        slots = None if new else view.find_all(txn, ids, "ids")
        if stored and len(set(ids)) < len(ids):
            slots, (ids, given, packed) = None, _last_of_each(ids, given, packed)
        slots = view.find(txn, ids) if slots is None else slots
        known = np.flatnonzero(slots >= 0)
        if len(known) and not stored:
            problem, advice = f"{ids[known[0]]!r} is stored already", "use upsert to replace it"
            raise AlreadyExists(problem, argument="ids", row=int(known[0]), advice=advice)
        if view.count + len(ids) - len(known) > writer.MOST_ROWS:
            raise InvalidInput(f"a collection holds at most {writer.MOST_ROWS:,} rows; see pqdb.cluster")
        warning, spaces = None, view.head.spaces
        for name, (_, rows) in given.items():
            if not FORMS[spaces[name].keep].has_vectors and len(rows):
                warning = warning or poor_fit(txn, IndexView(local.space(name)), rows)
        by_owner = {spaces[name].owner: changes.Given.of(len(ids), *given[name]) for name in given}
        if has_models:
            by_owner = embedded.completed(local, slots, by_owner, packed, vectors_by_text)
        on_rows, changed = _counter(progress, len(ids)), changes.Rows(ids, slots, by_owner, packed)
        if len(known):
            changed = changes.without_repeats(txn, view, changed)
        written = writer.put_rows(txn, view, *changed, on_rows) if changed.ids else Written.of(view)
        on_rows(len(ids))  # only vectors are counted on the way, and a collection may keep none
        warning = warning and f"{warning}; they are stored, but {local.name!r} has no vectors to retrain on"
        return Outcome(written, len(changed.ids), warning)

    return work


def deletion(ids: Any, where: Any) -> tuple[list[Id] | None, Filter | None]:
    """The arguments of `delete`, checked."""
    if ids is None and where is None:
        raise InvalidInput("delete needs ids or where; to remove everything, drop the collection")
    if isinstance(ids, Mapping):
        raise InvalidInput("delete got a dict as ids; pass a filter as where=, or ids as a list")
    return None if ids is None else inputs.id_list(ids), guarded_filter(where)


def guarded_filter(where: Any) -> Filter | None:
    return None if where is None else filters.parse(where, for_delete=True)


def chosen_slots(local: Local, ids: list[Id] | None, where: Filter | None) -> np.ndarray:
    chosen = scope.allowed_rows(local.txn, local.view, where, ids)
    assert chosen is not None
    return np.sort(chosen.slots).astype(np.int64)


def delete(local: Local, ids: list[Id] | None, where: Filter | None) -> Outcome:
    slots = chosen_slots(local, ids, where)
    written = writer.delete_rows(local.txn, local.view, slots) if len(slots) else Written.of(local.view)
    return Outcome(written, len(slots))
