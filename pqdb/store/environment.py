"""One database as one process has it open: reads, writes, and the blocks that group them."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from threading import get_ident
from time import monotonic
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, Corrupt, DiskFull, InvalidInput, ReadOnly
from pqdb.platform import locks, system
from pqdb.store import folder, keys, owners
from pqdb.store.blocks import Block, Session
from pqdb.store.demand import Demand
from pqdb.store.interrupts import contextmanager
from pqdb.store.mapping import FORKED, MappedFile
from pqdb.store.owners import Owner
from pqdb.store.transaction import Transaction, translate, translating
from pqdb.store.writers import Write

Result = TypeVar("Result")
_UNKNOWN = -1, None
_LARGE = 1 << 28  # bytes written, from which a transaction may be near the most pages that LMDB holds


class Environment(MappedFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.failed_upkeep: dict[int, tuple[Any, float]] = {}  # by collection: at which flush, until when
        self.replaced = 0  # about how many bytes of pages the commits of this process have freed
        self.demand = Demand(path / folder.WRITER)
        self.handles: weakref.WeakSet[Any] = weakref.WeakSet()
        self.blocks: dict[Owner, Block] = {}  # those open, oldest first
        self._trainers: dict[object, int] = {}  # each one's thread
        self._outgrown = 0  # the size of a map that a write did not fit into

    def adopt_after_fork(self, was_idle: bool) -> None:
        for block in self.blocks.values():
            block.session.lock, block.session.refusal = locks.RLock(), InvalidInput(FORKED)
            block.owner.is_open = False
        self._trainers = {}
        super().adopt_after_fork(was_idle)

    def _block(self) -> Block | None:
        """The innermost one that the calling code is inside."""
        blocks = self.blocks.copy()
        return blocks[owner] if blocks and (owner := owners.innermost(blocks)) else None

    @property
    def in_use_here(self) -> bool:
        thread, loop = get_ident(), owners.running_loop()
        return self.is_inside_here or any(owner.needs(thread, loop) for owner in self.blocks.copy())

    @property
    def is_inside_here(self) -> bool:
        """Whether the calling code runs inside a block or another call."""
        return super().in_use_here or self._block() is not None

    def rest(self) -> bool:
        return not self._trainers and super().rest()

    def require_plain_thread(self, call: str) -> None:
        if (block := self._block()) is not None and block.is_snapshot:
            raise ReadOnly(f"{call} is refused inside snapshot()")
        if self.is_inside_here or get_ident() in self._trainers.copy().values():
            raise Busy(f"{call} cannot run inside transaction() or a progress callback")
        if self.writers.needs_this_thread():
            raise Busy(f"{call} would wait for a transaction() that needs this thread in order to end")

    def _call(self, block: Block, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)` inside a block. A fork waits for this, though not for a snapshot's end."""
        session, key = block.session, object()
        try:
            self.reads.share(key)
            with session.lock:
                try:
                    session.running += 1
                    return work(block.usable(), *arguments)
                finally:
                    session.running -= 1
                    session.calls += 1
        finally:
            self.reads.holders.pop(key, None)

    # Reading

    def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)` under `reading()`, with less overhead."""
        try:
            if self.blocks and (block := self._block()) is not None:
                return self._call(block, self._watched, work, *arguments)
            txn = Transaction()
            try:
                self.begin(txn, self.reads)
                if monotonic() < self.warmth.next_look:
                    result = work(txn, *arguments)
                else:
                    result = self.warmth.watch(txn, work, *arguments)
                self.end(txn)
            except BaseException:
                self.end(txn)
                raise
        except lmdb.Error as error:
            raise translate(error) from None
        return result

    def _watched(self, txn: Transaction, work: Callable[..., Result], *arguments: Any) -> Result:
        if monotonic() < self.warmth.next_look or txn.writable:
            return work(txn, *arguments)
        return self.warmth.watch(txn, work, *arguments)

    def repeat(self, name: str, work: Callable[..., Result], first: Any, second: Any) -> Result | None:
        """`work(view, name, first, second)` on a view in `names`, or None unless that is surely current.

        This is much cheaper than `read`, and good only for following the addresses that the view has.
        """
        reads, holder, result = self.reads, object(), None
        try:
            reads.holders[holder] = get_ident()
            if self.writable and not (reads.is_wanted or self.blocks) and monotonic() < self.warmth.next_look:
                commit, view = self.names.get(name, _UNKNOWN)
                if view is not None:
                    raw = self.store.begin()
                    if raw.id() == commit == self._trees.commits[commit & 1]:
                        result = work(view, name, first, second)
                    raw = None  # freeing it ends it, and unlike `abort` is safe after a fork
            del reads.holders[holder]
        except BaseException as error:
            raw = None
            reads.holders.pop(holder, None)
            if not isinstance(error, lmdb.Error):  # `read` knows what to do about those
                raise
        return result

    @contextmanager
    def reading(self, *, committed: bool = False) -> Iterator[Transaction]:
        """The caller's snapshot or, unless only `committed` data will do, its transaction, or a new one."""
        block = self._block()
        if block is None or (committed and block.txn.writable):
            yield from self._long_read()
            return
        key = object()
        try:
            self.reads.share(key)
            with translating(files=False), block.session.lock:
                yield block.usable()
        finally:
            self.reads.holders.pop(key, None)

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        outer = self._block()
        block = Block(Owner(sys._getframe(2), outer.owner if outer else None), outer, is_snapshot=True)
        session = block.session
        try:
            with session.lock:
                session.snapshots.add(block)
                if outer is None:
                    self.widen()
                    session.reader = self._long_read(snapshot_of=block.owner)
                    session.txns.append(next(session.reader))
                block.txn = session.txns[0] if outer is None else outer.usable()
            self.blocks[block.owner] = block
            yield
            self._close(block)
        except BaseException as error:
            self._close(block, error)
            raise

    def _close(self, block: Block, error: BaseException | None = None) -> None:
        """Undo what is not committed. If Ctrl-C cuts it short, calling it again finishes the job."""
        session = block.session
        with session.lock:
            self.blocks.pop(block.owner, None)
            if block.steps is not None:
                block.owner.was_undone = error is not None
                block.undo()
            session.snapshots.discard(block)
            if session.reader is not None and not session.snapshots:
                session.txns.clear()
                next(session.reader, None)
        block.owner.release(is_collected=isinstance(error, GeneratorExit))

    # Writing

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

    def bytes_in_use(self) -> int:
        def measure(_: Transaction) -> int:
            counts = self.store.stat()
            return counts["psize"] * (counts["leaf_pages"] + counts["overflow_pages"])

        return self.read(measure)

    def after_commit(self, name: Any, task: Callable[[], None]) -> None:
        """Run `task` now or, inside a transaction, once for each name when that has committed."""
        if (block := self._block()) is None:
            task()
        else:
            block.session.after_commit[name] = task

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
                    self._trainers[lock] = get_ident()
                    yield is_ours
                finally:
                    self._trainers.pop(lock, None)
                    if is_ours and lock.number >= 0:
                        system.remove_lock_file(path, lock.close)
                lock.close()
                return
            finally:
                lock.close()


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
