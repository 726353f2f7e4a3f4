"""Word vectors: a word and its numbers, as text or as float32. word2vec puts the two counts first."""

import itertools
import re
from collections.abc import Iterator
from typing import IO

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.formats.batches import Batch, Layout, ParsedRow, Selection, in_batches
from pqdb.formats.numbers import decimal_marks
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id, number_texts
from pqdb.formats.vectors import parse_numbers
from pqdb.values.arrays import MOST_DIMENSIONS

_COUNTS = re.compile(r"([0-9]{1,18})[ \t]+([1-9][0-9]{0,8})")
_FRACTION = re.compile(r"-?[0-9]*\.[0-9]+([eE][-+]?[0-9]+)?")
_BREAKS = re.compile(r"[ \t\r\n]")
_TEXT_ROW = re.compile(rb"\s*[^\n]*[ \t][-+.0-9eE]+[ \t\r]*(\n|$)")
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x1f]")
_FASTTEXT_MAGIC = (793712314).to_bytes(4, "little")
_MAX_WORD_BYTES, _MAX_COUNTS_BYTES = 4096, 64
_READ_BYTES = 1 << 20
_FIRST_ROW_BYTES = 1 << 21  # enough for the widest vector as text
_BYTES_THAT_SHOW_BINARY = 256


def _binary_counts(source: Source) -> re.Match[str] | None:
    """The first line as a binary file has it: the numbers of words and of dimensions, in ASCII."""
    return _COUNTS.fullmatch(source.stream().readline(_MAX_COUNTS_BYTES).decode("latin-1").strip())


def _filled_lines(source: Source, layout: Layout) -> Iterator[tuple[int, str]]:
    # Only ASCII spaces are stripped: published vocabularies have words that are other kinds of space.
    for number, line in source.lines(layout.encoding, layout.skip_lines):
        if stripped := line.strip(" \t\r\n"):
            yield number, stripped


def _parts(line: str) -> list[str]:
    return list(filter(None, line.replace("\t", " ").split(" ")))


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def holds_words(source: Source, layout: Layout) -> bool:
    """Whether a text file starts as word vectors do, or as a list of ids, and so not as a table."""
    if layout.id_column or layout.vector_columns or layout.delimiter or layout.may_lack_vectors:
        return False
    if _binary_counts(source):
        return True
    lines = [line for _, line in itertools.islice(_filled_lines(source, layout), 2)]
    if layout.wants == "labels" or not lines:
        return not any("\t" in line for line in lines)
    _, *values = _parts(lines[0])
    return bool(values) and all(map(_is_float, [*values, _parts(lines[-1])[-1]]))


def read(source: Source, layout: Layout, binary: bool = False) -> Iterator[Batch]:
    """Both forms of word2vec go by the same names, so the first row decides. `binary` settles a doubt."""
    if counts := _binary_counts(source):
        _, _, first = source.stream().read(_FIRST_ROW_BYTES).partition(b"\n")
        if _NOT_TEXT.search(first[:_BYTES_THAT_SHOW_BINARY]) or (binary and not _TEXT_ROW.match(first)):
            return in_batches(source, _binary_words(source, layout, int(counts[1]), int(counts[2])), "row")
    if source.stream().read(len(_FASTTEXT_MAGIC)) == _FASTTEXT_MAGIC:
        raise ValueError("it is a fastText model; import the .vec file that comes with it")
    if binary and not counts:
        raise ValueError("it has no line of counts; for a matrix after two uint32, pass --format fbin")
    lines = _filled_lines(source, layout)
    if layout.wants == "labels":  # one id a line
        ids = (ParsedRow(number, len(line), bare_id(line), None, None) for number, line in lines)
        return in_batches(source, ids)
    return in_batches(source, _words(source, lines))


def _binary_words(source: Source, layout: Layout, count: int, dim: int) -> Iterator[ParsedRow]:
    """Each row is a word, a space and the values. Some writers add a line end, and some do not."""
    if dim > MOST_DIMENSIONS:
        raise ValueError(f"expected rows of 1 to {MOST_DIMENSIONS:,} values, got {dim:,}")
    stream, data, start = source.stream(), b"", 0
    stream.readline()
    for row in range(count):
        if len(data) - start < _MAX_WORD_BYTES + 4 * dim:
            data, start = data[start:] + stream.read(_READ_BYTES), 0
        space = data.find(b" ", start, start + _MAX_WORD_BYTES)
        if space < 0 or space + 1 + 4 * dim > len(data):
            raise source.error(row, f"expected a word and {dim} float32 values, for {count:,} rows", "row")
        try:
            word = data[start:space].lstrip(b"\n").decode(layout.encoding)
        except UnicodeError:
            raise source.error(row, f"the word is not {layout.encoding}; see --encoding", "row") from None
        start = space + 1 + 4 * dim
        yield ParsedRow(row, 0, word, np.frombuffer(data[space + 1 : start], "<f4"), None)
    if (data[start:] + stream.read(_MAX_WORD_BYTES)).strip():
        raise ValueError(f"more follows the {count:,} words that its first line promises")


def _words(source: Source, lines: Iterator[tuple[int, str]]) -> Iterator[ParsedRow]:
    promised, dim, count = None, 0, 0
    for number, line in lines:
        if not dim and (counts := _COUNTS.fullmatch(line)):
            promised, dim = int(counts[1]), int(counts[2])
            continue
        parts = _parts(line)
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
        yield ParsedRow(number, 0, " ".join(parts[:-dim]), vector, None)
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
