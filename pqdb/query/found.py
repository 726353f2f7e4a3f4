"""What a search found, and how."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pqdb.rows import packed

_UNITS = "rows to choose from", "codes scanned", "vectors measured", "entries in the words' lists"


class Step(NamedTuple):
    """One way in which some queries were answered, with totals over them."""

    way: str
    queries: int
    rows: int  # that they could have found
    scanned: int = 0  # codes
    measured: int = 0  # vectors
    entries: int = 0  # in the lists of their words


class Found(list[bytes]):
    """Packed hits for each query, and in `more` whether it has further rows to find."""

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

    def cut(self, k: int) -> "Found":
        """The first k of hits that were asked for with one to spare."""
        return Found(
            (packed.first(hits, k) for hits in self), (packed.count(hits) > k for hits in self), self.steps
        )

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
        ways.setdefault(step.way, []).append(step)
    lines = []
    for way, own in ways.items():
        queries, *totals = map(sum, zip(*(step[1:] for step in own), strict=True))
        times = "" if queries == 1 else f", {queries:,} times, each on average"
        means = zip((round(total / max(queries, 1)) for total in totals), _UNITS, strict=True)
        lines.append(
            f"{way}{times}: " + ", ".join(f"{n:,} {unit}" for n, unit in means if n or unit == _UNITS[0])
        )
    return lines
