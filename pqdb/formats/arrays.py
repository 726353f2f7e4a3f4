"""Binary arrays: NumPy's .npy and .npz, HDF5, and the .fvecs and .bvecs of the TEXMEX sets."""

import math
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from pqdb.arrays import MOST_DIMENSIONS
from pqdb.errors import InvalidInput
from pqdb.formats.batches import Batch, Layout, Selection, ids_of, matrix, rows_a_batch
from pqdb.formats.columns import ID_NAMES, VECTOR_NAMES, Columns, listing
from pqdb.formats.streams import Source, optional

_METRICS = {"euclidean": "l2", "angular": "cosine", "dot": "dot"}  # ann-benchmarks' names, and ours


class _Npy:
    """An .npy stream that is sliced in order, like an HDF5 dataset. Nothing is ever unpickled."""

    def __init__(self, source: Source, stream: IO[bytes]) -> None:
        self._source, self._stream = source, stream
        self._mapped: Any = None
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(stream)

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self.dtype.hasobject:
            raise ValueError(
                "it holds pickled objects, which are not safe to load; save plain numbers or str"
            )
        if self._by_column:
            if self._mapped is None:
                self._mapped = np.memmap(
                    self._source.spool(self._stream), self.dtype, "r", 0, self.shape, "F"
                )
            return np.ascontiguousarray(self._mapped[rows])
        row_bytes = self.dtype.itemsize * math.prod(self.shape[1:])
        data = self._stream.read((rows.stop - rows.start) * row_bytes)
        if len(data) < (rows.stop - rows.start) * row_bytes:
            raise ValueError(
                f"it is cut short at row {rows.start + len(data) // row_bytes} of {self.shape[0]}"
            )
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


def _plain(values: np.ndarray) -> list[Any]:
    if values.dtype.kind == "M" and values.dtype != "M8[D]":
        values = values.astype("M8[us]")  # finer ones would come out as integers
    return [each.decode() if isinstance(each, bytes) else each for each in values.tolist()]


def _batches(
    source: Source, vectors: Any, ids: Any, fields: Mapping[str, Any], metric: str | None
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
    step = rows_a_batch(sum(max(part.dtype.itemsize, 4) * math.prod(part.shape[1:]) for part in parts))
    for start in range(0, count, step):
        rows = slice(start, min(start + step, count))
        values = zip(*(_plain(part[rows]) for part in fields.values()), strict=True)
        yield Batch(
            source.name,
            "row",
            range(count)[rows],
            rows.stop / count,
            None if ids is None else _plain(ids[rows]),
            None if vectors is None else vectors[rows],
            [dict(zip(fields, row, strict=True)) for row in values] or None,
            metric,
        )


def _named_arrays(
    source: Source, layout: Layout, arrays: Mapping[str, Any], metric: str | None
) -> Iterator[Batch]:
    """One matrix is the vectors, and flat arrays of its length are the ids and fields."""
    names = list(arrays)
    table = Columns(names, [])

    def first_of(usual: Iterable[str]) -> str | None:
        return next((names[place] for place in map(table.find, usual) if place is not None), None)

    ids = first_of(ID_NAMES if layout.first_id is None else ())
    ids = ids if layout.id_column is None else names[table.require(layout.id_column)]
    if layout.wants == "labels":
        vectors = None
        if ids is None:
            raise ValueError(f"choose the ids among its arrays ({listing(names)}) with --id-column")
    elif layout.vector_columns:
        vectors = names[table.require(layout.vector_columns[0])]
    else:
        matrices = [name for name in names if len(arrays[name].shape) == 2]
        usual = (*(("test", "queries") if layout.wants == "queries" else ()), "train", *VECTOR_NAMES)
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
    array = _Npy(source, source.stream())
    if layout.wants == "labels" and array.shape:
        return _batches(source, None, array, {}, None)
    if len(array.shape) == 1 and layout.wants == "queries":
        array.shape = (1, *array.shape)
    return _batches(source, array, None, {}, None)


def read_npz(source: Source, layout: Layout) -> Iterator[Batch]:
    with zipfile.ZipFile(source.stream(random_access=True)) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        arrays = {name.removesuffix(".npy"): _Npy(source, archive.open(name)) for name in members}
        yield from _named_arrays(source, layout, arrays, None)


def read_hdf5(source: Source, layout: Layout) -> Iterator[Batch]:
    h5py = optional("h5py", "hdf5")
    with h5py.File(source.stream(random_access=True), "r") as file:
        arrays: dict[str, Any] = {}
        file.visititems(
            lambda name, item: arrays.update({name: item} if getattr(item, "shape", None) else {})
        )
        distance = _plain(np.ravel(file.attrs.get("distance", "")))[0]
        if distance and distance not in _METRICS:
            source.note(f"pqdb has no {distance!r} distance; the metric is that of --metric, or cosine")
        yield from _named_arrays(source, layout, arrays, _METRICS.get(distance))


def _vecs_row(value: str, dim: int) -> np.dtype:
    return np.dtype([("dim", "<i4"), ("vector", value, (dim,))])


def read_vecs(source: Source, layout: Layout, value: str) -> Iterator[Batch]:
    """Each row is its length as an int32, and then its values."""
    opening = source.stream().read(4)
    dim, start = int.from_bytes(opening, "little", signed=True), 0
    if opening and not 0 < dim <= MOST_DIMENSIONS:
        raise source.error(0, f"expected a length of 1 to {MOST_DIMENSIONS:,}, got {dim:,}", "row")
    row, stream = _vecs_row(value, dim), source.stream()
    while data := stream.read(rows_a_batch(4 * dim) * row.itemsize):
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
    with zipfile.ZipFile(_Forwards(stream), "w") as archive:  # type: ignore[call-overload]
        with archive.open("ids.npy", "w", force_zip64=True) as member:
            ids = map(ids_of, selection.pages())
            _write_npy(member, dtype, (selection.count,), ids)
        with archive.open("vectors.npy", "w", force_zip64=True) as member:
            write_npy(member, selection)


class _Forwards:
    """Hides `seek`, which a gzip stream has but cannot do backwards."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.write, self.flush = stream.write, stream.flush


def write_hdf5(stream: IO[bytes], selection: Selection) -> None:
    h5py, start = optional("h5py", "hdf5"), 0
    id_type = "<i8" if _id_dtype(selection) == "<i8" else h5py.string_dtype()
    with tempfile.TemporaryFile() as draft:  # HDF5 reads back what it writes
        with h5py.File(draft, "w") as file:
            file.attrs["distance"] = {ours: theirs for theirs, ours in _METRICS.items()}[selection.metric]
            vectors = file.create_dataset("train", (selection.count, selection.dim), "<f4")
            ids = file.create_dataset("ids", (selection.count,), id_type)
            for page in selection.pages():
                rows = slice(start, start + len(page))
                vectors[rows], ids[rows], start = matrix(page), ids_of(page), rows.stop
        draft.seek(0)
        shutil.copyfileobj(draft, stream)


def write_vecs(stream: IO[bytes], selection: Selection, value: str) -> None:
    for page in selection.pages():
        rows, vectors = np.empty(len(page), _vecs_row(value, selection.dim)), matrix(page)
        with np.errstate(invalid="ignore"):
            rows["dim"], rows["vector"] = selection.dim, vectors
        if len(altered := np.flatnonzero((rows["vector"] != vectors).any(axis=1))):
            raise InvalidInput(
                f"row {page[altered[0]][0]!r} has values other than 0 to 255; export to .fvecs"
            )
        stream.write(rows.tobytes())
