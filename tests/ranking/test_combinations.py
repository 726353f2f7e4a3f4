"""Random combinations of every option, against the plain ranking of all rows."""

import itertools

import numpy as np
import pytest

from tests.ranking.reference import DIMS, FILTERS, random_terms
from tests.text.reference import words


def random_options(rng, shop, spaces):
    def sometimes(chance):
        return rng.random() < chance

    def some_ids(count):
        return [shop.ids[n] for n in rng.choice(len(shop.ids), count)]

    options = {}
    if not spaces or sometimes(0.3):
        options["text"] = words(rng, rng.integers(1, 5))
        options |= {"text_weight": 0.3} if spaces and sometimes(0.3) else {}
    if spaces and sometimes(0.5):
        options["weights"] = {space: float(rng.choice([0.2, 1, 3, 3, -0.5])) for space in spaces}
    options |= {"boost": random_terms(rng)} if sometimes(0.7) else {}
    options |= {"where": FILTERS[rng.integers(len(FILTERS))][0]} if sometimes(0.4) else {}
    options |= {"among": some_ids(rng.choice([15, 300]))} if sometimes(0.15) else {}
    options |= {"exclude": some_ids(200)} if sometimes(0.2) else {}
    options |= {"fields": ["brand", "price"]} if sometimes(0.3) else {}
    options |= {"diversity": float(rng.choice([0.3, 0.7]))} if spaces and sometimes(0.2) else {}
    if sometimes(0.3):
        options |= {"group_by": str(rng.choice(["brand", "tags"])), "per_group": int(rng.integers(1, 3))}
    return options


def with_bounds(rng, shop, scored, options, spaces, chance=0.2):
    """Halfway between two rows, so that rounding decides nothing."""
    places, scores, distances = shop.ranking(scored, options, spaces)
    for name, values in (("min_score", -scores), ("max_distance", distances)):
        steps = np.unique(values[places][np.isfinite(values[places])].round(8))[:40]
        if len(steps) > 1 and rng.random() < chance:
            bound = float(steps[rng.integers(len(steps) - 1) :][:2].mean())
            options = options | {name: -bound if name == "min_score" else bound}
    return options


def expected_page(shop, ranking, k, options, spaces, earlier):
    """The places, and whether there are more."""
    places, scores, _ = ranking
    pool = list(itertools.islice(shop.grouped(places, options, earlier), max(5 * k, 50)))
    return shop.diversified(pool, scores, k, options, spaces) if "diversity" in options else pool[:k], len(
        pool
    ) > k


def assert_page(shop, hits, places, ranking, options):
    _, scores, distances = ranking
    assert hits.ids == [shop.ids[n] for n in places], options
    np.testing.assert_allclose(hits.scores, scores[places], 1e-6, 1e-7)
    np.testing.assert_allclose(hits.distances, distances[places], 1e-6, 1e-9)
    for hit, place in zip(hits, places, strict=True):
        assert sum(hit.parts.values()) == pytest.approx(hit.score)
        assert hit.metadata.keys() == shop.rows[place].keys() & options.get("fields", shop.rows[place])


def assert_pages(shop, search, scored, options, spaces, k):
    ranking, earlier, after = shop.ranking(scored, options, spaces), [], None
    for _ in range(3):
        hits = search(k=k, exact=True, after=after, **options)
        places, more = expected_page(shop, ranking, k, options, spaces, earlier)
        assert_page(shop, hits, places, ranking, options)
        after = hits.cursor
        assert (after is not None) == more, options
        if not more:
            break
        earlier += places


def random_spaces(rng, least):
    return [str(name) for name in rng.permutation(list(DIMS))[: rng.choice([least, 1, 1, 2, 2, 3])]]


def query_in(rng, shop, spaces):
    return {space: shop.queries[space][rng.integers(200)] for space in spaces}


@pytest.mark.parametrize("seed", range(6))
def test_search(shop, scorer, seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        spaces = random_spaces(rng, 0)
        query, options = query_in(rng, shop, spaces), random_options(rng, shop, spaces)
        scored = shop.by_vectors(query, options) if spaces else None
        options = with_bounds(rng, shop, scored, options, spaces)

        def search(query=query, **options):
            return shop.collection.search(query or None, **options)

        assert_pages(shop, search, scored, options, spaces, int(rng.choice([1, 5, 12, 40])))


@pytest.mark.parametrize(
    ("spaces", "has_text"),
    [(["image"], False), (["shape", "taste"], False), ([], True), (["shape"], True), (["taste"], True)],
    ids=str,
)
def test_every_subset_of_the_options(shop, scorer, spaces, has_text):
    """Each search runs twice, since the second takes the prepared plan. So few rows are searched exactly."""
    rng = np.random.default_rng(40)
    names = ["where", "among", "exclude", "boost", "bounds", "group_by"] + (["diversity"] if spaces else [])
    for chosen in itertools.product([False, True], repeat=len(names)):
        query, k = query_in(rng, shop, spaces), rng.choice([3, 10])
        options = {"text": words(rng, 3)} if has_text else {}
        scored = shop.by_vectors(query, options) if spaces else None
        best = shop.ranking(scored, options, spaces)[0]
        values = {
            "where": FILTERS[rng.integers(len(FILTERS))][0],
            "among": shop.ids[rng.integers(3) :: 3],
            "exclude": [shop.ids[n] for n in best[: rng.choice([1, 30, 400])]],
            "boost": random_terms(rng)[:1],
            "bounds": None,
            "group_by": "brand",
            "diversity": 0.5,
        }
        options |= {name: values[name] for name in itertools.compress(names, chosen)}
        if options.pop("bounds", False) is None:
            options = with_bounds(rng, shop, scored, options, spaces, chance=0.7)
        ranking = shop.ranking(scored, options, spaces)
        places, more = expected_page(shop, ranking, k, options, spaces, [])
        for exact in (True, True, False):
            hits = shop.collection.search(query or None, k, exact=exact, **options)
            assert_page(shop, hits, places, ranking, options)
            assert (hits.cursor is not None) == more, options


@pytest.mark.parametrize("seed", range(2))
def test_search_many(shop, scorer, seed):
    rng = np.random.default_rng(10 + seed)
    for _ in range(12):
        spaces = random_spaces(rng, 0)
        options, queries = random_options(rng, shop, spaces), [query_in(rng, shop, spaces) for _ in range(4)]
        each = {"exclude_each": [[shop.ids[n] for n in rng.choice(800, 80 * i)] for i in range(4)]}
        each |= (
            {} if "where" in options else {"where_each": [FILTERS[0][0], None, FILTERS[1][0], FILTERS[0][0]]}
        )
        each |= {"text_each": [words(rng, 3) for _ in queries]} if options.pop("text", None) else {}
        stacked = {space: np.stack([query[space] for query in queries]) for space in spaces}
        batch = shop.collection.search_many(stacked or None, 6, exact=True, **options, **each)
        for number, (query, hits) in enumerate(zip(queries, batch, strict=True)):
            own = {name.removesuffix("_each"): values[number] for name, values in each.items()}
            own = options | own | {"exclude": own["exclude"] + options.get("exclude", [])}
            scored = shop.by_vectors(query, own) if spaces else None
            ranking = shop.ranking(scored, own, spaces)
            first, more = expected_page(shop, ranking, 6, own, spaces, [])
            assert_page(shop, hits, first, ranking, own)
            assert (hits.cursor is not None) == more
            if more:
                second = shop.collection.search(query or None, 6, exact=True, after=hits.cursor, **own)
                assert_page(
                    shop, second, expected_page(shop, ranking, 6, own, spaces, first)[0], ranking, own
                )


def random_examples(rng, shop):
    """Options for `recommend`, the spaces, and the liked and unliked queries with their weights."""
    spaces = random_spaces(rng, 1)[:2]
    options = random_options(rng, shop, spaces)
    options["weights"] = options.get("weights", dict.fromkeys(spaces, 1))
    whole = [
        n
        for n, row in enumerate(shop.rows)
        if row and not any(np.isnan(shop.vectors[s][n, 0]) for s in spaces)
    ]
    places, likes = rng.choice(whole, rng.integers(2, 8), replace=False), rng.integers(1, 5)
    weighted = [({space: shop.vectors[space][n] for space in spaces}, rng.uniform(0.5, 2)) for n in places]
    named = [(shop.ids[n], weight) for n, (_, weight) in zip(places, weighted, strict=True)]
    examples = {"like": dict(named[:likes]), "unlike": dict(named[likes:])}
    options["exclude"] = options.get("exclude", []) + [id for id, _ in named]
    return examples, options, spaces, weighted[:likes], weighted[likes:]


@pytest.mark.parametrize("strategy", ["mean", "best"])
def test_recommend(shop, scorer, strategy):
    rng = np.random.default_rng(20)
    for _ in range(30):
        examples, options, spaces, liked, unliked = random_examples(rng, shop)

        def mean(weighted, space):
            return np.average([query[space] for query, _ in weighted], 0, [weight for _, weight in weighted])

        blend = {
            s: np.float32(mean(liked, s) + (mean(liked, s) - mean(unliked or liked, s)) / 2) for s in spaces
        }
        scored = shop.by_vectors(blend, options)
        if strategy == "best":
            scored = shop.by_best_example(liked, [query for query, _ in unliked], options)
        options = with_bounds(rng, shop, scored, options, spaces)

        def recommend(examples=examples, **options):
            return shop.collection.recommend(**examples, strategy=strategy, **options)

        assert_pages(shop, recommend, scored, options, spaces, int(rng.choice([1, 5, 12])))


def test_spread(shop, scorer):
    rng = np.random.default_rng(30)
    for _ in range(25):
        examples, options, spaces, liked, unliked = random_examples(rng, shop)
        options.pop("diversity", None)
        each_scored = [
            shop.by_best_example([(query, 1)], [q for q, _ in unliked], options) for query, _ in liked
        ]
        rankings, places, scores = [shop.ranking(scored, options, spaces) for scored in each_scored], [], []
        for _, number in sorted(
            ((2 * turn + 1) / w, n) for n, (_, w) in enumerate(liked) for turn in range(15)
        ):
            for place in itertools.islice(
                shop.grouped(rankings[number][0], options, places), len(places) < 15
            ):
                places, scores = [*places, place], [*scores, rankings[number][1][place]]
        hits = shop.collection.recommend(**examples, k=14, strategy="spread", exact=True, **options)
        assert hits.ids == [shop.ids[n] for n in places[:14]], options
        np.testing.assert_allclose(hits.scores, scores[:14], 1e-6, 1e-7)
        assert (hits.cursor is None) == (len(places) < 15)
