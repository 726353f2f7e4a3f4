"""Embedding the stored rows that lack a space."""

import functools
import itertools
from typing import Any

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.inputs import options
from pqdb.inputs.models import stored_models, text_of
from pqdb.operations import embedded, reading, writing
from pqdb.query.local import Local
from pqdb.rows import writer
from pqdb.rows.changes import Given
from pqdb.rows.index import Progress, Written
from pqdb.texts.handle import Handle
from pqdb.values.metadata import Id, unpack_metadata

_ROWS_A_COMMIT = 512


def _lacking(local: Local, space: Any) -> dict[str, int]:
    """For each space that is meant, how many rows lack it."""
    models = stored_models(local.spaces)
    names = list(models) if space is None else [options.space_name(local.spaces, space)]
    if not names or names[0] not in models:
        subject = f"{local.name!r}" if space is None else f"the space {space!r}"
        raise InvalidInput(f"{subject} has no model", advice="add_space(name, Space(model=...)) adds one")
    return {name: local.view.count - local.space(name).count for name in names}


def _fill(space: str, ids: list[Id], known: embedded.Embedded, local: Local) -> writing.Outcome:
    """Others may have deleted, changed or embedded the rows since they were listed."""
    _lacking(local, space)
    txn, view, fields = local.txn, local.view, stored_models(local.spaces)[space].fields
    slots = view.find(txn, ids)
    slots = slots[slots >= 0]
    slots = slots[~local.space(space).has(txn, slots)]
    ids, metadata = view.records(txn, slots)
    texts = [text_of(unpack_metadata(each), fields) for each in metadata]
    places = [place for place, text in enumerate(texts) if text]
    if not places:
        return writing.Outcome(Written.of(view))
    vectors = embedded.vectors_of(local, space, [texts[place] for place in places], known)
    given = {view.head.spaces[space].owner: Given.of(len(places), None, vectors)}
    ids, slots = [ids[place] for place in places], slots[np.array(places)]
    return writing.Outcome(writer.put_rows(txn, view, ids, slots, given, [None] * len(ids)), len(ids))


def embed(rows: Handle, space: Any, progress: Progress | None) -> int:
    rows._connection.for_writing()
    lacking = rows._read(_lacking, space)
    total, done, count = sum(lacking.values()), 0, 0
    for name in lacking:
        missing = reading.missing(rows._read, name)
        while ids := list(itertools.islice(missing, _ROWS_A_COMMIT)):
            count += rows._write(functools.partial(_fill, name, ids, {}))
            done += len(ids)
            if progress is not None:
                progress("embedding", min(done, total), total)
    return count
