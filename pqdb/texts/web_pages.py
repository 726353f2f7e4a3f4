"""The text that a reader of an HTML page sees, with the lines of the file on which it stands."""

import io
import re
from typing import Any

from pqdb.texts.extras import library

_UNSEEN = {"title", "script", "style", "template", "noscript", "svg", "nav", "select"}
_HEADINGS = {"h1", "h2", "h3", "h4", "h5", "h6"}
_LINES = {"br", "li", "tr", "dt", "dd"}
_PARAGRAPHS = _HEADINGS | {"p", "div", "pre", "blockquote", "ul", "ol", "dl", "table", "caption", "hr"}
_PARAGRAPHS |= {"section", "article", "header", "footer", "aside", "figure", "figcaption", "summary"}
_CELLS = {"td", "th"}
_SPACES = re.compile(r"\s+")


def _is_unseen(tag: Any) -> bool:
    is_permalink = "headerlink" in tag.get("class", ())  # the pilcrow of Sphinx and MkDocs
    return tag.name in _UNSEEN or tag.has_attr("hidden") or tag.get("role") == "navigation" or is_permalink


class _Writer:
    def __init__(self) -> None:
        self.lines: list[tuple[int, str]] = []
        self.headings: list[tuple[int, int, str]] = []
        self.number = 1  # of the file's line that is being read
        self._parts: list[str] = []  # of the unfinished line
        self._start = 0  # its number, once it has more than white space
        self._heading_start = self._open_pres = 0

    def end_line(self) -> None:
        text = "".join(self._parts)
        if self._start:
            self.lines.append(
                (self._start, text.rstrip() if self._open_pres else _SPACES.sub(" ", text).strip())
            )
        elif self._open_pres:
            self.lines.append((self.number, ""))
        self._parts, self._start = [], 0

    def write(self, text: str) -> None:
        for place, part in enumerate(text.split("\n")):
            if place and self._open_pres:
                self.end_line()
            elif place:
                self._parts.append(" ")
            self.number += 1 if place else 0
            self._parts.append(part)
            if part.strip() and not self._start:
                self._start = self.number

    def _edge(self, name: str) -> None:
        if name in _LINES or name in _PARAGRAPHS:
            self.end_line()
        if name in _PARAGRAPHS and self.lines and self.lines[-1][1]:
            self.lines.append((self.number, ""))
        if name in _CELLS:
            self._parts.append(" ")

    def open(self, name: str) -> None:
        self._edge(name)
        self._open_pres += 1 if name == "pre" else 0
        if name in _HEADINGS:
            self._heading_start = len(self.lines)

    def close(self, name: str) -> None:
        self._edge(name)
        self._open_pres -= 1 if name == "pre" else 0
        if name in _HEADINGS and len(self.lines) > self._heading_start:
            title = " ".join(text for _, text in self.lines[self._heading_start :] if text)
            self.headings.append((self._heading_start, len(self.lines), title))


def read(data: bytes) -> tuple[list[tuple[int, str]], list[tuple[int, int, str]], str]:
    """The numbered lines, the headings among them, and the title. Of a page with a main part, only that."""
    bs4 = library("bs4")
    markup = io.StringIO(bs4.UnicodeDammit(data, is_html=True).unicode_markup, newline=None)
    page, writer = bs4.BeautifulSoup(markup, "html.parser"), _Writer()
    waiting = [(page.find("main") or page.find(role="main") or page, False)]
    while waiting:  # without recursion, since tags that are never closed nest deeply
        node, is_end = waiting.pop()
        if is_end:
            writer.close(node.name)
        elif isinstance(node, bs4.Tag):
            writer.number = node.sourceline or writer.number
            if _is_unseen(node):
                writer.number += sum(each.count("\n") for each in node.descendants if isinstance(each, str))
                continue
            writer.open(node.name)
            waiting += [(node, True), *((child, False) for child in reversed(node.contents))]
        elif isinstance(node, bs4.element.PreformattedString):  # a comment, or the doctype
            writer.number += node.count("\n")
        else:
            writer.write(node)
    writer.end_line()
    return (
        writer.lines,
        writer.headings,
        _SPACES.sub(" ", page.title.get_text()).strip() if page.title else "",
    )
