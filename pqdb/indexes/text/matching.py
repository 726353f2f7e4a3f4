"""The filters `$match` and `$phrase`."""

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.indexes.text import tokens
from pqdb.indexes.text.corpus import Corpus, Query
from pqdb.indexes.text.shapes import FOR_MATCH, FOR_PHRASE, POSITION_MASK, SEGMENT_ROWS, TERM_SHIFT
from pqdb.kernels.loader import kernel
from pqdb.kernels.shapes import address_of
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


def _mark(txn: Transaction, corpus: Corpus, field: int, phrase: Phrase, out: np.ndarray) -> None:
    numbers = {term: number for number, term in enumerate(dict(phrase))}
    query = Query(txn, corpus, dict.fromkeys(numbers, 0))
    frequencies = query.statistics().frequencies
    if not all(frequencies):
        return
    steps = np.array(
        sorted(((numbers[term], at) for term, at in phrase), key=lambda step: frequencies[step[0]])
    )
    ends = [part.segment.ends(txn) for part in corpus.parts]
    fields = np.array([address_of(each) for each in ends]), len(corpus.scheme.fields), field
    starts, spots = np.empty((2, max(part.segment.size for part in corpus.parts)), np.int64)
    work = np.empty(SEGMENT_ROWS, np.int32), starts, spots
    mark = kernel("indexes.text.kernels.phrases.mark_phrase")
    mark(*query.arguments, steps, len(steps), phrase[-1][1], *fields, *work, out)


def rows_with(txn: Transaction, corpus: Corpus, words: Words, size: int) -> np.ndarray:
    """A bool for each of `size` slots. No row matches a text that has no words."""
    fields = corpus.scheme.fields
    if words.field not in fields:
        raise InvalidInput(
            f"{words.field!r} is not in the text index, which has {', '.join(map(repr, fields))}"
        )
    result = None
    for forms in _phrases(words.text, corpus.scheme.language, words.in_a_row):
        found = np.zeros(size, np.uint8)
        for phrase in forms:
            _mark(txn, corpus, fields.index(words.field), phrase, found)
        result = found if result is None else result & found
        if not result.any():
            break
    return np.zeros(size, bool) if result is None else result.view(bool)
