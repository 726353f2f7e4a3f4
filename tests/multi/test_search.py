"""MaxSim search: exact against NumPy, its recall, and with the other options."""

import numpy as np
import pytest

import pqdb
from tests.multi.support import DIM, create, maxsim, passages, questions, recall

ROWS, QUERIES = passages(700), questions(40)
WORDS = "ash", "birch", "cedar", "douglas fir", "elm"
PLAIN = np.random.default_rng(0).normal(size=(700, 4))


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    """The last 20 rows have no matrix."""
    with pqdb.open(tmp_path_factory.mktemp("multi")) as db:
        docs = db.create_collection(
            "docs", spaces={"tokens": pqdb.Space(DIM, multi=True), "plain": 4}, text="tree"
        )
        metadata = [
            {"n": id, "kind": id % 7, "rank": id % 13 / 13, "tree": WORDS[id % 5]} for id in range(700)
        ]
        docs.insert(range(700), {"tokens": ROWS[:680] + [None] * 20, "plain": PLAIN}, metadata)
        assert docs.info().spaces["tokens"].trained
        yield docs


@pytest.mark.parametrize("seed", range(36))
def test_exact_search_agrees_with_numpy(db, seed):
    rng, metric = np.random.default_rng(seed), ("cosine", "dot", "l2")[seed % 3]
    keep, dim = ("float32", "float16", "int8", "uint8")[seed % 4], int(rng.choice([1, 3, 16, 37, 128]))

    def matrix(most):
        size = rng.integers(1, most), dim
        if keep in ("int8", "uint8"):
            return rng.integers(1, 128, size) * (rng.choice([-1, 1], size) if keep == "int8" else 2)
        return (rng.normal(size=size) + 0.01) * 10.0 ** rng.integers(0, 3)

    docs = create(
        db, [matrix(rng.choice([3, 40, 700])) for _ in range(20)], dim=dim, metric=metric, keep=keep
    )
    stored, queries = (
        [record.vector for record in docs.get(range(20))],
        [matrix(most) for most in (2, 20, 90)],
    )
    for query, batched in zip(queries, docs.search_many(queries, 7, exact=True), strict=True):
        expected, hits = maxsim(query, stored, metric), docs.search(query, 7, exact=True)
        tolerance = 1e-5 * np.abs(expected).max()
        assert hits.scores == pytest.approx(np.sort(expected)[::-1][:7], abs=tolerance)
        assert hits.scores == pytest.approx(expected[hits.ids], abs=tolerance) and batched.ids == hits.ids


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"k": 1},
        {"k": 50},
        {"where": {"kind": {"$lt": 5}}},
        {"exclude": range(0, 700, 3)},
        {"text": "birch"},
        {"boost": {"field": "rank", "weight": 0.7}},
        {"weights": {"tokens": -1}},
        {"group_by": "kind", "k": 5},
        {"min_score": 4},
    ],
)
def test_recall_with_options(docs, options):
    assert recall(docs, {"tokens": QUERIES}, **options) >= 0.94


def test_most_rows_are_not_measured(docs):
    for options in {}, {"text": "elm"}:
        told = docs.search({"tokens": QUERIES[0]}, **options).explain()
        assert "the centroids and codes of 'tokens'" in told
        assert int(told.split(" vectors measured")[0].split()[-1].replace(",", "")) < 6000  # of 27,000


def test_a_higher_target_finds_more(docs):
    assert recall(docs, {"tokens": QUERIES}, recall=0.995) >= 0.99
    assert "every matching" in docs.search({"tokens": QUERIES[0]}, recall=1).explain()


def test_scores_of_several_parts(docs):
    query, rank = QUERIES[0], np.arange(700) % 13 / 13
    tokens = np.append(maxsim(query, ROWS[:680]), np.zeros(20))
    expected = 0.5 * tokens + 2 * PLAIN[:, 0] / np.linalg.norm(PLAIN, axis=1) + rank
    options = {"weights": {"tokens": 0.5, "plain": 2}, "boost": {"field": "rank", "weight": 1}}
    hits = docs.search({"tokens": query, "plain": [1, 0, 0, 0]}, **options)
    assert hits.scores == pytest.approx(expected[hits.ids], abs=1e-5)
    assert len(set(hits.ids) & set(np.argsort(-expected)[:10])) >= 9
    hit = docs.search({"tokens": query}, text="cedar", text_weight=0.25)[0]
    assert hit.parts["tokens"] == pytest.approx(0.75 * tokens[hit.id] / len(query), abs=1e-5)
    assert docs.search({"tokens": query}, 700, text="cedar", where={"n": {"$gte": 680}}).ids == [
        682,
        687,
        692,
        697,
    ]


def test_among_reranks_exactly(docs):
    ids = list(range(0, 680, 2))
    hits = docs.search({"tokens": QUERIES[1]}, among=[*ids, 690, "unknown"])
    assert "every matching" in hits.explain()
    assert hits.ids == [ids[at] for at in np.argsort(-maxsim(QUERIES[1], ROWS[:680:2]))[:10]]


def test_pages_totals_and_ranges(docs):
    query = {"tokens": QUERIES[2]}
    whole = docs.search(query, 30, exact=True)
    for first in (
        docs.search(query, exact=True),
        docs.search(query, exact=True, total=True),
        docs.search_many({"tokens": QUERIES[1:3]}, exact=True)[1],
    ):
        assert first.ids + docs.search(query, 20, exact=True, after=first.cursor).ids == whole.ids
    with pytest.raises(pqdb.InvalidInput):
        docs.search({"tokens": QUERIES[3]}, after=whole.cursor)
    assert docs.search(query, offset=5, exact=True).ids == whole.ids[5:15]
    page = docs.search(query, total=True, facets=["tree"], pinned={3: 0})
    assert page.total == 680 and page.ids[0] == 3
    assert docs.within(query, min_score=whole.scores[11]).ids == whole.ids[:12]
    assert docs.search(query, order_by="-n", k=2).ids == [679, 678]
    varied = docs.search(query, diversity=0.8)
    assert varied.ids[0] == whole.ids[0] and set(varied.ids) != set(whole.ids[:10])


def test_batches(docs):
    queries = {"tokens": QUERIES[:6]}
    one_by_one = [
        docs.search({"tokens": each}, where={"kind": n}, exclude=[n]).ids
        for n, each in enumerate(QUERIES[:6])
    ]
    batch = docs.search_many(
        queries, where_each=[{"kind": n} for n in range(6)], exclude_each=[[n] for n in range(6)]
    )
    assert [hits.ids for hits in batch] == one_by_one
    assert [hits.ids for hits in docs.search_many(queries, threads=3)] == [
        hits.ids for hits in docs.search_many(queries, threads=1)
    ]
    assert len(docs.search_many({"tokens": []})) == 0


def test_rows_as_queries(docs):
    id, hits = next(docs.neighbors(3, space="tokens"))
    assert hits.ids == docs.search({"tokens": ROWS[id]}, 3, exclude=[id]).ids
    assert docs.evaluate(space="tokens").recall >= 0.94 and docs.observed().audited == 0


def test_long_queries_use_the_index(docs):
    assert recall(docs, {"tokens": passages(10, (70, 140), seed=3)}) >= 0.94


@pytest.mark.parametrize("case", ["noise", "lengths", "huge", "short rows", "long rows", "copies", "narrow"])
def test_recall_on_other_data(db, case):
    rng, rows, queries, options = np.random.default_rng(1), ROWS[:500], QUERIES, {}
    if case == "noise":
        rows, queries = list(rng.normal(size=(400, 40, 64))), list(rng.normal(size=(30, 8, 64)))
    elif case == "lengths":
        rows, options = [each * rng.lognormal(0, 0.5, (len(each), 1)) for each in rows], {"metric": "dot"}
        queries = [np.vstack([each, np.zeros(DIM)]) for each in queries]
    elif case == "huge":
        rows, queries, options = (
            [1e12 * (each + 3) for each in rows],
            [1e12 * each for each in queries],
            {"metric": "dot"},
        )
    elif case == "short rows":
        rows = passages(7000, (1, 3))
    elif case == "long rows":
        rows = passages(80, (500, 1000))
    elif case == "copies":
        rows = rows[:5] * 100
    else:
        rows, queries = passages(500, dim=3), questions(40, dim=3)
    docs = create(db, rows, dim=rows[0].shape[1], **options)
    assert docs.info().trained and recall(docs, queries) >= 0.94


def test_queries_that_are_harder_than_those_of_calibration(db):
    """They are about a fifth of the rows, and the centroids mostly serve the others."""
    docs = create(db, passages(800) + passages(200, language=1))
    assert recall(docs, questions(60, language=1)) >= 0.94


def test_expired_rows_are_not_found(db):
    docs = db.create_collection("docs", spaces={"tokens": pqdb.Space(DIM, multi=True)}, expires="until")
    docs.insert(range(700), ROWS, [{"until": 1 if id % 2 else 1e10} for id in range(700)])
    assert docs.info().vectors == sum(map(len, ROWS[::2]))
    assert all(id % 2 == 0 for hits in docs.search_many(ROWS[:6]) for id in hits.ids)
