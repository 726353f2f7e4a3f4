"""The best passage of a text as HTML, with the matched words marked."""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from pqdb.indexes.text.spans import Span

_ELLIPSIS = "…"
_MOST_TRIMMED = 24  # characters given up at each end, so that the passage ends between words
_SPACE = re.compile(r"\s")


def _best_stretch(text: str, spans: Sequence[Span], width: int) -> Span:
    """From one span to another within the width: the first with the most different words, then most spans."""
    words = [text[start:stop].casefold() for start, stop in spans]
    inside, first, best, stretch = Counter[str](), 0, (0, 0), (0, 0)
    for last, (_, stop) in enumerate(spans):
        inside[words[last]] += 1
        while first < last and stop - spans[first][0] > width:
            inside[words[first]] -= 1
            if not inside[words[first]]:
                del inside[words[first]]
            first += 1
        if (merit := (len(inside), last - first)) > best:
            best, stretch = merit, (spans[first][0], min(stop, spans[first][0] + width))
    return stretch


def _passage(text: str, stretch: Span, width: int) -> Span:
    """The stretch with as much around it as fits, cut at spaces where the script has them."""
    first, last = stretch
    start = max(min(first - (width - (last - first)) // 2, len(text) - width), 0)
    stop = min(start + width, len(text))
    if start and (space := _SPACE.search(text, start - 1, min(start + _MOST_TRIMMED, first))):
        start = space.end()
    if stop < len(text):
        spaces = _SPACE.finditer(text, max(stop - _MOST_TRIMMED, last, 1), stop + 1)
        stop = max((space.start() for space in spaces), default=stop)
    while 0 < start < first and unicodedata.category(text[start]).startswith("M"):
        start += 1
    while last < stop < len(text) and unicodedata.category(text[stop]).startswith("M"):
        stop -= 1
    return start, stop


def snippet(text: str, spans: Sequence[Span], width: int) -> str:
    """At most `width` characters of the text, and an ellipsis at each end where it goes on."""
    at, stop = _passage(text, _best_stretch(text, spans, width), width)
    pieces = [_ELLIPSIS] if at else []
    for first, last in spans:
        if last > at and first < stop:
            first, last = max(first, at), min(last, stop)
            pieces += html.escape(text[at:first]), "<mark>", html.escape(text[first:last]), "</mark>"
            at = last
    return "".join([*pieces, html.escape(text[at:stop]), _ELLIPSIS if stop < len(text) else ""])
