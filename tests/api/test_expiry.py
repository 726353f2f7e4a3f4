"""Rows that expire, by a clock that the tests move."""

import datetime
import time
from collections import Counter
from decimal import Decimal

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns import deadlines
from pqdb.maintenance import background, upkeep
from pqdb.rows import expiry, writer
from pqdb.rows.access import fresh_view

pytestmark = pytest.mark.filterwarnings("ignore::pqdb.UnknownFieldWarning")
START = 1_800_000_000.0
WORDS = ["red", "green", "blue", "boot", "sock", "clog", "wool"]


class Clock:
    now = START

    def at(self, seconds):
        self.now = START + seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(time, "time", lambda: clock.now)
    return clock


def moment(seconds):
    return datetime.datetime.fromtimestamp(START + seconds, datetime.timezone(datetime.timedelta(hours=-7)))


def on_disk(rows):
    """How many rows the commits have left, expired or not."""
    return rows._read(lambda local: fresh_view(local.txn, local.view.head.number).count)


def filled(db, count, name="c"):
    """Row i expires after i + 1 seconds."""
    rows = db.create_collection(name, 8, metric="l2", expires="until")
    vectors = np.random.default_rng(0).standard_normal((count, 8)).astype(np.float32)
    rows.insert(range(count), vectors, [{"until": START + i + 1, "n": i % 5} for i in range(count)])
    return rows, vectors


class Model:
    """A dict of the rows, and a twin collection without expiry, from which they are deleted by hand."""

    def __init__(self, db, other, clock, seed):
        options = {"spaces": {"a": 6, "b": 4}, "metric": "l2", "text": "title"}
        self.rows = db.create_collection("rows", expires="until", **options)
        self.twin = other.create_collection("twin", **options)
        self.clock, self.rng, self.stored = clock, np.random.default_rng(seed), {}

    def deadline(self):
        seconds = self.clock.now + int(self.rng.integers(-2, 60))
        return [None, seconds, int(seconds), moment(seconds - START)][self.rng.integers(4)]

    def new_row(self):
        rng = self.rng
        vectors = {
            "a": rng.random(6, np.float32),
            "b": rng.random(4, np.float32) if rng.random() < 0.7 else None,
        }
        title = " ".join(rng.choice(WORDS, rng.integers(1, 5)))
        return vectors, {
            "until": self.deadline(),
            "title": title,
            "n": int(rng.integers(5)),
            "p": rng.random(),
        }

    def forget_expired(self):
        def has_expired(until):
            seconds = until.timestamp() if isinstance(until, datetime.datetime) else until
            return seconds is not None and seconds <= self.clock.now

        gone = [id for id, (_, fields) in self.stored.items() if has_expired(fields["until"])]
        self.twin.delete(gone)
        for id in gone:
            del self.stored[id]

    def some_ids(self, most):
        return self.rng.choice(600, self.rng.integers(1, most), replace=False).tolist()

    def insert(self):
        ids = [id for id in self.some_ids(self.rng.choice([6, 40, 500])) if id not in self.stored]
        new = [self.new_row() for _ in ids]
        for rows in (self.rows, self.twin) if ids else ():
            rows.insert(
                ids, {name: [each[0][name] for each in new] for name in "ab"}, [each[1] for each in new]
            )
        self.stored |= zip(ids, new, strict=True)

    def renew(self):
        for id in self.some_ids(12):
            fields = {"until": self.deadline()}
            if id not in self.stored:
                with pytest.raises(pqdb.NotFound):
                    self.rows.update_metadata(id, fields, increment={"n": 1})
                continue
            for rows in (self.rows, self.twin):
                rows.update_metadata(id, fields, increment={"n": 1})
            self.stored[id][1].update(fields, n=self.stored[id][1]["n"] + 1)

    def delete(self):
        ids = self.some_ids(60)
        assert self.rows.delete(ids) == self.twin.delete(ids) == len(self.stored.keys() & ids)
        self.stored = {id: row for id, row in self.stored.items() if id not in ids}

    def check_reads(self, rows):
        stored, ids = self.stored, self.some_ids(80)
        info = rows.info()
        assert len(rows) == info.count == len(stored)
        assert info.spaces["b"].count == sum(vectors["b"] is not None for vectors, _ in stored.values())
        assert [id in rows for id in ids] == [id in stored for id in ids]
        assert [each and each.metadata for each in rows.get(ids)] == [
            stored[id][1] if id in stored else None for id in ids
        ]
        assert sorted(each.id for each in rows.scan()) == sorted(stored)
        assert sorted(rows.missing("b")) == sorted(id for id in stored if stored[id][0]["b"] is None)
        counts = Counter(fields["n"] for _, fields in stored.values())
        assert rows.facets("n", limit=None) == counts
        assert rows.count({"n": {"$ne": 1}}) == len(stored) - counts[1]
        assert rows.count({"$id": {"$lt": 300}}) == sum(id < 300 for id in stored)
        by_p = sorted(stored, key=lambda id: stored[id][1]["p"])
        assert [each.id for each in rows.scan(order_by="p", limit=9)] == by_p[:9]

    def check_searches(self, rows):
        a, b, stored = self.rng.random(6, np.float32), self.rng.random(4, np.float32), self.stored
        nearest = sorted(stored, key=lambda id: np.square(stored[id][0]["a"] - a).sum())
        first = rows.search({"a": a}, 7)
        assert first.ids == nearest[:7]
        assert (first.cursor is None) == (len(nearest) <= 7)
        if first.cursor:
            assert rows.search({"a": a}, 7, after=first.cursor).ids == nearest[7:14]
        for query, options in [
            ({"b": b}, {"where": {"n": 2}}),
            ({"a": a}, {"boost": [{"field": "p", "weight": 0.5}]}),
            ({"a": a, "b": b}, {"exclude": nearest[:2]}),
            ({"a": a}, {"among": self.some_ids(50)}),
            ({"a": a}, {"total": True, "facets": ["n"]}),
            ({"a": a}, {"group_by": "n"}),
            ({"a": a}, {"text": "red boot"}),
            (None, {"text": "wool sock"}),
        ]:
            found, wanted = rows.search(query, 6, **options), self.twin.search(query, 6, **options)
            assert (found.ids, found.total, found.facets) == (wanted.ids, wanted.total, wanted.facets), (
                options
            )
            assert np.allclose(found.scores, wanted.scores, atol=1e-5), options
            assert (found.cursor is None) == (wanted.cursor is None), options
        many = {"a": self.rng.random((20, 6), np.float32)}
        assert [each.ids for each in rows.search_many(many)] == [
            each.ids for each in self.twin.search_many(many)
        ]
        assert rows.within({"a": a}, max_distance=0.6).ids == self.twin.within({"a": a}, max_distance=0.6).ids


@pytest.mark.parametrize("seed", range(4))
def test_every_call_agrees_with_a_model(tmp_path, clock, columns, seed, monkeypatch):
    monkeypatch.setattr(deadlines, "_ROWS_AHEAD", 20)
    monkeypatch.setattr(expiry, "_MOST_LAPSED", 12)
    if seed % 2:  # writes leave the rows to upkeep, which never gets to them
        monkeypatch.setattr(writer, "EXPIRED_AT_ONCE", 3)
        monkeypatch.setattr(upkeep, "delete_expired_later", lambda place: None)
    with pqdb.open(tmp_path / "db", sync=False) as db, pqdb.open(tmp_path / "twin", sync=False) as other:
        model = Model(db, other, clock, seed)
        with pqdb.open(db.path, readonly=True) as reader:
            for _ in range(12):
                for write in model.rng.choice([model.insert, model.insert, model.renew, model.delete], 3):
                    write()
                    model.forget_expired()
                for seconds in model.rng.choice([0, 1, 1, 2, 15], 3).tolist():  # with no commit between
                    clock.now += seconds
                    model.forget_expired()
                    model.check_searches(reader["rows"])
                    model.check_reads(reader["rows"])
        db.backup(tmp_path / "copy")
        assert db.verify() == []
    with pqdb.open(tmp_path / "copy", readonly=True) as copy:
        assert on_disk(copy["rows"]) == len(model.stored)
        clock.now += 10
        with pqdb.open(tmp_path / "twin") as other:
            model.twin = other["twin"]
            model.forget_expired()
            model.check_searches(copy["rows"])
            model.check_reads(copy["rows"])
        assert copy.verify() == []


@pytest.mark.parametrize("count", [40, 600])  # in the tail, and in blocks
def test_a_row_goes_at_its_very_deadline(db, clock, stage, count):
    rows, vectors = filled(db, count)
    if stage == "trained" and count > 256:
        rows.train()
    for id in range(30):
        clock.at(id + 0.999)
        assert rows.search(vectors[id], 1).ids == [id]
        clock.at(id + 1)
        assert min(rows.search(vectors[id], 3).ids) > id
    assert on_disk(rows) == count


def test_searches_keep_their_view_while_other_rows_expire(db, clock, monkeypatch):
    rows, vectors = filled(db, 600)
    rows.search(vectors[-1], 1)
    made = []
    monkeypatch.setattr(expiry, "View", lambda *parts, real=expiry.View: made.append(1) or real(*parts))
    for seconds in range(100):
        clock.at(seconds)
        assert rows.search(vectors[-1], 1).ids == [599]
    assert not made
    assert len(rows) == 501 and len(made) == 1


def test_there_is_no_cursor_once_the_rows_after_the_hits_have_expired(db, clock):
    rows = db.create_collection("c", 1, metric="l2", expires="until")
    rows.insert(range(3), [[0], [1], [2]], [{}, {}, {"until": moment(5)}])
    assert rows.search([0], 2).cursor is not None
    clock.at(5)
    assert rows.search([0], 2).cursor is None


def test_calls_that_go_through_all_rows_leave_out_the_expired(db, clock):
    rows, vectors = filled(db, 400)
    rows.insert([1000, 1001], vectors[[0, 399]])
    assert len(list(rows.duplicates(max_distance=0.01))) == 2
    clock.at(300)
    assert [set(pair[:2]) for pair in rows.duplicates(max_distance=0.01)] == [{399, 1001}]
    neighbors = dict(rows.neighbors(5))
    assert min(neighbors) == min(min(hits.ids) for hits in neighbors.values()) == 300
    with pytest.raises(pqdb.NotFound):
        rows.recommend([3])
    with pytest.raises(pqdb.NotFound):
        rows.update_vectors(3, vectors[3])
    assert rows.update_metadata(where={"n": 1}, metadata={"seen": True}) == 20


def test_an_expired_id_starts_afresh(db, clock):
    rows, vectors = filled(db, 3)
    clock.at(2)
    rows.insert(0, vectors[2])
    rows.upsert(1, vectors[2])
    assert [each.metadata for each in rows.get([0, 1])] == [{}, {}]
    with pytest.raises(pqdb.AlreadyExists):
        rows.insert(2, vectors[2])


def test_time_stands_still_in_a_snapshot_and_not_in_a_transaction(db, clock):
    rows, vectors = filled(db, 10)
    with db.snapshot() as view:
        clock.at(4)
        assert len(view["c"]) == 10 and view["c"].search(vectors[0], 1).ids == [0]
    with db.transaction():
        assert len(rows) == 6
        rows.insert(20, vectors[0], {"until": moment(6)})
        assert 20 in rows
        clock.at(6)
        assert len(rows) == 4 and 20 not in rows.search(vectors[0]).ids


def test_writes_and_wait_delete_the_rows_and_reads_do_not(db, clock):
    rows, vectors = filled(db, 600)
    clock.at(400)
    assert (len(rows), on_disk(rows)) == (200, 600)
    rows.wait()
    assert on_disk(rows) == 200
    clock.at(410)
    rows.insert("new", vectors[0])
    assert on_disk(rows) == 191


def test_a_write_leaves_many_rows_to_the_background(db, clock):
    rows, vectors = filled(db, 4000)
    clock.at(3900)
    with background.held((db._environment,), stop=False):
        rows.insert([0, "new"], vectors[:2])
        assert (len(rows), on_disk(rows)) == (102, 4001)
        assert rows.get(0).metadata == {} and rows.search(vectors[1], 1).ids == ["new"]
    deadline = time.monotonic() + 60
    while on_disk(rows) > 102 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (len(rows), on_disk(rows)) == (102, 102)


@pytest.mark.parametrize("expires", [None, "other"])
def test_no_row_comes_back_when_the_field_changes_before_upkeep_has_run(db, clock, expires):
    rows, _ = filled(db, 2000)
    rows.insert("recent", np.ones(8), {"until": moment(5)})
    clock.at(1900)
    with background.held((db._environment,), stop=False):
        rows.add_space("spare", 2)
        rows.drop_space("spare")
        rows.configure(expires=expires)
        assert (len(rows), on_disk(rows)) == (100, 100)


@pytest.mark.parametrize("count", [5, 600])
def test_no_byte_of_an_expired_row_is_in_a_backup_or_left_by_compact(db, clock, tmp_path, count):
    rows = db.create_collection("c", 2, text="note", expires="until")
    notes = [{"note": "swordfish", "until": moment(5)}] + [{"note": "plain"}] * (count - 1)
    rows.insert(range(count), np.ones((count, 2)), notes)
    assert b"swordfish" in (db.path / "data.mdb").read_bytes()
    clock.at(5)
    db.backup(tmp_path / "copy")
    db.compact()
    for folder in (tmp_path / "copy", db.path):
        assert b"swordfish" not in (folder / "data.mdb").read_bytes()
    assert len(rows) == count - 1


def test_nothing_is_deleted_from_a_copy(db, clock, tmp_path):
    filled(db, 10)
    db.backup(tmp_path / "copy")
    clock.at(4)
    with pqdb.open(tmp_path / "copy") as copy:
        copy["c"].wait()
        assert (len(copy["c"]), on_disk(copy["c"])) == (6, 10)


def test_configure_starts_changes_and_ends_expiry(db, clock):
    rows = db.create_collection("c", 1)
    rows.insert(range(4), np.ones((4, 1)), [{"a": START + i, "b": {"c": START + 10 - i}} for i in range(4)])
    assert rows.info().expires is None
    rows.configure(expires="a")
    assert len(rows) == 3 and rows.info().expires == "a" and "at the time in a" in repr(rows.info())
    clock.at(1)
    rows.configure(expires="b.c")
    rows.configure(recall=0.9)
    clock.at(7)
    assert [each.id for each in rows.scan()] == [2]
    rows.configure(expires=None)
    clock.at(100)
    assert [each.id for each in rows.scan()] == [2]


def test_exist_ok_compares_the_field(db):
    db.create_collection("c", 1, expires="until")
    assert db.create_collection("c", 1, exist_ok=True).info().expires == "until"
    with pytest.raises(pqdb.AlreadyExists, match="expires='until', not 'other'"):
        db.create_collection("c", 1, expires="other", exist_ok=True)


@pytest.mark.parametrize("padding", [0, 300])
def test_each_kind_of_time_means_the_same_in_the_tail_and_in_a_column(db, clock, padding):
    midnight = datetime.datetime(2027, 1, 16, tzinfo=datetime.UTC)
    seconds = midnight.timestamp()
    due = [
        midnight,
        midnight.date(),
        int(seconds),
        seconds,
        Decimal(int(seconds)),
        np.datetime64("2027-01-16"),
    ]
    never = [None, float("nan"), float("inf"), 2**63, datetime.date.max] + [None] * padding
    values = [*due, *never, -1, float("-inf"), datetime.datetime.min.replace(tzinfo=datetime.UTC)]
    rows = db.create_collection("c", 1, expires="until")
    rows.insert(range(len(values)), np.ones((len(values), 1)), [{"until": each} for each in values])
    clock.now = seconds - 1e-6
    assert len(rows) == len(due) + len(never)
    clock.now = seconds
    assert len(rows) == len(never)


@pytest.mark.parametrize("value", ["2027-01-01T00:00:00Z", True, [START], datetime.timedelta(hours=1)])
def test_a_value_that_is_no_time_is_refused(db, value):
    rows = db.create_collection("c", 1, expires="until")
    rows.insert("a", [1], {"other": value})
    for call in (
        lambda: rows.insert("b", [1], {"until": value}),
        lambda: rows.update_metadata("a", {"until": value}),
        lambda: rows.configure(expires="other"),
    ):
        with pytest.raises(pqdb.InvalidInput, match="not a datetime or seconds since 1970"):
            call()
    assert len(rows) == 1 and rows.info().expires == "until"


@pytest.mark.parametrize("expires", [5, "", True, ["until"]])
def test_expires_must_name_a_field(db, expires):
    with pytest.raises(pqdb.InvalidInput, match="expires must be the name of a field"):
        db.create_collection("c", 1, expires=expires)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the zone cannot be changed")
def test_a_datetime_without_a_zone_is_refused_where_it_could_mean_two_times(db, clock, monkeypatch):
    rows = db.create_collection("c", 1, expires="until")
    naive = moment(5).astimezone(datetime.UTC).replace(tzinfo=None)
    try:
        with monkeypatch.context() as patch:
            patch.setenv("TZ", "UTC0")
            time.tzset()
            rows.insert("a", [1], {"until": naive})
            patch.setenv("TZ", "PST8")
            time.tzset()
            with pytest.raises(pqdb.InvalidInput, match="without a zone"):
                rows.insert("b", [1], {"until": naive})
            assert "a" in rows
            clock.at(5)
            assert "a" not in rows
    finally:
        time.tzset()


def test_an_updated_copy_follows_renewals_and_expires_by_itself(db, clock, tmp_path):
    rows, vectors = filled(db, 400)
    db.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy", readonly=True) as copy:
        clock.at(100)
        assert len(copy["c"]) == 300
        rows.update_metadata(100, {"until": None})
        db.backup(tmp_path / "copy", update=True)
        clock.at(399)
        assert sorted(copy["c"].search(vectors[0]).ids) == [100, 399]


async def test_the_async_calls_take_expires(tmp_path, clock):
    async with await pqdb.open_async(tmp_path / "db") as db:
        rows = await db.create_collection("c", 1, expires="until")
        await rows.insert([1, 2], [[1], [1]], [{"until": moment(1)}, {"until": moment(3)}])
        clock.at(2)
        await rows.configure(expires=None)
        clock.at(4)
        assert (await rows.search([1])).ids == [2]
