"""What the kernels of this folder and their callers agree on.

Kernels hold one of the query's vectors in each SIMD lane, and take a longer query one *group* at a time.
"""

from pqdb.kernels import cpu
from pqdb.kernels.abi import Float32s, Int8s, Int32s, Int64s, Struct, UInt8s, UInt16s

BLOCK_ROWS = 16  # consecutive slots whose codes are one stored value
CODEWORDS = 256  # in a subspace
CELLS_AT_ONCE = VECTORS_AT_ONCE = 4  # so many sums of products stay in registers
ROW_HEADER = 8  # bytes before a row's offset: its int32 number of vectors, and the offset's float32 step


def group_size() -> int:
    return 32 if cpu.simd() == "avx512" else 16


class Columns(Struct):
    """A query, to be measured exactly."""

    dim: int
    metric: int
    form: int  # of the stored vectors
    row_bytes: int  # of one
    groups: int
    values: Float32s  # [groups][dim][group size]
    scratch: Float32s  # [VECTORS_AT_ONCE][dim], for vectors that are not stored as float32


class Codebooks(Struct):
    """A model."""

    dim: int
    width: int  # `dim`, padded to 16
    cells: int  # padded to CELLS_AT_ONCE
    centroids: UInt8s  # [cells][width], as `round_to_bytes` writes them
    centroid_steps: Float32s  # what 1 stands for in each
    subspaces: int
    depth: int
    columns: Int32s  # [subspaces][depth]; padding repeats a column, and its codewords are 0
    codewords: Float32s  # [subspaces][CODEWORDS][depth]
    unit: float  # what 1 stands for in `Tables.cells`


class Tables(Struct):
    """A query's products with every centroid and codeword. Its vectors have unit length here."""

    model: Codebooks
    groups: int
    small: Int8s  # [groups][width / 4][group size][4]: the vectors, rounded
    small_steps: Float32s  # [groups][group size]: what 1 stands for in each
    small_sums: Float32s  # [groups][group size]
    rotated: Float32s  # [groups][dim][group size]
    weights: Float32s  # [groups][group size]: each vector's own length, and 0 for an unused lane
    summed: Float32s  # [width]: the sum of the vectors at their own lengths
    blocks: Int64s  # the address of each block of codes
    # Written by `fill_tables`:
    cells: UInt8s  # [groups][cells][group size]
    codes: UInt16s  # signed, [groups][subspaces][CODEWORDS][group size]
