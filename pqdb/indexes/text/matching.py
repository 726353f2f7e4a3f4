"""The filters `$match` and `$phrase`."""

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.text import tokens
from pqdb.indexes.text.corpus import Corpus, Query
from pqdb.indexes.text.structs import FOR_MATCH, FOR_PHRASE, POSITION_MASK, SEGMENT_ROWS, TERM_SHIFT, Phrases
from pqdb.kernels.abi import address_of
from pqdb.kernels.loader import kernel
from pqdb.store.transaction import Transaction
from pqdb.values.filters import Words

Phrase = tuple[tuple[int, int], ...]  # terms, each with its offset from the first


def _phrases(text: str, language: str | None, in_a_row: bool) -> set[frozenset[Phrase]]:
    """What must all be found, each in any of its forms. For `$match`, an identifier's parts are a phrase."""
    words = tokens.cut([tokens.encode(text)], 1, FOR_PHRASE if in_a_row else FOR_MATCH)
    groups: list[list[tuple[int, int, int]]] = []
    start = last = 0
    for occurrence in words.occurrences.tolist():
        position = occurrence & POSITION_MASK
        if not groups or (position > last + 1 and not in_a_row):
            groups.append([])
            start = position
        first, second, _ = tokens.word_terms(words.spellings[occurrence >> TERM_SHIFT], language)
        groups[-1].append((first, second, position - start))
        last = position
    return {frozenset(tuple((word[form], word[2]) for word in group) for form in (0, 1)) for group in groups}


def _mark(txn: Transaction, corpus: Corpus, field: int, phrases: list[Phrase], out: np.ndarray) -> None:
    """Set `out` where a row has all the phrases."""
    numbers = {term: number for number, term in enumerate({term for each in phrases for term, _ in each})}
    query, fields = Query(txn, corpus, dict.fromkeys(numbers, 0)), len(corpus.scheme.fields)
    frequencies = dict(zip(numbers, query.statistics().frequencies, strict=True))
    if not all(frequencies.values()):
        return
    steps = [
        (numbers[term], offset, -1 if place else phrase[-1][1])
        for phrase in phrases
        if len(phrase) > 1 or fields > 1  # otherwise positions do not matter
        for place, (term, offset) in enumerate(sorted(phrase, key=lambda word: frequencies[word[0]]))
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
    )
    kernel("indexes.text.kernels.phrases.mark_phrases")(query.address, job, out)


def rows_with(txn: Transaction, corpus: Corpus, words: Words, size: int) -> np.ndarray:
    """A bool for each of `size` slots. No row matches a text that has no words."""
    fields = corpus.scheme.fields
    if words.field not in fields:
        raise InvalidInput(
            f"{words.field!r} is not in the text index, which has {', '.join(map(repr, fields))}"
        )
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
