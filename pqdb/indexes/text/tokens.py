"""From text to terms. A *word* is what the kernel cuts out; its *term* is the 64-bit hash of its stem."""

import re
import threading
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import Stemmer

from pqdb.errors import UnsupportedFormat
from pqdb.indexes.text import structs
from pqdb.indexes.text.stop_words import STOP_WORDS
from pqdb.indexes.text.structs import CLASS_BLOCK, SPOT_MASK, TERM_SHIFT, Cutting
from pqdb.kernels.loader import kernel

LANGUAGES = tuple(Stemmer.algorithms())
# Rises whenever the same rows would give other terms. An index of another revision is built again: in
# memory by each reader, and on disk by the next write.
REVISION = 2
UNICODE = unicodedata.unidata_version  # its tables say what a letter is, and how letters are folded
_KERNELS = "indexes.text.kernels.cutting."

# Thai and Lao, Myanmar, Hangul jamo, Khmer, Tai, the marks and kana and ideographs of CJK, Yi, Hangul.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u1950-\u19df\u1a20-\u1aaf\u3005-\ua4cf"
    "\uac00-\ud7ff\uf900-\ufaff\U0001aff0-\U0001b2ff\U00020000-\U0003ffff]"
)
# The soft hyphen, the Arabic tatweel, joiners, direction marks, variation selectors, the byte order mark.
_INVISIBLE = re.compile("[\xad\u0640\u200c-\u200f\u2060\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef]")
_STRETCHES = re.compile(r"(?s).{1,1024}(?:\s|\Z)|.{1024}")  # normalising a run of marks takes quadratic time
_LATIN_ACCENTS = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_STROKED = str.maketrans({"ø": "o", "đ": "d", "ł": "l", "ħ": "h", "\u0131": "i", "æ": "ae", "œ": "oe"})
_CODE = re.compile(r"[\d_.+#-]")
# English stemmers leave the s on a word with no vowel before its ending: GPUs, PDFs.
_PLURAL_ACRONYM = re.compile(rb"(?!thus|plus)[^aeiouy\W\d_]{2,}u?(?<!s)s").fullmatch
_ENGLISH = "english", "porter"
REMEMBERED_WORDS = 8192
_CATEGORIES = {
    "L": structs.LOWER,
    "N": structs.DIGIT,
    "M": structs.MARK,
    "So": structs.SYMBOL,
    "Cn": structs.SYMBOL,
}

_classes = np.zeros(0x110000, np.uint8)  # filled as characters are met: all of them would take half a second
_stemmers = threading.local()  # one may not be shared between threads


def _class_of(character: str) -> int:
    """Unassigned characters get the class that a later Unicode most likely gives them."""
    category = unicodedata.category(character)
    if category in ("Lo", "Lm", "Cn") and _UNSPACED.match(character):
        return structs.UNSPACED
    if "\u2500" <= character <= "\u259f" or character == "\ufffd":  # box drawing; a byte that was not text
        return structs.SPACE
    kind = _CATEGORIES.get(category) or _CATEGORIES.get(category[0], structs.SPACE)
    return structs.UPPER if "A" <= character <= "Z" else kind


def _classify(block: int) -> None:
    codes = range(block * CLASS_BLOCK, (block + 1) * CLASS_BLOCK)
    _classes[codes.start : codes.stop] = [_class_of(chr(code)) for code in codes]


_classify(0)


def stemmer_version(language: str | None) -> str:
    """PyStemmer 3.0 calls itself 2.0.1, which still tells it from the later ones."""
    return Stemmer.version() if language else ""


def versions(language: str | None) -> tuple[str, str, int]:
    """Of all that decides which terms a text has: the stemmer, the Unicode tables and this module."""
    return stemmer_version(language), UNICODE, REVISION


def normalized(text: str) -> str:
    """In compatibility form, without invisible characters, and with plain hyphens and apostrophes."""
    stretches = _STRETCHES.findall(_INVISIBLE.sub("", text))
    normal = "".join([unicodedata.normalize("NFKC", stretch) for stretch in stretches])
    return normal.replace("\u2010", "-").replace("\u2019", "'")


def encode(value: Any) -> bytes:
    """A field's text as the kernel takes it. Whatever is neither a str nor a list has none."""
    if type(value) is str:
        if value.isascii():
            return value.encode()
        return normalized(value).encode(errors="replace")
    if isinstance(value, list):
        return bytes([structs.BREAK_BYTE]).join([encode(item) for item in value if type(item) is str])
    return b""


class Words(NamedTuple):
    spellings: list[bytes]  # each once; only ASCII letters are in lower case yet
    occurrences: np.ndarray  # with words' numbers where the terms go
    ends: np.ndarray  # int32 (rows, fields): the position at which each field ends
    sizes: np.ndarray  # likewise, its number of words
    spans: np.ndarray  # if asked for, (occurrences, 3): the first byte, the end, and how many words it joins


def cut(texts: Sequence[bytes], fields: int, purpose: int, with_spans: bool = False) -> Words:
    """Cut the encoded fields of up to SEGMENT_ROWS rows."""
    text = np.frombuffer(b" ".join([*texts, b""]), np.uint8)
    stops = (np.fromiter(map(len, texts), np.int64, len(texts)) + 1).cumsum()
    ends, sizes = np.empty((2, len(texts) // fields, fields), np.int32)
    # Room for the worst case, of which only the pages that are used come to exist.
    job = Cutting(
        text=text,
        classes=_classes,
        purpose=purpose,
        occurrences=np.empty(2 * len(text), np.int64),
        spelling=np.empty(8 * len(text), np.uint8),
        hashes=np.empty(2 * len(text), np.int64),
        table=np.empty(8 * len(text) + 64, np.int32),
        unknown_blocks=np.zeros(len(_classes) // CLASS_BLOCK, np.uint8),
        joined=np.empty(structs.MOST_WORD_BYTES, np.uint8),
    )
    spans = np.empty((2 * len(text) if with_spans else 0, 3), np.int64)
    if with_spans:
        job.spans = spans
    count = kernel(_KERNELS + "cut")(job, stops, len(ends), fields, ends, sizes)
    if job.written("is_incomplete"):
        for block in np.flatnonzero(job.unknown_blocks).tolist():
            _classify(block)
        return cut(texts, fields, purpose, with_spans)
    spellings = job.spelling[: job.written("spelling_bytes")].tobytes().split()
    return Words(spellings, job.occurrences[:count], ends, sizes, spans[:count])


def _stemmer(language: str | None) -> Any:
    """A function from a word to its stem, for bytes or str."""
    known = _stemmers.__dict__
    if language and language not in known:
        if language not in Stemmer.algorithms():
            raise UnsupportedFormat(
                f"the text index is in {language.title()}, which the installed PyStemmer does not know",
                advice="upgrade PyStemmer",
            )
        known[language] = Stemmer.Stemmer(language, 0).stemWord
    return known[language] if language else lambda word: word


def _without_accents(word: str) -> str:
    parted = unicodedata.normalize("NFD", word).translate(_STROKED)
    return unicodedata.normalize("NFC", _LATIN_ACCENTS.sub("", parted))


def _folded(spelling: bytes) -> str:
    return spelling.decode(errors="ignore").casefold()  # a very long word is cut, maybe inside a character


def written_form(spelling: bytes) -> bytes:
    """A word as the dictionary has it: folded, but not stemmed. Empty in a script that is cut into pairs."""
    if spelling.isascii():
        return spelling
    word = _folded(spelling)
    if _UNSPACED.match(word):
        return b""
    return _without_accents(word).encode()[: structs.MOST_WORD_BYTES].decode(errors="ignore").encode()


def _foreign_stems(spelling: bytes, stem: Any) -> tuple[bytes, bytes]:
    """The stem of the word without its accents, and the word's stem without its accents.

    The first is the same however the word is accented. Stemmers need accents, so only the second is the same
    for all its forms. Where they differ, the word has both terms.
    """
    word = _folded(spelling)
    if _UNSPACED.match(word):
        return spelling, spelling
    plain = _without_accents(word)
    if _CODE.search(word):
        return plain.encode(), plain.encode()
    first = stem(plain)
    return first.encode(), (first if plain == word else _without_accents(stem(word))).encode()


def terms_of(spellings: Sequence[bytes], language: str | None) -> tuple[np.ndarray, dict[int, int]]:
    """Each word's term; and by a word's number, its second term if it has one."""
    stem = _stemmer(language)
    stems, seconds = [stem(word) if word.isalpha() else word for word in spellings], {}
    for number in [number for number, word in enumerate(spellings) if not word.isascii()]:
        stems[number], second = _foreign_stems(spellings[number], stem)
        if second != stems[number]:
            seconds[number] = second
    if language in _ENGLISH:
        plurals = [number for number, each in enumerate(stems) if each[-1:] == b"s"]
        seconds |= {number: stems[number][:-1] for number in plurals if _PLURAL_ACRONYM(spellings[number])}
    words = [*stems, *seconds.values()]
    sizes, terms = np.fromiter(map(len, words), np.int64, len(words)), np.empty(len(words), np.int64)
    kernel(_KERNELS + "hash_words")(b"".join(words), sizes, len(words), terms)
    return terms[: len(stems)], dict(zip(seconds, terms[len(stems) :].tolist(), strict=True))


def occurrences_of(words: Words, language: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Terms, not yet distinct, and occurrences that hold places among them."""
    terms, seconds = terms_of(words.spellings, language)
    if not seconds:
        return terms, words.occurrences
    second_of = np.zeros(len(terms), np.int64)
    second_of[list(seconds)] = np.arange(len(terms), len(terms) + len(seconds))
    places = second_of[words.occurrences >> TERM_SHIFT]
    more = places[places > 0] << TERM_SHIFT | words.occurrences[places > 0] & SPOT_MASK
    return np.append(terms, list(seconds.values())), np.append(words.occurrences, more)


@lru_cache(maxsize=REMEMBERED_WORDS)
def word_terms(spelling: bytes, language: str | None) -> tuple[int, int, bool]:
    """A word's two terms, which are mostly the same, and whether it is a stop word."""
    terms, seconds = terms_of([spelling], language)
    first = int(terms[0])
    return first, seconds.get(0, first), _folded(spelling).encode() in STOP_WORDS.get(language or "", ())
