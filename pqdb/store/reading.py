"""Reading a database: single calls, snapshots, and finding the block that the caller is inside."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

import lmdb

from pqdb.errors import Busy, InvalidInput
from pqdb.platform import locks
from pqdb.store import owners
from pqdb.store.blocks import Block, BlockManager
from pqdb.store.interrupts import contextmanager
from pqdb.store.mapping import FORKED, MappedFile
from pqdb.store.owners import Owner
from pqdb.store.transaction import Transaction, translate, translating

Result = TypeVar("Result")
_UNKNOWN = -1, None


class ReadableFile(MappedFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.blocks: dict[Owner, Block] = {}  # those open, oldest first; again for each call by a handle

    def adopt_after_fork(self, was_idle: bool) -> None:
        for block in self.blocks.values():
            block.session.lock, block.session.refusal = locks.RLock(), InvalidInput(FORKED)
            block.owner.is_open = False
        super().adopt_after_fork(was_idle)

    def _block(self, *, strict: bool = False) -> Block | None:
        """The innermost one that the calling code is inside."""
        blocks = self.blocks.copy()
        owner = owners.innermost(list(blocks), strict=strict) if blocks else None
        if owner is None:
            return None
        if strict and blocks[owner].has_ended and not owner.is_visitor:
            raise Busy("a signal handler cannot use the database while its thread ends a block")
        return blocks[owner]

    def block_for_call(self, handed: Block | None = None) -> Block | None:
        """The block in which a call runs: that of its handle, or else the one that the caller is inside."""
        if handed is None:
            return self._block(strict=True)
        handed.require_open()
        # As with a savepoint, whoever is inside a nested transaction reaches it by the outer handle too.
        own = self._block()
        if own is not None and own.session is handed.session and not (own.is_snapshot or handed.is_snapshot):
            return own
        return handed

    def run_inside(self, handed: Block, call: Callable[[], Result]) -> Result:
        """Run `call` inside a block, on any thread."""
        visitor, block = Owner.visitor(), self.block_for_call(handed) or handed
        try:
            self.blocks[visitor] = block
            result = call()
            del self.blocks[visitor]
        except BaseException:
            self.blocks.pop(visitor, None)
            raise
        return result

    @property
    def in_use_here(self) -> bool:
        if self.is_inside_here:
            return True
        return any(owner.needs_the_caller() or owner.is_the_caller() for owner in self.blocks.copy())

    @property
    def is_inside_here(self) -> bool:
        """Whether the calling code runs inside a block or another call."""
        return super().in_use_here or self._block() is not None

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
                    session.last_used = monotonic()
        finally:
            self.reads.holders.pop(key, None)

    def read(self, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)` under `reading()`, with less overhead."""
        try:
            if self.blocks and (block := self._block(strict=True)) is not None:
                return self._call(block, self._watched, work, *arguments)
            txn = Transaction()
            try:
                self.begin(txn, self.reads)
                if monotonic() < self.prefetch.next_look:
                    result = work(txn, *arguments)
                else:
                    result = self.prefetch.watch(txn, work, *arguments)
                self.end(txn)
            except BaseException:
                self.end(txn)
                raise
        except lmdb.Error as error:
            raise translate(error) from None
        return result

    def _watched(self, txn: Transaction, work: Callable[..., Result], *arguments: Any) -> Result:
        if monotonic() < self.prefetch.next_look or txn.writable:
            return work(txn, *arguments)
        return self.prefetch.watch(txn, work, *arguments)

    def repeat(self, name: str, work: Callable[..., Result], first: Any, second: Any) -> Result | None:
        """`work(view, name, first, second)` on a view in `names`, or None unless that is surely current.

        This is much cheaper than `read`, and good only for following the addresses that the view has.
        """
        reads, holder, result = self.reads, object(), None
        try:
            reads.holders[holder] = threading.get_ident()
            is_inside = self.blocks and self._block(strict=True) is not None
            if self.writable and not (reads.is_wanted or is_inside) and monotonic() < self.prefetch.next_look:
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
        block = self._block(strict=True)
        if block is None or (committed and block.txn.writable):
            yield from self._long_read()
            return
        session, key = block.session, object()
        try:
            self.reads.share(key)
            with translating(files=False), session.lock:
                try:
                    session.running += 1
                    yield block.usable()
                finally:
                    session.running -= 1
                    session.last_used = monotonic()
        finally:
            self.reads.holders.pop(key, None)

    def snapshot(
        self, handed: Block | None = None, handle_of: Callable[[Block], Any] = lambda block: None
    ) -> BlockManager:
        """A block inside `handed`, or else inside the caller's, if any."""
        return BlockManager(partial(self._snapshot, handed), handle_of)

    def _snapshot(self, handed: Block | None, owner: Owner) -> Iterator[Block]:
        outer = self.block_for_call(handed)
        block = Block(owner, outer, is_snapshot=True)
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
            yield block
            self._close(block)
        except BaseException:
            self._close(block)
            raise

    def _close(self, block: Block) -> None:
        """Undo what is not committed. If Ctrl-C cuts it short, calling it again finishes the job."""
        session = block.session
        with session.lock:
            block.has_ended = True
            self.blocks.pop(block.owner, None)
            if block.steps is not None:
                block.undo()
            session.snapshots.discard(block)
            if session.reader is not None and not session.snapshots:
                session.txns.clear()
                next(session.reader, None)
        block.owner.release()
