"""Which of a table's columns hold the id, the vector and the metadata."""

import fnmatch
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from pqdb.formats.batches import Layout
from pqdb.formats.streams import Source
from pqdb.formats.vectors import is_embedding, is_vector

Kind = Literal["list", "number", "other"]
ID_NAMES = ("id", "_id", "ids")
VECTOR_NAMES = ("vector", "embedding", "vectors", "embeddings", "emb", "vec")
PANDAS_INDEX = "__index_level_0__"
_INDEX_NAMES = ("", "unnamed: 0", PANDAS_INDEX)  # as pandas saves an index
_ENDS_IN_ID = re.compile(r".*([_ -][iI][dD]|[a-z]I[dD])")
_NUMBERED = re.compile(r"(.*?)([0-9]{1,6})")
_FIRST_DIMENSION = re.compile(r"([a-z]|dim)?_?0+")  # as programs number a vector's columns: e0, e1, ...
_MAX_LISTED_NAMES, _MAX_LISTED_CHOICES, _MAX_EXAMPLE_COLUMNS = 12, 6, 8  # in messages


class Roles(NamedTuple):
    """Places in the list of column names."""

    id: int | None
    vector: list[int]
    is_list: bool  # one column holds the whole vector
    fields: list[int]
    spaces: dict[str, int]  # in place of `vector`


def normalized(name: str) -> str:
    """A name without regard to case, spacing and how its accents are encoded."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    if len(names) > _MAX_LISTED_NAMES:
        return f"{shown} and {len(names) - _MAX_LISTED_NAMES} more"
    return shown


def spelling_among(names: Iterable[str], name: str) -> str | None:
    """The name itself if it is one of `names`, or else the first that differs only in case and spacing."""
    alike = [each for each in names if normalized(each) == normalized(name)]
    return name if name in alike else next(iter(alike), None)


def refuse_repeats(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"two columns are called {repeated[0]!r}")


def _first_places(names: Sequence[str]) -> dict[str, int]:
    places: dict[str, int] = {}
    for place, name in enumerate(names):
        places.setdefault(name, place)
    return places


class Columns:
    """A table's names, and what kind of value is under each. Errors are ValueErrors.

    `first_row` has a value for each column. `index` names the column that holds a pandas index.
    """

    def __init__(
        self,
        names: Sequence[str],
        kinds: Sequence[Kind],
        first_row: Sequence[Any] = (),
        index: str = PANDAS_INDEX,
    ) -> None:
        self.names, self.kinds = list(names), kinds
        self._first_row, self._index = dict(enumerate(first_row)), index
        self._normalized = list(map(normalized, names))
        self._by_name = _first_places(names)
        self._by_normalized_name = _first_places(self._normalized)

    @classmethod
    def of_row(cls, row: Mapping[str, Any]) -> Self:
        def kind(value: Any) -> Kind:
            if is_vector(value):
                return "list"
            return "number" if type(value) in (int, float) else "other"

        return cls(list(row), list(map(kind, row.values())), list(row.values()))

    def find(self, name: str) -> int | None:
        return self._by_name.get(name, self._by_normalized_name.get(normalized(name)))

    def require(self, name: str) -> int:
        place = self.find(name)
        if place is None:
            raise ValueError(f"there is no column {name!r}; the columns are {listing(self.names)}")
        return place

    def first_of(self, names: Iterable[str]) -> int | None:
        return next((place for place in map(self.find, names) if place is not None), None)

    def roles(self, source: Source, layout: Layout, own_spaces: Mapping[str, str] | None = None) -> Roles:
        """`own_spaces` has the column of each space, if the file itself says that its vectors are named."""
        ignored = {place for pattern in layout.ignored for place in self._matching(pattern)}
        id = self._id(source, layout, ignored)
        free = [place for place in range(len(self.names)) if place != id and place not in ignored]
        columns = {**(own_spaces or {}), **layout.spaces}
        spaces = {name: self.require(column) for name, column in columns.items()}
        spaces = {name: place for name, place in spaces.items() if place not in ignored}
        vector: list[int] = []
        if layout.spaces or own_spaces is not None:
            if not layout.wants_metadata:
                raise ValueError("its vectors are named spaces; export one of them with --space")
        elif layout.wants != "labels":
            vector = self.vector(layout, free)
            if id in vector and layout.id_column is not None:
                raise ValueError(f"column {layout.id_column!r} cannot be both the id and part of the vector")
            if not vector:
                self._note_possible_vector(source, free)
        elif (own := self.first_of(VECTOR_NAMES)) is not None and self.kinds[own] == "list":
            ignored.add(own)  # the second file takes its place
        taken = {*vector, *spaces.values(), *ignored}
        if id is not None and id not in map(self.find, layout.text_fields):  # only a field can be searched
            taken.add(id)
        fields = [place for place in range(len(self.names)) if place not in taken]
        return Roles(
            id=None if id in vector else id,
            vector=vector,
            is_list=len(vector) == 1 and self.kinds[vector[0]] != "number",
            fields=fields if layout.wants_metadata else [],
            spaces=spaces if layout.wants == "rows" else {},
        )

    def _id(self, source: Source, layout: Layout, ignored: set[int]) -> int | None:
        if layout.id_column is not None:
            return self.require(layout.id_column)
        if layout.first_id is not None:
            return None
        place = self.first_of(ID_NAMES)
        if place is None and layout.wants_metadata:
            place = self._likely_id()
            if place is not None and place not in ignored:
                name = self.names[place] or place + 1
                source.note(f"the ids are column {name!r}; --id-column names another")
        return None if place in ignored else place

    def _likely_id(self) -> int | None:
        """A first column such as movieId, or else a pandas index."""
        index = self.first_of((self._index, *_INDEX_NAMES))
        first = 1 if index == 0 and len(self.names) > 1 else 0
        if _ENDS_IN_ID.fullmatch(self.names[first]):
            return first
        if index is not None and (index == 0 or self.names[index]):
            return index
        return None

    def _matching(self, pattern: str) -> list[int]:
        """The columns that `a`, `a,b`, `a:c` or `a*` stands for."""
        if (place := self.find(pattern)) is not None:
            return [place]
        if "," in pattern:
            return [place for part in pattern.split(",") for place in self._matching(part)]
        if ":" in pattern:
            first, last = map(self.require, pattern.split(":", 1))
            if first > last:
                raise ValueError(f"column {self.names[first]!r} comes after {self.names[last]!r}")
            return list(range(first, last + 1))
        wanted = normalized(pattern)
        matches = [place for place, name in enumerate(self._normalized) if fnmatch.fnmatchcase(name, wanted)]
        series = self._numbered_series(matches)
        if len(series) == 1 and len(series[0]) == len(matches):
            return series[0]
        return matches or [self.require(pattern)]

    def _number(self, place: int) -> int:
        match = _NUMBERED.fullmatch(self._normalized[place])
        assert match is not None
        return int(match[2])

    def _numbered_series(self, places: Sequence[int]) -> list[list[int]]:
        """The groups of columns whose names differ only in a final number, each in the numbers' order."""
        by_prefix = defaultdict(list)
        for place in places:
            if match := _NUMBERED.fullmatch(self._normalized[place]):
                by_prefix[match[1]].append(place)
        return [sorted(series, key=self._number) for series in by_prefix.values() if len(series) > 1]

    def _possible_vectors(self, free: Sequence[int]) -> list[list[int]]:
        """The columns of each."""
        lists = [place for place in free if self.kinds[place] == "list"]
        named = [place for place in free if self._normalized[place] in VECTOR_NAMES]
        if named:
            return [[place] for place in [each for each in named if each in lists] or named]
        series = self._numbered_series(free)
        numeric = [each for each in series if any(self.kinds[place] == "number" for place in each)]
        return [[place] for place in lists] + numeric

    def _is_plainly_a_vector(self, places: list[int]) -> bool:
        """Its name or its length tells it from a catalogue's lists of sizes and columns of prices."""
        name = self._normalized[places[0]]
        if name == "values" or any(word in VECTOR_NAMES for word in re.split("[^a-z]+", name)):
            return True  # "values" is Pinecone's name for it
        if len(places) > 1:
            return bool(_FIRST_DIMENSION.fullmatch(name))
        return is_embedding(self._first_row.get(places[0]))

    def _note_possible_vector(self, source: Source, free: Sequence[int]) -> None:
        for places in self._possible_vectors(free):
            if all(self.kinds[place] != "other" for place in places):
                span = self._span(places)
                source.note(f"{span} is kept as metadata; if it is the vector, pass --vector-column {span}")
                return

    def vector(self, layout: Layout, free: Sequence[int]) -> list[int]:
        """The vector's columns, among those that are `free`. None, if the layout allows that."""
        if layout.vector_columns:
            return [place for pattern in layout.vector_columns for place in self._matching(pattern)]
        choices = self._possible_vectors(free)
        if layout.may_lack_vectors:
            choices = list(filter(self._is_plainly_a_vector, choices))
        if len(choices) == 1:
            self._check_numbering(choices[0])
            return choices[0]
        if choices:
            options = " or ".join(map(self._span, choices[:_MAX_LISTED_CHOICES]))
            raise ValueError(f"the vector could be {options}; choose with --vector-column")
        if layout.may_lack_vectors:
            return []
        numeric = [self.names[place] for place in free if self.kinds[place] == "number"]
        example = f" (such as {','.join(numeric)!r})" if 1 < len(numeric) <= _MAX_EXAMPLE_COLUMNS else ""
        raise ValueError(
            f"found no vector among the columns {listing(self.names)}; name its columns with "
            f"--vector-column{example}, a second file with --vectors, or text to search with --text-field"
        )

    def _check_numbering(self, places: list[int]) -> None:
        if len(places) > 1:
            numbers = list(map(self._number, places))
            if numbers != list(range(min(numbers[0], 1), numbers[-1] + 1)):
                raise ValueError(
                    f"the columns {self._span(places)} are not numbered 0, 1, 2... or 1, 2, 3...; "
                    "if none is missing, name them with --vector-column"
                )

    def _span(self, places: list[int]) -> str:
        first, last = self.names[places[0]], self.names[places[-1]]
        return repr(first if len(places) == 1 else f"{first}:{last}")
