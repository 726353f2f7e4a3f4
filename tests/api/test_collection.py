"""Writing rows and reading them back."""

import datetime as dt
import decimal
import enum
import fractions
import pickle
import types
import zoneinfo

import numpy as np
import pytest

import pqdb
from tests import oracle
from tests.api.support import assert_exact, filled, routes


@pytest.fixture
def films(db):
    films = db.create_collection("films", 2)
    films.insert([7, "7"], [[3, 4], [0, 2]], [{"title": "A", "year": 1999}, None])
    return films


def test_get_keeps_order_types_and_lengths(films):
    assert films.get(["7", 8, 7, "7"]) == [
        ("7", [0, 2], {}),
        None,
        (7, [3, 4], {"title": "A", "year": 1999}),
        ("7", [0, 2], {}),
    ]
    assert films.get(7).vector.dtype == np.float32
    assert films.get(np.int8(7)) == films.get(7) != films.get("7")
    assert (films.get(8), films.get([])) == (None, [])
    assert (len(films), 7 in films, "8" in films) == (2, True, False)


def test_what_is_returned_or_was_passed_can_be_changed_freely(films):
    vector, metadata = np.ones(2, np.float32), {"tags": ["a"]}
    films.insert("new", vector, metadata)
    record, hits = films.get("new"), films.search([1, 1], 1)
    for array, fields in [
        (vector, metadata),
        (record.vector, record.metadata),
        (hits.distances, hits[0].metadata),
    ]:
        array[:] = 9
        fields["tags"].append("b")
    assert films.get("new") == ("new", [1, 1], {"tags": ["a"]})
    assert films.search([1, 1], 1)[0].metadata == {"tags": ["a"]} and hits.distances[0] < 1e-12


def test_upsert_replaces_metadata_whole_or_keeps_it(films):
    films.upsert(7, [1, 1])
    assert films.get(7) == (7, [1, 1], {"title": "A", "year": 1999})
    films.upsert([7, 8, 7, 7], [[1, 2], [1, 3], [1, 4], [1, 5]], [{"a": 1}, None, {"b": 2}, None])
    assert films.get([7, 8]) == [(7, [1, 5], {"b": 2}), (8, [1, 3], {})]
    films.upsert(7, [1, 1], {})
    assert films.get(7).metadata == {}


def test_update_metadata_merges_and_unsets(films):
    films.update_metadata([7, "7"], [{"year": None, "a": {"b": 1, "c": 2}}, {"a.b": 1, "a": {"b": 2}}])
    films.update_metadata({7, "7"}, types.MappingProxyType({"seen": True}), unset=["title", "a.b", "absent"])
    assert films.get(7) == (7, [3, 4], {"year": None, "a": {"c": 2}, "seen": True})
    assert films.get("7").metadata == {"a": {"b": 2}, "seen": True}
    films.update_metadata(7, {"a": {"d": 3}}, unset="seen")
    assert films.get(7).metadata == {"year": None, "a": {"d": 3}}


def test_delete_counts_rows_that_meet_both_arguments(films):
    assert (
        films.delete([])
        == films.delete([], where={"year": 1999})
        == films.delete("7", where={"year": 1999})
        == 0
    )
    assert films.delete([7, 7, 8, "7"], where={"year": 1999}) == 1
    assert films.delete(["7", "7", 7]) == 1
    assert len(films) == 0 and films


def test_empty_batches(films):
    films.insert([], [])
    films.upsert(np.empty(0), np.empty((0, 2)), [])
    films.update_metadata([], [])
    assert len(films) == 2


BASE = np.arange(1, 25).reshape(6, 4)
VECTORS = {
    **{kind: BASE.astype(kind) for kind in ("f2", "f4", "f8", "g", ">f4", "i1", "u8", "O")},
    "lists": BASE.tolist(),
    "tuples": tuple(map(tuple, BASE)),
    "arrays": list(BASE),
    "fortran": np.asfortranarray(BASE, "f4"),
    "strided": np.repeat(BASE.astype("f4"), 2, axis=1)[:, ::2],
    "backwards": BASE[::-1, ::-1].astype("f4")[::-1, ::-1],
    "unaligned and read-only": np.frombuffer(b"\0" + BASE.astype("f4").tobytes(), "f4", offset=1).reshape(
        6, 4
    ),
    "masked": np.ma.array(BASE),
    "decimals": [list(map(decimal.Decimal, row)) for row in BASE.tolist()],
    "fractions": [list(map(fractions.Fraction, row)) for row in BASE.tolist()],
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_of_any_type_and_layout_are_read_and_left_alone(db, kind):
    vectors, collection = VECTORS[kind], db.create_collection("rows", 4, keep="float16")
    collection.insert(range(6), vectors)
    assert_exact(collection.search(vectors[2]), "cosine", BASE, BASE[2], 10)
    assert collection.search_many(vectors, 1).ids == [[i] for i in range(6)]
    np.testing.assert_array_equal([record.vector for record in collection], BASE)
    np.testing.assert_array_equal(np.array(vectors, float), BASE)


class Level(enum.IntEnum):
    HIGH = 3


class Colour(enum.StrEnum):
    RED = "red"


class Day(dt.date):
    pass


def test_ids_of_any_type_come_back_plain(db):
    collection = db.create_collection("rows", 1)
    for ids in (
        np.array([1], np.uint64),
        np.array(["é"]),
        (np.int8(2),),
        iter([Level.HIGH]),
        Colour.RED,
        np.array(4),
    ):
        collection.insert(ids, [[1]])
    assert [repr(record.id) for record in collection] == ["1", "'é'", "2", "3", "'red'", "4"]


NOON = dt.datetime(2024, 5, 1, 12, 0, 0, 123456)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *(
            (value, value)
            for value in (None, True, 1, 1.0, -0.0, np.inf, np.nan, "é\0", b"\0", NOON, NOON.date())
        ),
        ({"a": [{"b": []}, {}]}, {"a": [{"b": []}, {}]}),
        ((1, (2,)), [1, [2]]),
        (np.array([[1, 2]]), [[1, 2]]),
        (np.ma.array([1, 2], mask=[0, 1]), [1, None]),
        (
            [np.True_, np.uint64(2**63), np.float16(0.5), np.longdouble(2), np.array(3)],
            [True, 2**63, 0.5, 2.0, 3],
        ),
        ({np.str_("a"): np.bytes_(b"b"), Colour.RED: Level.HIGH}, {"a": b"b", "red": 3}),
        (bytearray(b"a"), b"a"),
        (np.array([NOON, "NaT"], "M8[ns]"), [NOON, None]),
        ([np.datetime64("2024-05"), Day(2024, 5, 1)], [dt.date(2024, 5, 1)] * 2),
        (NOON.replace(tzinfo=dt.UTC), NOON.replace(tzinfo=dt.UTC)),
    ],
)
def test_metadata_reads_back_as_plain_values(films, given, expected):
    films.upsert(7, [1, 1], {"v": given})
    assert repr(films.get(7).metadata) == repr({"v": expected})


def test_a_time_zone_is_kept_as_its_offset(films):
    if "Europe/Paris" not in zoneinfo.available_timezones():
        pytest.skip("no time zone database")
    repeated_hour = dt.datetime(2024, 10, 27, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Paris"))
    films.update_metadata([7, "7"], [{"at": repeated_hour}, {"at": repeated_hour.replace(fold=1)}])
    assert [record.metadata["at"].isoformat()[-6:] for record in films] == ["+02:00", "+01:00"]
    assert [record.id for record in films.scan(where={"at": repeated_hour.replace(fold=1)})] == ["7"]


def test_progress_counts_up_and_can_cancel_a_write(db):
    collection, rows, calls = db.create_collection("rows", 64), oracle.clustered(3000, 64), []
    collection.insert(range(3000), rows, progress=lambda *call: calls.append(call))
    assert calls == sorted(set(calls)) and 2 < len(calls) <= 101 and calls[-1] == ("writing", 3000, 3000)

    def cancel(stage, done, total):
        if done > total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        collection.upsert(range(1000, 4000), rows, progress=cancel)
    np.testing.assert_array_equal([record.vector for record in collection], rows)


def test_creation_options_and_info(db):
    created = db.create_collection("rows", 10, metric="euclidean", subspaces=5, bits=4, nlist=3, recall=0.9)
    for options in ({}, {"metric": "l2", "bits": 4}):
        assert db.create_collection("rows", 10, exist_ok=True, **options).info() == created.info()
    for dim, options in [(10, {}), (11, {"exist_ok": True}), (10, {"exist_ok": True, "metric": "cosine"})]:
        with pytest.raises(pqdb.AlreadyExists):
            db.create_collection("rows", dim, **options)
    assert db.create_collection("other", 1, metric="ip").info().metric == "dot"
    rows = oracle.clustered(500, 10)
    created.insert(range(500), rows)
    info = created.info()
    assert (info.count, info.dim, info.metric, info.trained, info.trainings) == (500, 10, "l2", False, 0)
    assert (info.recall, info.code_bytes, info.rate, info.distortion) == (1, None, None, None)
    created.train()
    info = created.info()
    assert (info.trained, info.trainings, info.subspaces, info.bits, info.nlist) == (True, 1, 5, 4, 3)
    assert (info.code_bytes, info.rate) == (3, 2) and 0.9 <= info.recall <= 1
    assert 0 < info.distortion < rows.var(axis=0).sum() / 4 and info.disk_bytes > rows.nbytes
    created.configure(recall=0.5, auto_train=False)
    at_the_default, info = info.recall, created.info()
    assert (info.target_recall, info.auto_train) == (
        0.5,
        False,
    ) and 0.5 <= info.recall < at_the_default - 0.02
    health = created.health()
    assert (len(health.trainings), len(health.cell_sizes), health.codeword_use.shape) == (1, 3, (5, 16))


def test_a_handle_follows_its_name(db, films):
    assert films.search([3, 4], 1).ids == [7]
    db.create_collection("next", 3, metric="l2").insert("new", [1, 2, 3])
    db.rename_collection("next", "films", replace=True)
    for handle in (films, pickle.loads(pickle.dumps(films))):
        assert handle.search([1, 2, 3]) == [("new", 0, 0, {})]
    db.drop_collection("films")
    for call in (
        films.count,
        films.info,
        films.scan,
        lambda: films.search([1]),
        lambda: films.insert(1, [1]),
    ):
        with pytest.raises(pqdb.NotFound, match="'films'"):
            call()


def test_hits_outlive_writes_and_the_database(tmp_path, stage):
    rows = oracle.clustered(300, 8)
    with pqdb.open(tmp_path) as db:
        collection = filled(db, rows, [{"n": i} for i in range(300)], stage=stage)
        found = [collection.search(rows[0], **route) for route in routes(collection)]
        found.append(collection.search_many(rows[:2], exact=True)[0])
        collection.upsert(range(300), -rows, [{}] * 300)
        collection.search(rows[1])
        db.compact()
    for hits in found:
        assert_exact(hits, "l2", rows, rows[0], 10)
        assert [hit.metadata["n"] for hit in hits] == hits.ids
