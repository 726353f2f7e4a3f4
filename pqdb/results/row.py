"""What `Hit` and `Record` have in common."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Self

from pqdb.results.json_ready import JsonReady


class Row(JsonReady, Sequence[Any]):
    """It unpacks and compares as a named tuple does, and like `sqlite3.Row` it converts with `dict`.

    It is no tuple, since web frameworks write a tuple's items as they are: arrays, infinity and all.
    """

    __slots__ = ()
    _fields: ClassVar[tuple[str, ...]]

    def _values(self) -> tuple[Any, ...]:
        return tuple([getattr(self, name) for name in self._fields])

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self._values(), strict=True))

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**self._asdict() | changes)

    def __len__(self) -> int:
        return len(self._fields)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._values())

    def __getitem__(self, place: int | slice | str) -> Any:
        return self._json_field(place) if isinstance(place, str) else self._values()[place]

    def __eq__(self, other: object) -> bool:
        return self._values() == tuple(other) if isinstance(other, Row | tuple) else NotImplemented

    def __lt__(self, other: "Row") -> bool:
        return self._values() < tuple(other)
