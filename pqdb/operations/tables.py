"""The calls that give rows as a table, and `load`, for one collection or for the shards of one."""

import contextlib
import logging
import os
from collections.abc import Iterator
from typing import Any

from pqdb import formats, inputs
from pqdb.errors import AlreadyExists, InvalidInput
from pqdb.formats import Selection, memory, options
from pqdb.formats.arrow_writer import TableWriter
from pqdb.formats.batches import Progress
from pqdb.formats.streams import pyarrow
from pqdb.inputs.arguments import field_names
from pqdb.operations import exporting, importing
from pqdb.operations.loading import Rows

_log = logging.getLogger("pqdb")


def _selection(rows: Rows, where: Any, fields: list[str] | None, vectors: bool) -> Selection:
    pyarrow()  # so that a missing extra is reported before any work
    export = exporting.Export(rows, where, fields=fields)
    return export.every_space() if vectors else export.without_vectors()


def to_arrow(rows: Rows, where: Any, fields: Any, vectors: Any) -> Any:
    names = None if fields is None else list(dict.fromkeys(field_names(fields, "fields")))
    has_paths = names is not None and any("." in name for name in names)
    # A path such as "a.b" gives a column "a", so such pages are trimmed, and then all their fields taken.
    selection = _selection(rows, where, names if has_paths else None, inputs.flag(vectors, "vectors"))
    pages = list(selection.packed_pages())
    writer = TableWriter(selection, pages, None if has_paths else names)
    return pyarrow().Table.from_batches(writer.record_batches(pages), writer.schema)


def record_batches(rows: Rows) -> tuple[Any, Iterator[Any]]:
    """The schema of all rows, and batches that are read as they are asked for."""
    selection = _selection(rows, None, None, True)
    writer = TableWriter(selection, selection.packed_pages(with_vectors=False))
    return writer.schema, writer.record_batches(selection.packed_pages())


def stream(schema: Any, batches: Iterator[Any], requested_schema: Any) -> Any:
    """The capsule of an Arrow C stream."""
    return pyarrow().RecordBatchReader.from_batches(schema, batches).__arrow_c_stream__(requested_schema)


def say(note: str) -> None:
    _log.info("%s", options.in_python(note))


def _opened(given: Any, argument: str) -> formats.Source:
    if not isinstance(given, str | os.PathLike):
        return memory.Table(given, argument, say)
    path = os.path.expanduser(os.fsdecode(given))
    try:
        return formats.Source(os.path.join(os.curdir, path) if path == "-" else path, say)  # never stdin
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None


@contextlib.contextmanager
def reading(source: Any, vectors: Any = None, format: Any = None, **layout: Any) -> Iterator[importing.Input]:
    """The arguments of `load`, checked and opened. Errors inside the block get advice in Python's terms."""
    checked = options.format_name(format), options.layout_of(**layout)
    if vectors is not None and checked[1].spaces:
        raise InvalidInput("vector_column names columns of the source, so pass no vectors")
    try:
        with contextlib.ExitStack() as stack:
            first = stack.enter_context(_opened(source, "source"))
            second = None if vectors is None else stack.enter_context(_opened(vectors, "vectors"))
            yield importing.Input(first, second, *checked)
    except (InvalidInput, AlreadyExists) as error:
        if (problem := options.in_python(error.problem)) == error.problem:
            raise
        raise type(error)(problem) from None


def reporter(progress: Any) -> Progress:
    return inputs.callback(progress) or (lambda stage, done, total: None)
