"""Reading a file as sections of numbered lines."""

import itertools
import re
from collections.abc import Iterator
from pathlib import PurePath

import webencodings

from pqdb.platform import locks
from pqdb.texts import web_pages
from pqdb.texts.cutting import Section
from pqdb.texts.extras import library

FIRST_BYTES = 8000  # in which git, too, looks for a zero byte
_MOST_TEXT_BYTES, _MOST_PDF_BYTES = 32 << 20, 512 << 20
_MOST_HEADING_CHARACTERS = 200  # in the field `heading`; the passage's text has all of it
_MARKDOWN, _HTML = (".md", ".markdown", ".mdx", ".qmd", ".rmd"), (".html", ".htm", ".xhtml")
_UNDERLINED = ".rst", ".rest", ".txt", ""
_NOT_PROSE = ".svg", ".eps", ".ps", ".rtf", ".map", ".lock", ".pem", ".key"
_OFTEN_MINIFIED, _MINIFIED_LINE = (".js", ".mjs", ".css"), 1000  # characters, on average
_FRONT_MATTER = re.compile(r"---[ \t]*\n(?:[\w\"'#-].*\n|[ \t].*\n)+?(?:---|\.\.\.)[ \t]*(?:\n|$)")
_RULE = re.compile(r"([=\-~^\"'`#*+:._])\1{2,}\s*")
_PDFIUM = locks.Lock()  # it allows one call at a time in a process

Heading = tuple[int, int, str]  # its first line and the one after its last, from 0, and its title


class Unwanted(Exception):
    """A file holds nothing to search. The message is the reason."""


class Unreadable(Exception):
    """A file may hold text, which cannot be read now. The message is the reason."""


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower()


def check(name: str, size: int, start: bytes) -> None:
    """Refuse what need not be read, from its first bytes."""
    is_pdf = _suffix(name) == ".pdf"
    if not is_pdf and "\0" in webencodings.decode(start, "utf-8")[0]:
        raise Unwanted("binary")
    if _suffix(name) in _NOT_PROSE:
        raise Unwanted(f"{_suffix(name)} files are not read")
    if size > (limit := _MOST_PDF_BYTES if is_pdf else _MOST_TEXT_BYTES):
        raise Unreadable(f"over the limit of {limit >> 20} MiB")


def _markdown_headings(text: str) -> Iterator[Heading]:
    if front := _FRONT_MATTER.match(text):  # its last line would make a heading of it
        text = "\n" * front[0].count("\n") + text[front.end() :]
    parser = library("markdown_it").MarkdownIt
    inline = parser()
    for token, content in itertools.pairwise(parser().disable("inline").parse(text)):
        if token.type == "heading_open" and token.level == 0:
            parts = inline.parseInline(content.content.replace("\n", " "))[0].children
            title = "".join(part.content for part in parts if part.type != "html_inline")
            yield token.map[0], token.map[1], title.strip()


def _underlined_headings(lines: list[str]) -> Iterator[Heading]:
    """As reStructuredText has them, and much plain text."""
    for place, (title, rule) in enumerate(itertools.pairwise(lines)):
        if not _RULE.fullmatch(rule) or not title.strip() or _RULE.fullmatch(title):
            continue
        above = lines[place - 1].rstrip() if place else ""
        if above == rule.rstrip():
            yield place - 1, place + 2, title.strip()
        elif not above and not title[0].isspace():
            yield place, place + 2, title.strip()


def _under_headings(lines: list[tuple[int, str]], headings: list[Heading], title: str) -> Iterator[Section]:
    """A heading with nothing under it stays with the next section."""
    start = body = 0
    for first, end, following in headings:
        if any(text.strip() for _, text in lines[body:first]):
            yield Section(title, lines[start:first])
            start = first
        body, title = end, following
    yield Section(title, lines[start:])


def _text_sections(suffix: str, data: bytes) -> Iterator[Section]:
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise Unreadable(f"line {line} is not UTF-8; save the file as UTF-8") from None
    lines = re.split(r"\r\n?|\n", text)
    if suffix in _OFTEN_MINIFIED and len(text) > _MINIFIED_LINE * len(lines):
        raise Unwanted("minified")
    headings: list[Heading] = []
    if suffix in _MARKDOWN:
        headings += _markdown_headings("\n".join(lines))
    elif suffix in _UNDERLINED:
        headings += _underlined_headings(lines)
    return _under_headings(list(enumerate(lines, 1)), headings, "")


def _pdf_sections(data: bytes) -> Iterator[Section]:
    """One for each page. Its heading is the last bookmark that leads to it or to an earlier page."""
    pdfium = library("pypdfium2")
    try:
        with _PDFIUM, pdfium.PdfDocument(data) as pdf:
            marks = [(mark.get_dest(), mark.get_title()) for mark in pdf.get_toc()]
            titles = {place.get_index(): title for place, title in marks if place}
            texts = []
            for page in pdf:
                texts.append(page.get_textpage().get_text_bounded())
                page.close()
    except pdfium.PdfiumError as error:
        raise Unreadable(f"unreadable PDF: {error}") from None
    title = ""
    for number, text in enumerate(texts):
        title = titles.get(number, title)
        joined = text.replace("\x02", "")  # PDFium's mark for a hyphen at the end of a line
        yield Section(title, list(enumerate(joined.splitlines(), 1)), number + 1)


def sections(name: str, data: bytes) -> list[Section]:
    """Those that have words. A file of an unknown kind is read as plain text, as source code is."""
    suffix = _suffix(name)
    if suffix == ".pdf":
        found = _pdf_sections(data)
    elif suffix in _HTML:
        found = _under_headings(*web_pages.read(data))
    else:
        found = _text_sections(suffix, data)
    worded = [
        each._replace(heading=each.heading[:_MOST_HEADING_CHARACTERS])
        for each in found
        if any(char.isalnum() for _, text in each.lines for char in text)
    ]
    if not worded:
        raise Unwanted("no text; a scan needs OCR first" if suffix == ".pdf" else "no text")
    return worded
