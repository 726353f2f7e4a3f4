"""The rows as kernels see them. A row is named by its slot."""

from pqdb.kernels.abi import Float32s, Int32s, Int64s, Struct, UInt8s
from pqdb.kernels.retry import NEEDS_BLOCKS, NEEDS_ROOM
from pqdb.kernels.trellis_structs import Decoder
from pqdb.values.metrics import COSINE, DOT, HAMMING, L2

__all__ = [
    "BLOCK_LEAD",
    "COSINE",
    "DOT",
    "HAMMING",
    "L2",
    "MOST_PARTS",
    "NEEDS_BLOCKS",
    "NEEDS_ROOM",
    "Records",
    "Vectors",
]

MOST_PARTS = 16  # of a block of vectors; see `parts.py`
BLOCK_LEAD = 64  # bytes of its first page that come before its rows


class Records(Struct):
    """A collection's ids and metadata at one commit."""

    paging: Int64s  # see `Prefetch.for_kernels`
    record_rows: int
    record_blocks: Int64s  # see `BlockTable`; 0 until Python has checked the block
    recent_count: int
    recent_slots: Int32s  # the tail's rows, sorted
    recent_records: UInt8s  # one block of their records
    patched_count: int
    patched_slots: Int32s  # see `patches.Patches`
    patched_places: Int32s
    patch_spans: Int64s


class Vectors(Records):
    """The same, with one space."""

    dim: int
    metric: int
    form: int
    row_bytes: int
    bit_count: int  # of a hash
    decoder: Decoder  # of compressed rows
    slots: int  # that are stored
    vector_rows: int
    part_shift: int
    vector_blocks: Int64s  # see `VectorTable`
    tail_count: int
    tail_slots: Int32s
    tail_vectors: Float32s
