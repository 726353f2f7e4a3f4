"""Cutting a section of a file into passages that a model can read.

Lines are joined across the weakest breaks first, while they fit. Among equal breaks a hash of the text
decides the order. Filling each passage in turn would move every later cut after an edit; this way an edit
moves only the cuts near it.
"""

import zlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import NamedTuple

from pqdb.texts.extras import library

Lengths = Callable[[list[str]], list[int]]
_SENTENCE_ENDS = tuple(".!?\N{IDEOGRAPHIC FULL STOP}")
_LEAD_IN_CHARACTERS = 60  # a shorter line that ends no sentence belongs with what follows, like a title
_CHARACTERS_A_SPLIT = 1 << 14  # the splitter's time grows faster than its text


class Section(NamedTuple):
    """The text under one heading."""

    heading: str
    lines: list[tuple[int, str]]  # each with its number in the file, and without its ending
    page: int | None = None


class Passage(NamedTuple):
    text: str
    line: int
    heading: str
    page: int | None


class _Piece(NamedTuple):
    line: int
    text: str
    gap: str  # the white space before it


class _Break(IntEnum):
    IN_SENTENCE = 0
    AFTER_SENTENCE = 1
    AFTER_LEAD_IN = 2
    BEFORE_INDENT = 3
    PARAGRAPH = 4


def _break_between(before: _Piece, after: _Piece) -> _Break:
    ending = before.text.rstrip()
    ends_sentence = ending.endswith(_SENTENCE_ENDS)
    if after.gap.count("\n") < 2:
        return _Break.AFTER_SENTENCE if ends_sentence else _Break.IN_SENTENCE
    if after.text[0].isspace():
        return _Break.BEFORE_INDENT
    is_lead_in = len(ending) < _LEAD_IN_CHARACTERS and not (ends_sentence or before.text[0].isspace())
    return _Break.AFTER_LEAD_IN if is_lead_in or ending.endswith(":") else _Break.PARAGRAPH


def _split(text: str, lengths: Lengths, room: int) -> Iterator[tuple[int, str]]:
    """The parts of one long line, by sentences or else by words, each with its offset."""
    splitter = library("semantic_text_splitter").TextSplitter
    fine = splitter.from_callback(lambda part: lengths([part])[0], room)
    for start, some in splitter(_CHARACTERS_A_SPLIT).chunk_indices(text):
        for offset, part in fine.chunk_indices(some):
            yield start + offset, part


def _pieces(section: Section, lengths: Lengths, room: int) -> Iterator[tuple[_Piece, int]]:
    """The lines that are not blank, or parts of those that are too long, each with its length."""
    gap = ""
    for number, text in section.lines:
        if not text.strip():
            gap += "\n" if gap.count("\n") < 3 else ""
            continue
        if len(text) < _CHARACTERS_A_SPLIT and (length := lengths([gap + text])[0]) <= room:
            yield _Piece(number, text, gap), length
        else:
            end = 0
            for offset, part in _split(text, lengths, room):
                gap = text[end:offset] if end else gap
                yield _Piece(number, part, gap), lengths([gap + part])[0]
                end = offset + len(part)
        gap = "\n"


def passages(section: Section, lengths: Lengths, room: int) -> Iterator[Passage]:
    """Each is at most `room` long. Those without a letter or digit are left out."""
    measured = list(_pieces(section, lengths, room))
    pieces, sizes = [piece for piece, _ in measured], [length for _, length in measured]

    def order(place: int) -> tuple[_Break, int]:
        before, after = pieces[place - 1], pieces[place]
        return _break_between(before, after), zlib.crc32(after.text.encode(errors="replace"))

    # A run of joined pieces has its size and its last piece at its first, and its first at its last.
    first_of, last_of = list(range(len(pieces))), list(range(len(pieces)))
    for place in sorted(range(1, len(pieces)), key=order):
        first, last = first_of[place - 1], last_of[place]
        if sizes[first] + sizes[place] <= room:
            sizes[first] += sizes[place]
            last_of[first], first_of[last] = last, first
    first = 0
    while first < len(pieces):
        following = last_of[first] + 1
        text = pieces[first].text + "".join(each.gap + each.text for each in pieces[first + 1 : following])
        if any(map(str.isalnum, text)):
            yield Passage(text.rstrip(), pieces[first].line, section.heading, section.page)
        first = following
