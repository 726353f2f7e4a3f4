"""Where a query's words stand in a stored text. It is cut as it was for the index, and mapped back."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text import tokens, typed
from pqdb.indexes.text.structs import FOR_ROW, LETTERS_ROOM, TERM_SHIFT
from pqdb.kernels.loader import kernel

Span = tuple[int, int]
_STRETCHES = re.compile(r"(?s)([\0-\x7f]+(?![^\0-\x7f]))|.[^\0-\x7f]*")  # of ASCII, or what may be folded
_LONGEST_CLUSTER = 32  # characters, since normalising a run of marks takes quadratic time


class Wording(NamedTuple):
    """How a search reads its text."""

    language: str | None
    prefix: bool = False
    typos: bool = False


def _clusters(text: str) -> Iterator[str]:
    """The shortest pieces that are normalised apart as they are together."""
    cluster = text[0]
    for character in text[1:]:
        alone = tokens.normalized(character)
        is_mark = not alone or unicodedata.combining(alone[0])
        is_attached = is_mark or tokens.normalized(cluster + character) != tokens.normalized(cluster) + alone
        if is_attached and len(cluster) < _LONGEST_CLUSTER:
            cluster += character
        else:
            yield cluster
            cluster = character
    yield cluster


def _encoded(text: str) -> tuple[bytes, np.ndarray]:
    """The text as it is cut, and for each byte the start and end of the characters that it came from."""
    pieces: list[str] = []
    for stretch in _STRETCHES.finditer(text):
        pieces += stretch[0] if stretch[1] or _is_plain(stretch[0]) else _clusters(stretch[0])
    encoded = {piece: tokens.encode(piece) for piece in set(pieces)}
    edges = np.append(0, np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum())
    parts = list(map(encoded.__getitem__, pieces))
    return b"".join(parts), np.stack([edges[:-1], edges[1:]], axis=1).repeat(list(map(len, parts)), axis=0)


def _is_plain(text: str) -> bool:
    return tokens.normalized(text) == text


def _are_matched(spellings: list[bytes], query: typed.Typed, language: str | None) -> np.ndarray:
    wanted = {term for word in query.words for term in word.terms}
    terms, seconds = tokens.terms_of(spellings, language)
    found = [term in wanted or seconds.get(place) in wanted for place, term in enumerate(terms.tolist())]
    near = {
        (word.spelling, word.is_prefix, word.edits) for word in query.words if word.is_prefix or word.edits
    }
    written = list(map(tokens.written_form, spellings)) if near else []
    letters = np.empty(LETTERS_ROOM, np.int32)
    for spelling, is_prefix, edits in near:
        own, is_typo = tokens.written_form(spelling), kernel("indexes.text.kernels.near.is_typo")
        for place, other in enumerate(written):
            completes = is_prefix and other.startswith(own) and other != own
            if completes or (edits and is_typo(own, len(own), other, len(other), edits, letters)):
                found[place] = True
    return np.array(found, bool)


def spans(text: str, query: str, wording: Wording) -> list[Span]:
    """Rising, and those that overlap as one."""
    encoded, origins = (text.encode(), None) if text.isascii() else _encoded(text)
    words = tokens.cut([encoded], 1, FOR_ROW, with_spans=True)
    are_matched = _are_matched(words.spellings, typed.parse(query, *wording), wording.language)
    starts, stops, _ = words.spans[are_matched[words.occurrences >> TERM_SHIFT]].T
    if origins is not None:
        starts, stops = origins[starts, 0], origins[stops - 1, 1]
    found: list[Span] = []
    for start, stop in sorted(zip(starts.tolist(), stops.tolist(), strict=True)):
        if found and start < found[-1][1]:
            found[-1] = found[-1][0], max(stop, found[-1][1])
        else:
            found.append((start, stop))
    return found
