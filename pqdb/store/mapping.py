"""How a process's threads share one map of a database's file.

Every transaction shares a lock. Closing, growing, compacting and forking take it for themselves, so memory
never moves under a kernel. Writes and snapshots share a lock of their own, which is taken first, so that
plain reads go on while those finish.

Ctrl-C can land inside clean-up too. So the normal path ends a transaction, and the path for errors ends it
again.
"""

import ctypes
import sys
import threading
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import lmdb

from pqdb.errors import Busy, InvalidInput
from pqdb.platform import files, locks, memory
from pqdb.store import eviction, pages
from pqdb.store.data_file import MOST_TRIES, DataFile
from pqdb.store.interrupts import contextmanager
from pqdb.store.owners import Owner
from pqdb.store.shared_lock import ANY_THREAD, SharedLock
from pqdb.store.transaction import Transaction, translate, translating
from pqdb.store.writers import WriterQueue

PATIENCE = 30.0  # seconds that being alone waits for other threads
FORKED = (
    "this process was forked during a transaction, snapshot or call on the database; "
    "fork outside them, or use the spawn start method"
)
_INTERRUPTED = "a signal handler cannot use the database while its thread opens, closes or compacts it"
BRIEF_PATIENCE = 1.0  # the same for growing a map before it is full, which can be put off


def thread_of(owner: Owner | None) -> int | None:
    """For `begin`: a block that can pause holds its lock for no one thread."""
    return None if owner is None or owner.is_fixed else ANY_THREAD


class MappedFile(DataFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self._next_growth = 0.0
        self._reset_locks()

    def _reset_locks(self) -> None:
        self.reads, self.sessions = SharedLock(), SharedLock()
        self.snapshots: set[Transaction] = set()  # the holders that are open `snapshot()` blocks
        self.writers = WriterQueue()
        self._opening: Any = locks.RLock()
        self._is_opening = False
        self._writer_file = None

    @property
    def is_being_written(self) -> bool:
        return bool(self.writers.writes)

    def _open(self) -> Any:
        with self._opening:
            if self._is_opening:
                raise Busy(_INTERRUPTED)
            try:
                self._is_opening = True
                return super()._open()
            finally:
                self._is_opening = False

    def check_pages(self, *, thorough: bool = False) -> None:
        """Raise Corrupt unless LMDB can follow the newest commit's pages."""
        with translating():
            if self.store is not None and (data := self._data) is not None:
                pages.read_headers(data.number)  # even beginning would fault if they were cut off
                del data
            for _ in range(MOST_TRIES):
                with self._mapped() as txn:
                    if self._trees.check_all(txn.commit, thorough):
                        return
            raise Busy("the database is written too fast for its pages to be checked")

    def evict(self) -> bool:
        """Withdraw, unless it is in use."""
        if self.writers.writes or any(lock.holders or lock.is_wanted for lock in (self.reads, self.sessions)):
            return False
        with self.sessions.exclusive(0) as no_sessions, self.reads.exclusive(0) as no_reads:
            if no_sessions and no_reads:
                self._stamp_at_eviction = self._data and files.stamp(self._file)
                self.identity = None  # with the file closed, a new one may get its number
                self.withdraw()
            return no_sessions and no_reads

    if memory.MAP_SETS_LENGTH:

        def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
            if getattr(self, "presence", None) and not is_finalizing():  # by then an exit handler has
                self.evict()

    # Being alone

    @property
    def in_use_here(self) -> bool:
        """Whether this thread would wait for itself if it waited to be alone."""
        return self.sessions.is_held_here or self.reads.is_held_here

    @contextmanager
    def alone(self, purpose: str, patience: float | None = None, *, reads: bool = False) -> Iterator[None]:
        """Keep other threads out or, with `reads`, all but their plain reads."""
        if self.in_use_here:
            raise Busy(f"{purpose} cannot run inside another call, or while this thread has a block open")
        patience = PATIENCE if patience is None else patience
        with self.sessions.exclusive(patience) as is_empty:
            if is_empty and reads:
                yield
                return
            with self.reads.exclusive(patience if is_empty else 0) as no_reads:
                if not (is_empty and no_reads):
                    raise Busy(f"{purpose} waited {patience:g} s for another thread's call or snapshot")
                yield

    @contextmanager
    def only_user(self, purpose: str) -> Iterator[None]:
        """Keep other processes out, and all but plain reads of this one, or raise Busy."""
        with self.alone(purpose, reads=True):
            try:
                with self.alone(purpose):
                    if self.refusal:
                        raise InvalidInput(self.refusal)
                    presence = self.announce()
                    self.unmap()  # a refused flock also gives up the shared lock
                    if not presence.lock(wait=False):
                        self._share()
                        raise Busy(f"{self.path} is open in another process, which would lose its writes")
                yield
                self._share()
            finally:
                self._share()

    def _share(self) -> None:
        if self.presence is not None:
            self.presence.lock(shared=True)

    def grow(self, seen: int, patience: float | None = None, least: int = 0) -> None:
        """Map more of the file, unless another thread has done so since the map's size was `seen`."""
        with self.alone("growing the database's map", patience):
            if self.map_size == seen:
                self._wanted_size = max(eviction.ROOM_TO_GROW * seen, least)
                self._may_be_small = False
                self.unmap()

    def widen(self) -> None:
        """Give up a small map before a block, since none can grow while that is open."""
        if self._may_be_small:
            with self._opening:
                self._may_be_small = False
        if self._allowance.is_small and (now := time.monotonic()) > self._next_growth:
            try:
                self._map_anew(BRIEF_PATIENCE)
            except Busy:
                self._next_growth = now + PATIENCE

    def _map_anew(self, patience: float | None = None) -> None:
        seen = self._allowance
        with self.alone("mapping the database for writes", patience):
            if self._allowance is seen and seen.is_small:
                self.unmap()

    def adopt_after_fork(self, was_idle: bool) -> None:
        """In a child: let go of what belongs to the parent, and reopen on first use."""
        if was_idle:  # freeing a snapshot is safe in a child; ending it would release the parent's slot
            watched = [weakref.ref(txn.raw) for txn in self.snapshots if txn.raw is not None]
            for txn in self.snapshots:
                txn.raw = None
            was_idle = not any(raw() for raw in watched)
        if not was_idle:
            # Ending these, even by closing the store at exit, would release the parent's locks and slots.
            running = [getattr(key, "raw", None) for key in (*self.reads.holders, *self.sessions.holders)]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object((self, self.store, running)))
            self.store, self.is_inherited, self.refusal = None, True, FORKED
        self._reset_locks()
        self.withdraw()

    # Transactions

    def begin(self, txn: Transaction, shared: SharedLock, thread: int | None = None) -> None:
        """The caller calls `end`, even if this raises."""
        txn.shared, self.was_used = shared, True
        while True:
            shared.holders[txn] = threading.get_ident() if thread is None else thread
            if shared.is_wanted:
                # The lock would let its taker through, whose own steps are never any of these.
                if threading.get_ident() in (self.reads.taker, shared.taker if txn.writable else None):
                    raise Busy(_INTERRUPTED)
                shared.wait(txn)
            try:
                if txn.writable:
                    return txn.run(self._start, txn, self.store or self._open())  # type: ignore[attr-defined]
                return self._start(txn, self.store or self._open())
            except lmdb.MapResizedError:
                seen = self.map_size
                del shared.holders[txn]
                self.grow(seen)

    def _long_read(self, snapshot_of: Owner | None = None) -> Generator[Transaction, None, None]:
        txn = Transaction()
        try:
            # A thread must not wait for a lock whose taker is waiting for it.
            is_inside = self.sessions.is_held_here or self.reads.is_held_here
            self.begin(txn, self.reads if is_inside else self.sessions, thread_of(snapshot_of))
            if snapshot_of is not None:
                self.snapshots.add(txn)
            yield txn
            self.end(txn)
        except lmdb.Error as error:
            raise translate(error) from None
        finally:
            self.end(txn)
            self.snapshots.discard(txn)

    _mapped = contextmanager(_long_read)
