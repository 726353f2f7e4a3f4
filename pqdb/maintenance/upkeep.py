"""Running the work that a write has made due, such as training and merging."""

import warnings

from pqdb.errors import NotFound, TrainingWarning
from pqdb.rows.access import Place
from pqdb.rows.index import Progress, Written


def after_write(place: Place, name: str, written: Written, progress: Progress | None) -> None:
    head, environment = written.head, place.environment
    is_due = any(index.is_due(written) for index in head.indexes)
    if is_due and environment.failed_maintenance.get(head.number) != head.flushes:
        environment.after_commit(head.number, lambda: _maintain(place, name, written, progress))


def _maintain(place: Place, name: str, written: Written, progress: Progress | None) -> None:
    try:
        with place.environment.trainer_lock(place.number, wait=False) as is_ours:
            with place.reading() as (_, view):
                current = Written.of(view)
            for index in current.head.indexes if is_ours else ():
                if index.is_due(current):
                    index.maintain(place, progress)
    except NotFound:  # dropped since the commit
        pass
    except Exception as error:
        place.environment.failed_maintenance[place.number] = written.head.flushes  # tried after the next
        message = f"the write is stored, but updating the index of {name!r} failed: {error!r}"
        warnings.warn(message, TrainingWarning, stacklevel=2)
