"""Recall and cost of scores of several parts, against NumPy over all rows: python -m bench.ranking [SET...]

The vectors are real, and the fields are made: Zipf's law for sales, three years of dates, shops around 200
towns, and 20 categories that follow the vectors. `independent` is a second space with the same vectors in
another order, and `related` one with half of each row's own dimensions. A boost's strength is its weight
over the usual gap in score between the 1st and the 1,000th row. Cost is a ratio to a plain search, one query
a call. Exits with 1 if a recall is under 0.94, or a cost over its limit.
"""

import argparse
import contextlib
import datetime as dt
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pqdb
from bench.datasets import Dataset
from bench.ours import scratch
from bench.report import hardware, table
from bench.timing import each, rates, ready

K, LEAST_RECALL, STRENGTHS = 10, 0.94, (0.3, 1, 4)
FACTORS = 0.2, 1  # the weights of boosts that multiply
NOW, MONTH = dt.datetime(2026, 1, 1, tzinfo=dt.UTC), dt.timedelta(days=30)


class Case(NamedTuple):
    name: str
    search: Callable[[int], pqdb.Hits]  # for a query's number
    scores: Callable[[int], np.ndarray]  # of every row
    most_cost: float | None = None
    queries: int | None = None


def scores_of(rows: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    """(queries, rows), summed in float64."""
    found, queries = np.empty((len(queries), len(rows)), np.float32), queries.astype(np.float64)
    for start in range(0, len(rows), 8192):
        some = rows[start : start + 8192].astype(np.float64)
        dots, own, other = queries @ some.T, (queries**2).sum(axis=1)[:, None], (some**2).sum(axis=1)
        if metric == "l2":
            dots = -np.sqrt(np.maximum(own + other - 2 * dots, 0))
        found[:, start : start + 8192] = dots / np.sqrt(own * other) if metric == "cosine" else dots
    return found


class Shop:
    def __init__(self, db: pqdb.Database, data: Dataset, queries: int, has_spaces: bool) -> None:
        rng, count = np.random.default_rng(0), data.count
        self.data, self.queries = data, data.test[:queries]
        self.sold, self.days = np.minimum(rng.zipf(1.7, count), 10**6) - 1, rng.uniform(0, 1095, count)
        self.towns = np.column_stack([rng.uniform(36, 60, 200), rng.uniform(-10, 30, 200)])
        self.shops = self.towns[np.minimum(rng.exponential(40, count), 199).astype(int)] + rng.normal(
            0, 0.2, (count, 2)
        )
        self.category = scores_of(data.train, data.train[rng.choice(count, 20)], "l2").argmax(axis=0)
        self.promoted, order = rng.random(count) < 0.05, rng.permutation(count)
        self.spaces = {"default": (data.train, self.queries)}
        if has_spaces:
            self.spaces["independent"] = data.train[order], self.queries[::-1].copy()
            self.spaces["related"] = data.train[:, ::2].copy(), self.queries[:, ::2].copy()
        if data.name not in db:
            self.load(
                db.create_collection(
                    "draft", spaces={s: v.shape[1] for s, (v, _) in self.spaces.items()}, metric=data.metric
                )
            )
            db.rename_collection("draft", data.name)
        self.rows = db[data.name]
        self.scores = {name: scores_of(*both, data.metric) for name, both in self.spaces.items()}

    def load(self, rows: pqdb.Collection) -> None:
        columns = (each.tolist() for each in (self.sold, self.days, self.shops, self.category, self.promoted))
        metadata = [
            {
                "sold": sold,
                "added": NOW - dt.timedelta(days),
                "shop": {"lat": lat, "lon": lon},
                "category": category,
                "promoted": promoted,
            }
            for sold, days, (lat, lon), category, promoted in zip(*columns, strict=True)
        ]
        rows.insert(
            range(len(metadata)), {name: vectors for name, (vectors, _) in self.spaces.items()}, metadata
        )
        rows.wait()

    def near(self, number: int) -> tuple[dict, Callable[[], np.ndarray]]:
        def values() -> np.ndarray:
            (lats, lons), (lat, lon) = np.radians(self.shops.T), np.radians(town)
            square = (
                np.sin((lats - lat) / 2) ** 2 + np.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
            )
            return 0.5 ** (2 * 6_371_008.8 * np.arcsin(np.sqrt(square)) / 50_000)

        town = self.towns[number % 100].tolist()
        return {"field": "shop", "near": {"lat": town[0], "lon": town[1]}, "half": 50_000}, values

    def boosted(
        self, name: str, terms: list[Callable], weight: float, most_cost: float | None, **options
    ) -> Case:
        """A term is a function from a query's number to its dict, and to a function for every row's value."""
        own = [[term(number) for term in terms] for number in range(len(self.queries))]
        boosts = [[given | {"weight": weight * given.get("weight", 1)} for given, _ in each] for each in own]
        left_out = np.where(self.days < 365, 0, np.inf) if options else 0
        return Case(
            name,
            lambda n: self.rows.search(self.queries[n], K, boost=boosts[n], **options),
            lambda n: self.scores["default"][n] + weight * sum(values() for _, values in own[n]) - left_out,
            most_cost,
        )

    def multiplied(self, name: str, terms: list[Callable], weight: float) -> Case:
        own = [[term(number) for term in terms] for number in range(len(self.queries))]
        boosts = [
            [given | {"weight": weight * given.get("weight", 1), "times": True} for given, _ in each]
            for each in own
        ]

        def scores(number: int) -> np.ndarray:
            factors = math.prod(1 + weight * values() for _, values in own[number])
            plain = self.scores["default"][number]
            return plain / factors if self.data.metric == "l2" else plain * factors

        return Case(
            name,
            lambda n: self.rows.search(self.queries[n], K, boost=boosts[n]),
            scores,
            5 if len(terms) == 1 else None,
        )

    def boosts(self) -> Iterator[Case]:
        best = -np.partition(-self.scores["default"], [0, 999], axis=1)[:, [0, 999]]
        gap = float(np.ptp(best, axis=1).mean())
        popularity, recency = 0.2 * np.log1p(self.sold), 0.5 ** (self.days / 30)
        terms = {
            "popularity": lambda n: ({"field": "sold", "log": True, "weight": 0.2}, lambda: popularity),
            "recency": lambda n: ({"field": "added", "near": NOW, "half": MONTH}, lambda: recency),
            "place": self.near,
            "filter, 5% at random": lambda n: ({"where": {"promoted": True}}, lambda: self.promoted),
            "filter, one category": lambda n: (
                {"where": {"category": n % 20}},
                lambda: self.category == n % 20,
            ),
        }
        for name, term in terms.items():
            for strength in STRENGTHS:
                yield self.boosted(f"{name} x {strength}", [term], strength * gap, 5)
        yield self.boosted("three terms x 1", list(terms.values())[:3], gap, None)
        for (name, term), weight in itertools.product(terms.items(), FACTORS):
            yield self.multiplied(f"times (1 + {weight} x {name})", [term], weight)
        yield self.multiplied("times three terms", list(terms.values())[:3], FACTORS[0])
        recent = {"added": {"$gt": NOW - dt.timedelta(365)}}
        yield self.boosted("popularity x 1, where a third", [terms["popularity"]], gap, None, where=recent)

    def two_spaces(self, other: str, weight: float) -> Case:
        queries = [
            {name: self.spaces[name][1][n] for name in ("default", other)} for n in range(len(self.queries))
        ]
        return Case(
            f"two spaces, {other}, 1 : {weight}",
            lambda n: self.rows.search(queries[n], K, weights={other: weight}),
            lambda n: self.scores["default"][n] + weight * self.scores[other][n].astype(np.float64),
            10,
        )

    def best_of_examples(self, unliked: int) -> Case:
        examples = np.random.default_rng(1).choice(self.data.count, (20, 50 + unliked), replace=False)
        scores = scores_of(self.data.train, self.data.train[examples[:6].ravel()], self.data.metric)

        def best(number: int) -> np.ndarray:
            own = np.split(scores, 6)[number]
            found = own[:50].max(axis=0)
            found[
                (own[50:].max(axis=0, initial=-np.inf) > found)
                | np.isin(np.arange(len(found)), examples[number])
            ] = -np.inf
            return found

        def search(number: int) -> pqdb.Hits:
            return self.rows.recommend(examples[number, :50], examples[number, 50:], K, strategy="best")

        return Case(f"best of 50 examples, {unliked} unliked", search, best, queries=6)

    def cases(self) -> Iterator[Case]:
        yield from self.boosts()
        for other in list(self.spaces)[1:]:
            yield from (self.two_spaces(other, weight) for weight in (0.3, 1))
        yield from map(self.best_of_examples, (0, 10))


def recall_of(case: Case, numbers: range) -> float:
    """A tie with the tenth counts."""
    right = 0
    for number in numbers:
        scores = case.scores(number)
        tenth = np.partition(scores, -K)[-K]
        right += np.count_nonzero(scores[case.search(number).ids] >= tenth - 1e-6 * abs(tenth))
    return right / (K * len(numbers))


def measure(shop: Shop, case: Case, rounds: int) -> dict:
    numbers = range(case.queries or len(shop.queries))
    row = {"score": case.name, "recall": recall_of(case, numbers)}
    plain = ready(each(lambda number: shop.rows.search(shop.queries[number], K)), range(len(shop.queries)))
    speeds = rates({"plain": plain, "own": ready(each(case.search), numbers)}, rounds)
    return row | {"µs": 1e6 / speeds["own"], "plain µs": 1e6 / speeds["plain"], "limit": case.most_cost}


def with_costs(rows: list[dict]) -> list[dict]:
    """Against the median of the plain search's times, so that one slow round of it flatters no case."""
    plain = float(np.median([row["plain µs"] for row in rows]))
    for row in rows:
        cost, limit = row["µs"] / plain, row.pop("limit") or np.inf
        row |= {"plain µs": plain, "cost": cost, "met": row["recall"] >= LEAST_RECALL and cost <= limit}
    return rows


def filters_each(shop: Shop, rounds: int) -> Iterator[dict]:
    """A batch with a filter for each query, against one with a shared filter of the same kind."""
    queries = shop.data.test
    kinds = {
        "one of 20 categories": lambda n: {"category": n % 20},
        "a year of its own": lambda n: {
            "added": {"$gt": NOW - dt.timedelta(365 + n / 2), "$lt": NOW - dt.timedelta(n / 2)}
        },
        "a week of its own": lambda n: {
            "added": {"$gt": NOW - dt.timedelta(7 + n), "$lt": NOW - dt.timedelta(n)}
        },
    }
    for name, kind in kinds.items():
        wheres = [kind(number) for number in range(len(queries))]
        for threads in (1, None):
            jobs = {
                "each": ready(
                    lambda some, w=wheres, t=threads: shop.rows.search_many(
                        some, K, where_each=w[: len(some)], threads=t
                    ),
                    queries,
                ),
                "shared": ready(
                    lambda some, w=wheres, t=threads: shop.rows.search_many(some, K, where=w[3], threads=t),
                    queries,
                ),
            }
            speeds = rates(jobs, rounds)
            row = {
                "filter": name,
                "threads": threads or "all",
                "µs": 1e6 / speeds["each"],
                "shared µs": 1e6 / speeds["shared"],
            }
            yield row | {
                "cost": speeds["shared"] / speeds["each"],
                "met": speeds["shared"] <= 2 * speeds["each"],
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="*", default=["fashion", "wordnet"])
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--one-space", action="store_true", help="leave out the two other spaces")
    parser.add_argument("--keep", type=Path, metavar="DATABASE", help="build the collections there, once")
    parser.add_argument("--only", default="", metavar="TEXT", help='the scores named so, such as "times"')
    args, rows = parser.parse_args(), []
    print(f"{hardware()}\n")
    with contextlib.ExitStack() as stack:
        db = stack.enter_context(pqdb.open(args.keep or stack.enter_context(scratch()) / "db", sync=False))
        for data in map(Dataset, args.sets):
            shop = Shop(db, data, args.queries, not args.one_space)
            cases = (case for case in shop.cases() if args.only in case.name)
            scores = with_costs([measure(shop, case, args.rounds) for case in cases])
            table(f"{data.name}: {data.count:,} x {data.dim}, {data.metric}", scores)
            rows += scores
            if not args.only:
                filters = list(filters_each(shop, args.rounds))
                table(f"{data.name}: where_each", filters)
                rows += filters
    sys.exit(not all(row["met"] for row in rows))


if __name__ == "__main__":
    main()
