"""A database's file as one process maps it, and the beginning and end of transactions on that mapping.

Every transaction shares a lock. Closing, growing, compacting and forking take it for themselves, so memory
never moves under a kernel. Writes and snapshots share a lock of their own, which is taken first, so that
plain reads go on while those finish.

Ctrl-C can land inside clean-up too. So the normal path ends a transaction, and the path for errors ends it
again.
"""

import contextlib
import ctypes
import os
import sys
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from threading import get_ident
from typing import Any

import lmdb

from pqdb.errors import Busy, Corrupt, InvalidInput, NotFound, ReadOnly
from pqdb.platform import files, locks, memory
from pqdb.platform.files import Descriptor
from pqdb.store import folder, keys, pages, resting
from pqdb.store.interrupts import contextmanager
from pqdb.store.owners import Owner
from pqdb.store.shared_lock import ANY_THREAD, SharedLock
from pqdb.store.transaction import Transaction, translate, translating
from pqdb.store.tree import Trees
from pqdb.store.warmth import Warmth
from pqdb.store.writers import Write, WriterQueue

PATIENCE = 30.0  # seconds that being alone waits for other threads
FORKED = (
    "this process was forked during a transaction, snapshot or call on the database; "
    "fork outside them, or use the spawn start method"
)
_MOST_TRIES = 1000  # at a step that fails only if two commits overtake it


def _thread_of(owner: Owner | None) -> int | None:
    return None if owner is None or owner.is_fixed else ANY_THREAD


class MappedFile:
    def __init__(self, path: Path, durable: bool) -> None:
        self.path, self.durable, self.writable = path, durable, False
        self.views: dict[int, Any] = {}  # the newest view of each collection; they hold mapped addresses
        self.names: dict[str, tuple[int, Any]] = {}  # the commit of each name's last look-up, and its view
        self.refusal: str | None = None  # why it can no longer be used
        self.is_inherited = False  # forked with transactions running, which are the parent's to end
        self.store: Any = None  # opened on first use, and again after a fork, growth or compaction
        self.map_size = 0
        self.identity: tuple[int, int] | None = None  # of the mapped file
        self.place: tuple[int, int] | None = None  # the identity of the folder
        self.was_used = False
        self.presence: Descriptor | None = None  # its lock keeps other processes from replacing the file
        self._data: Descriptor | None = None
        self.warmth = Warmth()
        self._trees = Trees()
        self._rested: Any = None  # the file's stamp when it was last unmapped for lack of use
        self._portion, self._may_be_narrow = resting.Share(), True
        self._file = self._page_size = self._wanted_size = 0
        self._found_length = 0  # of a file that did not open, which may be another program's
        self._next_sweep = self._next_growth = 0.0
        self._reset_locks()

    def _reset_locks(self) -> None:
        self.reads, self.sessions = SharedLock(), SharedLock()
        self.snapshots: set[Transaction] = set()  # the holders that are open `snapshot()` blocks
        self.writers = WriterQueue()
        self._opening = locks.Lock()
        self._writer_file: Descriptor | None = None

    def announce(self) -> Descriptor:
        presence = self.presence or folder.presence(self.path)
        self.place = self.place or presence.identity
        if self.place != files.identity(self.path):
            raise NotFound(f"the folder {self.path} was replaced while open; open the database again")
        if self.presence is None:
            presence.lock(shared=True)
            self.presence = presence
        return presence

    def _open(self) -> Any:
        with self._opening, translating():
            if self.refusal:
                raise InvalidInput(self.refusal)
            if self.store is None:
                resting.make_room()
                self.announce()
                self.writable = folder.is_writable(self.path)
                # In no local, since a traceback would then keep Windows from replacing the file.
                self._data = Descriptor(self.path / folder.DATA)
                file, identity = self._data.number, self._data.identity
                pages.request_headers(file)
                self._file, self._page_size = file, pages.read_headers(file)[0].free.page_size
                self._found_length = files.size(file)
                if identity != self.identity and files.stamp(file) != self._rested:
                    self._trees = Trees()
                size, is_written, store = self.file_size(), bool(self.writers.writes), None
                share = self._portion = resting.next_share(
                    folder.RESERVE, self._may_be_narrow, size, is_written
                )
                try:
                    store = folder.map_data(self.path, self.writable, self.durable, self._wanted_size, share)
                    if self.writable:
                        store.reader_check()  # a table full of dead readers could not even be opened
                    self.map_size = store.info()["map_size"]
                    address = self._find_map(store)
                    mapped = (ctypes.c_char * self.map_size).from_address(address)
                    self._trees.attach(mapped, self._file, self._page_size)
                    self.warmth.sample(address, size)
                    self.identity, self.store, self._found_length = identity, store, 0
                    resting.note_mapped(self, share)
                finally:
                    if store is not self.store:
                        self._trees.detach()
                        store.close()  # type: ignore[union-attr]
            return self.store

    def _find_map(self, store: Any) -> int:
        txn = Transaction()
        try:
            self._trees.attach(
                files.map_for_reading(self._file, 2 * self._page_size), self._file, self._page_size
            )
            self._start(txn, store)
            if txn.tree is not None and not txn.tree.is_sound:
                txn.tree = txn.tree.in_memory(files.map_for_reading(self._file))
            found = pages.map_around(txn.get(keys.CATALOG), self._file, self._page_size)
            self.end(txn)
            return found
        finally:
            self.end(txn)

    def check_pages(self, *, thorough: bool = False) -> None:
        """Raise Corrupt unless LMDB can follow the newest commit's pages."""
        with translating():
            if self.store is not None and (data := self._data) is not None:
                pages.read_headers(data.number)  # even beginning would fault if they were cut off
                del data
            for _ in range(_MOST_TRIES):
                with self._mapped() as txn:
                    if self._trees.check_all(txn.commit, thorough):
                        return
            raise Busy("the database is written too fast for its pages to be checked")

    def unmap(self) -> None:
        """Only when alone. The next transaction maps the file again."""
        self.views.clear()
        self.names.clear()
        store, self.store = self.store, None
        if store is not None:
            store.close()
        self._data, self._portion = None, resting.Share()
        self._trees.detach()
        resting.note_unmapped(self)

    def withdraw(self) -> None:
        """Unmap, and let other processes replace the file."""
        self.unmap()
        presence, self.presence, self._writer_file = self.presence, None, None
        if presence is not None:
            folder.trim(self.path, presence, self._found_length)
            presence.close()

    def rest(self) -> bool:
        """Withdraw, unless it is in use."""
        if self.writers.writes or any(lock.holders or lock.is_wanted for lock in (self.reads, self.sessions)):
            return False
        with self.sessions.exclusive(0) as no_sessions, self.reads.exclusive(0) as no_reads:
            if no_sessions and no_reads:
                self._rested = self._data and files.stamp(self._file)
                self.identity = None  # with the file closed, a new one may get its number
                self.withdraw()
            return no_sessions and no_reads

    if memory.MAP_SETS_LENGTH:

        def __del__(self, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
            if getattr(self, "presence", None) and not is_finalizing():  # by then an exit handler has
                self.rest()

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
            with self.reads.exclusive(patience * is_empty) as no_reads:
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
                self._wanted_size, self._may_be_narrow = max(4 * seen, least), False
                self.unmap()

    def widen(self) -> None:
        """Give up a narrow map before a block, since none can grow while that is open."""
        if self._may_be_narrow:
            with self._opening:
                self._may_be_narrow = False
        if self._portion.is_narrow and (now := time.monotonic()) > self._next_growth:
            try:
                self._map_anew(1.0)
            except Busy:
                self._next_growth = now + PATIENCE

    def _map_anew(self, patience: float | None = None) -> None:
        seen = self._portion
        with self.alone("mapping the database for writes", patience):
            if self._portion is seen and seen.is_narrow:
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

    def _start(self, txn: Transaction, store: Any) -> None:
        if not self.writable:
            self._keep_writers_out(txn)
        txn.file, txn.page_size, tries = self._file, self._page_size, 0
        while True:
            try:
                txn.raw = store.begin(None, None, txn.writable, True)
            except lmdb.ReadersFullError:
                if not store.reader_check():
                    raise
                continue
            commit = txn.commit = txn.raw.id() - txn.writable
            trees = self._trees
            if (tree := trees.last) is None or tree.commit != commit or txn.writable:
                tree = trees.at(commit, txn.writable)
            # LMDB takes the number before it copies that commit's header, which may be a later one's by then.
            if trees.commits[commit & 1] == commit:
                txn.tree = trees.last = tree
                return
            txn.raw.abort()
            if (tries := tries + 1) == _MOST_TRIES:
                raise Corrupt("data.mdb was overwritten or damaged while it was open")

    def _keep_writers_out(self, txn: Transaction) -> None:
        """They cannot see a reader that has no slot in lock.mdb."""
        with translating(), contextlib.suppress(FileNotFoundError):
            txn.lock = txn.lock or Descriptor(self.path / folder.WRITER)
            txn.lock.lock(shared=True)

    def begin(self, txn: Transaction, shared: SharedLock, thread: int | None = None) -> None:
        """The caller calls `end`, even if this raises."""
        txn.shared, self.was_used = shared, True
        while True:
            shared.holders[txn] = get_ident() if thread is None else thread
            if shared.is_wanted:
                shared.wait(txn)
            try:
                if txn.writable:
                    return txn.run(self._start, txn, self.store or self._open())  # type: ignore[attr-defined]
                return self._start(txn, self.store or self._open())
            except lmdb.MapResizedError:
                seen = self.map_size
                del shared.holders[txn]
                self.grow(seen)

    def end(self, txn: Transaction) -> None:
        """Abort unless committed. If Ctrl-C cuts it short, calling it again finishes the job."""
        if txn.raw is not None:
            if not self.is_inherited:
                txn.raw.abort()
            txn.raw = None  # a reader's slot is held until this object is freed
        if txn.lock is not None:
            txn.lock.unlock()
            txn.lock = None
        if txn.shared is not None:
            txn.shared.holders.pop(txn, None)

    def _long_read(self, snapshot_of: Owner | None = None) -> Generator[Transaction, None, None]:
        txn = Transaction()
        try:
            # A thread must not wait for a lock whose taker is waiting for it.
            is_inside = self.sessions.is_held_here or self.reads.is_held_here
            self.begin(txn, self.reads if is_inside else self.sessions, _thread_of(snapshot_of))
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

    def begin_writing(self, txn: Write) -> None:
        """The caller has its turn among the `writers`, and calls `end_writing`."""
        if self.store is None:
            with self._mapped():  # which finds out whether it is writable
                pass
        if not self.writable:
            raise ReadOnly(f"there is no permission to write to {self.path}")
        if self._portion.is_lean:
            self._map_anew()
        if not self._trees.is_sound:
            self.check_pages()  # which takes longest, so other processes' writers do not wait for it
        if (lock := self._writer_file) is None:
            with translating():
                lock = self._writer_file = folder.side_file(self.path / folder.WRITER)
        txn.lock = lock
        lock.lock()  # waiting here can be interrupted, and waiting for LMDB's own lock cannot
        now = time.monotonic()
        self.begin(txn, self.sessions, _thread_of(txn.owner))
        least = 0 if txn.holder is None else memory.BLOCK_RESERVE
        is_small = max(2 * self.file_size(), least) > self.map_size >= self._wanted_size
        if now > self._next_growth and is_small:
            # A `transaction()` block cannot be run again when the map is full, so grow it well before.
            txn.run(txn.raw.abort)
            del self.sessions.holders[txn]
            try:
                self.grow(self.map_size, 1.0, least)
            except Busy:
                self._next_growth = now + PATIENCE
            self.begin(txn, self.sessions, _thread_of(txn.owner))
        if now > self._next_sweep:
            self._next_sweep = now + 0.05
            self.store.reader_check()  # a dead reader would keep every page from being used again

    def end_writing(self, txn: Write) -> None:
        self.end(txn)
        self.writers.leave(txn)
        txn.holder = None

    def file_size(self) -> int:
        return folder.data_bytes(self._file)

    def cut_off_failed_write(self) -> None:
        """Give back the space that a failed commit took. Only under the write lock."""
        with contextlib.suppress(OSError, Corrupt):
            end = (max(header.last_page for header in pages.read_headers(self._file)) + 1) * self._page_size
            if self.file_size() > end and files.identity(self.path / folder.DATA) == self.identity:
                os.truncate(self.path / folder.DATA, end)
