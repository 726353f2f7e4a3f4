"""Which of a table's columns hold the id, the vector and the metadata."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from pqdb.formats.batches import Layout
from pqdb.formats.streams import Source
from pqdb.formats.vectors import is_vector

Kind = Literal["list", "number", "other"]
ID_NAMES = ("id", "_id", "ids")
VECTOR_NAMES = ("vector", "embedding", "vectors", "embeddings", "emb", "vec")
INDEX = "__index_level_0__"
_INDEX_NAMES = ("", "unnamed: 0", INDEX)  # as pandas saves an index
_ENDS_IN_ID = re.compile(r".*([_ -][iI][dD]|[a-z]I[dD])")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,6})")


class Roles(NamedTuple):
    """Places in the list of column names."""

    id: int | None
    vector: list[int]
    is_list: bool  # one column holds the whole vector
    fields: list[int]
    spaces: dict[str, int]  # in place of `vector`


def folded(name: str) -> str:
    """A name without regard to case and spacing."""
    return "_".join(name.casefold().split())


def listing(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:12])) + (f" and {len(names) - 12} more" if len(names) > 12 else "")


class Columns:
    """A table's names, and what its first row holds under each. Errors are ValueErrors."""

    def __init__(self, names: Sequence[str], kinds: Sequence[Kind], index: str = INDEX) -> None:
        self.names, self.kinds, self._index = list(names), kinds, index
        self._folded = list(map(folded, names))
        self._exactly, self._loosely = (
            {name: place for place, name in reversed(list(enumerate(each)))} for each in (names, self._folded)
        )

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> Self:
        def kind(value: Any) -> Kind:
            return "list" if is_vector(value) else "number" if type(value) in (int, float) else "other"

        return cls(list(row), list(map(kind, row.values())))

    def find(self, name: str) -> int | None:
        return self._exactly.get(name, self._loosely.get(folded(name)))

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            raise ValueError(f"there is no column {name!r}; the columns are {listing(self.names)}")
        return place

    def first_of(self, names: Iterable[str]) -> int | None:
        return next((place for place in map(self.find, names) if place is not None), None)

    def roles(self, source: Source, layout: Layout, named: Mapping[str, str] | None = None) -> Roles:
        """`named` has the column of each space, if the file itself says that its vectors are named."""
        ignored = {place for pattern in layout.ignored for place in self._chosen(pattern)}
        id = self._id(source, layout, ignored)
        vector: list[int] = []
        spaces = {name: self.require(own) for name, own in {**(named or {}), **layout.spaces}.items()}
        spaces = {name: place for name, place in spaces.items() if place not in ignored}
        if layout.spaces or named is not None:
            if layout.wants not in ("rows", "labels"):
                raise ValueError("its vectors are named spaces; export one of them with --space")
        elif layout.wants != "labels":
            vector = self.vector(layout, [p for p in range(len(self.names)) if p != id and p not in ignored])
            if id in vector and layout.id_column is not None:
                raise ValueError(f"column {layout.id_column!r} cannot be both the id and part of the vector")
        elif (own := self.first_of(VECTOR_NAMES)) is not None and self.kinds[own] == "list":
            ignored.add(own)  # the second file takes its place
        taken = {id, *vector, *spaces.values(), *ignored}
        fields = [place for place in range(len(self.names)) if place not in taken]
        return Roles(
            None if id in vector else id,
            vector,
            len(vector) == 1 and self.kinds[vector[0]] != "number",
            fields if layout.wants in ("rows", "labels") else [],
            spaces if layout.wants == "rows" else {},
        )

    def _id(self, source: Source, layout: Layout, ignored: set[int]) -> int | None:
        if layout.id_column is not None:
            return self.require(layout.id_column)
        if layout.first_id is not None:
            return None
        place = self.first_of(ID_NAMES)
        if place is None and layout.wants in ("rows", "labels"):
            index = self.first_of((self._index, *_INDEX_NAMES))
            first = 1 if index == 0 and len(self.names) > 1 else 0
            if _ENDS_IN_ID.fullmatch(self.names[first]):
                place = first
            elif index is not None and (index == 0 or self.names[index]):
                place = index
            if place is not None and place not in ignored:
                source.note(
                    f"the ids are column {self.names[place] or place + 1!r}; --id-column names another"
                )
        return None if place in ignored else place

    def _chosen(self, pattern: str) -> list[int]:
        """The columns that `a`, `a,b`, `a:c` or `a*` stands for."""
        if (place := self.find(pattern)) is not None:
            return [place]
        if "," in pattern:
            return [place for part in pattern.split(",") for place in self._chosen(part)]
        if ":" in pattern:
            first, last = map(self.require, pattern.split(":", 1))
            if first > last:
                raise ValueError(f"column {self.names[first]!r} comes after {self.names[last]!r}")
            return list(range(first, last + 1))
        matches = [p for p, name in enumerate(self._folded) if fnmatch.fnmatchcase(name, folded(pattern))]
        if len(families := self._families(matches)) == 1 and len(families[0]) == len(matches):
            return [place for _, place in families[0]]
        return matches or [self.require(pattern)]

    def _families(self, places: Sequence[int]) -> list[list[tuple[int, int]]]:
        """Columns that differ only in a final number, as (number, place) in the numbers' order."""
        families = defaultdict(list)
        for place in places:
            if match := _NUMBERED.fullmatch(self._folded[place]):
                families[match[1]].append((int(match[2]), place))
        return [sorted(family) for family in families.values() if len(family) > 1]

    def vector(self, layout: Layout, free: Sequence[int]) -> list[int]:
        if layout.vector_columns:
            return [place for pattern in layout.vector_columns for place in self._chosen(pattern)]
        named = [place for place in free if self._folded[place] in VECTOR_NAMES]
        lists = [place for place in free if self.kinds[place] == "list"]
        if single := [place for place in named if place in lists] or named:
            choices = [[place] for place in single]
        else:
            families = [f for f in self._families(free) if any(self.kinds[p] == "number" for _, p in f)]
            choices = [[place] for place in lists] + [[place for _, place in family] for family in families]
            if len(choices) == 1 and families:
                numbers = [number for number, _ in families[0]]
                if numbers != list(range(min(numbers[0], 1), numbers[-1] + 1)):
                    raise ValueError(
                        f"the columns {self._span(choices[0])} are not numbered 0, 1, 2... or 1, 2, 3...; "
                        "if none is missing, name them with --vector-column"
                    )
        if len(choices) == 1:
            return choices[0]
        if choices:
            options = " or ".join(map(self._span, choices[:6]))
            raise ValueError(f"the vector could be {options}; choose with --vector-column")
        if layout.may_lack_vectors:
            return []
        numeric = [self.names[place] for place in free if self.kinds[place] == "number"]
        example = f" (such as {','.join(numeric)!r})" if 1 < len(numeric) <= 8 else ""
        raise ValueError(
            f"found no vector among the columns {listing(self.names)}; name its columns with "
            f"--vector-column{example}, or a second file with --vectors"
        )

    def _span(self, places: list[int]) -> str:
        return repr(":".join(dict.fromkeys([self.names[places[0]], self.names[places[-1]]])))
