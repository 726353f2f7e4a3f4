"""Opening, mapping and unmapping data.mdb, and starting LMDB's transactions on the map.

Nothing here keeps threads from unmapping memory that others use. The subclass in `mapping.py` does that.
"""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import lmdb

from pqdb.errors import Corrupt, InvalidInput, NotFound
from pqdb.platform import files, locks
from pqdb.platform.files import Descriptor
from pqdb.store import eviction, folder, history, keys, pages
from pqdb.store.prefetch import Prefetch
from pqdb.store.transaction import Transaction, translating
from pqdb.store.tree import Trees

MOST_TRIES = 1000  # at a step that fails only if two commits overtake it


class Views(dict[int, Any]):
    """The newest view of each collection, by its number. They hold mapped addresses."""

    def __init__(self, resets: int = 0) -> None:
        self.resets = resets  # the `History.resets` of the commits that they are good for


class DataFile(ABC):
    def __init__(self, path: Path, durable: bool) -> None:
        self.path, self.durable, self.writable = path, durable, False
        self.views = Views()
        self.names: dict[str, tuple[int, Any]] = {}  # the commit of each name's last look-up, and its view
        self.refusal: str | None = None  # why it can no longer be used
        self.is_inherited = False  # forked with transactions running, which are the parent's to end
        self.store: Any = None  # opened on first use, and again after a fork, growth or compaction
        self.map_size = 0
        self.identity: tuple[int, int] | None = None  # of the mapped file
        self.place: tuple[int, int] | None = None  # the identity of the folder
        self.was_used = False
        self.presence: Descriptor | None = None  # its lock keeps other processes from replacing the file
        self._last_presence: Descriptor | None = None  # which Ctrl-C may have left locked; see `withdraw`
        self.prefetch = Prefetch()
        self._opening = locks.Lock()
        self._data: Descriptor | None = None
        self._reader_table: Descriptor | None = None  # see `reader_locks.py`
        self._writer_file: Descriptor | None = None
        self._trees = Trees()
        self._stamp_at_eviction: Any = None  # while the file has it, its pages need no new check
        self._allowance, self._may_be_small = eviction.Allowance(), True
        self._file = self._page_size = self._wanted_size = 0
        self._found_length = 0  # of a file that did not open, which may be another program's

    @property
    @abstractmethod
    def is_being_written(self) -> bool: ...

    @abstractmethod
    def evict(self) -> bool: ...

    def views_for(self, txn: Transaction) -> Views:
        """Those that the transaction may use and add to.

        A head tells readers which values have moved since an earlier head. That fails where an update has
        given a copy another layout, so views from before and after such an update are kept apart.
        """
        views, resets = self.views, history.resets(txn)
        if resets == views.resets:
            return views
        fresh = Views(resets)
        if resets > views.resets:
            self.views = fresh
        return fresh

    def announce(self) -> Descriptor:
        """Tell other processes that this one has the database open."""
        if self.presence is None:
            self._close_last_presence()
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
                eviction.make_room()
                self.announce()
                self.writable = folder.is_writable(self.path)
                self._map(self._open_data())
            return self.store

    def _open_data(self) -> tuple[int, int]:
        """Returns the file's identity."""
        # In no local, since a traceback would then keep Windows from replacing the file.
        self._data = Descriptor(self.path / folder.DATA)
        file, identity = self._data.number, self._data.identity
        pages.request_headers(file)
        self._file, self._page_size = file, pages.read_headers(file)[0].free.page_size
        self._found_length = files.size(file)
        if identity != self.identity and files.stamp(file) != self._stamp_at_eviction:
            self._trees = Trees()
        return identity

    def _map(self, identity: tuple[int, int]) -> None:
        size, store = self.file_size(), None
        allowance = eviction.next_allowance(folder.RESERVE, self._may_be_small, size, self.is_being_written)
        self._allowance = allowance
        try:
            self._close_reader_table()
            if self.writable:
                self._reader_table = folder.reader_table(self.path)
            store = folder.map_data(self.path, self._reader_table, self.durable, self._wanted_size, allowance)
            if self.writable:
                store.reader_check()  # a table full of dead readers could not even be opened
            self.map_size = store.info()["map_size"]
            address = self._find_map(store)
            mapped = (ctypes.c_char * self.map_size).from_address(address)
            self._trees.attach(mapped, self._file, self._page_size)
            self.prefetch.sample(address, size)
            self.identity, self.store, self._found_length = identity, store, 0
            eviction.note_mapped(self, allowance)
        finally:
            if self.store is None:
                self._trees.detach()
                self._close_reader_table()
                if store is not None:
                    store.close()

    def _close_reader_table(self) -> None:
        if self._reader_table is not None:
            self._reader_table.close()
            self._reader_table = None

    def _find_map(self, store: Any) -> int:
        """The address at which LMDB has mapped the file."""
        txn = Transaction()
        try:
            headers_size = 2 * self._page_size
            self._trees.attach(files.map_for_reading(self._file, headers_size), self._file, self._page_size)
            self._start(txn, store)
            if txn.tree is not None and not txn.tree.is_sound:
                txn.tree = txn.tree.in_memory(files.map_for_reading(self._file))
            found = pages.map_around(txn.get(keys.CATALOG), self._file, self._page_size)
            self.end(txn)
            return found
        finally:
            self.end(txn)

    def unmap(self) -> None:
        """Only when alone. The next transaction maps the file again."""
        self.views = Views()
        self.names.clear()
        store, self.store = self.store, None
        try:
            self._close_reader_table()
        finally:  # or else Ctrl-C's traceback would keep it open, and LMDB would refuse to open it again
            if store is not None:
                store.close()
        self._data, self._allowance = None, eviction.Allowance()
        self._trees.detach()
        eviction.note_unmapped(self)

    def withdraw(self) -> None:
        """Unmap, and let other processes replace the file."""
        self.unmap()
        # Trimming takes the lock for itself, and a later opening would wait for that if it were cut short.
        self._last_presence = self.presence or self._last_presence
        presence, self.presence, self._writer_file = self.presence, None, None
        if presence is not None:
            folder.trim(self.path, presence, self._found_length)
        self._close_last_presence()

    def _close_last_presence(self) -> None:
        if self._last_presence is not None:
            self._last_presence.close()

    def _start(self, txn: Transaction, store: Any) -> None:
        if not self.writable:
            self._keep_writers_out(txn)
        txn.file, txn.page_size, tries = self._file, self._page_size, 0
        while True:
            try:
                txn.raw = store.begin(None, None, txn.writable, True)  # by position, which is quicker
            except lmdb.ReadersFullError:
                if not store.reader_check():
                    raise
                continue
            commit = txn.commit = txn.raw.id() - txn.writable  # a writer has the id of the next commit
            trees = self._trees
            if (tree := trees.last) is None or tree.commit != commit or txn.writable:
                tree = trees.at(commit, txn.writable)
            # LMDB takes the number before it copies that commit's header, which may be a later one's by then.
            if trees.commits[commit & 1] == commit:
                txn.tree = trees.last = tree
                return
            txn.raw.abort()
            if (tries := tries + 1) == MOST_TRIES:
                raise Corrupt("data.mdb was overwritten or damaged while it was open")

    def _keep_writers_out(self, txn: Transaction) -> None:
        """They cannot see a reader that has no slot in lock.mdb."""
        with translating(), contextlib.suppress(FileNotFoundError):
            txn.lock = txn.lock or Descriptor(self.path / folder.WRITER)
            txn.lock.lock(shared=True)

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

    def file_size(self) -> int:
        return folder.data_bytes(self._file)
