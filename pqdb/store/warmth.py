"""Whether a database's calls are waiting for the disk.

Touching a mapped page that is not in memory waits for it, and reads up to megabytes around it. That suits a
scan and not a search. So while a database is *cold*, a call first requests just the bytes that it will touch,
all together, and checks no more than those. That takes system calls, which a warm database is spared.
"""

from collections.abc import Callable
from time import monotonic
from typing import Any, TypeVar

import numpy as np

from pqdb.platform import paging
from pqdb.store.transaction import Transaction

Result = TypeVar("Result")
SMALL_FILE = 4 << 20  # up to here, reading all of it is as quick
_LOOK_EVERY = 0.008  # seconds between the calls that are watched while warm
# Seconds of calls without a read, after which it is warm: for each call that read, and at most.
_A_READ, _QUIET = 0.005, 0.1
_SAMPLES = 8


class Warmth:
    def __init__(self) -> None:
        self.next_look = 0.0  # a call that starts after this `monotonic()` goes through `watch`
        self.for_kernels = np.zeros(len(paging.FOR_KERNELS), np.int64)  # the first is 0 while warm
        self._cold_for = 0.0

    def sample(self, address: int, size: int) -> None:
        """Find out how a file that was just mapped starts."""
        before = paging.disk_reads()
        for part in range(_SAMPLES if size > SMALL_FILE else 0):
            paging.request(address + (2 * part + 1) * size // (2 * _SAMPLES), 1)
        self._note(_QUIET if paging.disk_reads() > before else 0.0)

    def watch(self, txn: Transaction, work: Callable[..., Result], *arguments: Any) -> Result:
        started, before = monotonic(), paging.disk_reads()
        try:
            txn.is_cold = self._cold_for > 0 and txn.tree is not None
            return work(txn, *arguments)
        finally:
            txn.is_cold = False
            has_read = paging.disk_reads() > before and txn.tree is not None and txn.tree.size > SMALL_FILE
            self._note(_A_READ if has_read else started - monotonic())

    def _note(self, seconds: float) -> None:
        """Stay cold for so much longer, or shorter. A stray read must not slow thousands of warm calls."""
        was_cold, self._cold_for = self._cold_for > 0, min(max(self._cold_for + seconds, 0.0), _QUIET)
        if self._cold_for > 0:
            self.next_look = 0.0
            self.for_kernels[1:] = paging.FOR_KERNELS[1:]
            self.for_kernels[0] = paging.FOR_KERNELS[0]
            return
        self.next_look = monotonic() + _LOOK_EVERY
        if was_cold:
            self.for_kernels[0] = 0
