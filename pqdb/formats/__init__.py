"""Users' files: the table of formats, and reading any of them as batches of rows."""

import dataclasses
import os
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from pqdb.errors import Error, InvalidInput
from pqdb.formats import arrays, delimited, jsonl, memory, parquet, spreadsheet, stated_types, words
from pqdb.formats.batches import Batch, Layout, Selection
from pqdb.formats.sinks import destination
from pqdb.formats.streams import Source

__all__ = ["FORMATS", "Batch", "Layout", "Selection", "Source", "destination", "format_of", "read", "rows"]
# What readers and their libraries raise for a damaged file.
_BAD_CONTENT = (
    ValueError,
    KeyError,
    OverflowError,
    OSError,
    EOFError,
    NotImplementedError,
    SyntaxError,
    struct.error,
    tokenize.TokenError,
    zlib.error,
    zipfile.BadZipFile,
)


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Source, Layout], Iterator[Batch]]
    write: Callable[[IO[bytes], Selection], None] | None
    keeps_ids: bool = True
    keeps_metadata: bool = False
    keeps_metric: bool = False  # also of plain vectors
    keeps_matrices: bool = False  # the rows of a space with many vectors a row
    has_columns: bool = True
    infers_types: bool = False  # its reader works out the type of each column, and applies those stated


def _delimited(name: str, suffixes: tuple[str, ...], delimiter: str) -> Format:
    reader = partial(delimited.read, delimiter=delimiter)
    writer = partial(delimited.write, delimiter=delimiter)
    return Format(name, suffixes, reader, writer, keeps_metadata=True, infers_types=True)


def _spreadsheet(name: str, suffixes: tuple[str, ...], has_merged_cells: bool) -> Format:
    reader = partial(spreadsheet.read, has_merged_cells=has_merged_cells)
    return Format(name, suffixes, reader, None, keeps_metadata=True, infers_types=True)


def _json(name: str, suffixes: tuple[str, ...], as_array: bool) -> Format:
    writer = partial(jsonl.write, as_array=as_array)
    return Format(name, suffixes, jsonl.read, writer, keeps_metadata=True, keeps_matrices=True)


def _matrix(name: str, dtype: str, read: Callable[..., Any], write: Callable[..., None]) -> Format:
    reader, writer = partial(read, dtype=dtype), partial(write, dtype=dtype)
    return Format(name, (f".{name}",), reader, writer, keeps_ids=False, has_columns=False)


def _words(name: str, suffixes: tuple[str, ...], with_counts: bool, binary: bool = False) -> Format:
    writer = partial(words.write, with_counts=with_counts, binary=binary)
    return Format(name, suffixes, partial(words.read, binary=binary), writer, has_columns=False)


FORMATS = {
    each.name: each
    for each in (
        _delimited("csv", (".csv",), ","),
        _delimited("tsv", (".tsv", ".tab"), "\t"),
        _spreadsheet("excel", (".xlsx", ".xlsm", ".xlsb", ".xls"), has_merged_cells=True),
        _spreadsheet("ods", (".ods",), has_merged_cells=False),
        _json("jsonl", (".jsonl", ".ndjson"), as_array=False),
        _json("json", (".json",), as_array=True),
        Format(
            "parquet",
            (".parquet", ".pq"),
            parquet.read,
            parquet.write,
            keeps_metadata=True,
            keeps_metric=True,
            keeps_matrices=True,
        ),
        Format("npy", (".npy",), arrays.read_npy, arrays.write_npy, keeps_ids=False, has_columns=False),
        Format("npz", (".npz",), arrays.read_npz, arrays.write_npz),
        Format("hdf5", (".hdf5", ".h5"), arrays.read_hdf5, arrays.write_hdf5, keeps_metric=True),
        Format("safetensors", (".safetensors",), arrays.read_safetensors, None),
        _matrix("fvecs", "<f4", arrays.read_vecs, arrays.write_vecs),
        _matrix("bvecs", "u1", arrays.read_vecs, arrays.write_vecs),
        _matrix("fbin", "<f4", arrays.read_bin, arrays.write_bin),
        _matrix("u8bin", "u1", arrays.read_bin, arrays.write_bin),
        _matrix("i8bin", "i1", arrays.read_bin, arrays.write_bin),
        _words("word2vec", (".vec", ".w2v"), with_counts=True),
        _words("word2vec-binary", (".bin",), with_counts=True, binary=True),
        _words("glove", (".txt", ".glove"), with_counts=False),
    )
}


_IN_MEMORY = Format("a table", (), memory.read, None, keeps_metadata=True, keeps_matrices=True)


def _has_suffix(path: str, suffixes: str | tuple[str, ...]) -> bool:
    return path.lower().removesuffix(".gz").endswith(suffixes)


def format_of(path: str, name: str | None) -> Format:
    """The format of that name, or else the one that the path suggests."""
    if name is not None:
        return FORMATS[name]
    if path != "-" and os.path.isdir(path):
        return FORMATS["parquet"]
    for each in FORMATS.values():
        if _has_suffix(path, each.suffixes):
            return each
    cause = (
        "stdin has no name to tell its format" if path == "-" else f"{path}: the name tells no known format"
    )
    raise InvalidInput(f"{cause}; pass --format with one of {', '.join(FORMATS)}")


def _check_layout(source: Source, kind: Format, layout: Layout) -> None:
    if not kind.has_columns and (layout.id_column or layout.vector_columns):
        raise source.error(None, f"{kind.name} files have no columns to choose from")
    if layout.spaces and not kind.keeps_metadata:
        raise source.error(None, f"{kind.name} files hold one vector a row; name its space as --space NAME")
    if not kind.keeps_matrices and layout.wants != "labels":
        targets: list[str | None] = list(layout.spaces) or [None]
        if any(layout.takes_matrices(space, {}) for space in targets):
            raise source.error(
                None, f"the space holds matrices, which {kind.name} files cannot; use Parquet or JSON"
            )
    if source.is_folder and kind.name != "parquet":
        raise source.error(None, "it is a folder, and only Parquet comes as one")


def read(source: Source, format: str | None, layout: Layout) -> Iterator[Batch]:
    """No batch is empty. A file gives at least one, and a table in memory may give none."""
    is_file, has_rows = not isinstance(source, memory.Table), False
    kind = format_of(source.path, format) if is_file else _IN_MEMORY
    try:
        # Both word vectors and a spreadsheet's tab-separated text are saved under this name.
        if format is None and _has_suffix(source.path, ".txt") and not words.holds_words(source, layout):
            kind = FORMATS["tsv"]
        _check_layout(source, kind, layout)
        is_empty = is_file and not source.is_folder and not source.stream().read(1)
        batches = iter(()) if is_empty else kind.read(source, layout)
        if layout.types and not kind.infers_types:
            batches = stated_types.applied(source, layout, batches)
        for batch in filter(len, batches):
            has_rows = True
            yield batch
    except Error:
        raise
    except _BAD_CONTENT as error:
        raise source.error(None, f"cannot be read as {kind.name}: {error}") from None
    if is_file and not has_rows:
        raise source.error(None, "it has no rows")


def rows(source: Source, second: Source | None, format: str | None, layout: Layout) -> Iterator[Batch]:
    """Batches that have ids, and vectors from `second` if there is one."""
    batches = (
        read(source, format, layout) if second is None else _with_vectors(source, second, format, layout)
    )
    next_id = layout.first_id or 0
    for batch in batches:
        if batch.ids is None and layout.first_id is None:
            source.note("there are no ids, so the rows are numbered from 0; see --id-column and --first-id")
        if batch.ids is None or layout.first_id is not None:
            batch.ids, batch.is_numbered = list(range(next_id, next_id + len(batch))), True
        next_id += len(batch)
        if layout.text_ids:
            batch.ids = [str(id) if type(id) is int else id for id in batch.ids]
        if layout.space is not None:
            if not isinstance(batch.vectors, np.ndarray):
                raise source.error(None, "it names its own spaces, so --space cannot")
            batch.vectors = {layout.space: batch.vectors}
        yield batch


def _with_vectors(source: Source, second: Source, format: str | None, layout: Layout) -> Iterator[Batch]:
    """The ids and metadata of one file, with the vectors of the other."""
    of_vectors = Layout(
        "vectors",
        space=layout.space,
        existing_spaces=layout.existing_spaces,
        vector_columns=layout.vector_columns,
        encoding=layout.encoding,
        decimal=layout.decimal,
    )
    of_labels = dataclasses.replace(
        layout,
        wants="labels",
        vector_columns=(),
        spaces={},
        existing_spaces={},
        count_vectors=lambda: sum(map(len, read(second, None, of_vectors))),
    )
    all_labels, all_vectors = read(source, format, of_labels), read(second, None, of_vectors)
    labels: Batch | None = next(all_labels, None)
    vectors: Batch | None = next(all_vectors, None)
    done = 0
    while labels and vectors:  # the two files' batches end at different rows
        count = min(len(labels), len(vectors))
        yield _joined(labels[:count], vectors[:count])
        done += count
        labels = labels[count:] or next(all_labels, None)
        vectors = vectors[count:] or next(all_vectors, None)
    if labels or vectors:
        label_count = done + len(labels or ()) + sum(map(len, all_labels))
        vector_count = done + len(vectors or ()) + sum(map(len, all_vectors))
        cause = f"{source.name} has {label_count:,} rows for the {vector_count:,} vectors of {second.name}"
        if vector_count == label_count + 1:
            cause += "; if its first line is not a header, pass --no-header"
        raise InvalidInput(cause)


def _joined(labels: Batch, vectors: Batch) -> Batch:
    if labels.ids is not None and vectors.ids is not None:
        for row, (id, other) in enumerate(zip(labels.ids, vectors.ids, strict=True)):
            if str(id) != str(other):
                raise InvalidInput(
                    f"{labels.place(row)} has the id {id!r}, and {vectors.place(row)} has {other!r}; "
                    "the two files must be in the same order"
                )
    return dataclasses.replace(
        labels,
        ids=vectors.ids if labels.ids is None else labels.ids,
        vectors=vectors.vectors,
        metric=vectors.metric or labels.metric,
        vector_batch=vectors,
    )
