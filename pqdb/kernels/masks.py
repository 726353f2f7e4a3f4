"""Passes over a mask of one byte a slot."""

from pqdb.kernels.abi import Int32s, UInt8s
from pqdb.kernels.lanes import count_bits, load_bytes64, lowest_bit


def count_marked(mask: UInt8s, size: int) -> int:
    """`size` is a multiple of 64."""
    count = 0
    for start in range(0, size, 64):
        count += count_bits(load_bytes64(mask, start) > 0)
    return count


def list_marked(mask: UInt8s, size: int, out: Int32s) -> int:
    """`out` has room for one more than are marked."""
    count = 0
    for start in range(0, size, 64):
        marked = load_bytes64(mask, start) > 0
        # The first is written whether or not it is there, which spares most words a mispredicted branch.
        out[count], count = start + lowest_bit(marked), count + (marked != 0)
        marked &= marked - 1
        while marked:
            out[count], count = start + lowest_bit(marked), count + 1
            marked &= marked - 1
    return count
