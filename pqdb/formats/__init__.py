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

from pqdb.errors import Error, InvalidInput
from pqdb.formats import arrays, jsonl, parquet, table, words
from pqdb.formats.batches import Batch, Layout, Selection
from pqdb.formats.sinks import destination
from pqdb.formats.streams import Source

__all__ = ["FORMATS", "Batch", "Layout", "Selection", "Source", "destination", "format_of", "read", "rows"]
_BAD_CONTENT = (
    *(ValueError, KeyError, OverflowError, OSError, EOFError, NotImplementedError, SyntaxError),
    *(struct.error, tokenize.TokenError, zlib.error, zipfile.BadZipFile),
)


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Source, Layout], Iterator[Batch]]
    write: Callable[[IO[bytes], Selection], None] | None
    keeps_ids: bool = True
    keeps_metadata: bool = False
    has_columns: bool = True


def _delimited(name: str, suffixes: tuple[str, ...], delimiter: str) -> Format:
    reader, writer = partial(table.read, delimiter=delimiter), partial(table.write, delimiter=delimiter)
    return Format(name, suffixes, reader, writer, keeps_metadata=True)


def _matrix(name: str, value: str, read: Callable[..., Any], write: Callable[..., None]) -> Format:
    reader, writer = partial(read, value=value), partial(write, value=value)
    return Format(name, (f".{name}",), reader, writer, keeps_ids=False, has_columns=False)


def _words(name: str, suffixes: tuple[str, ...], counts: bool, binary: bool = False) -> Format:
    writer = partial(words.write, with_counts=counts, binary=binary)
    return Format(name, suffixes, partial(words.read, binary=binary), writer, has_columns=False)


FORMATS = {
    each.name: each
    for each in (
        _delimited("csv", (".csv",), ","),
        _delimited("tsv", (".tsv", ".tab"), "\t"),
        Format("jsonl", (".jsonl", ".ndjson"), jsonl.read, jsonl.write, keeps_metadata=True),
        Format("json", (".json",), jsonl.read, partial(jsonl.write, as_array=True), keeps_metadata=True),
        Format("parquet", (".parquet", ".pq"), parquet.read, parquet.write, keeps_metadata=True),
        Format("npy", (".npy",), arrays.read_npy, arrays.write_npy, keeps_ids=False, has_columns=False),
        Format("npz", (".npz",), arrays.read_npz, arrays.write_npz),
        Format("hdf5", (".hdf5", ".h5"), arrays.read_hdf5, arrays.write_hdf5),
        Format("safetensors", (".safetensors",), arrays.read_safetensors, None),
        _matrix("fvecs", "<f4", arrays.read_vecs, arrays.write_vecs),
        _matrix("bvecs", "u1", arrays.read_vecs, arrays.write_vecs),
        _matrix("fbin", "<f4", arrays.read_bin, arrays.write_bin),
        _matrix("u8bin", "u1", arrays.read_bin, arrays.write_bin),
        _matrix("i8bin", "i1", arrays.read_bin, arrays.write_bin),
        _words("word2vec", (".vec", ".w2v"), counts=True),
        _words("word2vec-binary", (".bin",), counts=True, binary=True),
        _words("glove", (".txt", ".glove"), counts=False),
    )
}


def format_of(path: str, name: str | None) -> Format:
    if name is not None:
        return FORMATS[name]
    if path != "-" and os.path.isdir(path):
        return FORMATS["parquet"]
    for each in FORMATS.values():
        if path.lower().removesuffix(".gz").endswith(each.suffixes):
            return each
    subject = (
        "stdin has no name to tell its format" if path == "-" else f"{path}: the name tells no known format"
    )
    raise InvalidInput(f"{subject}; pass --format with one of {', '.join(FORMATS)}")


def read(source: Source, format: str | None, layout: Layout) -> Iterator[Batch]:
    """At least one batch, and none of them empty."""
    kind, has_rows = format_of(source.path, format), False
    if not kind.has_columns and (layout.id_column or layout.vector_columns):
        raise source.error(None, f"{kind.name} files have no columns to choose from")
    if layout.spaces and not kind.keeps_metadata:
        raise source.error(None, f"{kind.name} files hold one vector a row; name its space as --space NAME")
    if source.is_folder and kind.name != "parquet":
        raise source.error(None, "it is a folder, and only Parquet comes as one")
    try:
        for batch in filter(
            len, kind.read(source, layout) if source.is_folder or source.stream().read(1) else ()
        ):
            has_rows = True
            yield batch
    except Error:
        raise
    except _BAD_CONTENT as error:
        raise source.error(None, f"cannot be read as {kind.name}: {error}") from None
    if not has_rows:
        raise source.error(None, "it has no rows")


def rows(source: Source, second: Source | None, format: str | None, layout: Layout) -> Iterator[Batch]:
    """Batches that have ids, and vectors from `second` if there is one."""
    if second is None:
        batches = read(source, format, layout)
    else:
        own = Layout(
            "vectors", vector_columns=layout.vector_columns, encoding=layout.encoding, decimal=layout.decimal
        )
        of_labels = dataclasses.replace(
            layout,
            wants="labels",
            vector_columns=(),
            spaces={},
            count_vectors=lambda: sum(map(len, read(second, None, own))),
        )
        batches = _paired(read(source, format, of_labels), read(second, None, own))
    start = layout.first_id or 0
    for batch in batches:
        if batch.ids is None or layout.first_id is not None:
            if layout.first_id is None:
                source.note(
                    "there are no ids, so the rows are numbered from 0; see --id-column and --first-id"
                )
            batch.ids, batch.is_numbered = list(range(start, start + len(batch))), True
        if layout.text_ids:
            batch.ids = [str(id) if type(id) is int else id for id in batch.ids]
        start += len(batch)
        yield batch


def _paired(all_labels: Iterator[Batch], all_vectors: Iterator[Batch]) -> Iterator[Batch]:
    labels: Batch | None = next(all_labels)
    vectors: Batch | None = next(all_vectors)
    done = 0
    while labels and vectors:
        count, files = min(len(labels), len(vectors)), (labels.file, vectors.file)
        batch, own = labels[:count], vectors[:count]
        if batch.ids is not None and own.ids is not None:
            for row, (id, other) in enumerate(zip(batch.ids, own.ids, strict=True)):
                if str(id) != str(other):
                    raise InvalidInput(
                        f"{batch.place(row)} has the id {id!r}, and {own.place(row)} has {other!r}; "
                        "the two files must be in the same order"
                    )
        batch.ids = own.ids if batch.ids is None else batch.ids
        yield dataclasses.replace(
            batch, vectors=own.vectors, metric=own.metric or batch.metric, vector_batch=own
        )
        done += count
        labels, vectors = labels[count:] or next(all_labels, None), vectors[count:] or next(all_vectors, None)
    if labels or vectors:
        counts = [
            done + len(rest or ()) + sum(map(len, more))
            for rest, more in ((labels, all_labels), (vectors, all_vectors))
        ]
        hint = "; if its first line is not a header, pass --no-header" if counts[1] == counts[0] + 1 else ""
        raise InvalidInput(
            f"{files[0]} has {counts[0]:,} rows for the {counts[1]:,} vectors of {files[1]}{hint}"
        )
