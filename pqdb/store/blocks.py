"""Open `transaction()` and `snapshot()` blocks, and the LMDB transactions that they share."""

import sys
import time
from collections.abc import Callable, Generator, Iterator
from types import FrameType
from typing import Any

from pqdb.errors import Busy, Error, InvalidInput
from pqdb.platform import locks
from pqdb.store.interrupts import Manager
from pqdb.store.owners import Owner
from pqdb.store.transaction import Transaction


class Session:
    """What an outermost block and the blocks inside it have in common."""

    def __init__(self) -> None:
        self.lock = locks.RLock()  # held for each call, since any thread may use or end the block
        self.txns: list[Transaction] = []  # the outermost, then those nested in it; only the last can be used
        self.snapshots: set[Block] = set()  # generators end theirs in any order, and the last ends the read
        self.reader: Generator[Transaction, None, None] | None = None
        self.is_writing = False  # during a call, where only a callback or a signal handler can get
        self.running = 0  # calls under way; more than one only through a callback or a signal handler
        self.last_used = time.monotonic()
        self.refusal: Error | None = None
        self.after_commit: dict[Any, Callable[[], None]] = {}


class Block:
    """One `with db.transaction():` or `with db.snapshot():`."""

    txn: Transaction

    def __init__(self, owner: Owner, outer: "Block | None", is_snapshot: bool) -> None:
        self.owner, self.is_snapshot = owner, is_snapshot
        self.has_ended = False
        self.session: Session = Session() if outer is None else outer.session
        self.steps: Generator[Transaction, None, None] | None = None  # which commit it, or undo it if closed

    @property
    def name(self) -> str:
        return "snapshot()" if self.is_snapshot else "transaction()"

    def require_open(self) -> None:
        if (refusal := self.session.refusal) is not None:
            raise type(refusal)(refusal.problem)
        if self.has_ended:
            raise InvalidInput(
                f"the {self.name} block of this handle has ended", advice="use the database itself"
            )

    def usable(self) -> Transaction:
        """Its transaction. Only under the session's lock."""
        session = self.session
        self.require_open()
        if session.is_writing:
            raise Busy("a progress callback or signal handler inside transaction() cannot use the database")
        if self.txn not in session.txns:
            raise Busy("the block that this code ran inside has ended")
        if self.txn is not session.txns[-1]:
            raise Busy("a transaction() nested in this one is still open, in a generator, task or thread")
        return self.txn

    def begin(self, steps: Generator[Transaction, None, None]) -> None:
        self.steps = steps
        self.txn = self._step(next)
        self.session.txns.append(self.txn)

    def commit(self) -> None:
        self.has_ended = True
        self._step(list)

    def undo(self) -> None:
        """Unless it has committed. The blocks nested in it end too."""
        txns = self.session.txns
        if (txn := getattr(self, "txn", None)) in txns:
            del txns[txns.index(txn) :]
        self._step(lambda steps: steps.close())

    def abandon(self) -> None:
        """Undo it from outside, unless a call is using it."""
        if self.session.lock.acquire(blocking=False):
            try:
                self.session.refusal = Busy(
                    "the transaction() was undone, as its task or thread ended inside it"
                )
                self.undo()
                self.owner.release()
            finally:
                self.session.lock.release()

    def _step(self, advance: Callable[[Any], Any]) -> Any:
        was_writing = self.session.is_writing
        try:
            self.session.is_writing = True
            return advance(self.steps)
        finally:
            self.session.is_writing = was_writing


class BlockManager(Manager):
    """The context manager of a block. Whoever enters it becomes the owner, and gets the block's handle."""

    __slots__ = ("_generators", "_handle_of", "owner")

    def __init__(self, steps: Callable[[Owner], Iterator[Block]], handle_of: Callable[[Block], Any]) -> None:
        self.owner, self._handle_of = Owner(), handle_of
        self._generators: Any = None
        super().__init__(steps(self.owner))

    def claim(self, opener: FrameType) -> None:
        """The first half of entering, which must run in the owner's thread and context."""
        if self._generators is not None:
            raise InvalidInput("a block can be entered only once; call transaction() or snapshot() again")
        self._generators = self.owner.open_block(opener, is_with_statement=self.watch is not None)

    def begin(self) -> Any:
        """The second half, which may wait."""
        try:
            return self._handle_of(next(self.generator))
        except BaseException:
            self.undo()
            raise

    def finish(self) -> None:
        next(self.generator, None)

    def undo(self) -> None:
        self.generator.close()
        self.owner.release()

    def __enter__(self) -> Any:
        self.claim(sys._getframe(1))
        return self.begin()
