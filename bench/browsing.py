"""Ordered pages and facets on 1M rows, beside SQLite with an index on each field that is asked for."""

import itertools
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import numpy as np

import pqdb
from bench import ours, report
from bench.timing import each, rates, ready, seconds

COUNT, PAGE = 1_000_000, 20
FIELDS = ("year", "price", "brand", "title")
# Each has the direction of its query, so that SQLite never sorts ties by id.
INDEXES = ("year DESC", "price", "brand", "title", "brand, price")


def columns() -> dict[str, list]:
    rng = np.random.default_rng(0)
    return {
        "year": rng.integers(1925, 2025, COUNT).tolist(),
        "price": rng.lognormal(3, 1, COUNT).round(2).tolist(),
        "brand": [f"brand {n}" for n in (rng.zipf(1.3, COUNT) % 2000).tolist()],
        "title": [f"item {n:x}" for n in rng.integers(2**40, size=COUNT).tolist()],
    }


@contextmanager
def stores() -> Iterator[tuple[pqdb.Collection, sqlite3.Connection]]:
    rows = list(zip(*columns().values(), strict=True))
    metadata = [dict(zip(FIELDS, row, strict=True)) for row in rows]
    with ours.scratch() as folder, closing(sqlite3.connect(folder / "sqlite")) as sql:
        ours.load(folder / "db", np.ones((COUNT, 4), np.float32), "l2", metadata, auto_train=False)
        with sql:
            sql.execute(f"CREATE TABLE items (id INTEGER PRIMARY KEY, {', '.join(FIELDS)})")
            sql.executemany(
                "INSERT INTO items VALUES (?, ?, ?, ?, ?)", ((n, *row) for n, row in enumerate(rows))
            )
            for number, index in enumerate(INDEXES):
                sql.execute(f"CREATE INDEX index{number} ON items ({index})")
        for statement in ("ANALYZE", "PRAGMA mmap_size = 1000000000", "PRAGMA cache_size = -1000000"):
            sql.execute(statement)
        del rows, metadata
        with pqdb.open(folder / "db", sync=False) as db:
            yield db[ours.NAME], sql


def calls(items: pqdb.Collection, sql: sqlite3.Connection) -> dict[str, tuple[Callable, Callable, int]]:
    """For each case: both sides as functions of a turn's number, and the turns in a round."""

    def page(order: str, where: Callable = lambda _: None, clause: str = "", values: Callable = lambda _: ()):
        by = f"{order[1:]} DESC" if order.startswith("-") else order
        query = f"SELECT * FROM items {clause} ORDER BY {by}, id LIMIT {PAGE}"
        return (
            lambda n: list(items.scan(where=where(n), order_by=order, limit=PAGE, vectors=False)),
            lambda n: [
                (id, None, {"year": year, "price": price, "brand": brand, "title": title})
                for id, year, price, brand, title in sql.execute(query, values(n))
            ],
            200,
        )

    def facets(
        field: str, where: Callable = lambda _: None, clause: str = "", values: Callable = lambda _: ()
    ):
        query = f"SELECT {field}, count(*) FROM items {clause} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {PAGE}"
        return lambda n: items.facets(field, where=where(n)), lambda n: dict(sql.execute(query, values(n))), 1

    decade = (
        lambda n: {"year": {"$gte": 1925 + n % 90, "$lt": 1935 + n % 90}},
        "WHERE year >= ? AND year < ?",
        lambda n: (1925 + n % 90, 1935 + n % 90),
    )
    by_price = decade[0], "INDEXED BY index1 " + decade[1], decade[2]  # left alone, SQLite sorts a decade
    brand = lambda n: {"brand": f"brand {n + 20}"}, "WHERE brand = ?", lambda n: (f"brand {n + 20}",)
    return {
        "page by -year (100 values)": page("-year"),
        "page by price": page("price"),
        "page by title (all differ)": page("title"),
        "page by price, another decade each time": page("price", *by_price),
        "page by price, another brand each time": page("price", *brand),
        "facets of brand (2,000 values)": facets("brand"),
        "facets of year": facets("year"),
        "facets of title": facets("title"),
        "facets of brand, in a decade": facets("brand", *decade),
    }


def sqlite(_):
    """Microseconds a call. Both sides give the same rows as dicts."""
    with stores() as (items, sql):
        views = itertools.count()
        for name, (own, other, turns) in calls(items, sql).items():
            first = seconds(own, 0)
            if any(own(n) != other(n) for n in range(min(turns, 3))):
                raise SystemExit(f"{name}: the answers differ")
            speed = rates({0: ready(each(own), range(turns)), 1: ready(each(other), range(turns))}, 2)
            after_write = []
            for _ in range(5):
                items.update_metadata(0, {"views": next(views)})
                started = time.perf_counter()
                own(1)
                after_write.append(time.perf_counter() - started)
            items.update_metadata(0, unset=["views"])
            yield {
                "call": name,
                "pqdb": 1e6 / speed[0],
                "SQLite": 1e6 / speed[1],
                "speed over SQLite": speed[0] / speed[1],
                "pqdb, first after a write": 1e6 * min(after_write),
                "pqdb, first of all": 1e6 * first,
            }


if __name__ == "__main__":
    report.run_parts(__doc__, sqlite)
