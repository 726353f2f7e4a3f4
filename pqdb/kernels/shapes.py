"""What Python and the kernels agree on: pointer types, argument structs and the block of codes."""

import ctypes
from typing import Annotated, Any, ClassVar, get_args

import numpy as np

# In Python these hold arrays, and in a kernel pointers to their first element.
Int8s = Annotated[Any, "int8"]
UInt8s = Annotated[Any, "uint8"]
UInt16s = Annotated[Any, "uint16"]
Int32s = Annotated[Any, "int32"]
Int64s = Annotated[Any, "int64"]
Float32s = Annotated[Any, "float32"]
Float64s = Annotated[Any, "float64"]

_DTYPES = {
    name: np.dtype(name) for name in ("int8", "uint8", "uint16", "int32", "int64", "float32", "float64")
}

L2, COSINE, DOT = range(3)
METRICS = {"l2": L2, "cosine": COSINE, "dot": DOT}

# Where a slot's current row is found by a search.
ABSENT = 0  # deleted, or superseded by the tail
MERGED = 1  # coded in the stored cells
FRESH = 2  # coded since, in cells that each process lays out for itself
LOOSE = 3  # not coded: always measured exactly

# A block holds 64 rows: each byte of their codes, then float32 offsets, bfloat16 gains and int32 slots.
BLOCK_ROWS = 64
BLOCK_EXTRA_LINES = 10
FAR = 3e38  # the offset of a block's unused rows; kernels avoid infinities
CLIP = 1e7  # the largest coordinate after centring and scaling, so that float32 sums stay finite

CHUNK_ROWS = 96  # rows that a matrix kernel keeps in cache while it goes through the tiles

# Why `search` stopped before its last query.
NEEDS_BLOCKS, NEEDS_ROOM, BAD_QUERY = -1, -2, -3
MOST_WANTED = 2048
MOST_WEIGHTED = (1 << 30) - 1
STEPS_A_DOUBLING = 4  # a weighted count is cut to its three leading bits, in a trace
LONELY_DOUBLINGS, LONELY_CANDIDATES = 2, 1.5  # more rows and candidates for a query far from every row
FEWEST_WATCHED = 16  # fewer hits say too little about whether a search has settled


def entry_dtype(code_bytes: int) -> np.dtype:
    """One coded row outside a block. Its score is -2 query . centroid + offset + gain * table sum."""
    fields = [("cell", "<i4"), ("slot", "<i4"), ("offset", "<f4"), ("gain", "<u2")]
    return np.dtype([*fields, ("code", "u1", (code_bytes,))])


ENTRY_OFFSET, ENTRY_GAIN, ENTRY_CODE = 8, 12, 14  # where those fields start
CODE_STEP = 8  # bytes of one entry's code that are looked up together


def kind_of(annotation: Any) -> str:
    if annotation in (int, float):
        return annotation.__name__
    return "struct" if isinstance(annotation, type) else get_args(annotation)[1]


def address_of(array: np.ndarray) -> int:
    """Several times quicker than `array.ctypes.data`, where the array is writable."""
    if array.flags.writeable and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    return array.ctypes.data


def checked_address(array: np.ndarray, kind: str) -> int:
    if array.dtype != _DTYPES[kind] or not array.flags.c_contiguous:
        raise TypeError(f"a kernel needs contiguous {kind}, not {array.dtype} with strides {array.strides}")
    return address_of(array)


def aligned(count: int, dtype: Any) -> np.ndarray:
    """An uninitialised array that starts on a cache line."""
    size = count * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    start = -address_of(room) % 64
    return room[start : start + size].view(dtype)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def to_bfloat16(values: np.ndarray) -> np.ndarray:
    return ((np.ascontiguousarray(values, np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)


def from_bfloat16(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.uint32) << 16).view(np.float32)


class Struct:
    """Eight-byte fields that a kernel reads by name. It keeps the arrays that it points to alive."""

    address: int
    _words: Any
    _reals: Any
    _fields: ClassVar[dict[str, tuple[int, str]]]
    annotations: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        """A subclass's fields follow those of its base."""
        cls.annotations = cls.annotations | cls.__annotations__
        cls._fields = {name: (i, kind_of(kind)) for i, (name, kind) in enumerate(cls.annotations.items())}

    def __init__(self, **values: Any) -> None:
        words = np.zeros(len(self._fields), np.int64)
        self.__dict__.update(_words=words.data, _reals=words.view(np.float64).data, address=address_of(words))
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        position, kind = self._fields[name]
        if kind == "int":
            self._words[position] = int(value)
        elif kind == "float":
            self._reals[position] = value
        else:
            self._words[position] = checked_address(value, kind)
        self.__dict__[name] = value

    def written(self, name: str) -> int:
        """An integer field as a kernel left it."""
        return int(self._words[self._fields[name][0]])


class Matrix(Struct):
    """Columns to multiply rows by, in tiles: as float32, or as int8 where rounding does no harm."""

    dim: int
    size: int  # columns, padded to whole tiles
    rough: int
    tiles: Float32s  # [size / tile][dim][tile]
    small_tiles: Int8s  # [size / tile][dim / 4][tile][4]
    steps: Float32s  # what 1 stands for, in each int8 column
    sums: Float32s  # of each int8 column


class Order(Struct):
    """A large filter column, arranged for ranges of its codes."""

    count: int
    rows: Int32s  # in the order of their codes
    starts: Int32s  # where each code's rows begin among those
    coarse: UInt8s  # each row's code, shifted down to a byte
    shift: int


class Rows(Struct):
    """A collection's rows at one commit. A row is named by its slot, or by ~position in the tail."""

    dim: int
    metric: int
    halves: int  # whether sealed vectors are float16
    slots: int
    states: UInt8s  # one a slot, padded to 64
    all_merged_current: int  # spares the scan a look at `states`
    vector_rows: int
    vector_blocks: Int64s  # addresses; 0 until Python has checked the block
    record_rows: int
    record_blocks: Int64s
    loose_count: int
    loose: Int32s
    tail_count: int
    tail_slots: Int32s
    tail_vectors: Float32s
    tail_records: UInt8s


class Index(Struct):
    """A trained model and its cells, laid out for search."""

    centre: Float64s
    scale: float
    rotated: int
    rotation: UInt16s  # bfloat16 [width / 64][dim][64]
    width: int  # dimensions after rotation, padded to 64
    cells: int
    centroids: Int8s  # [cells][width]
    quads: int  # groups of four dimensions in use
    small_centroids: Int8s  # [cells / 64][quads][64][4]
    centroid_steps: Float32s
    centroid_sums: Float32s
    centroid_biases: Float32s
    cell_scales: Float32s  # under dot: the gap in score that makes another cell look twice as far
    subspaces: int  # padded to whole code bytes
    subspace_dim: int
    codewords: int
    columns: Int32s  # [subspaces][subspace_dim]: which dimension each codebook row takes
    codebooks: Float32s  # [subspaces][subspace_dim][codewords], times -2
    code_bytes: int
    spilled: int  # whether a row may sit in two cells
    blocks: int
    merged: Int64s  # [cells][2]: address of the first block, and rows
    fresh: Int64s
    entries: UInt8s  # for a `by_slot` job: an `entry_dtype` record for each slot, and one to spare
    entry_count: int


class Job(Struct):
    """Queries, how hard to search for them, and one thread's working memory."""

    queries: Float32s
    count: int
    first: int  # the query to start from
    k: int
    exact: int
    estimates: int  # answer from the codes, without re-ranking
    bare: int  # leave records out
    trace: int  # for calibration: give the pool unsorted, with weighted rows before each hit in place of ids
    by_slot: int  # estimate every listed row, in place of scanning cells
    scan_rows: int
    weighted: int  # whether scanned rows count for more as cells get farther; see `plan_route`
    scan_cells: int
    candidates: int
    most_rows: int  # widening past these turns into an exact search
    most_candidates: int
    far: float  # a query is unfamiliar if one of its `oddities` is over these
    remote: float
    lost: float
    lonely: float  # past this, an unwatched search is repeated once with a larger budget
    late_share: float  # share of hits that may come late in the search before it is widened; 1 for any
    wary_late_share: float  # the same for an unfamiliar query
    masked: int
    mask: UInt8s  # one a slot, padded to 64
    listing: int  # whether `listed` stands for the mask, which then serves only the tail and loose rows
    listed: Int32s  # slots, in any order
    listed_count: int
    excluding: int  # whether each query's list is of rows to leave out
    choosing: int  # or of the only sealed rows to measure
    list_spans: Int64s  # [count][2]: each query's start and end in `lists`
    lists: Int32s  # sorted slots

    output: UInt8s
    output_room: int
    output_ends: Int64s  # [count + 1]
    stopped_at: int
    oddities: Float32s  # in a trace: [count][4]
    rows_by_step: Int64s  # and the rows scanned by all, by the step of their weighted count
    wanted: Int64s  # vector blocks, and ~record blocks, for Python to resolve
    wanted_count: int

    query: Float64s
    query_square: float
    centred: Float32s
    point: Float32s  # the query in the index's space
    point_square: float
    first_score: float  # of the best cell
    first_scale: float
    point_bytes: UInt8s
    cell_scores: Float32s
    group_scores: Float32s
    raw_tables: Float32s
    tables: UInt8s
    byte_tables: UInt8s  # [code_bytes + CODE_STEP][256]: what each value of a code's byte adds
    table_step: float
    route: Int64s  # [blocks][3]: address, cell and layer, rows scanned before the cell
    block_scores: Float32s
    pool_scores: Float32s
    pool_slots: Int32s
    pool_befores: Int32s  # rows scanned before each one's cell
    pool_count: int
    pool_bound: float
    batch: Int64s
    addresses: Int64s
    seen: Int32s
    best_distances: Float64s
    best_items: Int64s  # rows scanned before its cell << 32 | slot, or ~position in the tail
    best_count: int
    best_room: int
