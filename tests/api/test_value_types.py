"""What ORMs, loaders, pandas and NumPy hand over is stored, and found again by the same object."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import ipaddress
import itertools
import os
import pathlib
import random
import re
import uuid
import zoneinfo
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest

import pqdb
from pqdb.values.keys import value_key

KEY, EAST = uuid.UUID(int=2**100 + 7), dt.timezone(dt.timedelta(hours=2))
Colour = enum.Enum("Colour", {"RED": "red", "DAY": dt.date(2020, 1, 2), "PAIR": (1, 2)})
Access = enum.Flag("Access", "READ WRITE")
Point = dataclasses.make_dataclass("Point", ["x", "key"])
Author = pydantic.create_model("Author", name=(str, ...), fee=(Decimal, ...))

SCALARS = [
    (KEY, str(KEY)),
    (pa.scalar(uuid.UUID(int=5).bytes, pa.uuid()), str(uuid.UUID(int=5))),
    (pathlib.Path("a/b.pdf"), os.path.join("a", "b.pdf")),
    (pathlib.PureWindowsPath("c:/a.pdf"), "c:\\a.pdf"),
    (ipaddress.ip_address("192.0.2.1"), "192.0.2.1"),
    (ipaddress.ip_interface("192.0.2.1/24"), "192.0.2.1/24"),
    (ipaddress.ip_network("2001:db8::/32"), "2001:db8::/32"),
    (pydantic.HttpUrl("https://example.com/a"), "https://example.com/a"),
    (zoneinfo.ZoneInfo("UTC"), "UTC"),
    (pd.Period("2024-03"), "2024-03"),
    (pd.Interval(0, 5), "(0, 5]"),
    (np.str_("text"), "text"),
    (Colour.RED, "red"),
    (Colour.DAY, dt.date(2020, 1, 2)),
    (Access.READ | Access.WRITE, 3),
    (Decimal("19.90"), Decimal("19.90")),
    (Decimal("19.900000000000000000001"), Decimal("19.900000000000000000001")),
    (Decimal("0." + "3" * 80), Decimal("0." + "3" * 80)),
    (Decimal("0." + "3" * 81), Decimal("0." + "3" * 81)),
    (pa.scalar(Decimal("7.25")), Decimal("7.25")),
    (Fraction(1, 4), 0.25),
    (np.float16(0.5), 0.5),
    (np.longdouble(1.5), 1.5),
    (np.uint64(2**64 - 1), 2**64 - 1),
    (np.array(12), 12),
    (np.True_, True),
    (np.bytes_(b"raw"), b"raw"),
    (dt.time(9, 30), dt.time(9, 30)),
    (dt.time(9, 30, tzinfo=EAST), dt.time(9, 30, tzinfo=EAST)),
    (dt.timedelta.min, dt.timedelta.min),
    (dt.timedelta.max, dt.timedelta.max),
    (pd.Timedelta("-1.5s"), dt.timedelta(seconds=-1.5)),
    (np.timedelta64(2500, "ns"), dt.timedelta(microseconds=2)),
    (np.timedelta64(2, "W"), dt.timedelta(14)),
    (pd.Timestamp("2024-01-01 10:00:00.000001500"), dt.datetime(2024, 1, 1, 10, 0, 0, 1)),
    (pd.NA, None),
]
CONTAINERS = [
    ({"b", "a", "c"}, ["a", "b", "c"]),
    (frozenset({"a", 10, Decimal("9.5"), None, (2,), (1,)}), [None, Decimal("9.5"), 10, "a", [1], [2]]),
    (collections.deque([KEY]), [str(KEY)]),
    (range(2), [0, 1]),
    ({"b": 1, "a": 2}.keys(), ["b", "a"]),
    ({"b": 1, "a": 2}.values(), [1, 2]),
    (Colour.PAIR, [1, 2]),
    (Point(1, KEY), {"x": 1, "key": str(KEY)}),
    (Author(name="Ada", fee="1.50"), {"name": "Ada", "fee": Decimal("1.50")}),
    (np.array([1, "NaT"], "m8[s]"), [dt.timedelta(seconds=1), None]),
    ([pd.NaT, np.timedelta64("NaT", "ns")], [None, None]),
    (pd.Categorical(["x", "y"]), ["x", "y"]),
]


@pytest.fixture(params=[0, 600], ids=["few rows", "many rows"])
def stored(request, db):
    """Stores each value in the field "v" of the row with its number."""

    def store(values):
        metadata = [{"v": value} for value in values] + [{}] * request.param
        rows = db.create_collection("rows", 2)
        rows.insert(range(len(metadata)), np.ones((len(metadata), 2)), metadata)
        return rows

    return store


def matching(rows, condition):
    return sorted(record.id for record in rows.scan(where={"v": condition}))


def test_values_read_back_as_built_in_types(stored):
    given, expected = zip(*SCALARS, *CONTAINERS, strict=True)
    records = stored(given).get(range(len(given)))
    assert [repr(record.metadata["v"]) for record in records] == list(map(repr, expected))


def test_each_value_finds_its_own_row(stored):
    rows = stored([given for given, _ in SCALARS])
    for number, (given, plain) in enumerate(SCALARS):
        assert matching(rows, given) == matching(rows, {"$in": [plain]}) == [number]
    assert rows.delete(where={"v": KEY}) == 1


def test_a_uuid_is_an_id_in_every_call(db):
    rows, keys = db.create_collection("rows", 2), [uuid.UUID(int=n) for n in range(4)]
    rows.insert(keys[0], [1, 0])
    rows.upsert(pd.Series(keys[1:]), [[1, 1], [1, 2], [1, 3]])
    rows.update_metadata(keys[1], {"n": 1})
    assert (rows.get(keys[1]).id, rows.get(str(keys[1])).metadata) == (str(keys[1]), {"n": 1})
    assert rows.search([1, 0], among=keys[:3], exclude=keys[0]).ids == list(map(str, keys[1:3]))
    assert rows.recommend(keys[3], k=1).ids == rows.recommend([keys[3]], k=1).ids == [str(keys[2])]
    with pytest.raises(pqdb.AlreadyExists):
        rows.insert(str(keys[0]), [1, 0])
    assert rows.delete(keys[0]) == 1 and keys[0] not in rows and keys[1] in rows


def test_decimals_compare_with_other_numbers(stored):
    rows = stored([Decimal("19.99"), 19.99, Decimal("20.00"), 20, Decimal("1e400"), Decimal("sNaN"), "20"])
    assert matching(rows, 19.99) == matching(rows, {"$lte": 19.99}) == [0, 1]
    assert matching(rows, Decimal(20)) == matching(rows, {"$gt": 19.99, "$lt": 21}) == [2, 3]
    assert matching(rows, {"$gt": 1e308, "$lt": float("inf")}) == [4]
    with pytest.raises(pqdb.InvalidInput, match="cannot be compared"):
        rows.count({"v": Decimal("NaN")})


def test_times_and_durations_are_ordered(stored):
    gaps = [dt.timedelta(-1), dt.timedelta(), dt.timedelta(microseconds=1)]
    rows = stored([*gaps, dt.time(), dt.time(9), dt.time(1, tzinfo=EAST), dt.time(9, tzinfo=EAST), 0])
    assert matching(rows, {"$lte": dt.timedelta()}) == [0, 1]
    assert matching(rows, {"$gt": dt.time()}) == [4]
    assert matching(rows, {"$lt": dt.time(tzinfo=dt.UTC)}) == [5]
    assert matching(rows, dt.time(7, tzinfo=dt.UTC)) == [6]


def test_number_keys_sort_as_the_numbers_do():
    rng, numbers = random.Random(0), [float("inf"), Decimal("Infinity"), Decimal("1e400"), Decimal("2e400")]
    with decimal.localcontext(prec=500):
        for base in (0, 5e-324, 0.1, 1, 19.99, 2**52 + 1, 2**53, 2**53 + 1, 2**64 - 1, 1e23, 10**30, 1e308):
            numbers += [base, float(base), int(base), Decimal(base), Decimal(repr(base))]
            steps = [
                Decimal(rng.randint(-99, 99)).scaleb(rng.choice([-400, -30, -1, 0, 3])) for _ in range(20)
            ]
            numbers += [Decimal(base) + step for step in (*steps, -0x7FFF, -0x8000, 0x7FFF, 0x8000)]
        numbers += [-number for number in numbers]

    def meant(number):
        return Decimal(repr(number) if type(number) is float and abs(number) < 2**53 else number)

    with decimal.localcontext(prec=2, traps=[decimal.Inexact, decimal.FloatOperation]):
        keys = list(map(value_key, numbers))
    for (low, low_key), (high, high_key) in itertools.pairwise(
        sorted(zip(map(meant, numbers), keys, strict=True))
    ):
        assert low_key == high_key if low == high else low_key < high_key


@pytest.mark.parametrize(
    ("update", "advice"),
    [
        ({"views": {"$inc": -1}}, "increment={'views': amount}"),
        ({"$inc": {"views": -1}}, "increment={'views': amount}"),
        ({"stats": {"views": {"$inc": 1}}}, "increment={'stats.views': amount}"),
        ({"$set": {"views": 1}}, "{'views': value}"),
        ({"views": {"$unset": ""}}, "unset=['views']"),
        ({"views": {"$push": 1}}, "transaction()"),
    ],
)
def test_update_operators_are_refused(db, update, advice):
    rows = db.create_collection("rows", 2)
    rows.insert([1, 2], np.eye(2), [{"views": 5}, {"views": 6}])
    for given in (update, [{"views": 0}, update]):
        with pytest.raises(pqdb.InvalidInput, match=re.escape(advice)):
            rows.update_metadata([1, 2], given)
    assert [record.metadata for record in rows.get([1, 2])] == [{"views": 5}, {"views": 6}]
    rows.update_metadata(1, {"schema": {"$ref": "#/a"}, "note": "$inc"})
    assert rows.get(1).metadata == {"views": 5, "schema": {"$ref": "#/a"}, "note": "$inc"}
