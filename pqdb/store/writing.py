"""Writing to a database: single calls, commits that threads share, and `transaction()` blocks."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, Corrupt, DiskFull, InvalidInput, ReadOnly
from pqdb.platform import files, memory
from pqdb.store import folder, history, keys, mapping, pages, waiting
from pqdb.store.blocks import Block, BlockManager, Session
from pqdb.store.interrupts import contextmanager
from pqdb.store.owners import Owner
from pqdb.store.reading import ReadableFile
from pqdb.store.transaction import Transaction, translate, translating
from pqdb.store.writers import Write

Result = TypeVar("Result")
_LARGE = 1 << 28  # bytes written, from which a transaction may be near the most pages that LMDB holds
_READER_CHECK_EVERY = 0.05  # seconds
_TREE_PAGES = 4  # about how many pages of LMDB's tree any commit replaces
_REWRITE_BYTES, _REWRITE_SHARE = 1 << 20, 1 / 16  # a commit over both has rewritten much of the file
_SPILL_PAGES = 256  # a value this long does not fit beside nearly as many changed pages as LMDB holds


class WritableFile(ReadableFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.replaced = 0  # about how many bytes of pages the commits of this process have freed
        self._outgrown = 0  # the size of a map that a write did not fit into
        self._next_reader_check = 0.0

    def _outermost(self, txn: Write, durable: bool) -> Generator[Transaction, None, None]:
        """Wait for the turn and begin; then commit, or undo if closed."""
        try:
            self.writers.join(txn)
            if txn.outcome is not None:
                yield txn
                return
            if self._outgrown:
                seen, self._outgrown = self._outgrown, 0
                self.grow(seen)
            if not txn.owner.is_fixed:
                txn.start_thread()
            self.begin_writing(txn)
            yield txn
            self._require_own()
            txn.run(self._finish, txn, durable)
        except BaseException as error:
            if not self.is_inherited:
                txn.run(self._undo, txn, isinstance(error, lmdb.Error | DiskFull))
            raise
        finally:
            txn.stop_thread()

    def begin_writing(self, txn: Write) -> None:
        """The caller has its turn among the `writers`, and calls `end_writing`."""
        if self.store is None:
            with self._mapped():  # which finds out whether it is writable
                pass
        if not self.writable:
            raise ReadOnly(f"there is no permission to write to {self.path}")
        if self._allowance.is_read_only:
            self._map_anew()
        if not self._trees.is_sound:
            self.check_pages()  # which takes longest, so other processes' writers do not wait for it
        if (lock := self._writer_file) is None:
            with translating():
                lock = self._writer_file = folder.side_file(self.path / folder.WRITER)
        txn.wait.until(lambda: not self.sessions.is_wanted, "compact() or close()")
        txn.lock = lock
        txn.wait.for_file(lock)  # this wait can be interrupted, and that for LMDB's own lock cannot
        now = time.monotonic()
        self.begin(txn, self.sessions, mapping.thread_of(txn.owner))
        least = 0 if txn.holder is None else memory.BLOCK_RESERVE
        is_half_full = max(2 * self.file_size(), least) > self.map_size >= self._wanted_size
        if now > self._next_growth and is_half_full:
            # A `transaction()` block cannot be run again when the map is full, so grow it well before.
            txn.run(txn.raw.abort)
            del self.sessions.holders[txn]
            try:
                self.grow(self.map_size, mapping.BRIEF_PATIENCE, least)
            except Busy:
                self._next_growth = now + mapping.PATIENCE
            self.begin(txn, self.sessions, mapping.thread_of(txn.owner))
        if now > self._next_reader_check:
            self._next_reader_check = now + _READER_CHECK_EVERY
            self.store.reader_check()  # a dead reader would keep every page from being used again

    def end_writing(self, txn: Write) -> None:
        self.end(txn)
        self.writers.leave(txn)
        txn.holder = None

    def cut_off_failed_write(self) -> None:
        """Give back the space that a failed commit took. Only under the write lock."""
        with contextlib.suppress(OSError, Corrupt):
            end = (max(header.last_page for header in pages.read_headers(self._file)) + 1) * self._page_size
            if self.file_size() > end and files.identity(self.path / folder.DATA) == self.identity:
                os.truncate(self.path / folder.DATA, end)

    def _require_own(self) -> None:
        if self.is_inherited:
            raise InvalidInput(mapping.FORKED)

    def _finish(self, txn: Write, durable: bool) -> None:
        history.note_commit(txn)
        txn.raw.commit()
        try:
            if txn.written:  # which counts both the old values and the new
                self.replaced += txn.written // 2 + _TREE_PAGES * txn.page_size
            if txn.written > _REWRITE_BYTES and txn.written > _REWRITE_SHARE * self.file_size():
                self._release_freed_pages(txn)
            if not self.durable and (durable or txn.has_durable_guest):
                self.store.sync(True)
        except BaseException as error:
            txn.guests = dict.fromkeys(txn.guests, (None, error))  # committed, so not to be run again
            raise
        finally:
            self.writers.dismiss(txn.guests)
        self.end_writing(txn)

    def _run_guests(self, txn: Write) -> None:
        """Run the small writes that are waiting, each all or nothing, so that they share this commit."""
        for guest, work in self.writers.offers():
            try:
                with _steps(self._nested(txn)) as nested:
                    result = work(nested)
                txn.guests[guest] = result, None
            except lmdb.Error:  # it has its own turn, with its own ways of making room
                return
            except Exception as error:
                txn.guests[guest] = None, error

    def _undo(self, txn: Write, has_failed: bool) -> None:
        try:
            if txn.raw is not None and (has_failed or txn.written > _LARGE):
                txn.raw.abort()
                self.cut_off_failed_write()
        finally:
            self.end_writing(txn)

    def _release_freed_pages(self, txn: Transaction) -> None:
        """LMDB reuses a commit's freed pages only two commits on, which would triple a rewritten file."""
        with contextlib.suppress(lmdb.Error, Corrupt):  # the caller's write is stored
            txn.raw = self.store.begin(None, None, True, True)
            txn.put(keys.CATALOG, txn.get(keys.CATALOG))
            txn.raw.commit()

    def _nested(self, parent: Transaction) -> Generator[Transaction, None, None]:
        txn = Transaction(writable=True)
        txn.commit, txn.file, txn.page_size = parent.commit, parent.file, parent.page_size
        txn.written, txn.views = parent.written, dict(parent.views)
        txn.changed_keys = parent.changed_keys  # if it is undone, logging a few keys too many does no harm
        try:
            txn.raw = self.store.begin(None, parent.raw, True, True)
            yield txn
            # Ctrl-C may come between these and the commit's return, so they must be right either way.
            parent.written, parent.views = txn.written, {}
            self._require_own()
            txn.raw.commit()
            parent.views = txn.views
            self.end(txn)
        except BaseException:
            self.end(txn)
            raise

    def _writable_block(self, handed: Block | None = None) -> Block | None:
        block = self.block_for_call(handed)
        if block is not None and block.is_snapshot and block.session.refusal is None:
            raise ReadOnly("writes are refused inside snapshot()")
        return block

    def write(
        self, work: Callable[[Transaction], Result], durable: bool = True, *, shared: bool = False
    ) -> Result:
        """Run `work(txn)` and commit, all or nothing. It is run again if LMDB had to make room.

        Work that is `shared` is short, and may run on another writer's thread and in its commit. The main
        thread takes no part, since Ctrl-C could leave the others unsure whether theirs was committed.
        """
        block, too_small = self._writable_block(), 0
        shared = shared and threading.get_ident() != threading.main_thread().ident
        work = waiting.current().unless_cancelled(work)
        with translating(files=False):
            while True:
                try:
                    if block is not None:
                        return self._call(block, self._write_inside, block.session, work)
                    txn = Write(Owner(), offer=work if shared else None, is_durable=durable)
                    with _steps(self._outermost(txn, durable)):
                        if txn.outcome is None:
                            size = self.map_size
                            result = work(txn)
                            if shared:
                                self._run_guests(txn)
                            return result
                    result, error = txn.outcome
                    if error is not None:
                        raise error
                    return result
                except lmdb.MapFullError:
                    if block is not None:
                        self._outgrown = self.map_size
                        raise
                    if size <= too_small:
                        raise DiskFull(
                            "the process has no address space left for the database to grow; "
                            "earlier data is intact"
                        ) from None
                    self._outgrown = too_small = size

    def _write_inside(
        self, parent: Transaction, session: Session, work: Callable[[Transaction], Result]
    ) -> Result:
        _require_only_call(session)
        try:
            session.is_writing = True
            for _ in range(2):  # the second time, after making room
                with contextlib.suppress(lmdb.TxnFullError), _steps(self._nested(parent)) as txn:
                    return work(txn)
                with contextlib.suppress(lmdb.TxnFullError):
                    _spill(parent)
            raise DiskFull(
                "the transaction() has changed more pages than LMDB can track, and this call was undone; "
                "commit in smaller transactions, or fill a new collection and rename it into place"
            )
        finally:
            session.is_writing = False

    def transaction(
        self, durable: bool, timeout: float | None, handed: Block | None, handle_of: Callable[[Block], Any]
    ) -> BlockManager:
        """A block inside `handed`, or else inside the caller's, if any."""
        return BlockManager(partial(self._transaction, durable, timeout, handed), handle_of)

    def _transaction(
        self, durable: bool, timeout: float | None, handed: Block | None, owner: Owner
    ) -> Iterator[Block]:
        outer = self._writable_block(handed)
        block = Block(owner, outer, is_snapshot=False)
        session = block.session
        try:
            if outer is None:
                self.widen()
                with waiting.limited_to(timeout):
                    block.begin(self._outermost(Write(owner, block), durable))
            else:
                self._call(outer, self._nest, block)
            session.last_used = time.monotonic()
            self.blocks[block.owner] = block
            yield block
            self._call(block, lambda _: self._commit(block))
            self._close(block)
        except BaseException as error:
            self._close(block)
            if isinstance(error, lmdb.MapFullError):
                self._outgrown = self.map_size
            if isinstance(error, lmdb.Error):
                raise translate(error) from None
            raise
        if outer is None:
            for task in session.after_commit.copy().values():
                with waiting.limited_to(timeout):
                    task()

    def _commit(self, block: Block) -> None:
        _require_only_call(block.session)
        waiting.current().require_wanted()
        block.commit()

    def _nest(self, parent: Transaction, block: Block) -> None:
        _require_only_call(block.session)
        if parent.written > _LARGE:
            _spill(parent)
        block.begin(self._nested(parent))

    def after_commit(self, name: Any, task: Callable[[], None]) -> None:
        """Run `task` now or, inside a transaction, once for each name when that has committed."""
        if (block := self._block()) is None:
            task()
        else:
            block.session.after_commit[name] = task


def _require_only_call(session: Session) -> None:
    """A write moves the transaction's pages, which a read that it has interrupted is still using."""
    if session.running > 1:
        raise Busy("a callback or signal handler cannot write during a read inside transaction()")


@contextmanager
def _steps(steps: Iterator[Transaction]) -> Iterator[Transaction]:
    return steps


def _spill(txn: Transaction) -> None:
    """Make LMDB move changed pages to the file, if it holds nearly the 131,071 runs of them that it can.

    It does so before a write that would not fit, but never from a nested transaction, where every call runs.
    """
    key = b"\xff" * keys.KEY_BYTES
    txn.views = {}  # they hold the addresses of those pages
    txn.raw.put(key, bytes(_SPILL_PAGES * txn.page_size))
    txn.raw.delete(key)
