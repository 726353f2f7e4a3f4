"""One database as one process has it open: reads, writes, and each thread's transaction or snapshot."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, Corrupt, DiskFull, InvalidInput, ReadOnly
from pqdb.store import folder, keys
from pqdb.store.interrupts import contextmanager
from pqdb.store.mapping import MappedFile
from pqdb.store.transaction import Transaction, translate, translating

Result = TypeVar("Result")


class _ThreadState:
    def __init__(self) -> None:
        self.session: Transaction | None = None  # of `snapshot()` or `transaction()`
        self.snapshots = 0  # open `snapshot()` blocks
        self.reader: Generator[Transaction, None, None] | None = None  # which they share
        self.training = False
        self.writing = False  # inside a write call, where only a callback or a signal handler can get
        self.after_commit: dict[Any, Callable[[], None]] = {}


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = _ThreadState()


class Environment(MappedFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.failed_maintenance: dict[int, int] = {}  # by collection, the seal at which it last failed
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self._local = _Local()
        self._outgrown = 0  # the size of a map that a write did not fit into

    def adopt_after_fork(self, was_idle: bool) -> None:
        super().adopt_after_fork(was_idle)
        self._local = _Local()

    def require_plain_thread(self, call: str) -> None:
        thread = self._local.state
        if thread.snapshots:
            raise ReadOnly(f"{call} is refused inside snapshot()")
        if thread.training or self.in_use_here:
            raise Busy(f"{call} cannot run inside transaction() or a progress callback")

    # Reading

    def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)` under `reading()`, with less overhead."""
        try:
            if (session := self._local.state.session) is not None:
                return work(self._usable(session), *arguments)
            txn = Transaction()
            try:
                self.begin(txn, self.reads)
                result = work(txn, *arguments)
                self.end(txn)
            except BaseException:
                self.end(txn)
                raise
        except lmdb.Error as error:
            raise translate(error) from None
        return result

    def _usable(self, session: Transaction) -> Transaction:
        if session.writable and self._local.state.writing:
            raise Busy("a progress callback inside transaction() cannot use the database")
        return session

    @contextmanager
    def reading(self, *, committed: bool = False) -> Iterator[Transaction]:
        """The thread's snapshot or, unless only `committed` data will do, its transaction, or a new one."""
        session = self._local.state.session
        if session is None or (committed and session.writable):
            yield from self._long_read()
        else:
            with translating(files=False):
                yield self._usable(session)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Blocks in generators may end in any order, and the last to end lets the commit go."""
        thread = self._local.state
        thread.snapshots += 1
        try:
            if thread.session is None:
                thread.reader = self._long_read()
                thread.session = next(thread.reader)
            yield
        finally:
            thread.snapshots -= 1
            if not thread.snapshots and (reader := thread.reader) is not None:
                thread.session = thread.reader = None
                next(reader, None)

    # Writing

    def _outermost(self, durable: bool) -> Iterator[Transaction]:
        txn = Transaction(writable=True)
        with self._writer:
            try:
                if self._outgrown:
                    seen, self._outgrown = self._outgrown, 0
                    self.grow(seen)
                self.begin_writing(txn)
                yield txn
                self._commit(txn)
                if txn.written > 1 << 20 and 16 * txn.written > self.file_size():
                    self._release_freed_pages(txn)
                if durable and not self.durable:
                    self.store.sync(True)
                self.end(txn)
            except BaseException as error:
                try:
                    if txn.raw is not None and isinstance(error, lmdb.Error | DiskFull):
                        txn.raw.abort()
                        self.cut_off_failed_write()
                finally:
                    self.end(txn)
                raise

    def _commit(self, txn: Transaction) -> None:
        if self.is_inherited:
            raise InvalidInput(str(self.refusal))
        txn.raw.commit()

    def _release_freed_pages(self, txn: Transaction) -> None:
        """LMDB reuses a commit's freed pages only two commits on, which would triple a rewritten file."""
        with contextlib.suppress(lmdb.Error, Corrupt):  # the caller's write is stored
            txn.raw = self.store.begin(None, None, True, True)
            txn.put(keys.CATALOG, txn.get(keys.CATALOG))
            txn.raw.commit()

    def _nested(self, parent: Transaction) -> Iterator[Transaction]:
        txn = Transaction(writable=True)
        txn.commit, txn.file, txn.page_size = parent.commit, parent.file, parent.page_size
        txn.written, txn.views = parent.written, dict(parent.views)
        try:
            txn.raw = self.store.begin(None, parent.raw, True, True)
            yield txn
            # Ctrl-C may come between these and the commit's return, so they must be right either way.
            parent.written, parent.views = txn.written, {}
            self._commit(txn)
            parent.views = txn.views
            self.end(txn)
        except BaseException:
            self.end(txn)
            raise

    def _require_writable(self, thread: _ThreadState) -> None:
        if thread.snapshots:
            raise ReadOnly("writes are refused inside snapshot()")
        if thread.writing:
            raise Busy("a progress callback or signal handler cannot write during another write")

    @contextmanager
    def _writing(self, parent: Transaction | None, durable: bool) -> Iterator[Transaction]:
        return self._outermost(durable) if parent is None else self._nested(parent)

    def write(self, work: Callable[[Transaction], Result], durable: bool = True) -> Result:
        """Run `work(txn)` and commit, all or nothing. It is run again if the map had to grow."""
        thread, too_small = self._local.state, 0
        self._require_writable(thread)
        try:
            thread.writing = True
            while True:
                try:
                    with self._writing(thread.session, durable) as txn:
                        size = self.map_size
                        return work(txn)
                except lmdb.MapFullError as error:
                    if size <= too_small:
                        raise DiskFull(
                            "the process has no address space left for the database to grow; "
                            "earlier data is intact"
                        ) from None
                    self._outgrown = too_small = size
                    if thread.session is not None:
                        raise translate(error) from None
        except lmdb.Error as error:
            raise translate(error) from None
        finally:
            thread.writing = False

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[None]:
        thread = self._local.state
        self._require_writable(thread)
        outer = thread.session
        if outer is None:
            thread.after_commit = {}
        try:
            thread.writing = True
            with self._writing(outer, durable) as txn:
                try:
                    thread.session, thread.writing = txn, False
                    yield
                    if thread.session is not txn:
                        raise Busy("transaction() blocks of one thread overlapped, so they are undone")
                finally:
                    thread.writing = True
                    if outer is None or outer.raw is not None:
                        thread.session = outer
        except lmdb.Error as error:
            if isinstance(error, lmdb.MapFullError):
                self._outgrown = self.map_size
            raise translate(error) from None
        finally:
            thread.writing = False
        if outer is None:
            tasks, thread.after_commit = thread.after_commit, {}
            for task in tasks.values():
                task()

    def after_commit(self, name: Any, task: Callable[[], None]) -> None:
        """Run `task` now or, inside a transaction, once for each name when that has committed."""
        thread = self._local.state
        if thread.session is None:
            task()
        else:
            thread.after_commit[name] = task

    @contextmanager
    def trainer_lock(self, collection: int, wait: bool) -> Iterator[bool]:
        """Whether this thread is now the collection's only trainer, in any process."""
        path, thread = self.path / f"train-{collection}.lock", self._local.state
        was_training = thread.training
        while True:
            with translating():
                lock = folder.side_file(path)
            try:
                is_ours = lock.lock(wait=wait)
                if is_ours and lock.is_removed:  # its last holder removed it
                    continue
                try:
                    thread.training = True
                    yield is_ours
                finally:
                    thread.training = was_training
                    if is_ours and lock.number >= 0:
                        path.unlink(missing_ok=True)
                lock.close()
                return
            finally:
                lock.close()
