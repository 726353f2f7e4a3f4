"""Training, retraining and compression."""

import numpy as np
import pytest

import pqdb
from tests.multi.support import assert_holds, create, maxsim, passages, questions, recall


def test_it_trains_as_the_rows_grow_and_drops_the_index_as_they_go(db):
    docs, rows = create(db), passages(1000)
    for start in range(0, 1000, 50):
        docs.insert(range(start, start + 50), rows[start : start + 50])
        assert docs.info().trained == (docs.info().vectors >= 12_800)
    docs.wait()
    info = docs.info()
    assert info.trainings == 2 and info.recall >= 0.95 and recall(docs, questions(40)) >= 0.94
    assert docs.health().cell_sizes.sum() == pytest.approx(info.vectors, rel=0.02)
    docs.delete(range(900))
    docs.wait()
    assert not docs.info().trained
    assert_holds(docs, dict(enumerate(rows[900:], 900)))


def test_options(db):
    docs = create(db, passages(400), auto_train=False, nlist=50, subspaces=5)
    assert not docs.info().trained
    docs.train()
    docs.tune(questions(30), recall=0.99)
    db.compact()
    docs.train()
    info = docs.info()
    assert (info.subspaces, info.code_bytes, info.target_recall, info.multi) == (5, 7, 0.99, True)
    assert 40 <= info.nlist <= 50 and recall(docs, questions(30)) >= 0.99 and "MaxSim" in repr(info)


def test_few_rows_can_be_trained_and_l2_stays_exact(db):
    for metric in "cosine", "l2":
        docs = create(db, passages(2, (200, 200)), name=metric, metric=metric)
        docs.train()
        assert docs.info().trained == (metric == "cosine") and len(docs.search(questions(1)[0])) == 2


def test_rows_of_a_new_kind_are_found_at_once_and_bring_a_training(db):
    docs, others = create(db, passages(800)), passages(200, language=1)
    docs.insert(range(800, 825), others[:25])
    assert docs.info().trainings == 1 and recall(docs, questions(30, language=1)) >= 0.94
    docs.insert(range(825, 1000), others[25:])
    docs.wait()
    assert docs.info().trainings == 2 and recall(docs, questions(30, language=1)) >= 0.94


def test_writes_during_a_training(db):
    rows, fresh = dict(enumerate(passages(500))), iter(passages(400, seed=1))
    docs, rng = create(db, rows.values()), np.random.default_rng(0)

    def write(stage, done, total):
        if stage != "calibrating":
            changed, gone = rng.integers(600, size=2).tolist()
            rows[changed] = next(fresh)
            docs.upsert(changed, rows[changed])
            docs.delete(gone)
            rows.pop(gone, None)
            written.append(changed)

    written = []
    docs.train(progress=write)
    assert len(written) >= 5 and db.verify() == []
    assert all(docs.search(rows[id], 1).ids == [id] for id in written if id in rows)
    assert_holds(docs, rows)


@pytest.mark.parametrize("stopped_at", ["encoding", "calibrating"])
def test_a_training_that_is_stopped_leaves_a_whole_index(db, tmp_path, stopped_at):
    def stop(stage, done, total):
        if stage == stopped_at:
            raise KeyboardInterrupt

    docs = create(db, passages(400))
    with pytest.raises(KeyboardInterrupt):
        docs.train(progress=stop)
    assert recall(docs, questions(20)) >= 0.94 and docs.info().recall >= 0.95
    docs.insert(400, passages(1)[0])
    db.backup(tmp_path / "copy")
    docs.train()
    with pqdb.open(tmp_path / "copy") as copy:
        assert copy.verify() == []


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_compression(db, metric):
    rows, queries = passages(400, dim=96), questions(30, dim=96)
    docs = create(db, rows[:100], dim=96, metric=metric, compress=4)
    assert docs.info().keep == "float32"
    docs.insert(range(100, 399), rows[100:399])
    docs.insert(399, rows[399])
    stored = [record.vector for record in docs.get(range(400))]
    error = np.linalg.norm(np.vstack(stored) - np.vstack(rows)) / np.linalg.norm(np.vstack(rows))
    assert docs.info().keep == "compressed" and 0 < error < 0.1
    hits = docs.search(queries[0], exact=True)
    assert hits.scores == pytest.approx(np.sort(maxsim(queries[0], stored, metric))[::-1][:10], rel=1e-3)
    assert recall(docs, queries) >= 0.94

    docs.compress(12)
    db.compact()
    found = docs.search_many(queries, exact=True)
    true = [np.argsort(-maxsim(query, rows, metric))[:10] for query in queries]
    ceiling = np.mean([len(set(hits.ids) & set(best)) / 10 for hits, best in zip(found, true, strict=True)])
    assert docs.info().ceiling == pytest.approx(ceiling, abs=0.1) and docs.info().ceiling < 1
    disk = docs.health().disk
    assert disk["vectors"] + disk["codes"] < 1.25 * np.vstack(rows).nbytes / 12
    assert docs.info().trained == (metric != "l2") and recall(docs, queries) >= 0.94


def test_compressed_rows_of_a_new_kind_get_a_book_of_their_own(db):
    docs, others = create(db, passages(400, dim=96), dim=96, compress=16), passages(400, dim=96, language=1)
    docs.insert(range(400, 800), others)
    errors = [
        np.linalg.norm(np.vstack([record.vector for record in docs.get(ids)]) - np.vstack(rows))
        for ids, rows in [(range(400), passages(400, dim=96)), (range(400, 800), others)]
    ]
    assert errors[1] < 1.3 * errors[0]
    assert docs._read(lambda local: len(local.space("tokens").codec(local.txn).books)) == 2
