"""Approximate rankings through the indexes, against exact ones."""

import numpy as np
import pytest

import pqdb
from pqdb.kernels.fallback import Fallback
from pqdb.query.score import engine
from tests import oracle
from tests.ranking.reference import DIMS, Shop
from tests.ranking.test_combinations import query_in, random_examples, random_options, random_spaces

COUNT = 6000


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pqdb.open(tmp_path_factory.mktemp("trained"), sync=False) as db:
        shop = Shop(db, COUNT, seed=1)
        for space in DIMS:
            shop.collection.train(space=space)
        shop.churn()
        yield shop


@pytest.fixture(autouse=True)
def by_the_kernel(monkeypatch):
    """NumPy would score every row of so small a collection, until the kernel is compiled."""
    monkeypatch.setattr(engine, "_NUMPY", Fallback())


def recall_of(hits, truth):
    """Hits must have their true scores, so one that reaches the last true score is right."""
    scores = dict(zip(truth.ids, truth.scores, strict=True))
    assert all(hit.score == pytest.approx(scores.get(hit.id, hit.score)) for hit in hits)
    return np.count_nonzero(hits.scores >= truth.scores[-1] - 1e-9) / len(truth) if truth else 1.0


def ranking_options(rng, shop, spaces):
    """Without diversity, under which a search that misses a row gives the others another order."""
    options = random_options(rng, shop, spaces)
    return {name: each for name, each in options.items() if name != "diversity"}


@pytest.mark.parametrize(("target", "least"), [(None, 0.95), (0.99, 0.985)])
def test_the_target_holds_for_random_scores(trained, target, least):
    rng, recalls, measured = np.random.default_rng(0), [], []
    for _ in range(300):
        spaces = random_spaces(rng, 1)
        query, options = query_in(rng, trained, spaces), ranking_options(rng, trained, spaces)
        k, search = int(rng.choice([3, 10, 40])), trained.collection.search
        if rng.random() < 0.3 and len(first := search(query, k, exact=True, **options)):
            options |= (
                {"min_score": first[-1].score}
                if rng.random() < 0.5
                else {"max_distance": first.distances.min()}
            )
        hits, truth = search(query, k, recall=target, **options), search(query, k, exact=True, **options)
        assert len(hits) == len(truth) or options.keys() & {"min_score", "max_distance", "group_by"}
        recalls.append(recall_of(hits, truth))
        measured.append(sum(measured for *_, measured, _ in hits._origin().steps))
    assert np.mean(recalls) >= least and np.median(measured) < COUNT / 10


def test_the_target_holds_for_hybrid_scores(trained):
    rng, recalls = np.random.default_rng(1), {True: [], False: []}
    for _ in range(200):
        spaces = random_spaces(rng, 1)
        options = {"text": random_options(rng, trained, [])["text"]} | ranking_options(rng, trained, spaces)
        query, is_simple = query_in(rng, trained, spaces), rng.random() < 0.5
        query, options = (
            (dict(list(query.items())[:1]), {"text": options["text"]}) if is_simple else (query, options)
        )
        hits, truth = (trained.collection.search(query, exact=exact, **options) for exact in (False, True))
        recalls[is_simple].append(len(set(hits.ids) & set(truth.ids)) / len(truth) if truth else 1)
    assert min(map(np.mean, recalls.values())) >= 0.94


def test_the_target_holds_for_the_best_of_examples(trained):
    rng, recalls = np.random.default_rng(2), []
    for _ in range(60):
        examples, options, *_ = random_examples(rng, trained)
        options = {name: options[name] for name in options.keys() - {"diversity"}}
        both = (
            trained.collection.recommend(**examples, strategy="best", exact=each, **options)
            for each in (False, True)
        )
        recalls.append(recall_of(*both))
    assert np.mean(recalls) >= 0.95


def test_boosted_rows_are_found_in_cells_that_no_near_row_shares(db):
    """A tenth of the rows are boosted, all far away, and only the nearest few of those gain enough."""
    rows, queries = np.split(oracle.clustered(8030, 24), [8000])
    collection, recalls = db.create_collection("rows", 24, metric="l2"), []
    distances = [oracle.distances("l2", rows, query) for query in queries]
    far = [(own > np.quantile(own, 0.3)) & (np.arange(8000) % 7 == 0) for own in distances]
    collection.insert(
        range(8000), rows, [{"far": np.flatnonzero(each).tolist()} for each in np.transpose(far)]
    )
    collection.train()
    for number, (query, own) in enumerate(zip(queries, distances, strict=True)):
        weight = np.sort(own[far[number]])[10] - own.min()
        hits = collection.search(query, boost=[{"where": {"far": number}, "weight": weight}])
        recalls.append(np.isin(hits.ids, np.argsort(own - weight * far[number])[:10]).mean())
    assert np.mean(recalls) >= 0.95


@pytest.mark.parametrize(
    "effort", [{"nprobe": 1}, {"candidates": 10}, {"nprobe": 10**6, "candidates": 10**6}]
)
def test_a_given_effort_still_fills_the_page(trained, effort):
    query = {space: trained.queries[space][0] for space in ("image", "shape")}
    options = {"k": 50, "boost": [{"field": "price", "weight": 0.01}], "where": {"stock": 3}}
    hits, truth = (trained.collection.search(query, **options, **each) for each in (effort, {"exact": True}))
    assert len(hits) == 50 and recall_of(hits, truth) >= (1 if len(effort) == 2 else 0.2)


def test_a_space_without_an_index_or_without_its_vectors(db):
    shop = Shop(db, 3000, seed=2)
    rows, boost = shop.collection, [{"field": "sold", "log": True, "weight": 0.1}]
    rows.train(space="image")
    rows.add_space("rare", 3)
    rows.update_vectors(shop.ids[:100], {"rare": shop.rng.normal(size=(100, 3))})
    queries = [{"image": query, "rare": [1, 2, 3]} for query in shop.queries["image"][:30]]
    truth = [rows.search(query, boost=boost, exact=True).ids for query in queries]
    for least in (0.95, 0.6):
        found = [rows.search(query, boost=boost) for query in queries]
        assert (
            np.mean(
                [
                    np.isin(np.array(hits.ids, str), np.array(ids, str))
                    for hits, ids in zip(found, truth, strict=True)
                ]
            )
            >= least
        )
        assert "each part's best rows" in found[0].explain()
        rows.drop_vectors(space="image")


def test_a_new_process_and_other_threads_find_the_same_rows(trained, tmp_path):
    queries = {space: trained.queries[space][:40] for space in ("taste", "image")}
    options = {"boost": [{"field": "price", "near": 20, "half": 5}]}
    expected = trained.collection.search_many(queries, threads=1, **options)
    trained.database.backup(tmp_path / "copy")
    with pqdb.open(tmp_path / "copy") as copy:  # in which no block has been checked yet
        first, second = (copy["shop"].search_many(queries, threads=threads, **options) for threads in (3, 1))
    assert first.ids == second.ids and np.mean(first.scores >= expected.scores[:, -1:] - 1e-9) > 0.95
