"""The filters `$match` and `$phrase`."""

import itertools
from collections import defaultdict
from typing import Any

import msgpack
import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.text import tokens
from pqdb.indexes.text.corpus import Corpus, Part, Query
from pqdb.indexes.text.drafts import drafts_of
from pqdb.indexes.text.scheme import Scheme
from pqdb.indexes.text.segment import Segment
from pqdb.indexes.text.structs import (
    FOR_MATCH,
    FOR_PHRASE,
    LAST_OFFSET,
    POSITION_MASK,
    SEGMENT_ROWS,
    TERM_SHIFT,
    Phrases,
)
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Words
from pqdb.values.paths import items_of

Phrase = tuple[tuple[int, int], ...]  # terms, each with its offset from the first
_STRIDES_TRIED = 16  # the gaps from one repeat of a word to so many later ones


def _phrases(text: str, language: str | None, in_a_row: bool) -> set[frozenset[Phrase]]:
    """What must all be found, each in any of its forms.

    For `$match`, joined words are a phrase, or one word.
    """
    words = tokens.cut([tokens.encode(text)], 1, FOR_PHRASE if in_a_row else FOR_MATCH, with_spans=True)
    groups: list[list[tuple[int, int, int]]] = []
    wholes: dict[int, set[Phrase]] = {}  # by the group's number: the one word that joins all its parts
    start = last = 0
    for occurrence, parts in zip(words.occurrences.tolist(), words.spans[:, 2].tolist(), strict=True):
        position = occurrence & POSITION_MASK
        if not groups or (position > last + 1 and not in_a_row):
            groups.append([])
            start = position
        first, second, _ = tokens.word_terms(words.spellings[occurrence >> TERM_SHIFT], language)
        if parts == 1:
            groups[-1].append((first, second, position - start))
        is_all = parts > 1 and parts == len(groups[-1])
        wholes[len(groups) - 1] = {((first, 0),), ((second, 0),)} if is_all else set()
        last = position
    return {
        frozenset({tuple((word[form], word[2]) for word in group) for form in (0, 1)} | wholes[number])
        for number, group in enumerate(groups)
    }


def _progressions(offsets: set[int]) -> list[tuple[int, int, int]]:
    """A word's offsets in a phrase as few (first, stride, times), so that its repeats are tested at once."""
    ordered = sorted(offsets)
    middle = ordered[len(ordered) // 2 :]
    strides = [offset - middle[0] for offset in middle[1 : 1 + _STRIDES_TRIED]] or [1]
    stride = min(strides, key=lambda gap: len(offsets - {offset + gap for offset in offsets}))
    found = []
    for first in ordered:
        if first - stride not in offsets:
            times = next(times for times in itertools.count(1) if first + times * stride not in offsets)
            found.append((first, stride, times))
    return sorted(found, key=lambda each: -each[2])  # the longest leaves the fewest starts


def _steps(phrase: Phrase, numbers: dict[int, int], frequencies: dict[int, int]) -> list[list[int]]:
    """See `structs.Phrases`. The rarest word goes first."""
    offsets = defaultdict(set)
    for term, offset in phrase:
        offsets[term].add(offset)
    steps = [
        [numbers[term], *progression, -1]
        for term in sorted(offsets, key=lambda term: (frequencies[term], len(offsets[term])))
        for progression in _progressions(offsets[term])
    ]
    steps[0][LAST_OFFSET] = phrase[-1][1]
    return steps


def _mark(txn: Transaction, corpus: Corpus, field: int, phrases: list[Phrase], out: np.ndarray) -> None:
    """Set `out` where a row has all the phrases."""
    numbers = {term: number for number, term in enumerate({term for each in phrases for term, _ in each})}
    query, fields = Query(txn, corpus, numbers, [0] * len(numbers)), len(corpus.scheme.fields)
    frequencies = dict(zip(numbers, query.statistics().frequencies, strict=True))
    if not all(frequencies.values()):
        return
    steps = [
        step
        for phrase in phrases
        if len(phrase) > 1 or fields > 1  # otherwise positions do not matter
        for step in _steps(phrase, numbers, frequencies)
    ]
    segments = [part.segment for part in corpus.parts]
    ends = [segment.ends(txn) for segment in segments] if steps else []
    rows, listed = np.empty((2, SEGMENT_ROWS), np.int32)
    starts, spots = np.empty((2, max(segment.size for segment in segments) if steps else 0), np.int64)
    job = Phrases(
        steps=np.array(steps, np.int64),
        step_count=len(steps),
        fields=fields,
        field=field,
        ends=np.array(list(map(address_of, ends)) or [0] * len(segments), np.int64),
        rows=rows,
        listed=listed,
        starts=starts,
        spots=spots,
        repeats=np.empty(len(spots), np.int32),
    )
    kernel("indexes.text.kernels.phrases.mark_phrases")(query.address, job, out)


def _require_indexed(scheme: Scheme, field: str) -> None:
    if field not in scheme.fields:
        raise InvalidInput(
            f"{field!r} is not in the text index, which has {', '.join(map(repr, scheme.fields))}"
        )


def values_with(txn: Transaction, scheme: Scheme, words: Words, values: list[Any]) -> np.ndarray:
    """Whether each of some values of an indexed field has the words. They are indexed on their own for it."""
    _require_indexed(scheme, words.field)
    texts = [
        msgpack.packb({"text": [item for item in items_of(each) if type(item) is str]}) for each in values
    ]
    own = Scheme({"text": 1.0}, scheme.language)
    parts = [Part.of(Segment.of(draft, own)) for draft in drafts_of(np.arange(len(texts)), texts, own)]
    return rows_with(txn, Corpus(own, parts, len(texts)), words._replace(field="text"), len(texts))


def rows_with(txn: Transaction, corpus: Corpus, words: Words, size: int) -> np.ndarray:
    """A bool for each of `size` slots. No row matches a text that has no words."""
    fields = corpus.scheme.fields
    _require_indexed(corpus.scheme, words.field)
    phrases = _phrases(words.text, corpus.scheme.language, words.in_a_row)
    choices = [[[form] for form in forms] for forms in phrases if len(forms) > 1]
    if certain := [form for forms in phrases if len(forms) == 1 for form in forms]:
        choices.insert(0, [certain])
    result = np.zeros(size, np.uint8)
    for number, alternatives in enumerate(choices):
        found = np.zeros(size, np.uint8) if number else result
        for alternative in alternatives:
            _mark(txn, corpus, fields.index(words.field), alternative, found)
        if number and not np.bitwise_and(result, found, out=result).any():
            break
    return result.view(bool)
