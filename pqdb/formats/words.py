"""Word vectors: a word and its numbers, as text or as float32. word2vec puts the two counts first."""

import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.cells import decimal_marks
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id, number_texts
from pqdb.formats.vectors import parse_numbers
from pqdb.values.arrays import MOST_DIMENSIONS

_COUNTS = re.compile(r"([0-9]{1,18})[ \t]+([1-9][0-9]{0,8})")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")
_BREAKS = re.compile(r"[ \t\r\n]")
_TEXT_ROW = re.compile(rb"\s*[^\n]*[ \t][-+.0-9eE]+[ \t\r]*(\n|$)")
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f]")
_FASTTEXT = (793712314).to_bytes(4, "little")
_MOST_WORD_BYTES = 4096


def read(source: Source, layout: Layout, binary: bool = False) -> Iterator[Batch]:
    """Both forms of word2vec go by the same names, so the first row decides. `binary` settles a doubt."""
    stream = source.stream()
    opening = stream.readline(64)
    counts, first = _COUNTS.fullmatch(opening.decode("latin-1").strip()), stream.read(1 << 21)
    if counts and (_NOT_TEXT.search(first[:256]) or (binary and not _TEXT_ROW.match(first))):
        return gathered(source, _binary_words(source, layout, int(counts[1]), int(counts[2])), "row")
    if opening.startswith(_FASTTEXT):
        raise ValueError("it is a fastText model; import the .vec file that comes with it")
    if binary and not counts:
        raise ValueError("it has no line of counts; for a matrix after two uint32, pass --format fbin")
    # Only ASCII spaces divide a line: published vocabularies have words that are other kinds of space.
    stripped = (
        (number, line.strip(" \t\r\n")) for number, line in source.lines(layout.encoding, layout.skip_lines)
    )
    lines = ((number, line) for number, line in stripped if line)
    if layout.wants == "labels":  # one id a line
        return gathered(
            source, (Line(number, len(line), bare_id(line), None, None) for number, line in lines)
        )
    return gathered(source, _words(source, lines))


def _binary_words(source: Source, layout: Layout, count: int, dim: int) -> Iterator[Line]:
    """Each row is a word, a space and the values. Some writers add a line end, and some do not."""
    if dim > MOST_DIMENSIONS:
        raise ValueError(f"expected rows of 1 to {MOST_DIMENSIONS:,} values, got {dim:,}")
    stream, data, start = source.stream(), b"", 0
    stream.readline()
    for row in range(count):
        if len(data) - start < _MOST_WORD_BYTES + 4 * dim:
            data, start = data[start:] + stream.read(1 << 20), 0
        space = data.find(b" ", start, start + _MOST_WORD_BYTES)
        if space < 0 or space + 1 + 4 * dim > len(data):
            raise source.error(row, f"expected a word and {dim} float32 values, for {count:,} rows", "row")
        try:
            word = data[start:space].lstrip(b"\n").decode(layout.encoding)
        except UnicodeError:
            raise source.error(row, f"the word is not {layout.encoding}; see --encoding", "row") from None
        start = space + 1 + 4 * dim
        yield Line(row, 0, word, np.frombuffer(data[space + 1 : start], "<f4"), None)
    if (data[start:] + stream.read(64)).strip():
        raise ValueError(f"more follows the {count:,} words that its first line promises")


def _words(source: Source, lines: Iterator[tuple[int, str]]) -> Iterator[Line]:
    promised, dim, count = None, 0, 0
    for number, line in lines:
        if not dim and (counts := _COUNTS.fullmatch(line)):
            promised, dim = int(counts[1]), int(counts[2])
            continue
        parts = list(filter(None, line.replace("\t", " ").split(" ")))
        if not dim:
            dim = len(parts) - 1
            if _FRACTION.fullmatch(parts[0]):
                hint = "for numbers alone, pass --format csv --delimiter space"
                raise source.error(number, f"the line starts with {parts[0]}, not with a word; {hint}")
        # A few of GloVe's words have spaces in them.
        if not 0 < dim < len(parts) or (len(parts) > dim + 1 and decimal_marks(parts[-dim - 1])):
            raise source.error(number, f"expected a word and {dim or 'its'} numbers, got {len(parts) - 1}")
        try:
            vector = parse_numbers(parts[-dim:])
        except ValueError as error:
            raise source.error(number, error) from None
        count += 1
        yield Line(number, 0, " ".join(parts[:-dim]), vector, None)
    if promised not in (None, count):
        raise source.error(None, f"its first line promises {promised:,} words, and it has {count:,}")


def write(stream: IO[bytes], selection: Selection, with_counts: bool, binary: bool = False) -> None:
    if with_counts:
        stream.write(f"{selection.count} {selection.dim}\n".encode())
    for id, vector, _ in selection.records():
        if _BREAKS.search(str(id)):
            raise InvalidInput(f"the id {id!r} is not one word; export to JSON Lines, Parquet or CSV")
        values = vector.astype("<f4").tobytes() if binary else " ".join(number_texts(vector)).encode()
        stream.write(f"{id} ".encode() + values + b"\n")
