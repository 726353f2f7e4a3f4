"""Writing to a database: single calls, commits that threads share, and `transaction()` blocks."""

import contextlib
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from threading import get_ident
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, Corrupt, DiskFull, InvalidInput, ReadOnly
from pqdb.store import keys, owners
from pqdb.store.blocks import Block, Session
from pqdb.store.interrupts import contextmanager
from pqdb.store.mapping import FORKED
from pqdb.store.owners import Owner
from pqdb.store.reading import ReadableFile
from pqdb.store.transaction import Transaction, translate, translating
from pqdb.store.writers import Write

Result = TypeVar("Result")
_LARGE = 1 << 28  # bytes written, from which a transaction may be near the most pages that LMDB holds


class WritableFile(ReadableFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.replaced = 0  # about how many bytes of pages the commits of this process have freed
        self._outgrown = 0  # the size of a map that a write did not fit into

    def _outermost(self, txn: Write, durable: bool) -> Generator[Transaction, None, None]:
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

    def _require_own(self) -> None:
        if self.is_inherited:
            raise InvalidInput(FORKED)

    def _finish(self, txn: Write, durable: bool) -> None:
        txn.raw.commit()
        try:
            self.replaced += txn.written and txn.written // 2 + 4 * txn.page_size
            if txn.written > 1 << 20 and 16 * txn.written > self.file_size():
                self._release_freed_pages(txn)
            if not self.durable and (durable or txn.has_durable_guest):
                self.store.sync(True)
        except BaseException as error:
            txn.guests = dict.fromkeys(txn.guests, (None, error))  # committed, so not to be run again
            raise
        finally:
            self.writers.dismiss(txn.guests)
        self.end_writing(txn)

    def _host(self, txn: Write) -> None:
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

    def _writable_block(self) -> Block | None:
        block = self._block()
        if block is None and owners.has_lost_its_transaction():
            raise Busy("the transaction() that this call belonged to was cancelled")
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
        shared = shared and get_ident() != threading.main_thread().ident
        with translating(files=False):
            while True:
                try:
                    if block is not None:
                        return self._call(block, self._write_inside, block.session, work)
                    txn = Write(Owner())
                    txn.offer, txn.is_durable = work if shared else None, durable
                    with _steps(self._outermost(txn, durable)):
                        if txn.outcome is None:
                            size = self.map_size
                            result = work(txn)
                            if shared:
                                self._host(txn)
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
        try:
            session.is_writing = True
            for _ in range(2):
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

    @contextmanager
    def transaction(self, durable: bool) -> Iterator[None]:
        outer = self._writable_block()
        block = Block(Owner(sys._getframe(2), outer.owner if outer else None), outer, is_snapshot=False)
        session = block.session
        try:
            if outer is None:
                self.widen()
                block.begin(self._outermost(Write(block.owner, block), durable))
            else:
                self._call(outer, self._nest, block)
            self.blocks[block.owner] = block
            yield
            self._call(block, lambda _: block.commit())
            self._close(block)
        except BaseException as error:
            self._close(block, error)
            if isinstance(error, lmdb.MapFullError):
                self._outgrown = self.map_size
            if isinstance(error, lmdb.Error):
                raise translate(error) from None
            raise
        if outer is None:
            for task in session.after_commit.values():
                task()

    def _nest(self, parent: Transaction, block: Block) -> None:
        if parent.written > _LARGE:
            _spill(parent)
        block.begin(self._nested(parent))

    def after_commit(self, name: Any, task: Callable[[], None]) -> None:
        """Run `task` now or, inside a transaction, once for each name when that has committed."""
        if (block := self._block()) is None:
            task()
        else:
            block.session.after_commit[name] = task


@contextmanager
def _steps(steps: Iterator[Transaction]) -> Iterator[Transaction]:
    return steps


def _spill(txn: Transaction) -> None:
    """Make LMDB move changed pages to the file, if it holds nearly the 131,071 runs of them that it can.

    It does so before a write that would not fit, but never from a nested transaction, where every call runs.
    """
    key = b"\xff" * keys.KEY_BYTES
    txn.views = {}  # they hold the addresses of those pages
    txn.raw.put(key, bytes(256 * txn.page_size))
    txn.raw.delete(key)
