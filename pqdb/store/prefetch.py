"""Decides whether a database's calls prefetch the pages that they need.

Touching a mapped page that is not in memory waits for the disk, and reads up to megabytes around it. That
suits a scan and not a search. So while a database is *cold*, meaning that its calls have lately read from
the disk, a call first requests just the bytes that it will touch, all together, and checks no more than
those. That takes system calls, which a warm database is spared.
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
# A cold database turns warm after so many seconds of calls that do not read from the disk:
_COLD_PER_READ = 0.005  # for each call that did read
_LONGEST_COLD = 0.1  # at most
_SAMPLED_PAGES = 8


class Prefetch:
    def __init__(self) -> None:
        self.next_look = 0.0  # a call that starts after this `monotonic()` goes through `watch`
        self.for_kernels = np.zeros(len(paging.FOR_KERNELS), np.int64)  # the first is 0 while warm
        self._cold_for = 0.0

    def sample(self, address: int, size: int) -> None:
        """Find out whether a file that was just mapped starts cold, by requesting a few pages across it."""
        before = paging.disk_reads()
        if size > SMALL_FILE:
            stride = size // _SAMPLED_PAGES
            for part in range(_SAMPLED_PAGES):
                paging.request(address + part * stride + stride // 2, 1)
        self._note(_LONGEST_COLD if paging.disk_reads() > before else 0.0)

    def watch(self, txn: Transaction, work: Callable[..., Result], *arguments: Any) -> Result:
        """`work(txn, *arguments)`, noting whether it reads from the disk."""
        started, before = monotonic(), paging.disk_reads()
        try:
            txn.is_cold = self._cold_for > 0 and txn.tree is not None
            return work(txn, *arguments)
        finally:
            txn.is_cold = False
            has_read = paging.disk_reads() > before and txn.tree is not None and txn.tree.size > SMALL_FILE
            self._note(_COLD_PER_READ if has_read else -(monotonic() - started))

    def _note(self, seconds: float) -> None:
        """Stay cold for so much longer, or shorter. A stray read must not slow thousands of warm calls."""
        was_cold = self._cold_for > 0
        self._cold_for = min(max(self._cold_for + seconds, 0.0), _LONGEST_COLD)
        if self._cold_for > 0:
            self.next_look = 0.0
            self.for_kernels[1:] = paging.FOR_KERNELS[1:]
            self.for_kernels[0] = paging.FOR_KERNELS[0]  # last, as running kernels take it for the signal
            return
        self.next_look = monotonic() + _LOOK_EVERY
        if was_cold:
            self.for_kernels[0] = 0
