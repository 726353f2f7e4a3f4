"""Which rows a query may find."""

from pqdb.indexes.ivfpq.kernels.structs import Allowed
from pqdb.kernels.abi import Int32s, UInt8s
from pqdb.kernels.compiler import helper, int64
from pqdb.kernels.lanes import address_of, advance, bytes_at, call_address
from pqdb.rows.kernels import position_of


@helper
def is_filtered(allowed: Allowed) -> bool:
    return address_of(allowed.mask) | allowed.sieve != 0


@helper
def lift(allowed: Allowed) -> None:
    allowed.mask, allowed.listed_count, allowed.sieve = bytes_at(int64(0)), -1, 0
    allowed.excluding = allowed.choosing = 0


@helper
def is_excluded(allowed: Allowed, slot: int) -> bool:
    return position_of(advance(allowed.lists, allowed.start), allowed.end - allowed.start, slot) >= 0


@helper
def judge(allowed: Allowed, slots: Int32s, count: int, have_passed: bool, verdicts: UInt8s) -> None:
    """Whether each slot passes the filter, unless they all `have_passed`, and is not left out.

    Many at a time, and with no branch on the answers, so that the cache misses overlap.
    """
    mask = allowed.mask
    if have_passed or not is_filtered(allowed):
        for i in range(count):
            verdicts[i] = 1
    elif allowed.sieve:
        call_address(allowed.sieve, allowed.sieve_argument, address_of(slots), count, address_of(verdicts))
    else:
        for i in range(count):
            verdicts[i] = mask[slots[i]]
    for i in range(count if allowed.end > allowed.start else 0):
        verdicts[i] &= not is_excluded(allowed, int64(slots[i]))
