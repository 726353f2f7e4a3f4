"""A query as it was typed: its words, how much each counts, and which may be unfinished or misspelt."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

from pqdb.indexes.text import tokens
from pqdb.indexes.text.structs import FOR_SEARCH, MOST_TYPO_WORDS, MOST_WORD_BYTES, ONCE, TERM_SHIFT

_JOINED = ONCE // 2  # what `wifi` counts in a query for `Wi-Fi`, whose parts count once each
_PART_OF_CODE = 2  # in a query of codes alone, so that a long row with the whole code still comes first
_ONE_EDIT_FROM, _TWO_EDITS_FROM = 4, 8  # letters
_PUNCTUATION = b",.;:?!\"'()"
_OPERATORS = b"AND", b"OR", b"NOT"  # in capitals, but no names
_LONGEST_NAME = 2  # words; a longer text in capitals is only loud
_LONGEST_REMEMBERED = 48  # bytes between two spaces
_IGNORED = 1 << 64  # in place of a term; no hash is so large
_IS_CODE = re.compile(rb"[\d_.]").search


class Word(NamedTuple):
    spelling: bytes
    terms: tuple[int, ...]  # one or two; none for a stop word that counts only as a prefix
    repeats: int  # how much it counts, in units of 1 / ONCE
    wholes: tuple[int, ...] | None  # how far on the words are that join it to others; None for such a word
    is_prefix: bool = False
    edits: int = 0  # that a near word may be away


class Typed(NamedTuple):
    words: list[Word]
    is_look_up: bool  # whether it has only codes


def _encoded(text: str) -> bytes:
    encoded = tokens.encode(text)
    return encoded.lower() if encoded.isupper() and len(encoded.split()) > _LONGEST_NAME else encoded


def _is_name(typed: bytes) -> bool:
    """Whether a stop word is written as `IT` or `WHO` are."""
    return len(typed) > 1 and typed.isascii() and typed.isupper() and typed not in _OPERATORS


class _PlainTerms(dict[bytes, int | None]):
    """The term of what lies between two spaces: `_IGNORED` for a stop word, and None unless it has one term.

    A dict is several times quicker to ask than `lru_cache`.
    """

    def __init__(self, language: str | None) -> None:
        self._language = language

    def __missing__(self, chunk: bytes) -> int | None:
        word, term = chunk.strip(_PUNCTUATION), None
        if word.isalnum():
            first, second, is_stop_word = tokens.word_terms(word[:MOST_WORD_BYTES].lower(), self._language)
            if first == second:
                term = _IGNORED if is_stop_word and not _is_name(word) else first
        if len(self) >= tokens.REMEMBERED_WORDS:
            self.clear()
        if len(chunk) <= _LONGEST_REMEMBERED:
            self[chunk] = term
        return term


_plain_terms = cache(_PlainTerms)


def plain_repeats(text: str, language: str | None) -> dict[int, int] | None:
    """How often each term counts, if the text has only plain words, as most have. They need no cutting."""
    terms: list[Any] = list(map(_plain_terms(language).__getitem__, _encoded(text).split()))
    repeats = dict.fromkeys(terms, ONCE)
    if len(repeats) < len(terms):
        repeats = dict.fromkeys(terms, 0)
        for term in terms:
            repeats[term] += ONCE
    repeats.pop(_IGNORED, None)
    return None if not repeats or None in repeats else repeats  # stop words count where they stand alone


class _Cut(NamedTuple):
    spelling: bytes
    typed: bytes
    start: int
    stop: int
    parts: int  # the words that it joins
    is_code: bool  # whether it is an identifier, a version or a name such as C++

    @classmethod
    def of(cls, spelling: bytes, typed: bytes, start: int, stop: int, parts: int) -> "_Cut":
        is_code = bool(_IS_CODE(typed)) if parts > 1 else typed.endswith((b"+", b"#"))
        return cls(spelling, typed, start, stop, parts, is_code)


class _Token(NamedTuple):
    """A word, and what the rest of the text or the search's options may make of it."""

    word: Word  # as it counts in prose, without prefixes and typos
    terms: tuple[int, ...]  # even of a stop word
    look_up_repeats: int  # in a query of codes alone; 0 if it is no part of a code
    may_be_prefix: bool
    edits: int


def _cut(chunk: bytes) -> list[_Cut]:
    if (word := chunk.strip(_PUNCTUATION)).isalnum():
        return [_Cut.of(word[:MOST_WORD_BYTES].lower(), word, 0, 1, 1)]
    words = tokens.cut([chunk], 1, FOR_SEARCH, with_spans=True)
    pairs = zip(words.occurrences.tolist(), words.spans.tolist(), strict=True)
    return [
        _Cut.of(words.spellings[occurrence >> TERM_SHIFT], chunk[start:stop], start, stop, parts)
        for occurrence, (start, stop, parts) in pairs
    ]


def _containers(found: list[_Cut]) -> list[list[int]]:
    """For each word, the places of the longer ones that it lies in. Those come after it."""
    containers: list[list[int]] = [[] for _ in found]
    for place, each in enumerate(found):
        if each.parts > 1 or each.is_code:
            inner = place - 1
            while inner >= 0 and found[inner].start >= each.start:
                containers[inner].append(place)
                inner -= 1
    return containers


def _edits_for(letters: str) -> int:
    if len(letters) < _ONE_EDIT_FROM or any(map(str.isnumeric, letters)):
        return 0
    return 1 if len(letters) < _TWO_EDITS_FROM else 2


def _tokens(chunk: bytes, language: str | None) -> list[_Token]:
    """Of what lies between two spaces."""
    found, made = _cut(chunk), []
    for place, (each, containers) in enumerate(zip(found, _containers(found), strict=True)):
        first, second, is_stop_word = tokens.word_terms(each.spelling, language)
        terms = (first,) if first == second else (first, second)
        is_ignored = each.parts == 1 and is_stop_word and not _is_name(each.typed)
        wholes = tuple([other - place for other in containers if found[other].parts > 1])
        repeats = _JOINED if each.parts > 1 and not each.is_code else ONCE
        word = Word(each.spelling, () if is_ignored else terms, repeats, None if each.parts > 1 else wholes)
        if each.is_code:
            look_up_repeats = ONCE * max(each.parts, 2)
        elif any(found[other].is_code for other in containers):
            look_up_repeats = _PART_OF_CODE
        else:
            look_up_repeats = 0
        letters = tokens.written_form(each.spelling).decode()
        may_be_prefix = bool(letters) and each.stop == found[-1].stop
        edits = 0 if look_up_repeats else _edits_for(letters)
        made.append(_Token(word, terms, look_up_repeats, may_be_prefix, edits))
    return made


_remembered_tokens = lru_cache(maxsize=tokens.REMEMBERED_WORDS)(_tokens)


def _allow_typos(words: list[Word], found: list[_Token]) -> None:
    allowed: set[bytes] = set()
    for place, (word, token) in enumerate(zip(words, found, strict=True)):
        if token.edits and word.terms and (len(allowed) < MOST_TYPO_WORDS or word.spelling in allowed):
            allowed.add(word.spelling)
            words[place] = word._replace(edits=token.edits)


def parse(text: str, language: str | None, prefix: bool, typos: bool) -> Typed:
    found: list[_Token] = []
    last = 0  # where the tokens of the last chunk that has any begin
    for chunk in _encoded(text).split():
        if own := (_remembered_tokens if len(chunk) <= _LONGEST_REMEMBERED else _tokens)(chunk, language):
            last = len(found)
            found += own
    words = [token.word for token in found]
    if not any(word.terms and word.wholes is not None for word in words):  # it has only stop words
        words = [token.word._replace(terms=token.terms) for token in found]
    is_look_up = all(token.look_up_repeats for token in found)
    if is_look_up:
        words = [
            word._replace(repeats=token.look_up_repeats) for word, token in zip(words, found, strict=True)
        ]
    if typos:
        _allow_typos(words, found)
    if prefix:
        for place in range(last, len(found)):
            words[place] = words[place]._replace(is_prefix=found[place].may_be_prefix)
    return Typed(words, is_look_up)
