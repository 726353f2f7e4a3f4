"""What a search found, and how."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pqdb.indexes.text.spans import Wording
from pqdb.rows import packed
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.values.metadata import Id
from pqdb.values.metrics import METRICS

BM25 = "bm25"  # the metric of a keyword search's hits
_UNITS = "rows to choose from", "codes scanned", "vectors measured", "entries in the words' lists"


class Layout(NamedTuple):
    """How to read packed hits."""

    metric: str
    parts: tuple[str, ...] = (DEFAULT_SPACE,)
    fields: frozenset[str] | None = None
    bit_count: int = 0  # of the hashes that were compared
    contexts: dict[Id, str] | None = None  # for `Hit.context`
    wording: Wording | None = None  # if the search has a text

    def reported(self, distances: np.ndarray) -> np.ndarray:
        """As users count them, in a new array."""
        return np.rint(distances * self.bit_count) if self.bit_count else distances.copy()

    @property
    def best_score(self) -> float:
        """Of hits that have one part: the score at distance 0."""
        return 0.0 if self.metric == BM25 else METRICS[self.metric].best_score


# One way in which some queries were answered: its name, the number of queries, and a total for each of
# `_UNITS`. A plain tuple, since every search makes one.
Step = tuple[str, int, int, int, int, int]
Ranking = tuple[bytes, bool, Sequence[Step]]  # one query's packed hits, whether it has more, and the work


class Found(list[bytes]):
    """Packed hits for each query, and in `more` whether it has further rows to find."""

    skipped: Sequence[bytes] = ()  # each query's hits before its offset, which a cursor must list

    def __init__(
        self, hits: Iterable[bytes] = (), more: Iterable[bool] = (), steps: Iterable[Step] = ()
    ) -> None:
        super().__init__(hits)
        self.more, self.steps = list(more), list(steps)

    def add(self, hits: bytes, more: bool, steps: Iterable[Step] = ()) -> None:
        self.append(hits)
        self.more.append(more)
        self.steps += steps

    def put(self, numbers: Sequence[int], found: "Found") -> None:
        """Replace some queries' answers."""
        for number, hits, more in zip(numbers, found, found.more, strict=True):
            self[number], self.more[number] = hits, more
        self.steps += found.steps

    @classmethod
    def merge(cls, parts: Sequence["Found"], k: int) -> "Found":
        """Each query's best k, from collections that share no row."""
        more = list(map(any, zip(*(part.more for part in parts), strict=True)))
        for number in [number for number, has_more in enumerate(more) if not has_more]:
            more[number] = sum(packed.count(part[number]) for part in parts) > k
        return cls(packed.merge_many(parts, k), more, (step for part in parts for step in part.steps))


def described(steps: Iterable[Step]) -> list[str]:
    """A line for each way, with its means over the searches that went that way."""
    ways: dict[str, list[Step]] = {}
    for step in steps:
        ways.setdefault(step[0], []).append(step)
    lines = []
    for way, own in ways.items():
        queries, *totals = map(sum, zip(*(step[1:] for step in own), strict=True))
        times = "" if queries == 1 else f", {queries:,} times, each on average"
        means = zip((round(total / max(queries, 1)) for total in totals), _UNITS, strict=True)
        lines.append(
            f"{way}{times}: " + ", ".join(f"{n:,} {unit}" for n, unit in means if n or unit == _UNITS[0])
        )
    return lines
