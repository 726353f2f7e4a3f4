"""One row that a search found, with its score, matched words and snippets."""

from typing import Any

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.indexes.text.spans import Wording, spans
from pqdb.results import display, snippets
from pqdb.results.json_ready import finite_or_none
from pqdb.results.row import Row
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.arrays import whole_number
from pqdb.values.metadata import Id, unpack_metadata
from pqdb.values.paths import items_of, value_at

Words = tuple[str, Wording, bytes]  # a search's text, how it is read, and all the metadata of a hit


class Hit(Row):
    """One row that a search found.

    It unpacks like a named tuple. `dict(hit)` gives it with only the types of JSON.

    Attributes:
        id: The row's id.
        distance: From the query, in its first space. Smaller is nearer.
        score: What the hits are ranked by. Larger is better.
        metadata: The row's fields, or those that `fields` named.
        context: If the search had `context`, the row's text between that of its neighbours. Otherwise None.

    Example:
        >>> hit = items.search([1, 0])[0]
        >>> hit.id, hit.distance, hit.score, hit.metadata["brand"]
        ('boot', 0.0, 1.0, 'Alta')
    """

    __slots__ = ("_parts", "_words", "context", "distance", "id", "metadata", "score")
    __match_args__ = _fields = ("id", "distance", "score", "metadata")

    def __init__(
        self,
        id: Id,
        distance: float,
        score: float,
        metadata: dict[str, Any],
        parts: dict[str, float] | None = None,
        words: Words | None = None,
    ) -> None:
        self.id = id
        self.distance = distance
        self.score = score
        self.metadata = metadata
        self._parts, self._words = parts, words
        self.context: str | None = None

    @property
    def parts(self) -> dict[str, float]:
        """The shares of the score, by name: one for each space, for the text and for each boost."""
        return self._parts or {DEFAULT_SPACE: self.score}

    def spans(self, field: str) -> list[tuple[int, int]]:
        """Find the words that the search's text matched, prefixes and typos included.

        Args:
            field: A field that holds a str. It need not be among the search's `fields`.

        Returns:
            The start and end of each word in the stored str, in order. Empty if the row lacks the field.

        Raises:
            InvalidInput: The field holds a list, which has no one str to count in.

        Example:
            >>> items.search(text="walk")[0].spans("title")
            [(0, 7)]
        """
        value = self._value(field)
        if isinstance(value, list):
            raise InvalidInput(
                f"{field!r} holds a list, and spans count in one str", advice="snippet() takes both"
            )
        return self._spans_in(value) if type(value) is str else []

    def snippet(self, field: str, width: int = 160) -> str:
        """Give the passage of a field that best matches the search's text, ready to put in a web page.

        Args:
            field: A field that holds a str, or a list of them. It need not be among the search's `fields`.
            width: The most characters of the field to show. An ellipsis marks each end where it goes on.

        Returns:
            Escaped HTML, with `<mark>` around each matched word. If none matched, it shows the field's start.

        Example:
            >>> items.search(text="wal", prefix=True)[0].snippet("title", width=8)
            '<mark>Walking</mark>…'
        """
        text = ", ".join(each for each in items_of(self._value(field)) if type(each) is str)
        return snippets.snippet(text, self._spans_in(text), whole_number(width, "width"))

    def _value(self, field: str) -> Any:
        metadata = self.metadata if self._words is None else unpack_metadata(self._words[2])
        return value_at(metadata, inputs.field_name(field, "field"))

    def _spans_in(self, text: str) -> list[tuple[int, int]]:
        return [] if self._words is None else spans(text, *self._words[:2])

    def keys(self) -> tuple[str, ...]:
        return *self._fields, "parts", *([] if self.context is None else ["context"])

    def __repr__(self) -> str:
        shown = self._asdict() | ({"parts": self.parts} if len(self.parts) > 1 else {})
        return f"Hit({', '.join(f'{name}={display.brief(value)}' for name, value in shown.items())})"

    def _as_dict(self) -> dict[str, Any]:
        context = {} if self.context is None else {"context": self.context}
        return self._asdict() | {"distance": finite_or_none(self.distance), "parts": self.parts} | context

    def _as_row(self) -> dict[str, Any]:
        """Flat. A field that is named like another column goes under `metadata.`."""
        row = {"id": self.id, "score": self.score, "distance": self.distance}
        row |= {f"parts.{name}": share for name, share in self.parts.items() if len(self.parts) > 1}
        for name, value in self.metadata.items():
            column = name
            while column in row or column == "query" or (column != name and column in self.metadata):
                column = f"metadata.{column}"
            row[column] = value
        return row

    def _repr_html_(self) -> str:
        return display.table([self._as_row()], "")
