"""A writer's seeded sequence of atomic steps, and what its rows must be after each."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import pqdb

DIM = 24
KINDS = ("insert", "upsert", "delete", "annotate", "transaction")
_ABSENT = -1
_TABLE = np.random.default_rng(0).normal(size=(2, 4099, DIM)).astype(np.float32)


class Disagreement(AssertionError):
    """The database gave a result that the model rules out."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Disagreement(problem)


def vectors_of(rows: np.ndarray, steps: Any) -> np.ndarray:
    """The vectors that rows are given at some steps."""
    return _TABLE[0, rows % 4099] + _TABLE[1, (rows // 7 + 31 * steps) % 4093] / 2


def id_of(row: int) -> int | str:
    return f"row-{row}" if row % 5 == 0 else row


def metadata_of(row: int, written: int, noted: int) -> dict[str, Any]:
    shelf = (row + written) % 7
    words = f"shelf{shelf} step{written} row{row}"
    return {"row": row, "written": written, "noted": noted, "shelf": shelf, "words": words}


class _Undo(Exception):
    pass


class Step(NamedTuple):
    kind: str
    places: np.ndarray  # in the writer's own range of rows


class Script:
    """Step 0 inserts half of the writer's rows. A state holds, for each row, the steps that last wrote its
    vector and its note."""

    def __init__(self, seed: int, writer: int, rows: int) -> None:
        self._seed, self._writer = seed, writer
        self.rows = np.arange(writer * rows, (writer + 1) * rows)
        self.ids = list(map(id_of, self.rows.tolist()))
        self._states = {-1: np.full((2, rows), _ABSENT, np.int32)}

    def step(self, number: int) -> Step:
        size = len(self.rows)
        if number == 0:
            return Step("insert", np.arange(0, size, 2))
        rng = np.random.default_rng([self._seed, self._writer, number])
        kind, is_live = KINDS[rng.integers(len(KINDS))], self.state(number - 1)[0] != _ABSENT
        count = rng.choice([1, 5, 40, max(300, size // 12)], p=[0.4, 0.25, 0.2, 0.15])
        pool = np.flatnonzero({"insert": ~is_live, "upsert": np.ones(size, bool)}.get(kind, is_live))
        if kind == "delete" and 2 * len(pool) < size:
            count = 1  # so that there are always rows to train on
        return Step(kind, rng.choice(pool, min(count, len(pool)), replace=False))

    def state(self, number: int) -> np.ndarray:
        for following in range(next(reversed(self._states)) + 1, number + 1):
            (kind, places), state = self.step(following), self._states[following - 1].copy()
            state[int(kind == "annotate") :, places] = _ABSENT if kind == "delete" else following
            self._states[following] = state
        return self._states[number]

    def forget_before(self, number: int) -> None:
        for following in range(next(reversed(self._states)), number + 1):
            self.state(following)
            self._states.pop(following - 1, None)
        self._states = {step: state for step, state in self._states.items() if step >= number}

    def perform(self, db: pqdb.Database, number: int) -> None:
        (kind, places), rows = self.step(number), db["rows"]
        ids, numbers = [self.ids[place] for place in places], self.rows[places]
        vectors = vectors_of(numbers, number)
        metadata = [metadata_of(row, number, number) for row in numbers.tolist()]
        if kind == "delete":
            require(rows.delete(ids) == len(ids), "delete missed a row")
        elif kind == "annotate":
            rows.update_metadata(ids, {"noted": number})
        elif kind == "transaction":
            with db.transaction():
                rows.delete(ids)
                with contextlib.suppress(_Undo), db.transaction():
                    rows.insert(ids, -vectors)
                    raise _Undo
                rows.insert(ids, vectors, metadata)
                (tally,) = db["tally"].scan()
                db["tally"].upsert(0, tally.vector, {"count": tally.metadata["count"] + 1})
        else:
            getattr(rows, kind)(ids, vectors, metadata)

    def step_of(self, records: Sequence[pqdb.Record | None], first: int, last: int) -> int:
        """The last step in a range that leaves exactly these records."""
        seen = np.full((2, len(self.rows)), _ABSENT)
        present = [place for place, record in enumerate(records) if record is not None]
        found = [record for record in records if record is not None]
        for place, record in zip(present, found, strict=True):
            seen[:, place] = steps = record.metadata["written"], record.metadata["noted"]
            is_right = record.metadata == metadata_of(self.rows[place], *steps)
            require(is_right and record.id == self.ids[place], f"{record.id!r} has another's id or metadata")
        vectors = np.array([record.vector for record in found]).reshape(-1, DIM)
        require((vectors == vectors_of(self.rows[present], seen[0, present])).all(), "a vector is wrong")
        for number in range(last, first - 1, -1):
            if (self.state(number) == seen).all():
                return number
        raise Disagreement(f"writer {self._writer}'s rows are those of no step from {first} to {last}")

    def live_rows(self, number: int) -> Iterator[np.ndarray]:
        """The live rows after a step, and the steps that wrote their vectors."""
        written = self.state(number)[0]
        return iter((self.rows[written != _ABSENT], written[written != _ABSENT]))


def set_up(db: pqdb.Database, scripts: Sequence[Script]) -> None:
    db.create_collection("tally", 1, metric="l2").insert(0, [0], {"count": 0})
    db.create_collection("rows", DIM, metric="l2", text="words")
    for script in scripts:
        script.perform(db, 0)
    db["rows"].train()


def check_searches(
    db: pqdb.Database, scripts: Sequence[Script], steps: Sequence[int], rng: np.random.Generator
) -> None:
    """Counts and searches must be those of the rows after the given steps."""
    parts = [script.live_rows(step) for script, step in zip(scripts, steps, strict=True)]
    rows, written = map(np.concatenate, zip(*parts, strict=True))
    collection, vectors, shelf = db["rows"], vectors_of(rows, written), int(rng.integers(7))
    on_shelf = (rows + written) % 7 == shelf
    require(len(collection) == len(rows), "the count is wrong")
    require(collection.count({"shelf": shelf}) == on_shelf.sum(), "a filter's count is wrong")
    require(collection.count({"words": {"$match": f"shelf{shelf}"}}) == on_shelf.sum(), "$match is wrong")
    having = written == (step := rng.choice(written))
    hits = collection.search(text=f"step{step}", k=len(rows))
    require(set(hits.ids) == set(map(id_of, rows[having].tolist())), "a keyword's hits are wrong")
    rarity = np.log((len(rows) + 1) / (having.sum() + 0.5))  # all of BM25, as the rows are equally long
    require(np.allclose(hits.scores, rarity), "a keyword's score is wrong")
    query = vectors[rng.integers(len(rows))]
    distances = np.linalg.norm(vectors.astype(np.float64) - query, axis=1)
    everywhere = {
        "nprobe": 1 << 20,
        "candidates": 200,
    }  # through the index, which must find the query's own row
    for options in ({"exact": True}, {"exact": True, "where": {"shelf": shelf}}, everywhere, {}):
        hits, allowed = collection.search(query, 10, **options), on_shelf | ("where" not in options)
        places = rows.searchsorted([hit.metadata["row"] for hit in hits]) % len(rows)
        require(hits.ids == list(map(id_of, rows[places].tolist())), "a hit is not a live row")
        require(len(set(hits.ids)) == min(10, allowed.sum()) and allowed[places].all(), "hits are missing")
        require(np.allclose(hits.distances, distances[places], 1e-5, 1e-5), "a hit's distance is wrong")
        best = np.sort(distances[allowed])[: 10 if "exact" in options else len(options) // 2]
        require(np.allclose(hits.distances[: len(best)], best, 1e-5, 1e-5), "a nearer row was missed")
