"""Bringing a database of an older format up to the current one, in the commit of its first write.

Only the catalog and the heads are rewritten here, which is quick. An index whose contents are out of date
knows that from the `revision` in its own record. It then makes what it needs in memory, so that reads are
right at once, and has upkeep store it.
"""

from pqdb.rows import format1
from pqdb.store import catalog, history
from pqdb.store.transaction import Transaction


def upgrade(txn: Transaction) -> None:
    root = catalog.read_root(txn)
    if root["format"] == catalog.FORMAT_VERSION:
        return
    history.start(txn, history.read(txn))  # first, as it is derived from the values that were there
    if root["format"] == 1:
        format1.upgrade(txn, root)
    else:
        catalog.write_root(txn, root["last"], root["count"])
