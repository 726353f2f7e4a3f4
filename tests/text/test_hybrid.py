"""Hybrid search, beside its formula in NumPy, and with every other option."""

import pickle

import numpy as np
import pytest

import pqdb
from pqdb.indexes.text.corpus import Statistics
from pqdb.query import pipeline
from pqdb.query.found import Layout
from pqdb.query.request import Request
from tests.text.reference import Plain, assert_best, words

COUNT, DIM = 3000, 20
_rng = np.random.default_rng(0)
VECTORS = _rng.normal(size=(COUNT, DIM)).astype(np.float16).astype(np.float32)
ROWS = {id: {"body": words(_rng, _rng.integers(3, 40)), "shelf": id % 9} for id in range(COUNT)}
ROWS[77]["body"] += " zebra"
QUERIES, TEXTS = _rng.normal(size=(6, DIM)).astype(np.float32), [words(_rng, 5) for _ in range(6)]
PLAIN = Plain(ROWS, {"body": 1})


def filled(db, name, **options):
    rows = db.create_collection(name, DIM, text="body", auto_train=False, **options)
    for ids in (range(COUNT - 50), range(COUNT - 50, COUNT)):  # the last stay in the tail
        rows.insert(ids, VECTORS[ids], [ROWS[id] for id in ids])
    return rows


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    with pqdb.open(tmp_path_factory.mktemp("hybrid"), sync=False) as db:
        for metric in ("cosine", "l2", "dot"):
            filled(db, metric, metric=metric, keep="float16" if metric == "l2" else None)
        yield db


def distances_to(metric, query):
    rows, query = VECTORS.astype(np.float64), query.astype(np.float64)
    if metric == "cosine":
        return 1 - rows @ query / np.linalg.norm(rows, axis=1) / np.linalg.norm(query)
    return np.linalg.norm(rows - query, axis=1) if metric == "l2" else -rows @ query


def fused(metric, query, text, weight=0.55, ids=range(COUNT)):
    distances, bm25, square = distances_to(metric, query), PLAIN.scores(text), query.astype(float) @ query
    similarity = {"cosine": 1 - distances, "dot": -distances / square, "l2": 1 - distances**2 / (2 * square)}[
        metric
    ]
    per_bm25 = weight / PLAIN.total_idf(text)
    return {id: (1 - weight) * similarity[id] + per_bm25 * bm25.get(id, 0) for id in ids}


@pytest.mark.parametrize("metric", ["cosine", "l2", "dot"])
@pytest.mark.parametrize("k", [1, 10, 200, 5000])
@pytest.mark.parametrize("exact", [True, False])
def test_hybrid_search_without_an_index_is_the_formula_over_all_rows(database, metric, k, exact):
    for query, text in zip(QUERIES, TEXTS, strict=True):
        hits = database[metric].search(query, k, text=text, exact=exact)
        assert_best(hits, fused(metric, query, text), k)
        np.testing.assert_allclose(hits.distances, distances_to(metric, query)[hits.ids], 1e-9, 1e-12)


def test_every_way_of_asking_gives_the_same_hits(database):
    rows = database["cosine"]
    batch = rows.search_many(QUERIES, text_each=TEXTS)
    for query, text, hits in zip(QUERIES, TEXTS, batch, strict=True):
        assert hits == rows.search(query, text=text) == rows.search(list(query), text=text, exclude=[])
        assert hits == pickle.loads(pickle.dumps(hits)) == pqdb.Hits.merge([hits[5:], hits[:5], hits[:0]], 10)
        truth = fused("cosine", query, text)
        np.testing.assert_allclose(hits.scores, [truth[id] for id in hits.ids], 1e-6)
    assert (batch.scores[1] == batch[1].scores).all() and (batch.distances[1] == batch[1].distances).all()
    assert rows.search_many(QUERIES, text=TEXTS[0])[3] == rows.search(QUERIES[3], text=TEXTS[0])
    assert rows.search_many(None, text_each=TEXTS) == [rows.search(text=text) for text in TEXTS]
    assert len(rows.search_many(None, text_each=[])) == 0


def test_the_weight_goes_from_the_vector_to_the_keywords(database):
    rows, query, text = database["cosine"], QUERIES[0], TEXTS[0]
    assert rows.search(query, text=text, text_weight=0) == rows.search(query)
    assert rows.search(query, text=text, text_weight=1) == rows.search(text=text)
    assert_best(
        rows.search(query, text=text, text_weight=0.2, exact=True), fused("cosine", query, text, 0.2), 10
    )
    assert rows.search(query, text="unheard").ids == rows.search(query).ids


def test_the_one_row_with_a_word_comes_first_though_its_vector_is_unrelated(database):
    row = VECTORS[77]
    for query in QUERIES:
        unrelated = query - row * (query @ row) / (row @ row)
        assert database["cosine"].search(unrelated, text="zebra").ids[0] == 77


def test_the_one_row_with_an_identifier_comes_first_though_it_is_long(db):
    rows = db.create_collection("rows", 2, text="body")
    texts = [{"body": "restart the router"}] * 9 + [{"body": "ERR_CONN_4012 " + "and so on " * 4}]
    rows.insert(range(10), [[1, 0]] * 9 + [[0, 1]], texts)
    assert rows.search([1, 0], text="ERR_CONN_4012").ids[0] == 9


def test_every_metric_gives_the_cosine_on_unit_vectors_and_scaling_changes_nothing(db):
    units, query = VECTORS[:200] / np.linalg.norm(VECTORS[:200], axis=1, keepdims=True), QUERIES[0]
    found = []
    for metric, length in [("cosine", 1), ("l2", 1), ("dot", 1), ("l2", 500), ("dot", 0.01)]:
        rows = db.create_collection(f"{metric} {length}", DIM, metric=metric, text="body")
        rows.insert(range(200), length * units, [ROWS[id] for id in range(200)])
        found.append(rows.search(length * query / np.linalg.norm(query), text=TEXTS[0]))
        assert found[-1].ids == found[0].ids
        np.testing.assert_allclose(found[-1].scores, found[0].scores, 1e-5)


def test_a_rows_score_depends_on_no_other_hit_and_a_boost_keeps_its_units(database):
    rows, query, text = database["cosine"], QUERIES[1], TEXTS[1]
    last, boost = rows.search(query, 300, text=text)[-1], {"field": "shelf", "weight": 0.01}
    (alone,), (boosted,) = (rows.search(query, text=text, among=[last.id], boost=b) for b in (None, boost))
    assert alone.score == pytest.approx(last.score) and alone.parts["default"] == pytest.approx(
        0.45 * (1 - last.distance)
    )
    assert boosted.score == pytest.approx(last.score + 0.01 * last.metadata["shelf"])


def test_an_off_topic_question_passes_no_threshold(db):
    rows, vectors = (
        db.create_collection("rows", 300, text="body"),
        np.random.default_rng(1).normal(size=(601, 300)),
    )
    rows.insert(range(600), vectors[:600], [ROWS[id] for id in range(600)])
    question = f"chocolate cake recipe {ROWS[5]['body'].split()[0]}"
    assert 0 < rows.search(vectors[600], text=question)[0].score < 0.3
    assert not rows.search(vectors[600], text=question, min_score=0.3)
    assert rows.search(vectors[5], text=ROWS[5]["body"], min_score=0.8).ids == [5]


def test_filters_and_exclusions(database):
    rows, where = database["dot"], {"shelf": {"$lt": 4}, "body": {"$not": {"$match": "of"}}}
    left_out = [rows.search(query, text=text).ids for query, text in zip(QUERIES, TEXTS, strict=True)]
    batch = rows.search_many(QUERIES, text_each=TEXTS, where=where, exclude_each=left_out, exact=True)
    keywords = rows.search_many(None, text_each=TEXTS, among=range(0, COUNT, 50), exclude_each=left_out)
    meeting = {id for id, row in ROWS.items() if row["shelf"] < 4 and "of" not in row["body"].split()}
    for number, text in enumerate(TEXTS):
        assert_best(
            batch[number], fused("dot", QUERIES[number], text, ids=meeting - set(left_out[number])), 10
        )
        scores = {
            id: each for id, each in PLAIN.scores(text).items() if id % 50 == 0 and id not in left_out[number]
        }
        assert_best(keywords[number], scores, 10)


def test_groups_take_the_best_of_each_by_one_score(database):
    rows = database["cosine"]
    for query, scores in (
        (QUERIES[0], fused("cosine", QUERIES[0], TEXTS[0])),
        (None, PLAIN.scores(TEXTS[0])),
    ):
        best = {ROWS[id]["shelf"]: id for id in sorted(scores, key=lambda id: (scores[id], -id))}
        hits = rows.search(query, 20, text=TEXTS[0], group_by="shelf", exact=True)
        assert_best(hits, {id: scores[id] for id in best.values()}, 20)


@pytest.mark.parametrize("query", [None, [1, 0.1]])
def test_diversity_passes_over_copies(db, query):
    rows, texts = (
        db.create_collection("rows", 2, text="body"),
        ["red red", "red red", "red hat", "red big old hat"],
    )
    rows.insert(range(4), [[1, 0], [1, 0], [0.6, 0.8], [0.7, 0.7]], [{"body": text} for text in texts])
    assert rows.search(query, 2, text="red").ids == [0, 1]
    assert rows.search(query, 2, text="red", diversity=0.8).ids == [0, 2]


def test_a_row_without_a_vector_is_found_by_its_words(db):
    rows = db.create_collection("rows", 2, metric="l2", text="body")
    rows.insert(
        [1, 2, 3], {"default": [[0, 0], None, [3, 4]]}, [{"body": text} for text in ("a", "zebra", "b")]
    )
    hits = rows.search([3, 4], text="zebra")
    assert (hits.ids, hits.distances.tolist()) == ([2, 3, 1], [np.inf, 0, 5])
    np.testing.assert_allclose(hits.scores, [0.55, 0.45, 0.225], atol=1e-12)
    assert rows.search([0, 0], text="zebra").ids == [2, 1, 3]


def test_a_trained_collection_and_one_without_its_vectors(db):
    rows = filled(db, "rows")
    rows.train()
    truth = rows.search_many(QUERIES, text_each=TEXTS, exact=True).ids
    for least in (0.93, 0.5):
        found = rows.search_many(QUERIES, text_each=TEXTS).ids
        assert np.mean([len(set(a) & set(b)) for a, b in zip(found, truth, strict=True)]) >= 10 * least
        rows.drop_vectors()


def test_shards_with_shared_statistics_score_as_one_collection(database, db):
    shards = [db.create_collection(f"shard{number}", text="body") for number in range(3)]
    for shard, ids in zip(shards, (range(100), range(100, COUNT), range(0)), strict=True):
        shard.insert(ids, None, [ROWS[id] for id in ids])
    for text in TEXTS:
        own = [s._read(lambda at, text=text: at.statistics(Request(texts=[text]))[0]) for s in shards]
        request = Request(texts=[text], statistics=[Statistics.total(own)])
        parts = [
            pqdb.Hits(shard._read(pipeline.search, request)[0], Layout("bm25", ("text",))) for shard in shards
        ]
        assert pqdb.Hits.merge(parts, 10) == database["dot"].search(text=text)
