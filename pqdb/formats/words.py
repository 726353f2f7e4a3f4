"""Word vectors as text: a word and its numbers on each line. word2vec puts the two counts first."""

import re
from collections.abc import Iterator
from typing import IO

from pqdb.errors import InvalidInput
from pqdb.formats.batches import Batch, Layout, Line, Selection, gathered
from pqdb.formats.cells import decimal_marks
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id, number_texts
from pqdb.formats.vectors import parse_numbers

_COUNTS = re.compile(r"([0-9]{1,18})[ \t]+([1-9][0-9]{0,8})")
_FRACTION = re.compile(r"-?[0-9]\.[0-9]{3,}(e[-+][0-9]+)?")
_BREAKS = re.compile(r"[ \t\r\n]")


def read(source: Source, layout: Layout) -> Iterator[Batch]:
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


def write(stream: IO[bytes], selection: Selection, with_counts: bool) -> None:
    if with_counts:
        stream.write(f"{selection.count} {selection.dim}\n".encode())
    for id, vector, _ in selection.records():
        if _BREAKS.search(str(id)):
            raise InvalidInput(f"the id {id!r} is not one word; export to JSON Lines, Parquet or CSV")
        stream.write(f"{id} {' '.join(number_texts(vector))}\n".encode())
