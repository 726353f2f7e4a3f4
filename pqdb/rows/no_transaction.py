"""A stand-in for a transaction, for work that may find all that it needs already read.

`Environment.repeat` keeps a view's addresses valid at a fraction of a transaction's cost. Work runs there
with the stand-in, and begins again under a real transaction if it comes to read from the store.
"""

from typing import Any, NoReturn, cast

from pqdb.store.transaction import Transaction


class NeedsTransaction(BaseException):
    """No `Exception`, so that nothing on its way takes it for an error."""


class _StandIn:
    writable = is_cold = False
    written = 0

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name) if name.startswith("__") else NeedsTransaction


NO_TRANSACTION = cast(Transaction, cast(Any, _StandIn()))


def require(txn: Transaction) -> None:
    """Before work that is likely to read, and costly to do twice."""
    if txn is NO_TRANSACTION:
        raise NeedsTransaction
