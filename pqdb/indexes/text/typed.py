"""A query as it was typed: its words, how much each counts, and which may be unfinished or misspelt."""

import itertools
import re
from functools import lru_cache
from typing import Any, NamedTuple

from pqdb.indexes.text import tokens
from pqdb.indexes.text.structs import FOR_SEARCH, MOST_TYPO_WORDS, MOST_WORD_BYTES, ONCE, TERM_SHIFT

_JOINED = ONCE // 2  # what `wifi` counts in a query for `Wi-Fi`, whose parts count once each
_PART_OF_CODE = 2  # in a query of codes alone, so that a long row with the whole code still comes first
_ONE_EDIT_FROM, _TWO_EDITS_FROM = 4, 8  # letters
_PUNCTUATION = b",.;:?!\"'()"
_OPERATORS = b"AND", b"OR", b"NOT"  # in capitals, but no names
_LONGEST_NAME = 2  # words; a longer text in capitals is only loud
_IS_CODE = re.compile(rb"[\d_.]").search


class Word(NamedTuple):
    spelling: bytes
    terms: tuple[int, ...]  # one or two; none for a stop word that counts only as a prefix
    repeats: int  # how much it counts, in units of 1 / ONCE
    wholes: tuple[int, ...] | None  # the places of the words that join it to others; None for such a word
    is_prefix: bool
    edits: int  # that a near word may be away


class Typed(NamedTuple):
    words: list[Word]
    is_look_up: bool  # whether it has only codes


def _encoded(text: str) -> bytes:
    encoded = tokens.encode(text)
    return encoded.lower() if encoded.isupper() and len(encoded.split()) > _LONGEST_NAME else encoded


def _is_name(typed: bytes) -> bool:
    """Whether a stop word is written as `IT` or `WHO` are."""
    return len(typed) > 1 and typed.isascii() and typed.isupper() and typed not in _OPERATORS


@lru_cache(maxsize=tokens.REMEMBERED_WORDS)
def _plain_term(chunk: bytes, language: str | None) -> tuple[int, bool] | None:
    """The term of what lies between two spaces, and whether it counts; None unless it has exactly one."""
    word = chunk.strip(_PUNCTUATION)
    if not word.isalnum():
        return None
    first, second, is_stop_word = tokens.word_terms(word[:MOST_WORD_BYTES].lower(), language)
    return (first, not is_stop_word or _is_name(word)) if first == second else None


def plain_repeats(text: str, language: str | None) -> dict[int, int] | None:
    """How often each term counts, if the text has only plain words, as most have. They need no cutting."""
    found: list[Any] = list(map(_plain_term, _encoded(text).split(), itertools.repeat(language)))
    if None in found:
        return None
    repeats: dict[int, int] = {}
    for term, _ in [each for each in found if each[1]] or found:
        repeats[term] = repeats.get(term, 0) + ONCE
    return repeats


class _Token(NamedTuple):
    spelling: bytes
    typed: bytes
    start: int
    stop: int
    parts: int  # the words that it joins

    @property
    def is_code(self) -> bool:
        """Whether it is an identifier, a version or a name such as C++."""
        return bool(_IS_CODE(self.typed)) if self.parts > 1 else self.typed.endswith((b"+", b"#"))


def _tokens(text: str) -> list[_Token]:
    encoded = _encoded(text)
    chunks = encoded.split()
    if all(map(bytes.isalnum, chunks)):
        return [_Token(each[:MOST_WORD_BYTES].lower(), each, at, at + 1, 1) for at, each in enumerate(chunks)]
    words = tokens.cut([encoded], 1, FOR_SEARCH, with_spans=True)
    return [
        _Token(words.spellings[occurrence >> TERM_SHIFT], encoded[start:stop], start, stop, parts)
        for occurrence, (start, stop, parts) in zip(
            words.occurrences.tolist(), words.spans.tolist(), strict=True
        )
    ]


def _containers(found: list[_Token]) -> list[list[int]]:
    """For each token, the places of the longer ones that it lies in. Those come after it."""
    containers: list[list[int]] = [[] for _ in found]
    for place, token in enumerate(found):
        if token.parts > 1 or token.is_code:
            inner = place - 1
            while inner >= 0 and found[inner].start >= token.start:
                containers[inner].append(place)
                inner -= 1
    return containers


def _edits_for(spelling: bytes) -> int:
    letters = tokens.written_form(spelling).decode()
    if any(map(str.isnumeric, letters)):
        return 0
    return (len(letters) >= _ONE_EDIT_FROM) + (len(letters) >= _TWO_EDITS_FROM)


def parse(text: str, language: str | None, prefix: bool, typos: bool) -> Typed:
    found = _tokens(text)
    containers, codes = _containers(found), [token.is_code for token in found]
    in_code = [
        own or any(codes[each] for each in places) for own, places in zip(codes, containers, strict=True)
    ]
    terms = [tokens.word_terms(token.spelling, language) for token in found]
    ignored = [
        token.parts == 1 and is_stop_word and not _is_name(token.typed)
        for token, (_, _, is_stop_word) in zip(found, terms, strict=True)
    ]
    if all(is_ignored or token.parts > 1 for token, is_ignored in zip(found, ignored, strict=True)):
        ignored = [False] * len(found)
    is_look_up, words = bool(found) and all(in_code), []
    with_typos: set[bytes] = set()
    for place, token in enumerate(found):
        if is_look_up:
            repeats = ONCE * max(token.parts, 2) if codes[place] else _PART_OF_CODE
        else:
            repeats = _JOINED if token.parts > 1 and not codes[place] else ONCE
        edits = _edits_for(token.spelling) if typos and not (ignored[place] or in_code[place]) else 0
        if edits and len(with_typos) < MOST_TYPO_WORDS:
            with_typos.add(token.spelling)
        words.append(
            Word(
                token.spelling,
                () if ignored[place] else tuple(dict.fromkeys(terms[place][:2])),
                repeats,
                None
                if token.parts > 1
                else tuple(each for each in containers[place] if found[each].parts > 1),
                prefix and token.stop == found[-1].stop and tokens.written_form(token.spelling) != b"",
                edits if token.spelling in with_typos else 0,
            )
        )
    return Typed(words, is_look_up)
