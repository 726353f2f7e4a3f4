"""One database as one process has it open: its mapping, who is using that, and its transactions.

Every transaction passes a gate. Closing, growing the map, compacting and forking shut the gate and wait
for it to empty, so memory never moves under a kernel.
"""

import contextlib
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, Error, InvalidInput, ReadOnly
from pqdb.storage import catalog, folder, keys, pages
from pqdb.storage.folder import Descriptor
from pqdb.storage.transaction import Transaction, translate

Result = TypeVar("Result")
PATIENCE = 30.0  # seconds that shutting the gate waits for other threads


class _ThreadState(threading.local):
    session: Transaction | None = None  # of `snapshot()` or `transaction()`
    training = False
    frozen = False  # inside `snapshot()`
    writing = False  # inside a write call, where only a progress callback can get
    after_commit: dict[Any, Callable[[], None]]


class Environment:
    def __init__(self, path: Path, durable: bool, announce: bool = True) -> None:
        self.path, self.durable, self._announces = path, durable, announce
        self.failed_maintenance: dict[int, int] = {}  # by collection, the seal at which it last failed
        self.writable = folder.is_writable(path)
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self.views: dict[int, Any] = {}  # the newest view of each collection; they hold mapped addresses
        self.names: dict[
            str, tuple[int, Any]
        ] = {}  # the last commit at which a name was looked up, and its view
        self.thread = _ThreadState()
        self.refusal: str | None = None  # why it can no longer be used
        self.store: Any = None  # opened on first use, and again after a fork, growth or compaction
        self._files: list[Descriptor] = []
        self._trainer_locks: weakref.WeakSet[Descriptor] = weakref.WeakSet()
        self._data_file = self._page_size = self._least_map = 0
        self._last_reader_check = 0.0
        self._reset_locks()

    def _reset_locks(self) -> None:
        self._inside: set[object] = set()
        self._shut = False
        self._gate, self._opening, self._writer = threading.RLock(), threading.Lock(), threading.Lock()

    # The mapping

    def announce(self) -> None:
        """Keep other processes from replacing the file, for as long as it is mapped."""
        if self._announces and not self._files:
            presence = Descriptor(self.path)
            presence.lock(shared=True)
            self._files.append(presence)

    def _open(self) -> None:
        with self._opening:
            if self.refusal:
                raise InvalidInput(self.refusal)
            if self.store is not None:
                return
            self.announce()
            data = Descriptor(self.path / folder.DATA)
            self._data_file, self._page_size = data.number, pages.read_header(data.number).free.page_size
            self._files.append(data)
            if self.writable or (self.path / folder.WRITER).exists():
                self._writer_file = Descriptor(self.path / folder.WRITER, os.O_CREAT * self.writable)
                self._files.append(self._writer_file)
            self.store = folder.map_data(self.path, self.writable, self.durable, self._least_map)

    def unmap(self) -> None:
        """Only behind a shut gate."""
        store, self.store = self.store, None
        self.views.clear()
        self.names.clear()
        if store is not None:
            store.close()
        while self._files:
            self._files.pop().close()

    def _grow(self, seen: Any, patience: float = PATIENCE) -> None:
        with self.alone("growing the database's map", patience):
            if self.store is seen:
                self._least_map = seen.info()["map_size"]
                self.unmap()

    def check_pages(self, *, thorough: bool = False) -> None:
        for _ in range(1000):  # until no commit falls between the two steps
            with self.reading(ignore_session=True) as txn:
                meta = pages.read_header(txn.file)
                if meta.commit == txn.commit:
                    return pages.check_trees(txn.file, meta, thorough=thorough)
        raise Busy("the database's header does not match what its other users see; was the file replaced?")

    def check(self) -> None:
        self.check_pages()
        self.read(catalog.read_catalog)

    # The gate

    def _enter(self, ticket: object) -> None:
        self._inside.add(ticket)
        while self._shut:
            self._inside.discard(ticket)
            with self._gate:
                self._inside.add(ticket)
        if self.store is None:
            self._open()

    def shut_gate(self, patience: float) -> bool:
        """Whether everyone left in time. Either way, call `open_gate` next."""
        self._gate.acquire()
        self._shut = True
        deadline = time.monotonic() + patience
        while self._inside and time.monotonic() < deadline:
            time.sleep(0.0002)
        return not self._inside

    def open_gate(self) -> None:
        self._shut = False
        self._gate.release()

    @contextlib.contextmanager
    def alone(self, purpose: str, patience: float = PATIENCE) -> Iterator[None]:
        if self.in_use_here:
            raise Busy(f"{purpose} cannot run inside transaction(), snapshot() or a progress callback")
        try:
            if not self.shut_gate(patience):
                raise Busy(f"{purpose} waited {patience:.0f} s for another thread's call or snapshot")
            yield
        finally:
            self.open_gate()

    def require_plain_thread(self, call: str) -> None:
        if self.thread.frozen:
            raise ReadOnly(f"{call} is refused inside snapshot()")
        if self.in_use_here or self.thread.training:
            raise Busy(f"{call} cannot run inside transaction() or a progress callback")

    @property
    def in_use_here(self) -> bool:
        return self.thread.session is not None or self.thread.writing

    def adopt_after_fork(self, was_idle: bool) -> None:
        """In a child: let go of what belongs to the parent, and reopen on first use."""
        self._reset_locks()
        self.thread = _ThreadState()
        for lock in list(self._trainer_locks):
            lock.close()
        if not was_idle:  # ending an inherited transaction would release the parent's
            _abandoned.append(self.store)
            self.store = None
            self.refusal = "this process was forked inside a transaction or snapshot; start it outside one"
        self.unmap()

    # Reading

    def _begin(self, ticket: object, write: bool = False) -> Transaction:
        """Pass the gate and begin. The caller discards the ticket, whatever happens."""
        while True:
            self._enter(ticket)
            store = self.store
            try:
                raw = store.begin(None, None, write, True)
                return Transaction(raw, self._data_file, self._page_size, write)
            except lmdb.ReadersFullError:
                if not store.reader_check():
                    raise
            except lmdb.MapResizedError:
                self._inside.discard(ticket)
                self._grow(store)

    def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)` under `reading()`, with less overhead."""
        if self.thread.session is not None or not self.writable:
            with self.reading() as txn:
                return work(txn, *arguments)
        ticket = object()
        try:
            txn = self._begin(ticket)
            try:
                return work(txn, *arguments)
            finally:
                txn.raw.abort()
                txn.raw = None  # the reader's slot is held until this object is freed
        except (lmdb.Error, OSError) as error:
            raise translate(error) from None
        finally:
            self._inside.discard(ticket)

    @contextlib.contextmanager
    def reading(self, *, ignore_session: bool = False) -> Iterator[Transaction]:
        session = None if ignore_session else self.thread.session
        with contextlib.ExitStack() as stack:
            stack.enter_context(translating(lmdb.Error))
            if session is not None:
                if self.thread.writing:
                    raise Busy("a progress callback inside transaction() cannot use the database")
                yield session
                return
            with translating():
                if not self.writable and (self.path / folder.WRITER).exists():
                    # Writers cannot see a reader that has no slot, so this one has to keep them out.
                    lock = stack.enter_context(contextlib.closing(Descriptor(self.path / folder.WRITER)))
                    lock.lock(shared=True)
                ticket = object()
                stack.callback(self._inside.discard, ticket)
                txn = self._begin(ticket)
            stack.callback(self._end, txn, os.getpid())
            yield txn

    @staticmethod
    def _end(txn: Transaction, process: int) -> None:
        raw, txn.raw = txn.raw, None
        if os.getpid() == process:
            raw.abort()
        else:
            _abandoned.append(raw)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        thread = self.thread
        outer, was_frozen = thread.session, thread.frozen
        with self.reading() as txn:
            try:
                thread.session, thread.frozen = txn, True
                yield
            finally:
                thread.session, thread.frozen = outer, was_frozen

    # Writing

    @contextlib.contextmanager
    def _outermost(self, durable: bool) -> Iterator[Transaction]:
        ticket, process = object(), os.getpid()
        # Waiting on our own locks can be interrupted, and they die with their process; LMDB's do neither.
        with self._writer:
            try:
                with translating():
                    self._make_room(ticket)
                    self._writer_file.lock()
                    txn = self._begin(ticket, True)
                try:
                    yield txn
                    if os.getpid() != process:
                        raise InvalidInput(self.refusal)
                    txn.raw.commit()
                finally:
                    self._end(txn, process)
                if txn.written > 1 << 20:
                    self._release_freed_pages(ticket, txn.written)
                if durable and not self.durable:
                    self.store.sync(True)
            finally:
                if ticket in self._inside:
                    if self.store is not None:
                        self._writer_file.unlock()
                    self._inside.discard(ticket)

    def _make_room(self, ticket: object) -> None:
        self._enter(ticket)
        if time.monotonic() - self._last_reader_check > 0.25:
            self._last_reader_check = time.monotonic()
            store = self.store
            store.reader_check()  # a dead reader would keep every page from being used again
            if 2 * os.fstat(self._data_file).st_size > store.info()["map_size"] > self._least_map:
                self._inside.discard(ticket)
                with contextlib.suppress(Busy):
                    self._grow(store, 0.1)
                self._enter(ticket)

    def _release_freed_pages(self, ticket: object, written: int) -> None:
        """LMDB reuses a commit's freed pages only two commits on, which would triple a rewritten file."""
        if 16 * written > os.fstat(self._data_file).st_size:
            with contextlib.suppress(lmdb.Error), self.store.begin(write=True) as raw:
                raw.put(keys.CATALOG, raw.get(keys.CATALOG))

    @contextlib.contextmanager
    def _nested(self, parent: Transaction) -> Iterator[Transaction]:
        process = os.getpid()
        txn = Transaction(self.store.begin(None, parent.raw, True, True), parent.file, parent.page_size, True)
        txn.written, txn.views = parent.written, dict(parent.views)
        try:
            yield txn
            parent.written, parent.views = txn.written, txn.views
            if os.getpid() == process:
                txn.raw.commit()
        finally:
            self._end(txn, process)

    def _writing(self, durable: bool) -> contextlib.AbstractContextManager[Transaction]:
        thread = self.thread
        if thread.frozen:
            raise ReadOnly("writes are refused inside snapshot()")
        if thread.writing:
            raise Busy("a progress callback cannot write to the database")
        if not self.writable:
            raise ReadOnly(f"there is no permission to write to {self.path}")
        return self._outermost(durable) if thread.session is None else self._nested(thread.session)

    def write(self, work: Callable[[Transaction], Result], durable: bool = True) -> Result:
        """Run `work(txn)` and commit, all or nothing. It is run again if the map had to grow."""
        thread = self.thread
        while True:
            try:
                with self._writing(durable) as txn:
                    store = self.store
                    try:
                        thread.writing = True
                        return work(txn)
                    finally:
                        thread.writing = False
            except lmdb.MapFullError as error:
                if thread.session is not None:
                    raise translate(error) from None
                self._grow(store)
            except lmdb.Error as error:
                raise translate(error) from None

    @contextlib.contextmanager
    def transaction(self, durable: bool) -> Iterator[None]:
        thread = self.thread
        outer = thread.session
        if outer is None:
            thread.after_commit = {}
        try:
            with translating(lmdb.Error), self._writing(durable) as txn:
                store = self.store
                try:
                    thread.session = txn
                    yield
                finally:
                    thread.session = outer
        except Error as error:
            if outer is None and isinstance(error.__context__, lmdb.MapFullError):
                self._grow(store)
            raise
        if outer is None:
            tasks, thread.after_commit = thread.after_commit, {}
            for task in tasks.values():
                task()

    def after_commit(self, name: Any, task: Callable[[], None]) -> None:
        """Run `task` now or, inside a transaction, once for each name when that has committed."""
        if self.thread.session is None:
            task()
        else:
            self.thread.after_commit[name] = task

    @contextlib.contextmanager
    def trainer_lock(self, collection: int, wait: bool) -> Iterator[bool]:
        """Whether this thread is now the collection's only trainer, in any process."""
        path, thread = self.path / f"train-{collection}.lock", self.thread
        was_training = thread.training
        while True:
            with translating():
                lock = Descriptor(path, os.O_CREAT)
            self._trainer_locks.add(lock)
            with contextlib.closing(lock):
                is_ours = lock.lock(wait=wait)
                if is_ours and not os.fstat(lock.number).st_nlink:  # its last holder removed it
                    continue
                try:
                    thread.training = True
                    yield is_ours
                finally:
                    thread.training = was_training
                    if is_ours and lock.number >= 0:
                        path.unlink(missing_ok=True)
                return

    @contextlib.contextmanager
    def without_trainers(self) -> Iterator[None]:
        """A trainer holds slots between its transactions, so they must not be renumbered under it."""
        with contextlib.ExitStack() as stack:
            for number in self.read(catalog.names).values():
                if not stack.enter_context(self.trainer_lock(number, wait=False)):
                    raise Busy("a collection is being trained; try again when that has finished")
            yield


_abandoned: list[Any] = []  # LMDB objects of a parent process, which must never be ended or freed here


@contextlib.contextmanager
def translating(*kinds: type[Exception]) -> Iterator[None]:
    """Turn errors of LMDB and the file system, or just those given, into pqdb's."""
    try:
        yield
    except (lmdb.Error, OSError) as error:
        if kinds and not isinstance(error, kinds):
            raise
        raise translate(error) from None
