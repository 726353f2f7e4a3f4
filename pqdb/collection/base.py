"""What every call of a collection needs: running its work in a read or a write transaction."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pqdb import inputs
from pqdb.connection import Connection
from pqdb.errors import TrainingWarning
from pqdb.maintenance import upkeep
from pqdb.operations import writing
from pqdb.operations.embedded import NeedsVectors
from pqdb.query.local import Local
from pqdb.rows.access import Place, catch_up, view_of
from pqdb.rows.writer import view_to_write
from pqdb.store.transaction import Transaction
from pqdb.types import Progress

Result = TypeVar("Result")


class Handle:
    """A name in a database."""

    def __init__(self, connection: Connection, name: str) -> None:
        self._connection, self.name = connection, name

    def _read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(local, *arguments)` under a transaction."""
        environment, name = self._connection.environment, self.name
        return environment.read(
            lambda txn: work(Local(txn, view_of(environment, txn, name), name), *arguments)
        )

    def _write(
        self, work: writing.Work, progress: Progress | None = None, *, ids: Any = None, now: bool = False
    ) -> int:
        """Commit `work`, and then see to the upkeep. Returns how many rows it changed.

        A write of a few `ids` may share its commit with those of other threads.
        """
        connection, environment, name = self._connection, self._connection.environment, self.name
        report = inputs.callback(progress)

        def run(txn: Transaction) -> tuple[writing.Outcome, bool]:
            view = view_to_write(environment, txn, name)
            return work(Local(txn, view, name)), view.tail.has_expired

        while True:
            start = upkeep.Cost.since(environment)
            try:
                shared = progress is None and writing.are_few(ids)
                (written, rows, warning), has_expired = connection.write(run, shared=shared)
                break
            except NeedsVectors as error:
                needs = error
            from pqdb.texts import handle

            handle.supply(connection, needs, report)  # while other writers go on
        place = Place(environment, written.head.number, connection.sync, name)
        with connection.timed():
            upkeep.after_write(place, written, rows, upkeep.Cost.since(environment, start), report, now)
        if has_expired:
            upkeep.delete_expired_later(place)
        environment.after_commit((catch_up, name), partial(catch_up, environment, name))
        if warning:
            warnings.warn(warning, TrainingWarning, stacklevel=3)
        return rows
