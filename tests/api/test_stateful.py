"""Random operations on a database and on a dict, which must agree throughout."""

import contextlib
import random

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns import index as columns
from pqdb.indexes.columns import merging
from pqdb.indexes.ivfpq.training import policy
from pqdb.rows import bits, compression, idmap, tail
from tests import oracle
from tests.api.reference import matches, random_filter, random_metadata
from tests.api.support import routes

IDS = [
    *range(-200, 200),
    2**63 - 1,
    -(2**63),
    *map(str, range(200)),
    *(f"{'é' * (i % 20)}\0{i}" for i in range(300)),
]
IDS += ["long" * 255 + str(i) for i in range(20)]
DIM = 6


class Undone(Exception):
    pass


class Walk:
    """`rows` maps each id to its vector and metadata, neither of which is ever changed in place."""

    rounding = 1e-9  # of a distance

    def __init__(self, path, seed, sizes, **options):
        self.rng, self.sizes, self.options = random.Random(seed), sizes, options
        self.pool = oracle.clustered(5000, DIM, seed)
        if options["keep"] == "int8":
            self.pool = np.rint(self.pool * 127 / np.abs(self.pool).max())
        self.db, self.rows, self.depth = pqdb.open(path, sync=False), {}, 0
        self.collection = self.db.create_collection("rows", DIM, **options)
        self.trained_checks = 0

    def some(self, ids):
        return self.rng.sample(ids, min(self.rng.choice(self.sizes), len(ids)))

    def vectors(self, count):
        return self.pool[self.rng.choices(range(len(self.pool)), k=count)]

    def metadata(self, count):
        style = self.rng.random()
        if style < 0.25:
            return [None] * count
        bulk = {"bulk": "z" * 2000} if style > 0.93 else {}  # changes how many records a block holds
        return [None if self.rng.random() < 0.1 else random_metadata(self.rng) | bulk for _ in range(count)]

    def put(self, write, ids):
        vectors, metadata = self.vectors(len(ids)), self.metadata(len(ids))
        write(ids, vectors, metadata)
        for id, vector, fields in zip(ids, vectors.astype(self.options["keep"]), metadata, strict=True):
            self.rows[id] = vector, self.rows.get(id, (None, {}))[1] if fields is None else fields

    def insert(self):
        self.put(self.collection.insert, self.some([id for id in IDS if id not in self.rows]))

    def upsert(self):
        ids = self.some(IDS)
        self.put(self.collection.upsert, ids + ids[:2])

    def refused_insert(self):
        if self.rows:
            ids = [*self.some([id for id in IDS if id not in self.rows]), self.rng.choice(list(self.rows))]
            with pytest.raises(pqdb.AlreadyExists):
                self.collection.insert(ids, self.vectors(len(ids)))

    def update(self):
        ids, unset = self.some(list(self.rows)), self.rng.sample(["bulk", "tags", "a"], self.rng.randrange(3))
        ids += ids[:1]
        updates = self.metadata(len(ids))
        self.collection.update_metadata(ids, updates, unset=unset)
        for id, fields in zip(ids, updates, strict=True):
            vector, old = self.rows[id]
            self.rows[id] = vector, {k: v for k, v in (old | (fields or {})).items() if k not in unset}

    def delete(self):
        ids = self.some(IDS) if self.rng.random() < 0.95 else IDS
        assert self.collection.delete(ids + ids[:1]) == sum(self.rows.pop(id, None) is not None for id in ids)

    def delete_where(self):
        ids, where = self.some(IDS), {"serial": {"$lt": self.rng.randrange(2000)}}
        if doomed := [id for id in ids if id in self.rows and matches(self.rows[id][1], where)]:
            assert self.collection.delete(ids, where=where) == len(doomed)
            self.rows = {id: row for id, row in self.rows.items() if id not in doomed}

    def transaction(self):
        before, self.depth = dict(self.rows), self.depth + 1
        with contextlib.suppress(Undone), self.db.transaction():
            for _ in range(self.rng.randrange(1, 4)):
                self.step()
            if self.rng.random() < 0.4:
                self.rows = before
                raise Undone
        self.depth -= 1

    def reopen(self):
        self.db.close()
        self.db = pqdb.open(self.db.path, sync=False)
        self.collection = self.db["rows"]

    def train(self):
        if len(self.rows) >= 256:
            self.collection.train()

    def compact(self):
        self.db.compact()
        assert self.db.verify() == []

    def step(self):
        steps = 3 * [self.insert, self.upsert, self.update, self.delete]
        steps += [self.refused_insert, self.delete_where] + (2 - self.depth) * [self.transaction]
        self.rng.choice(steps if self.depth else [*steps, self.reopen, self.train, self.compact])()
        if self.rng.random() < 0.7:  # readers must also catch up over several writes
            self.check(self.rng.sample(IDS, self.rng.choice([3, 60])))

    def check(self, ids):
        collection, rows, where = self.collection, self.rows, random_filter(self.rng)
        assert len(collection) == len(rows)
        assert collection.get(ids) == [(id, *rows[id]) if id in rows else None for id in ids]
        assert (ids[0] in collection) == (ids[0] in rows)
        matching = [id for id, (_, metadata) in rows.items() if matches(metadata, where)]
        assert collection.count(where) == len(matching), where
        self.trained_checks += collection.info().trained
        for options, allowed in [
            ({}, list(rows)),
            ({"where": where, "exclude": ids}, set(matching) - set(ids)),
        ]:
            query, k = self.vectors(1)[0], self.rng.choice([1, 10, 2000])
            vectors = np.reshape([rows[id][0] for id in allowed], (-1, DIM))
            truth = dict(zip(allowed, oracle.distances(self.options["metric"], vectors, query), strict=True))
            hits = collection.search(query, k, **options, **routes(collection)[-1])
            np.testing.assert_allclose(hits.distances, sorted(truth.values())[:k], atol=self.rounding)
            for found in (hits, collection.search(query, k, **options)):
                assert len(set(found.ids)) == len(found) == min(k, len(allowed))
                np.testing.assert_allclose(
                    found.distances, [truth[id] for id in found.ids], atol=self.rounding
                )
                assert [hit.metadata for hit in found[:10]] == [rows[id][1] for id in found.ids[:10]]


class CompressedWalk(Walk):
    """A row may be rounded once, some time after it was written. From then on it must stay as it is."""

    rounding = 5e-4  # of distances up to 30, which are right to five digits

    def check(self, ids):
        given = set(map(np.ndarray.tobytes, self.pool))
        for record in self.collection:
            vector, metadata = self.rows[record.id]
            if vector.tobytes() in given and np.linalg.norm(record.vector - vector) < 0.2 * self.pool.std():
                self.rows[record.id] = record.vector, metadata
        super().check(ids)


def walk(path, seed, steps, sizes, **options):
    state = (CompressedWalk if "compress" in options else Walk)(path, seed, sizes, **options)
    try:
        for _ in range(steps):
            state.step()
        state.reopen()
        state.check(IDS)
        assert sorted(map(repr, (record.id for record in state.collection))) == sorted(map(repr, state.rows))
        assert state.db.verify() == []
    finally:
        state.db.close()
    return state


@pytest.fixture
def small_structures(monkeypatch):
    """Makes a few hundred rows fill many id chunks and column runs, merge cells, and train by themselves."""
    monkeypatch.setattr(idmap, "_CHUNK_ENTRIES", 16)
    monkeypatch.setattr(merging, "RUN_ROWS", 128)
    monkeypatch.setattr(columns, "_SMALL", 32)
    monkeypatch.setattr(tail, "MOST_ROWS", 20)
    monkeypatch.setattr(bits, "PAGE_SLOTS", 64)
    monkeypatch.setattr(policy, "_FEWEST_UNMERGED", 50)
    monkeypatch.setattr(policy, "FEWEST_AUTOMATIC_ROWS", 300)
    monkeypatch.setattr(compression, "FEWEST_ROWS", 200)


pytestmark = pytest.mark.filterwarnings("error", "ignore::pqdb.UnknownFieldWarning")


def test_with_the_real_sizes(tmp_path):
    state = walk(tmp_path, 0, 120, [0, 1, 1, 5, 100, 256, 257, 400], metric="cosine", keep="float32")
    assert state.trained_checks


@pytest.mark.usefixtures("small_structures")
@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (1, {"metric": "l2", "keep": "float32"}),
        (2, {"metric": "dot", "keep": "float16", "bits": 8, "auto_train": False}),
        (3, {"metric": "l2", "keep": "int8"}),
        (4, {"metric": "l2", "keep": "float32", "compress": 2}),
    ],
)
def test_with_small_structures(tmp_path, seed, options):
    state = walk(tmp_path, seed, 150, [0, 1, 1, 5, 20, 21, 60, 150], **options)
    assert state.trained_checks
