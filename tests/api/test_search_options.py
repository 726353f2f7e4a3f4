"""The ways to search, alone and combined, against exact NumPy."""

import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest

import pqdb
from pqdb.query import paging
from tests import oracle
from tests.api.support import METRICS, WHOLE_INDEX, assert_exact, filled

ROWS, QUERIES = np.split(oracle.clustered(960, 12), [900])
LIVE = set(range(900)) - set(range(0, 900, 50))


def fields(i):
    genres = [genre for genre, step in zip("abcdefg", (2, 3, 5, 7, 11, 13, 17), strict=True) if i % step == 0]
    brand = {"brand": {"name": int(ROWS[i, 0] // 1.5)}} if i % 9 else {}  # follows the vectors
    return {"n": i % 10, "genres": genres, "size": i % 3} | brand


METADATA = list(map(fields, range(900)))
EVEN = {"n": {"$in": [0, 2, 4, 6, 8]}}


class Shop:
    """Rows in every place that a row can be: trained, stored later, in the tail, replaced and deleted."""

    def __init__(self, db, metric, stage):
        first = np.vstack([QUERIES[:20], ROWS[20:600]])
        self.collection = filled(db, first, stage=stage, name=metric + stage, metric=metric, auto_train=False)
        self.collection.upsert(range(10, 880), ROWS[10:880], METADATA[10:880])
        late = [*range(10), *range(880, 900)]
        self.collection.upsert(late, ROWS[late], [METADATA[i] for i in late])
        self.collection.delete(range(0, 900, 50))
        self.metric, self.route = metric, WHOLE_INDEX if stage == "trained" else {}

    def ranking(self, query, allowed=LIVE):
        return [i for i in oracle.distances(self.metric, ROWS, query).argsort().tolist() if i in allowed]

    def assert_exact(self, hits, query, k, allowed=LIVE):
        assert_exact(hits, self.metric, ROWS, query, k, allowed)
        assert [hit.metadata for hit in hits] == [METADATA[id] for id in hits.ids]

    def varied(self, query, pool, k, diversity):
        """Maximal marginal relevance, by its definition."""
        chosen, relevance = pool[:1], -oracle.distances(self.metric, ROWS, query)
        while len(chosen) < min(k, len(pool)):
            likeness = np.max([-oracle.distances(self.metric, ROWS, ROWS[i]) for i in chosen], axis=0)
            merits = (1 - diversity) * relevance - diversity * likeness
            chosen.append(max((i for i in pool if i not in chosen), key=merits.__getitem__))
        return chosen


def grouped(ranking, groups_of, per_group):
    taken, sizes = [], Counter()
    for i in ranking:
        if all(sizes[group] < per_group for group in groups_of(METADATA[i])):
            taken.append(i)
            sizes.update(groups_of(METADATA[i]))
    return taken


GROUPS = {
    "size": lambda metadata: [metadata["size"]],
    "genres": lambda metadata: metadata["genres"],
    "brand.name": lambda metadata: [metadata["brand"]["name"]] if "brand" in metadata else [],
}


@pytest.fixture(scope="module", params=itertools.product(METRICS, ["kernel", "trained"]), ids="-".join)
def shop(request, module_db):
    return Shop(module_db, *request.param)


def test_where_among_and_exclude_in_every_combination(shop):
    query = QUERIES[0]
    near = [*shop.ranking(query)[:300:2], "unknown", 0, 885, 885]
    for where, among, exclude in itertools.product(
        [None, EVEN], [None, [], near, range(0, 900, 3)], [None, [], near[:40], set(range(895))]
    ):
        allowed = {i for i in LIVE if not (where and i % 2) and (among is None or i in among)} - set(
            exclude or ()
        )
        options = {"where": where, "among": among, "exclude": exclude}
        shop.assert_exact(shop.collection.search(query, **options, **shop.route), query, 10, allowed)
        found = shop.collection.search(query, **options).ids
        assert len(allowed.intersection(found)) == len(found) == min(10, len(allowed))


def test_one_id_needs_no_list(shop):
    best, second = shop.ranking(QUERIES[0])[:2]
    assert shop.collection.search(QUERIES[0], among=second).ids == [second]
    assert shop.collection.search(QUERIES[0], 1, exclude=best, exact=True).ids == [second]


@pytest.mark.parametrize("threads", [1, 3])
def test_each_query_has_its_own_exclusions(shop, threads):
    each = [[*shop.ranking(query)[: i * i // 10], 885, "unknown"][: i * i] for i, query in enumerate(QUERIES)]
    for route, where in itertools.product([shop.route, {"exact": True}], [None, EVEN]):
        batch = shop.collection.search_many(
            QUERIES, 5, exclude_each=each, exclude=range(100), where=where, threads=threads, **route
        )
        for query, hits, excluded in zip(QUERIES, batch, each, strict=True):
            allowed = {i for i in LIVE if i >= 100 and not (where and i % 2)} - set(excluded)
            assert hits.ids == shop.ranking(query, allowed)[:5]


def test_a_batch_with_few_hits_or_no_queries(shop):
    batch = shop.collection.search_many(QUERIES[:3], 2, among=[1, 2], exclude_each=[[], [1], [1, 2]])
    assert list(map(sorted, batch.ids)) == [[1, 2], [2], []]
    assert np.isinf(batch.distances).tolist() == [[False, False], [False, True], [True, True]]
    for options in ({}, {"exclude_each": []}, {"exclude": [1], "where": EVEN}, {"group_by": "n"}):
        nothing = shop.collection.search_many([], **options)
        assert (len(nothing), nothing.ids, nothing.distances.shape) == (0, [], (0, 0))


@pytest.mark.parametrize(("like", "unlike"), [([7], []), ([7, 101, 885], []), ([7, 101], [3, 402, 9])])
def test_recommend(shop, like, unlike):
    query = ROWS[like].mean(axis=0, dtype=np.float64)
    query = (query + (query - ROWS[unlike].mean(axis=0, dtype=np.float64)) / 2 if unlike else query).astype(
        "f4"
    )
    recommend, others = shop.collection.recommend, LIVE - {*like, *unlike}
    shop.assert_exact(recommend(like, unlike, 900, **shop.route), query, 900, others)
    shop.assert_exact(recommend(np.array(like), iter(unlike), **shop.route), query, 10, others)
    shop.assert_exact(recommend(ROWS[like], ROWS[unlike].tolist(), **shop.route), query, 10)
    shop.assert_exact(recommend(like, ROWS[unlike], **shop.route), query, 10, LIVE - set(like))


def test_recommend_names_an_unknown_example(shop):
    with pytest.raises(pqdb.NotFound, match=r"unlike, row 1: .* 50"):
        shop.collection.recommend(1, [2, 50])


@pytest.mark.parametrize("diversity", [0, 0.3, 0.7, 1])
def test_diversity(shop, diversity):
    for query, k in zip(QUERIES, (1, 10, 15), strict=False):
        hits = shop.collection.search(query, k, diversity=diversity, **shop.route)
        assert hits.ids == shop.varied(query, shop.ranking(query)[: max(50, 5 * k)], k, diversity)
        np.testing.assert_allclose(hits.distances, oracle.distances(shop.metric, ROWS[hits.ids], query))
    assert sorted(shop.collection.search(QUERIES[0], diversity=diversity, among=[1, 2, 3]).ids) == [1, 2, 3]
    assert shop.collection.search(QUERIES[0], diversity=diversity, among=[]) == []


@pytest.mark.parametrize("field", GROUPS)
def test_group_by(shop, field):
    for query, (k, per_group) in zip(QUERIES, [(1, 1), (10, 1), (10, 2), (40, 3), (10**9, 1)], strict=False):
        hits = shop.collection.search(query, k, group_by=field, per_group=per_group, **shop.route)
        assert hits.ids == grouped(shop.ranking(query), GROUPS[field], per_group)[:k]


def test_groups_differ_as_values_do_in_filters(db):
    values = [1, 1.0, True, "1", None, None, [], [], {"a": 1}, {"a": 1}, "x" * 99 + "a", [2, 2], [3, 2], 3]
    values += ["x" * 99 + "a"] * 100 + ["x" * 99 + "b"]
    collection = filled(db, np.arange(len(values))[:, None], [{"g": value} for value in values])
    assert collection.search([0], 20, group_by="g").ids == [0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 13, 114]


def test_every_option_in_one_call(shop):
    query, seen = ROWS[[8, 12]].mean(axis=0, dtype=np.float64).astype(np.float32), list(range(0, 900, 7))
    allowed = {i for i in LIVE if i % 2 == 0 and i < 800} - set(seen)
    options = {"where": EVEN, "among": range(800), "group_by": "brand.name", "per_group": 2, **shop.route}
    for diversity in (0, 0.5):
        pool = grouped(shop.ranking(query, allowed - {8, 12}), GROUPS["brand.name"], 2)[:50]
        expected = shop.varied(query, pool, 10, diversity)
        assert (
            shop.collection.recommend([8, 12], exclude=seen, diversity=diversity, **options).ids == expected
        )
        batch = shop.collection.search_many(
            [query, query], exclude=seen, exclude_each=[expected, [8, 12]], diversity=diversity, **options
        )
        assert batch.ids[1] == expected and not set(batch.ids[0]) & set(expected)


def test_within_includes_its_bound(shop):
    for query, count in zip(QUERIES, (1, 37, len(LIVE)), strict=False):
        last = shop.collection.search(query, count, exact=True)[-1]
        for bound in ({"max_distance": last.distance}, {"min_score": last.score}):
            shop.assert_exact(shop.collection.within(query, **bound), query, count)
            expected = [i for i in shop.ranking(query)[:count] if i % 2 == 0]
            assert shop.collection.within(query, where=EVEN, **bound).ids == expected
        assert len(shop.collection.within(query, max_distance=last.distance - 1e-9)) == count - 1
    assert len(shop.collection.within(query, max_distance=np.inf)) == len(LIVE)
    assert shop.collection.within(query, min_score=np.inf) == []


def test_within_has_no_hidden_limit(db):
    collection = filled(db, np.arange(20_000)[:, None], auto_train=False)
    for count in (1023, 1024, 1025, 17_000):
        assert collection.within([0], max_distance=count - 1).ids == list(range(count))


def test_duplicates_are_exactly_the_pairs_in_range(shop, monkeypatch):
    monkeypatch.setattr(paging, "_PAGE_ROWS", 200)
    live = sorted(LIVE)
    table = np.array([oracle.distances(shop.metric, ROWS[live], ROWS[i]) for i in live])
    limit = np.sort(table[np.triu_indices(len(live), 1)])[500:502].mean()
    expected = {(live[a], live[b]): table[a, b] for a, b in np.argwhere(table <= limit) if a < b}
    for bound in ({"max_distance": limit}, {"min_score": (shop.metric == "cosine") - limit}):
        found = list(shop.collection.duplicates(**bound))
        assert len(found) == 501
        assert {(min(a, b), max(a, b)): distance for a, b, distance in found} == pytest.approx(expected)
    assert list(shop.collection.duplicates(max_distance=-np.inf)) == []


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_exact_copies_are_at_distance_zero(db, stage, metric):
    rows = oracle.clustered(300, 101) + 100
    collection = filled(db, rows, stage=stage, metric=metric)
    collection.insert(["a", "b", "c"], rows[[4, 4, 9]])
    pairs = sorted(sorted(map(str, pair)) for *pair, _ in collection.duplicates(max_distance=0))
    assert pairs == [["4", "a"], ["4", "b"], ["9", "c"], ["a", "b"]]
    assert set(collection.within(rows[4], max_distance=0).ids) == {4, "a", "b"}
    neighbours = dict(collection.neighbors(2))
    assert [set(neighbours[id].ids) for id in (4, "a", "b")] == [{"a", "b"}, {4, "b"}, {4, "a"}]


@pytest.mark.parametrize("options", [{}, {"where": EVEN, "exclude": range(100)}])
def test_neighbors_leave_each_row_out_by_id(shop, options):
    allowed = {i for i in LIVE if i % 2 == 0 and i >= 100} if options else LIVE
    table = list(shop.collection.neighbors(4, **options, **shop.route))
    assert sorted(id for id, _ in table) == sorted(LIVE)
    assert not any(id in hits.ids for id, hits in table)
    for id, hits in table[::11]:
        shop.assert_exact(hits, ROWS[id], 4, allowed - {id})


def test_a_lone_row_has_no_neighbours(db, stage):
    collection = db.create_collection("rows", 2)
    assert list(collection.neighbors()) == list(collection.duplicates(min_score=-1)) == []
    assert collection.search([1, 2]) == collection.within([1, 2], min_score=-1) == []
    collection.insert("only", [1, 2])
    assert list(collection.neighbors()) == [("only", [])]
    assert collection.recommend("only") == []


def test_evaluate_reports_the_recall_that_numpy_finds(db):
    rows, queries = np.split(oracle.clustered(3100, 24), [3000])
    collection = filled(db, rows, [{"n": i % 10} for i in range(3000)], stage="trained", subspaces=4)
    narrow = {"nprobe": 2, "candidates": 10}
    for where, step in [(None, 1), (EVEN, 2)]:
        found = [[id // step for id in collection.search(q, where=where, **narrow).ids] for q in queries]
        recalls = [
            oracle.recall("l2", rows[::step], [q], [ids], 10) for q, ids in zip(queries, found, strict=True)
        ]
        result = collection.evaluate(queries, where=where, **narrow)
        assert result.recall == pytest.approx(np.mean(recalls)) and result.recall < 0.9
        assert result.recall_p5 == pytest.approx(np.quantile(recalls, 0.05))
        assert (result.queries, result.k) == (100, 10) and result.latency_ms > 0
    # Stored rows would find themselves at k = 1 if they were not left out.
    assert collection.evaluate(k=1, nprobe=1, candidates=1).recall < 0.6
    assert collection.evaluate(queries, exact=True, group_by="n", diversity=0.5).recall == 1


def test_evaluate_reads_an_iterator_of_ids_once(db):
    assert filled(db, ROWS).evaluate(QUERIES, among=iter(range(50)), exclude=iter([1])).recall == 1


def test_shared_exclusions_are_not_copied_for_each_query(db):
    collection, queries = filled(db, np.arange(4100)[:, None]), np.zeros((400, 1))
    collection.search(queries[0], exact=True)
    tracemalloc.start()
    try:
        found = collection.search_many(queries, 1, exclude=range(4000), exclude_each=[[4000]] * 400)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert found.ids == [[4001]] * 400
    assert peak < 400 * 4000 * 4


def test_a_filtered_search_is_the_same_by_the_short_way_and_the_long(db):
    rows = oracle.clustered(14_030, 8)
    shop = filled(db, rows[:14_000], [{"n": n} for n in range(14_000)])
    for _ in range(2):
        for query, width in zip(rows[14_000:], [0, 1, 10, 11, 200, 3000, 12_000] * 4, strict=False):
            where = {"n": {"$gte": 5, "$lt": 5 + width}}
            short, long = shop.search(query, where=where), shop.search(query, where=where, exclude=[])
            assert short == long and short.cursor == long.cursor and len(short) == min(10, width)
            assert shop.search(query) == shop.search(query, exclude=[])  # no filter stays behind
        shop.upsert([7, 14_000], rows[14_000:14_002], [{"n": 7}, {"n": 6}])
        shop.delete(6)


def test_a_broad_filter_is_tested_only_on_the_rows_that_a_search_meets(db, monkeypatch):
    rows, queries = np.split(oracle.clustered(14_100, 8), [14_000])
    shop = filled(db, rows, [{"n": n % 10, "x": float(row[0])} for n, row in enumerate(rows)])
    shop.delete(range(0, 14_000, 100))
    edge = float(np.quantile(rows[:, 0], 0.1))  # this follows the vectors, so some queries lose all near rows
    for where in ({"n": {"$ne": 3}}, {"n": {"$gt": 0}, "x": {"$gt": edge}}):
        with monkeypatch.context() as patched:
            patched.delattr("pqdb.indexes.columns.leaves.Keys._run")  # which makes masks and lists
            found = [shop.search(query, where=where, nprobe=20) for query in queries]
        allowed = {record.id for record in shop.scan(where=where, fields=[], vectors=False)}
        exact = shop.search_many(queries, where=where, exact=True)
        for each in found, [shop.search(query, where=where) for query in queries]:
            assert all(len(hits) == 10 and allowed.issuperset(hits.ids) for hits in each)
            assert pqdb.Evaluation.of(each, exact, 1, 10).recall >= 0.94
    assert not set(shop.search(queries[0], where=where, after=found[0].cursor).ids) & set(found[0].ids)
