"""Going back to the rows' own records, where the columns leave doubt."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pqdb.indexes.columns.view import KERNELS
from pqdb.kernels import loader
from pqdb.kernels.abi import address_of
from pqdb.kernels.retry import until_done
from pqdb.rows.check import pages_of
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import unpack_each
from pqdb.values.paths import value_at


def values_at(txn: Transaction, view: View, name: str, slots: np.ndarray) -> Iterator[Any]:
    for page in pages_of(slots):
        for metadata in unpack_each(view.records(txn, page)[1]):
            yield value_at(metadata, name)


def on_records(txn: Transaction, view: View, kernel: str, slots: np.ndarray, *arguments: Any) -> int:
    """Run one of `record_kernels` on int32 slots, at least one."""
    run, records = loader.kernel(KERNELS[kernel]).raw, view.kernel_records(txn)

    def read_blocks(_: int) -> None:
        for page in pages_of(slots):
            view.records(txn, page)

    return until_done(lambda: run(records.address, address_of(slots), len(slots), *arguments), read_blocks)
