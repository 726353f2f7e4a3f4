"""What Python and all kernels agree on: pointer types, argument structs and a coded row."""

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

FAR = 3e38  # stands for infinity, which kernels avoid
CLIP = 1e7  # the largest coordinate after centring and scaling, so that float32 sums stay finite

CHUNK_ROWS = 48  # rows that a matrix kernel keeps in cache while it goes through the tiles


def entry_dtype(code_bytes: int) -> np.dtype:
    """One coded row outside a block. Its score is -2 query . centroid + offset + gain * table sum."""
    fields = [("cell", "<i4"), ("slot", "<i4"), ("offset", "<f4"), ("gain", "<u2")]
    return np.dtype([*fields, ("code", "u1", (code_bytes,))])


ENTRY_OFFSET, ENTRY_GAIN, ENTRY_CODE = 8, 12, 14  # where those fields start


def kind_of(annotation: Any) -> str:
    if annotation in (int, float):
        return annotation.__name__
    return "struct" if isinstance(annotation, type) else get_args(annotation)[1]


def address_of(array: np.ndarray) -> int:
    """Several times quicker than `array.ctypes.data`, where the array is writable."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    except (TypeError, ValueError, BufferError):  # it is read-only or empty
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
    words: Any
    _reals: Any
    _fields: ClassVar[dict[str, tuple[int, str]]]
    annotations: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        """A subclass's fields follow those of its base."""
        cls.annotations = cls.annotations | cls.__annotations__
        cls._fields = {name: (i, kind_of(kind)) for i, (name, kind) in enumerate(cls.annotations.items())}

    def __init__(self, **values: Any) -> None:
        words = np.zeros(-(-len(self._fields) // 16) * 16, np.int64)  # so that SIMD can read any of them
        self.__dict__.update(words=words.data, _reals=words.view(np.float64).data, address=address_of(words))
        for name, value in values.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        position, kind = self._fields[name]
        if kind == "int":
            self.words[position] = int(value)
        elif kind == "float":
            self._reals[position] = value
        elif kind == "struct":
            self.words[position] = value.address
        else:
            self.words[position] = checked_address(value, kind)
        self.__dict__[name] = value

    def written(self, name: str) -> int:
        """An integer field as a kernel left it."""
        return int(self.words[self._fields[name][0]])


class Matrix(Struct):
    """Columns to multiply rows by, in tiles: as float32, or as int8 where rounding does no harm."""

    dim: int
    size: int  # columns, padded to whole tiles
    rough: int
    tiles: Float32s  # [size / tile][dim][tile]
    small_tiles: Int8s  # [size / tile][dim / 4][tile][4]
    steps: Float32s  # what 1 stands for, in each int8 column
    sums: Float32s  # of each int8 column
