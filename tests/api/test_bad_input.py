"""Bad input is refused with its row and cause, and nothing is stored."""

import decimal
import re

import numpy as np
import pytest

import pqdb
from tests.api.support import filled

GOOD = np.array([[1, 0], [0, 1], [1, 1]], np.float32)
MEGABYTE = 1 << 20


@pytest.fixture(scope="module")
def shared(module_db):
    return filled(module_db, GOOD, [{"n": i} for i in range(3)], metric="cosine")


@pytest.fixture
def rows(shared):
    """A collection that the test must leave as it was."""
    before = list(shared), shared.info().target_recall
    yield shared
    assert (list(shared), shared.info().target_recall) == before


def refused(message):
    return pytest.raises(pqdb.InvalidInput, match=re.escape(message))


def nested(levels, wrap):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    return value


BAD_IDS = [
    True,
    np.True_,
    1.0,
    np.float32(2),
    None,
    b"a",
    bytearray(b"a"),
    "",
    "x" * 1025,
    "é" * 513,
    "\ud800",
]
BAD_IDS += [
    2**63,
    -(2**63) - 1,
    np.uint64(2**63),
    10**5000,
    decimal.Decimal(1),
    np.datetime64(5, "ns"),
    np.timedelta64(5),
]


@pytest.mark.parametrize("id", BAD_IDS, ids=range(len(BAD_IDS)))
def test_a_bad_id(rows, id):
    for ids in ([10, 11, id], ["a", "b", id]):
        for call in (rows.insert, rows.upsert):
            with refused("ids, row 2: "):
                call(ids, GOOD)
    for call in (rows.get, rows.delete, rows.recommend, lambda ids: rows.update_metadata(ids, {"n": 9})):
        with refused(", row 1: "):
            call([0, id])
    for option in ("among", "exclude"):
        with refused(f"{option}, row 1: "):
            rows.search([1, 1], **{option: [0, id]})
    with refused("exclude_each[1], row 0: "):
        rows.search_many(GOOD, exclude_each=[[], [id], []])
    for call in (rows.get, rows.__contains__, lambda id: rows.insert(id, [1, 1])):
        with pytest.raises(pqdb.InvalidInput):
            call(id)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ([10, 11, 10], "row 2: 10 repeats row 0"),
        (np.array([10.0, 11, 12]), "row 0: an id is"),
        (np.array([True, False, True]), "row 0: an id is"),
        (np.array([10, 11, 12], "M8[ns]"), "row 0: an id is"),
        (np.array([[10], [11], [12]]), "row 0: an id is"),
        (np.ma.array([10, 11, 12], mask=[0, 1, 0]), "row 1: an id is"),
        ({10, 11, 12}, "a set has no order"),
        (range(10**30), "limit of 2,000,000,000"),
        ([10, 11], "each of 2 ids, got 3"),
        ("abc", "each of 1 ids, got 3"),
    ],
)
def test_bad_ids_of_a_batch(rows, ids, message):
    with refused(message):
        rows.insert(ids, GOOD)


def test_ids_that_exist_or_do_not(rows):
    with pytest.raises(pqdb.AlreadyExists, match="row 2: 1 is stored already"):
        rows.insert([10, "1", 1], GOOD)
    with pytest.raises(KeyError, match=r"row 1: .* '1'") as caught:
        rows.update_metadata([1, "1"], {"n": 9})
    assert isinstance(caught.value, pqdb.NotFound)


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.ones((3, 3)), "row 0: expected 2 values a row, got shape (3, 3)"),
        (np.ones(6), "got shape (6,)"),
        (np.ones((3, 1, 2)), "got shape (3, 1, 2)"),
        (np.ones((3, 0)), "got shape (3, 0)"),
        (1.5, "got shape ()"),
        ([[1, 2], [1, 2], [1]], "row 2: expected 2 values"),
        ([[1, 2], 3, [1, 2]], "row 1: expected 2 values"),
        ([[1, 2], None, [1, 2]], "row 1: expected numbers"),
        ([[1, 2], [1, None], [1, 2]], "row 1: expected numbers"),
        ([[1, 2], ["1", "2"], [1, 2]], "row 1: expected numbers"),
        ([[1, 2], [1, [2]], [1, 2]], "row 1: expected numbers"),
        ([[1, 2], [1, 10**400], [1, 2]], "row 1: expected numbers"),
        ([1, "x"], "row 0: value 1 is not a number"),
        ([[1, 2], [1, 2], [1, 1e39]], "row 2: value 1 is 1e+39 (too large for float32)"),
        ([[1, 2], [1, 2], [10**39, 1]], "row 2: value 0 is 1e+39"),
        ([[1, 2], [1e-60, 0], [1, 2]], "row 1: every value is too small for float32"),
        (np.ma.array(np.ones((3, 2)), mask=[[0, 0], [0, 1], [0, 0]]), "row 1: value 1 is nan"),
        (np.ones((3, 2), complex), "row 0: expected numbers"),
        (np.ones((3, 2), "m8[s]"), "row 0: expected numbers"),
        (np.array(None), "must be an array or a list of numbers"),
        (None, "got NoneType"),
        ("a sentence", "got str 'a sentence'"),
        (b"\0" * 24, "got bytes"),
        (iter(GOOD), "must be an array or a list of numbers"),
    ],
)
def test_bad_vectors(rows, vectors, message):
    for call in (lambda v: rows.upsert([0, 1, 10], v), rows.search, rows.search_many, rows.tune):
        with refused(message):
            call(vectors)


CIRCLE = {}
CIRCLE["self"] = CIRCLE
BAD_METADATA = [
    ([1], "expected a dict, got list"),
    ("text", "expected a dict, got str"),
    ({1: "a"}, "keys must be str, got int 1"),
    ({"a": [{None: 1}]}, "keys must be str"),
    ({"a": {"b": iter([1])}}, "field 'a.b' holds list_iterator"),
    ({"a": [object()]}, "field 'a' holds object"),
    ({"a": 1j}, "field 'a' holds complex"),
    ({"a": np.clongdouble(1j)}, "field 'a' holds complex"),
    ({"a": [decimal.Decimal("1" * 100_000)] * 500_000}, "limit of 1,048,576"),
    ({"a": range(10**12)}, "limit of 1,048,576"),
    ({"a": np.timedelta64(1, "M")}, "field 'a' holds timedelta64"),
    ({"a": np.array([2**62], "m8[D]")}, "field 'a' holds timedelta64"),
    ({"a": np.datetime64("12000-01-01T00:00")}, "field 'a' holds datetime64"),
    ({"a": 2**64}, "integer outside"),
    ({"a": [-(2**63) - 1]}, "integer outside"),
    ({"a": "\ud800"}, "not valid Unicode"),
    ({"\ud800": 1}, "not valid Unicode"),
    ({"x" * 1025: 1}, "limit of 1,024 characters"),
    ({"x" * 1000: {"y" * 24: 1}}, "limit of 1,024 characters"),
    (nested(33, lambda value: {"a": value}), "limit of 32 levels"),
    ({"a": nested(32, lambda value: [value])}, "limit of 32 levels"),
    (CIRCLE, "limit of 32 levels"),
    ({"a": "é" * (MEGABYTE // 2)}, "limit of 1,048,576"),
    # Small in memory, and terabytes if they were packed.
    ({"a": ["x" * MEGABYTE] * 500_000}, "limit of 1,048,576"),
    ({"a": nested(4, lambda value: [value] * 2000)}, "limit of 1,048,576"),
    ({"a": np.broadcast_to(0, (10**6, 10**6))}, "limit of 1,048,576"),
]


@pytest.mark.parametrize(("metadata", "message"), BAD_METADATA, ids=range(len(BAD_METADATA)))
def test_bad_metadata(rows, metadata, message):
    given = [{"n": 9}, None, metadata]
    for call in (
        lambda: rows.upsert([0, 1, 10], GOOD, given),
        lambda: rows.update_metadata([0, 1, 2], given),
    ):
        with pytest.raises(pqdb.InvalidInput, match=f"metadata, row 2: .*{re.escape(message)}"):
            call()


def test_values_at_their_limits_are_stored(db):
    collection = db.create_collection("é" * 127 + "x", 65_536, metric="l2")
    ids = [2**63 - 1, -(2**63), "é" * 512, "é" * 511 + "è"]
    metadata = [
        {"a": "x" * (MEGABYTE - 8)},
        nested(32, lambda value: {"a": value}),
        {"x" * 1000: {"y" * 23: [2**64 - 1, -(2**63)]}},
        {"": ""},
    ]
    vectors = np.eye(4, 65_536) * np.finfo(np.float32).max
    for write in (collection.insert, collection.upsert):
        write(ids, vectors, metadata)
        assert collection.get(ids) == list(zip(ids, vectors, metadata, strict=True))
        assert collection.search(vectors[3], 1).ids == ids[3:]
    assert collection.count({".".join("a" * 32): 1}) == 1
    with refused("row 1: it takes 1,048,579 bytes"):
        collection.update_metadata([ids[3], ids[0]], {"b": 1})
    assert collection.get(ids[3]).metadata == {"": ""}


def test_a_collection_holds_a_limited_number_of_rows(rows, monkeypatch):
    monkeypatch.setattr(pqdb.rows.writer, "MOST_ROWS", 4)
    with refused("at most 4 rows"):
        rows.upsert([0, 10, 11], GOOD)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"k": k}, "k must be") for k in (0, -1, 1.0, "3", None, True, [1], np.timedelta64(1, "s"))),
        *(({"recall": r}, "recall must be") for r in (0, 0.0, 1.5, 95, float("nan"), "high", True, 10**400)),
        *(({"diversity": d}, "diversity must be a number from 0 to 1") for d in (-0.1, 2, float("nan"), "0")),
        ({"exact": "no"}, "exact must be True or False, got str 'no'"),
        ({"group_by": ["n"]}, "group_by must be a field's name"),
        ({"group_by": "n", "per_group": 0}, "per_group must be at least 1"),
        ({"per_group": 2}, "per_group needs group_by"),
        ({"nprobe": 0}, "nprobe must be at least 1"),
        ({"candidates": 1.5}, "candidates must be an integer"),
        ({"where": "n"}, "where: expected a dict"),
    ],
)
def test_a_bad_search_option(rows, options, message):
    for call in (
        lambda: rows.search([1, 1], **options),
        lambda: rows.search_many(GOOD, **options),
        lambda: rows.recommend([0], **options),
        lambda: rows.neighbors(**options),
        lambda: rows.evaluate(**options),
    ):
        with refused(message):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.insert([10, 11, 12], GOOD, [{}] * 2), "each of 3 ids, got 2"),
        (lambda c: c.insert([10, 11, 12], GOOD, {"n": [1, 2, 3]}), "each of 3 ids, got one dict"),
        (lambda c: c.insert(10, [1, 1], "text"), "metadata must be a dict for each id"),
        (lambda c: c.insert(10, [1, 1], np.array(5)), "metadata must be a dict for each id"),
        (lambda c: c.insert(10, [1, 1], progress=True), "progress must be a function"),
        (lambda c: c.train(progress="bar"), "progress must be a function"),
        (lambda c: c.update_metadata({0, 1}, [{"n": 1}, {"n": 2}]), "a set has no order"),
        (lambda c: c.update_metadata(0, {"n": 5}, unset=[1]), "each of unset must be a field's name"),
        (lambda c: c.delete(), "delete needs ids or where"),
        (lambda c: c.delete({"n": 1}), "pass a filter as where="),
        (lambda c: c.search(GOOD), "see search_many"),
        (lambda c: c.search([]), "one vector of 2 values, got 0"),
        (lambda c: c.search_many(GOOD, threads=0), "threads must be from 1"),
        (lambda c: c.search_many(GOOD, filter={}), "unknown search option 'filter'"),
        (lambda c: c.search_many(GOOD, exclude_each=[[0]]), "1 lists for 3 queries"),
        (lambda c: c.search_many(GOOD, exclude_each=5), "one list of ids for each query"),
        (lambda c: c.recommend([]), "like is empty"),
        (lambda c: c.recommend([0.5, 0.5]), "like, row 0: an id is"),
        (lambda c: c.recommend([[1, 1], [1]]), "like, row 1: expected 2 values"),
        (lambda c: c.recommend([[1, 1], [-1, -1]]), "zero vector"),
        (lambda c: c.within([1, 1]), "exactly one of max_distance and min_score"),
        (lambda c: c.within([1, 1], max_distance=1, min_score=0), "exactly one of"),
        (lambda c: c.within([1, 1], max_distance=float("nan")), "max_distance must be a number"),
        (lambda c: c.duplicates(), "exactly one of"),
        (lambda c: c.duplicates(min_score="0.9"), "min_score must be a number"),
        (lambda c: c.evaluate([]), "evaluate needs queries"),
        (lambda c: c.tune(GOOD), "at least 20 queries, got 3"),
        (lambda c: c.tune(np.ones((20, 2)), recall=2), "recall must be"),
        (lambda c: c.configure(recall=0), "recall must be above 0"),
        (lambda c: c.configure(recall=0.5, auto_train=1), "auto_train must be True or False"),
        (lambda c: c.drop_vectors(), "at least 256 rows"),
    ],
)
def test_other_bad_calls(rows, call, message):
    with refused(message):
        call(rows)


@pytest.mark.parametrize(
    "option",
    [
        *({"name": name} for name in ("", "x" * 256, "é" * 128, "\ud800", 5, None, b"a")),
        *({"dim": dim} for dim in (0, -1, 65_537, 2.0, "2", True, None)),
        *({"metric": metric} for metric in ("L2", "manhattan", 1, ["l2"])),
        *({"keep": keep} for keep in ("codes", "int4")),
        *({"bits": bits} for bits in (5, 8.0, True)),
        *({"subspaces": count} for count in (0, 9)),
        *({"nlist": count} for count in (0, 2**20 + 1)),
        {"recall": 0},
        {"auto_train": "yes"},
    ],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_collection_option(module_db, option):
    before = module_db.collections()
    with pytest.raises(pqdb.InvalidInput, match=f"{next(iter(option))}.*(got|not valid Unicode)"):
        module_db.create_collection(**{"name": "new", "dim": 8} | option)
    assert module_db.collections() == before


ODD = [
    None,
    True,
    -1,
    0,
    10**30,
    10**5000,
    0.5,
    float("nan"),
    1j,
    "",
    "n",
    b"n",
    object(),
    ...,
    slice(1),
]
ODD += [[], [[]], [None], [[1, 1], 0], (1, 1), {}, {"n": {}}, {1: 2}, {1}, range(0), CIRCLE, [CIRCLE]]
ODD += [np.array(1), np.array(None), np.array([]), np.array([], str), np.empty((0, 2), complex), np.ma.masked]
ODD += [
    np.array([[], [1]], object),
    np.ones((2, 2, 2)),
    np.zeros(2, "i4,f4"),
    np.datetime64("NaT"),
    np.str_("n"),
]
SEARCH = dict.fromkeys(["where", "among", "exclude", "recall", "nprobe", "candidates"]) | {
    "k": 2,
    "exact": False,
}
SEARCH |= {"diversity": 0.0, "group_by": None, "per_group": 1}
CALLS = {
    "upsert": {"ids": [0], "vectors": [[1, 1]], "metadata": None, "progress": None},
    "update_metadata": {"ids": [0], "metadata": {}, "unset": ()},
    "delete": {"ids": [-5], "where": None},
    "get": {"ids": 0},
    "search": {"query": [1, 1]} | SEARCH,
    "search_many": {"queries": [[1, 1]], "threads": None, "exclude_each": None} | SEARCH,
    "recommend": {"like": [[1, 1]], "unlike": (), "k": 1},
    "within": {"query": [1, 1], "max_distance": 1, "where": None},
    "neighbors": {"k": 1, "threads": None, "among": [1]},
    "duplicates": {"max_distance": None, "min_score": 1 - 1e-9},
    "evaluate": {"queries": [[1, 1]], "k": 1},
    "configure": {"recall": None, "auto_train": None},
}


@pytest.mark.filterwarnings("error", "ignore::pqdb.UnknownFieldWarning")
@pytest.mark.parametrize("stage", ["kernel", "trained"])
def test_no_argument_brings_out_a_foreign_exception(db, stage):
    vectors = np.random.default_rng(0).normal(size=(16, 2))
    collection, escaped = filled(db, vectors, [{"n": 1}] * 16, stage=stage, metric="cosine", bits=4), []
    attempts = [(name, good | {each: odd}) for name, good in CALLS.items() for each in good for odd in ODD]
    attempts += [("upsert", CALLS["upsert"] | {"metadata": {"n": odd}}) for odd in ODD]
    attempts += [
        ("count", {"where": {"n": {op: odd}}}) for op in ("$eq", "$gt", "$in", "$contains") for odd in ODD
    ]
    for name, arguments in attempts:
        try:
            result = getattr(collection, name)(**arguments)
            list(result) if name in ("neighbors", "duplicates", "search") else None
        except pqdb.Error:
            pass
        except Exception as error:
            escaped.append(
                (name, {key: pqdb.values.arrays.describe(value) for key, value in arguments.items()}, error)
            )
    assert escaped == []
