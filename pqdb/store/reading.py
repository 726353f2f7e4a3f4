"""Reading a database: single calls, snapshots, and finding the block that the caller is inside."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from threading import get_ident
from time import monotonic
from typing import Any, TypeVar

import lmdb

from pqdb.errors import InvalidInput
from pqdb.platform import locks
from pqdb.store import owners
from pqdb.store.blocks import Block
from pqdb.store.interrupts import contextmanager
from pqdb.store.mapping import FORKED, MappedFile
from pqdb.store.owners import Owner
from pqdb.store.transaction import Transaction, translate, translating

Result = TypeVar("Result")
_UNKNOWN = -1, None


class ReadableFile(MappedFile):
    def __init__(self, path: Path, durable: bool) -> None:
        super().__init__(path, durable)
        self.blocks: dict[Owner, Block] = {}  # those open, oldest first

    def adopt_after_fork(self, was_idle: bool) -> None:
        for block in self.blocks.values():
            block.session.lock, block.session.refusal = locks.RLock(), InvalidInput(FORKED)
            block.owner.is_open = False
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
