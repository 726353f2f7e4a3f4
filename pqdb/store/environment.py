"""One database as one process has it open: its file, and what its handles and its upkeep share."""

import threading
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pqdb.errors import Busy, ReadOnly
from pqdb.platform import system
from pqdb.store import folder
from pqdb.store.demand import Demand
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction, translating
from pqdb.store.writing import WritableFile


class Environment(WritableFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.failed_upkeep: dict[int, tuple[Any, float]] = {}  # by collection: at which flush, until when
        self.demand = Demand(path / folder.WRITER)
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self._trainers: dict[object, int] = {}  # each one's thread

    def adopt_after_fork(self, was_idle: bool) -> None:
        self._trainers = {}
        super().adopt_after_fork(was_idle)

    def evict(self) -> bool:
        return not self._trainers and super().evict()

    def require_plain_thread(self, call: str) -> None:
        """Raise unless the caller is outside every block and call, and so can wait for its turn to write."""
        if (block := self._block(strict=True)) is not None and block.is_snapshot:
            raise ReadOnly(f"{call} is refused inside snapshot()")
        if self.is_inside_here or threading.get_ident() in self._trainers.copy().values():
            raise Busy(f"{call} cannot run inside transaction() or a progress callback")
        if self.writers.needs_this_thread():
            raise Busy(f"{call} would wait for a transaction() that needs this thread in order to end")

    def bytes_in_use(self) -> int:
        def measure(_: Transaction) -> int:
            counts = self.store.stat()
            return counts["psize"] * (counts["leaf_pages"] + counts["overflow_pages"])

        return self.read(measure)

    @contextmanager
    def trainer_lock(self, collection: int | str, wait: bool) -> Iterator[bool]:
        """Whether this thread is now the collection's only trainer, in any process."""
        path = self.path / f"train-{collection}.lock"
        while True:
            with translating():
                lock = folder.side_file(path)
            try:
                is_ours = lock.lock(wait=wait)
                if is_ours and lock.is_removed:  # by its last holder
                    continue
                try:
                    self._trainers[lock] = threading.get_ident()
                    yield is_ours
                finally:
                    self._trainers.pop(lock, None)
                    if is_ours and lock.number >= 0:
                        system.remove_lock_file(path, lock.close)
                lock.close()
                return
            finally:
                lock.close()
