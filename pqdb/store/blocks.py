"""Open `transaction()` and `snapshot()` blocks, and the LMDB transactions that they share."""

from collections.abc import Callable, Generator
from typing import Any

from pqdb.errors import Busy, Error
from pqdb.platform import locks
from pqdb.store.owners import Owner
from pqdb.store.transaction import Transaction


class Session:
    """What an outermost block and the blocks inside it have in common."""

    def __init__(self) -> None:
        self.lock = locks.RLock()  # held for a call, since a cancelled task may end the block during one
        self.txns: list[Transaction] = []  # the outermost, then those nested in it; only the last can be used
        self.snapshots: set[Block] = set()  # generators end theirs in any order, and the last ends the read
        self.reader: Generator[Transaction, None, None] | None = None
        self.is_writing = False  # during a call, where only a callback or a signal handler can get
        self.running = self.calls = 0  # those under way, and those that have returned
        self.refusal: Error | None = None
        self.after_commit: dict[Any, Callable[[], None]] = {}


class Block:
    txn: Transaction

    def __init__(self, owner: Owner, outer: "Block | None", is_snapshot: bool) -> None:
        self.owner, self.is_snapshot = owner, is_snapshot
        self.session: Session = Session() if outer is None else outer.session
        self.steps: Generator[Transaction, None, None] | None = None  # which commit it, or undo it if closed

    def usable(self) -> Transaction:
        """Only under the session's lock."""
        session = self.session
        if (refusal := session.refusal) is not None:
            raise type(refusal)(refusal.problem)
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
                self.owner.release(is_collected=True)
            finally:
                self.session.lock.release()

    def _step(self, advance: Callable[[Any], Any]) -> Any:
        was_writing = self.session.is_writing
        try:
            self.session.is_writing = True
            return advance(self.steps)
        finally:
            self.session.is_writing = was_writing
