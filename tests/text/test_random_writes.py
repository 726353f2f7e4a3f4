"""Random writes and queries, beside a plain BM25."""

import numpy as np
import pytest

import pqdb
from pqdb.indexes.text import drafts, index
from tests.text.reference import Plain, assert_best, words

WEIGHTS = [{"body": 1}, {"title": 2, "body": 1}, {"title": 2.5, "body": 0.5}, {"title": np.pi, "body": 1}]


def random_row(rng):
    title = [words(rng, 3), [words(rng, 2), 7, words(rng, 2)], None, 12.5][rng.integers(4)]
    body = words(rng, rng.choice([0, 1, 4, 12, 40, 3000], p=[0.05, 0.1, 0.4, 0.3, 0.149, 0.001]))
    return {"title": title, "body": body, "shelf": int(rng.integers(20))}


def check(rows, model, weights, rng):
    plain = Plain(model, weights)
    for size in (1, 1, 2, 3, 8, 30):
        query, k = words(rng, size), int(rng.choice([1, 3, 10, 100, 10_000]))
        scores = plain.scores(query)
        assert_best(rows.search(text=query, k=k), scores, k)
        if model:
            most, left_out = int(rng.choice([1, 15])), rng.integers(0, 3000, 300).tolist()
            hits = rows.search(text=query, k=k, where={"shelf": {"$lt": most}}, exclude=left_out)
            allowed = {id for id in scores if model[id]["shelf"] < most} - set(left_out)
            assert_best(hits, {id: scores[id] for id in allowed}, k)
    for operator in ("$match", "$phrase"):
        field, query = list(weights)[rng.integers(len(weights))], words(rng, rng.integers(1, 4))
        found = {record.id for record in rows.scan(where={field: {operator: query}})}
        assert found == plain.matching(field, operator, query)


@pytest.mark.parametrize("seed", range(4))
def test_any_writes_leave_the_scores_of_a_plain_bm25(tmp_path, monkeypatch, seed):
    for module in (drafts, index):  # so that full segments occur
        monkeypatch.setattr(module, "SEGMENT_ROWS", 1500)
    rng, model, weights = np.random.default_rng(seed), {}, WEIGHTS[seed]
    db = pqdb.open(tmp_path, sync=False)
    db.create_collection("rows", text=weights)
    for _ in range(25):
        rows, action = db["rows"], rng.integers(12)
        ids = rng.choice(3000, rng.choice([1, 1, 5, 60, 300, 300, 1700]), replace=False).tolist()
        if action < 6:
            new = [random_row(rng) for _ in ids]
            rows.upsert(ids, None, new)
            model.update(zip(ids, new, strict=True))
        elif action < 8:
            rows.delete(ids)
            model = {id: model[id] for id in model.keys() - set(ids)}
        elif action == 8 and (ids := [id for id in ids if id in model]):
            with db.transaction():
                rows.update_metadata(ids, [{"body": words(rng, 1) + " same"}] * len(ids))
                model.update({record.id: record.metadata for record in rows.get(ids)})
                check(rows, model, weights, rng)
        elif action == 9:
            with pytest.raises(KeyboardInterrupt), db.transaction():
                rows.upsert(ids, None, [{"body": "the undone"}] * len(ids))
                assert len(rows.search(text="undone", k=5000)) == len(ids)
                raise KeyboardInterrupt
        elif action == 10:
            db.compact()
        else:
            db.close()
            db = pqdb.open(tmp_path, sync=False)
        check(db["rows"], model, weights, rng)
    assert db.verify() == []
    db.close()


def test_full_segments_and_masses_of_ties(db):
    rng, count = np.random.default_rng(0), 140_000
    texts = [words(rng, 5) + " common" for _ in range(20)] + ["common"]
    choices = np.minimum(rng.integers(0, 40, count), 20)
    rows, ids = db.create_collection("rows", text="body"), rng.permutation(count)
    rows.insert(ids, None, [{"body": texts[choice]} for choice in choices])
    assert rows.search(text="common", k=7).ids == np.sort(ids[choices == 20])[:7].tolist()
    assert rows.count({"body": {"$match": "common"}}) == count
    plain = Plain(
        {id: {"body": texts[at]} for id, at in zip(ids.tolist(), choices, strict=True)}, {"body": 1}
    )
    for query in texts[:3]:
        assert_best(rows.search(text=query, k=5000), plain.scores(query), 5000)


def test_scores_do_not_depend_on_how_rows_were_written(db):
    rng = np.random.default_rng(0)
    stored, queries = [random_row(rng) for _ in range(2500)], [words(rng, 9) for _ in range(20)]
    once, slowly = (db.create_collection(name, text=WEIGHTS[1]) for name in ("once", "slowly"))
    once.insert(range(2500), None, stored)
    for ids in np.array_split(rng.permutation(2500), 17):
        slowly.insert(ids, None, [stored[id] for id in ids])
    for query in queries:
        assert once.search(text=query, k=30) == slowly.search(text=query, k=30)
