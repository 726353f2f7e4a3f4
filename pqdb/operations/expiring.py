"""Choosing the field that says when a row expires. `rows/expiry.py` has how rows then expire."""

import numpy as np

from pqdb.query.local import Local
from pqdb.rows import access, expiry, writer
from pqdb.rows.check import pages_of
from pqdb.rows.head import write_head


def with_field(local: Local, field: str | None) -> Local:
    """Have rows expire by a field, or by none. Returns the collection as it then is."""
    txn, view = local.txn, local.view
    if field == view.head.expires:
        return local
    if field is not None:
        for slots in pages_of(np.flatnonzero(view.live(txn))):
            expiry.check_deadlines(field, *view.records(txn, slots))
    if writer.delete_expired(txn, view):  # or they would come back
        view = access.fresh_view(txn, view.head.number)
    head = writer.flushed_head(txn, view)  # since a tail keeps its rows' deadlines by the old field
    head.expires = field
    write_head(txn, head, 0)
    return Local(txn, access.fresh_view(txn, head.number), local.name)
