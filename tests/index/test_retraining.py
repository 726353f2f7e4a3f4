"""When a collection trains itself, and that it stays right meanwhile."""

import threading
import tracemalloc

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq.search import plan
from pqdb.indexes.ivfpq.training import design, policy
from tests.index.support import on_index
from tests.index.test_recall import DIM, embeddings, true_recall


@pytest.fixture
def collection(db, monkeypatch):
    monkeypatch.setattr(policy, "FEWEST_AUTOMATIC_ROWS", 4000)
    return db.create_collection("c", DIM, metric="l2")


def load(collection, ids, rows, batch=500):
    for start in range(0, len(ids), batch):
        collection.upsert(ids[start : start + batch], rows[start : start + batch])
    collection.wait()


def recall_of(collection, rows, queries):
    return true_recall("l2", rows, queries, collection.search_many(queries).ids, 10)


def test_training_comes_at_fifty_rows_a_codeword_and_at_each_doubling(db):
    rows, collection, stages = embeddings(25_600), db.create_collection("c", DIM), set()
    collection.insert(range(12_799), rows[:12_799])
    assert not collection.info().trained
    collection.insert(12_799, rows[12_799], progress=lambda stage, done, total: stages.add(stage))
    assert collection.info().trainings == 1 and {"writing", "cells", "encoding", "calibrating"} <= stages
    load(collection, range(12_800, 25_599), rows[12_800:25_599], 2000)
    assert collection.info().trainings == 1
    assert collection.search_many(rows[25_000:25_599], 1).ids == [[i] for i in range(25_000, 25_599)]
    collection.insert(25_599, rows[25_599])
    collection.wait()
    first, second = collection.health().trainings
    assert (first["rows"], second["rows"]) == (12_800, 25_600)
    assert second["cell_distortions"][-1] < second["cell_distortions"][0]


def test_without_auto_train_nothing_trains_until_asked(collection):
    collection.configure(auto_train=False)
    load(collection, range(9000), embeddings(9000), 3000)
    assert not collection.info().trained
    collection.configure(auto_train=True)
    assert collection.info().trainings == 1


def test_rows_that_arrive_sorted(collection):
    points = embeddings(15_400)
    rows = points[:15_000][points[:15_000, 0].argsort()]
    load(collection, range(15_000), rows)
    assert recall_of(collection, rows, points[15_000:]) >= 0.935


def test_searches_look_further_while_a_training_is_due(collection):
    def biases():
        chosen = on_index(collection, lambda txn, index: plan.plan(txn, index, plan.Need(10)))
        return np.array([chosen.cell_bias, chosen.candidate_bias])

    rows = embeddings(8000)
    collection.insert(range(4000), rows[:4000])
    collection.configure(auto_train=False)
    calibrated = biases()
    collection.insert(range(4000, 7000), rows[4000:7000])
    assert np.array_equal(biases(), calibrated)
    collection.insert(range(7000, 8000), rows[7000:])
    np.testing.assert_allclose(np.exp(biases() - calibrated), 2)


def test_every_vector_replaced_by_a_rotated_one(collection):
    points = embeddings(10_400)
    collection.insert(range(10_000), points[:10_000])
    points = (points @ np.linalg.qr(np.random.default_rng(5).normal(size=(DIM, DIM)))[0]).astype(np.float32)
    load(collection, range(10_000), points[:10_000], 1000)
    assert collection.info().trainings > 1
    assert recall_of(collection, points[:10_000], points[10_000:]) >= 0.935


@pytest.mark.parametrize("auto_train", [True, False])
def test_nine_rows_in_ten_deleted(collection, auto_train):
    points = embeddings(45_400)
    collection.insert(range(45_000), points[:45_000])
    collection.configure(auto_train=auto_train)
    collection.delete(range(4500, 45_000))
    assert collection.info().trainings == 1 + auto_train
    assert recall_of(collection, points[:4500], points[45_000:]) >= 0.935


def test_drift_alone_brings_a_training_and_a_stray_row_is_found_before_it(collection):
    rows = embeddings(10_000)
    collection.insert(range(10_000), rows)
    strays = np.random.default_rng(1).normal(size=(1000, DIM)).astype(np.float32)
    collection.insert(range(10_000, 10_300), strays[:300])
    assert collection.info().trainings == 1
    assert collection.search_many(strays[:300], 1).ids == [[i] for i in range(10_000, 10_300)]
    collection.insert(range(10_300, 11_000), strays[300:])
    collection.wait()
    assert collection.info().trainings == 2


@pytest.mark.parametrize("stage", ["cells", "encoding", "calibrating"])
def test_training_blocks_nobody_and_catches_up(collection, stage):
    rows = embeddings(7000)
    collection.insert(range(5000), rows[:5000])
    collection.delete(range(4000, 4400))  # leaves slots for the new rows to take
    seen = []

    def write():
        collection.upsert(range(500), rows[5000:5500])
        collection.insert(range(5500, 6500), rows[5500:6500])
        collection.delete(range(500, 1000))
        collection.insert(6500, rows[6500])
        seen.append((collection.info().trainings, collection.search(rows[6500], 1).ids))

    def progress(now, done, total):
        if now == stage and not seen:
            writer = threading.Thread(target=write)
            writer.start()
            writer.join(60)

    collection.train(progress=progress)
    assert seen == [(1, [6500])] and collection.info().trainings == 2
    expected = [*range(500), *range(5500, 6501)]
    assert collection.search_many(rows[5000:6501], 1, nprobe=8).ids == [[id] for id in expected]
    everything = collection.search(rows[0], 10_000, nprobe=10_000).ids
    assert sorted(everything) == sorted({*expected, *range(1000, 4000), *range(4400, 5000)})


def test_a_failed_training_warns_and_the_rows_stand(collection, monkeypatch):
    rows = embeddings(5000)
    with monkeypatch.context() as patch:
        patch.setattr(design, "fit", lambda *_: 1 / 0)
        with pytest.warns(pqdb.TrainingWarning, match="ZeroDivisionError"):
            collection.insert(range(4500), rows[:4500])
    assert collection.search(rows[7], 1).ids == [7] and not collection.info().trained
    collection.insert(range(4500, 5000), rows[4500:])
    assert collection.info().trained


def test_training_memory_follows_the_sample_and_not_the_collection(db):
    rows, peaks = np.random.default_rng(0).normal(size=(200_000, 128)).astype(np.float32), []
    for count in (100_000, 200_000):
        collection = db.create_collection(str(count), 128, nlist=64, subspaces=16, auto_train=False)
        collection.insert(range(count), rows[:count] / np.arange(1, 129) ** 2)
        tracemalloc.start()
        collection.train()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        db.drop_collection(str(count))
    assert peaks[1] - peaks[0] < rows.nbytes / 2 / 4
