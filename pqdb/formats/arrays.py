"""Binary arrays: NumPy's files, HDF5, safetensors, and those of the TEXMEX and big-ann sets."""

import functools
import math
import shutil
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pqdb.errors import InvalidInput
from pqdb.formats.batches import Batch, Layout, Selection, ids_of, matrix, rows_per_batch
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, listing
from pqdb.formats.streams import Source, optional
from pqdb.platform import system
from pqdb.values.arrays import MOST_DIMENSIONS
from pqdb.values.scalars import plain_scalar

# ann-benchmarks' names, and ours
_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "dot", "hamming": "hamming"}
_DISTANCES = {metric: distance for distance, metric in _METRICS.items()}


@dataclass
class _Array:
    """What is known of an array before its rows are read, which is in order."""

    shape: tuple[int, ...]
    dtype: np.dtype
    rows: Callable[[slice], np.ndarray]


def _unreadable(shape: tuple[int, ...], cause: str) -> _Array:
    """It stops the import only if the import needs it."""

    def refuse(_: slice) -> np.ndarray:
        raise ValueError(cause)

    return _Array(shape, np.dtype("f4"), refuse)


def _streamed(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> _Array:
    row_bytes = dtype.itemsize * math.prod(shape[1:])

    def read(rows: slice) -> np.ndarray:
        data = stream.read((rows.stop - rows.start) * row_bytes)
        if len(data) < (rows.stop - rows.start) * row_bytes:
            raise ValueError(f"it is cut short at row {rows.start + len(data) // row_bytes} of {shape[0]}")
        if rows.stop == shape[0] and stream.read(1):
            raise ValueError(f"more follows the {shape[0]:,} rows that its header promises")
        return np.frombuffer(data, dtype).reshape(-1, *shape[1:])

    return _Array(shape, dtype, read)


def _npy(source: Source, stream: IO[bytes]) -> _Array:
    is_old = npy.read_magic(stream) == (1, 0)
    shape, by_column, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        return _unreadable(
            shape, "it holds pickled objects, which are not safe to load; save plain numbers or str"
        )
    if not by_column:
        return _streamed(stream, shape, dtype)
    mapped = functools.cache(lambda: np.memmap(source.spool(stream), dtype, "r", 0, shape, "F"))
    return _Array(shape, dtype, lambda rows: np.ascontiguousarray(mapped()[rows]))


def _plain(values: np.ndarray) -> list[Any]:
    if values.dtype.kind in "Mm":
        return list(map(plain_scalar, values))  # `tolist` gives nanoseconds as integers
    return [each.decode() if isinstance(each, bytes) else each for each in values.tolist()]


def _batches(
    source: Source,
    vectors: _Array | None,
    ids: _Array | None,
    fields: Mapping[str, _Array],
    metric: str | None,
) -> Iterator[Batch]:
    if vectors is not None:
        if len(vectors.shape) != 2 or not 0 < vectors.shape[1] <= MOST_DIMENSIONS:
            raise ValueError(f"expected rows of 1 to {MOST_DIMENSIONS:,} values, got shape {vectors.shape}")
        if vectors.dtype.kind not in "biufO":
            raise ValueError(f"expected numbers, got {vectors.dtype}")
    parts = [part for part in (vectors, ids, *fields.values()) if part is not None]
    count = parts[0].shape[0]
    if ids is not None and ids.shape != (count,):
        raise ValueError(f"expected one id for each of {count:,} rows, got shape {ids.shape}")
    step = rows_per_batch(sum(max(part.dtype.itemsize, 4) * math.prod(part.shape[1:]) for part in parts))
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        values = zip(*(_plain(part.rows(rows)) for part in fields.values()), strict=True)
        yield Batch(
            file=source.name,
            unit="row",
            numbers=range(count)[rows],
            share_read=rows.stop / count,
            ids=None if ids is None else _plain(ids.rows(rows)),
            vectors=None if vectors is None else vectors.rows(rows),
            metadata=[dict(zip(fields, row, strict=True)) for row in values] or None,
            metric=metric,
        )


def _named_arrays(
    source: Source, layout: Layout, arrays: Mapping[str, _Array], metric: str | None
) -> Iterator[Batch]:
    """One matrix is the vectors, and flat arrays of its length are the ids and fields."""
    names = list(arrays)
    table = Columns(names, [])

    def first_of(usual: Iterable[str]) -> str | None:
        return None if (place := table.first_of(usual)) is None else names[place]

    ids = first_of(ID_NAMES if layout.first_id is None else ())
    ids = ids if layout.id_column is None else names[table.require(layout.id_column)]
    if layout.wants == "labels":
        vectors = None
        if ids is None:
            raise ValueError(f"choose the ids among its arrays ({listing(names)}) with --id-column")
    elif layout.vector_columns:
        if len(layout.vector_columns) > 1:
            raise ValueError("its vectors are one matrix, so pass --vector-column once")
        vectors = names[table.require(layout.vector_columns[0])]
    else:
        matrices = [name for name in names if len(arrays[name].shape) == 2]
        usual = ["train", *VECTOR_NAMES]
        if layout.wants == "queries":
            usual = ["test", "queries", *usual]
        vectors = first_of(usual) or (matrices[0] if len(matrices) == 1 else None)
        if vectors is None:
            raise ValueError(f"choose the vectors among its arrays ({listing(names)}) with --vector-column")
    left_out = {ids, vectors, *(names[table.require(name)] for name in layout.ignored)}
    length = arrays[vectors or ids or ""].shape[:1]
    fields = {name: each for name, each in arrays.items() if name not in left_out and each.shape == length}
    if layout.wants == "queries":
        ids, fields = None, {}
    return _batches(source, arrays.get(vectors or ""), arrays.get(ids or ""), fields, metric)


def read_npy(source: Source, layout: Layout) -> Iterator[Batch]:
    array = _npy(source, source.stream())
    if layout.wants == "labels" and array.shape:
        return _batches(source, None, array, {}, None)
    if len(array.shape) == 1 and layout.wants == "queries":
        query = array.rows(slice(0, array.shape[0]))[None]
        array = _Array(query.shape, query.dtype, query.__getitem__)
    return _batches(source, array, None, {}, None)


def read_npz(source: Source, layout: Layout) -> Iterator[Batch]:
    with zipfile.ZipFile(source.stream(random_access=True)) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _npy(source, archive.open(name)) for name in members}
        yield from _named_arrays(source, layout, arrays, None)


def read_hdf5(source: Source, layout: Layout) -> Iterator[Batch]:
    h5py, arrays = optional("h5py", "hdf5"), {}

    def add(name: str, link: Any) -> None:
        # Where the other file is missing or short, HDF5 gives zeros and no error.
        elsewhere = (
            f"the data of {name!r} lies in another file; import that one, or copy the data into this one"
        )
        if isinstance(link, h5py.ExternalLink):
            source.note(f"{name!r} links to {link.filename}, which is not read")
            arrays[name] = _unreadable((1, 1), elsewhere)
        elif isinstance(link, h5py.HardLink) and getattr(item := file[name], "shape", None):
            is_here = not item.external and not item.is_virtual
            arrays[name] = (
                _Array(item.shape, item.dtype, item.__getitem__)
                if is_here
                else _unreadable(item.shape, elsewhere)
            )

    with h5py.File(source.stream(random_access=True), "r") as file:
        file.visititems_links(add)
        distance = _plain(np.ravel(file.attrs.get("distance", "")))[0]
        if distance and distance not in _METRICS:
            source.note(f"pqdb has no {distance!r} distance; the metric is that of --metric, or cosine")
        yield from _named_arrays(source, layout, arrays, _METRICS.get(distance))


def read_safetensors(source: Source, layout: Layout) -> Iterator[Batch]:
    optional("ml_dtypes", "safetensors")  # which teaches NumPy bfloat16
    safetensors = optional("safetensors", "safetensors")

    def array(tensor: Any) -> _Array:
        def read(rows: slice) -> np.ndarray:
            try:
                values = tensor[rows]
            except (AttributeError, TypeError):
                raise ValueError(f"NumPy has no type for its {tensor.get_dtype()} values") from None
            return values if values.dtype.kind in "biuf" else values.astype(np.float32)

        return _Array(tuple(tensor.get_shape()), np.dtype("f4"), read)

    path = system.path_of(source.stream(random_access=True).fileno())
    try:
        with safetensors.safe_open(path, "numpy") as file:
            arrays = {name: array(file.get_slice(name)) for name in file.keys()}  # noqa: SIM118
            yield from _named_arrays(source, layout, arrays, None)
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None


def read_bin(source: Source, layout: Layout, dtype: str) -> Iterator[Batch]:
    """The numbers of rows and of dimensions as uint32, and then the matrix."""
    stream = source.stream()
    shape = struct.unpack("<2I", stream.read(8))
    return _batches(source, _streamed(stream, shape, np.dtype(dtype)), None, {}, None)


def _vecs_row(dtype: str, dim: int) -> np.dtype:
    return np.dtype([("dim", "<i4"), ("vector", dtype, (dim,))])


def read_vecs(source: Source, layout: Layout, dtype: str) -> Iterator[Batch]:
    """Each row is its length as an int32, and then its values."""
    opening = source.stream().read(4)
    dim, start = int.from_bytes(opening, "little", signed=True), 0
    if opening and not 0 < dim <= MOST_DIMENSIONS:
        raise source.error(0, f"expected a length of 1 to {MOST_DIMENSIONS:,}, got {dim:,}", "row")
    row, stream = _vecs_row(dtype, dim), source.stream()
    while data := stream.read(rows_per_batch(4 * dim) * row.itemsize):
        rows = np.frombuffer(data, row, len(data) // row.itemsize)
        if len(odd := np.flatnonzero(rows["dim"] != dim)):
            raise source.error(
                start + odd[0], f"expected a length of {dim}, got {rows['dim'][odd[0]]}", "row"
            )
        if len(data) % row.itemsize:
            raise source.error(start + len(rows), "the file ends in the middle of this row", "row")
        yield Batch(
            source.name, "row", range(start, start + len(rows)), source.share_read(), None, rows["vector"]
        )
        start += len(rows)


def _write_npy(stream: IO[bytes], dtype: str, shape: tuple[int, ...], parts: Iterable[Any]) -> None:
    npy.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    for part in parts:
        stream.write(np.asarray(part, dtype).tobytes())


def write_npy(stream: IO[bytes], selection: Selection) -> None:
    _write_npy(stream, "<f4", (selection.count, selection.dim), map(matrix, selection.pages()))


def _id_dtype(selection: Selection) -> str:
    kinds, longest = set(), 0
    for id, _, _ in selection.records("listing ids"):
        kinds.add(type(id))
        longest = max(longest, len(str(id)))
        if len(kinds) > 1 or "\0" in str(id):
            cause = "are both numbers and text" if len(kinds) > 1 else "hold a NUL character"
            raise InvalidInput(
                f"the ids {cause}, which an array cannot keep; export to JSON Lines or Parquet"
            )
    return f"<U{longest}" if str in kinds else "<i8"


def write_npz(stream: IO[bytes], selection: Selection) -> None:
    dtype = _id_dtype(selection)
    with zipfile.ZipFile(_Unseekable(stream), "w") as archive:  # type: ignore[call-overload]
        with archive.open("ids.npy", "w", force_zip64=True) as member:
            ids = map(ids_of, selection.pages())
            _write_npy(member, dtype, (selection.count,), ids)
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            write_npy(member, selection)


class _Unseekable:
    """Hides `seek`, which a gzip stream has but cannot do backwards."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.write, self.flush = stream.write, stream.flush


def write_hdf5(stream: IO[bytes], selection: Selection) -> None:
    h5py, start = optional("h5py", "hdf5"), 0
    id_type = "<i8" if _id_dtype(selection) == "<i8" else h5py.string_dtype()
    with tempfile.TemporaryFile() as draft:  # HDF5 reads back what it writes
        with h5py.File(draft, "w") as file:
            file.attrs["distance"] = _DISTANCES[str(selection.metric)]
            vectors = file.create_dataset("train", (selection.count, selection.dim), "<f4")
            ids = file.create_dataset("ids", (selection.count,), id_type)
            for page in selection.pages():
                rows = slice(start, start + len(page))
                vectors[rows], ids[rows], start = matrix(page), ids_of(page), rows.stop
        draft.seek(0)
        shutil.copyfileobj(draft, stream)


def _matrices(selection: Selection, dtype: str) -> Iterator[np.ndarray]:
    """Each page's vectors in a type that must hold them exactly."""
    for page in selection.pages():
        with np.errstate(invalid="ignore"):
            converted = (vectors := matrix(page)).astype(dtype)
        if len(altered := np.flatnonzero((converted != vectors).any(axis=1))):
            whole = f"{np.iinfo(dtype).min} to {np.iinfo(dtype).max}"
            raise InvalidInput(f"row {page[altered[0]][0]!r} has values other than {whole}; export to .npy")
        yield converted


def write_vecs(stream: IO[bytes], selection: Selection, dtype: str) -> None:
    for vectors in _matrices(selection, dtype):
        rows = np.empty(len(vectors), _vecs_row(dtype, selection.dim))
        rows["dim"], rows["vector"] = selection.dim, vectors
        stream.write(rows.tobytes())


def write_bin(stream: IO[bytes], selection: Selection, dtype: str) -> None:
    stream.write(struct.pack("<2I", selection.count, selection.dim))
    for vectors in _matrices(selection, dtype):
        stream.write(vectors.tobytes())
