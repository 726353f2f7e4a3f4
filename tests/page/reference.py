"""A shop, and its results page in plain Python. Its text is lower-case words and spaces."""

import math
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
import Stemmer

from pqdb.indexes.text import stop_words

STOP_WORDS = {word.decode() for word in stop_words.STOP_WORDS["english"]}
_ROOTS = [
    "boot",
    "boat",
    "boost",
    "book",
    "cart",
    "card",
    "coat",
    "goat",
    "sneaker",
    "speaker",
    "waterproof",
    "watercolor",
    "hat",
    "cap",
    "form",
]
WORDS = ["the", "for", "x200", "x201", "1234", *(root + end for root in _ROOTS for end in ("", "s", "ing"))]
WORDS.sort()
stem = cache(Stemmer.Stemmer("english").stemWord)
FILTERS = [
    (None, lambda row: True),
    ({"stock": {"$gt": 0}}, lambda row: row["stock"] > 0),
    ({"brand": "b1"}, lambda row: row.get("brand") == "b1"),
    ({"sizes": {"$contains": 41}}, lambda row: 41 in row["sizes"]),
]


def make_row(rng):
    row = {
        "title": " ".join(rng.choice(WORDS, rng.integers(5))),
        "brand": f"b{rng.integers(6)}",
        "price": float(rng.integers(40)) * 2.5,
        "stock": int(rng.integers(3)),
        "sizes": rng.integers(38, 44, rng.integers(4)).tolist(),
    }
    return {
        name: value for name, value in row.items() if name not in ("brand", "price") or rng.random() < 0.9
    }


@cache
def edit_distance(a, b):
    if not a or not b:
        return len(a + b)
    ways = [
        edit_distance(a[1:], b) + 1,
        edit_distance(a, b[1:]) + 1,
        edit_distance(a[1:], b[1:]) + (a[0] != b[0]),
    ]
    if len(a) > 1 and a[:2] == b[1::-1]:
        ways.append(edit_distance(a[2:], b[2:]) + 1)
    return min(ways)


def with_typo(rng, word):
    at, letter = rng.integers(len(word)), rng.choice(list("abeorst"))
    start, rest = word[:at], word[at + 1 :]
    return rng.choice(
        [
            start + rest,
            start + letter + rest,
            start + letter + word[at:],
            start + rest[:1] + word[at] + rest[1:],
        ]
    )


def nearness(typed, word, is_prefix, typos):
    """What a word counts for a typed one that it is not."""
    if is_prefix and word.startswith(typed) and word != typed:
        return 1
    most = (len(typed) >= 4) + (len(typed) >= 8) if typos and (typed + word).isalpha() else 0
    return 1 / edits if 0 < (edits := edit_distance(typed, word)) <= most else 0


class Words:
    """One text's BM25, idfs, missing words and matched words, over some rows."""

    def __init__(self, rows, text, prefix, typos, near_share):
        titles = {id: row["title"].split() for id, row in rows.items() if row["title"]}
        mean_length, typed = np.mean(list(map(len, titles.values()))), text.split()
        self.scores, self.total_idf = Counter(), 0.0
        self.have_all, self.matched = set(titles), set()

        def idf(having):
            return math.log(1 + (len(titles) - having + 0.5) / (having + 0.5))

        for place, word in enumerate(typed):
            counts = word not in STOP_WORDS or set(typed) <= STOP_WORDS
            is_prefix = prefix and place == len(typed) - 1
            same = {each for each in WORDS if counts and stem(each) == stem(word)}
            shares = {each: nearness(word, each, is_prefix, typos and counts) for each in WORDS}
            self.matched |= same | {each for each in WORDS if shares[each]}
            own = {id: count for id, title in titles.items() if (count := sum(map(same.__contains__, title)))}
            near = {
                id: max(shares[each] * list(map(stem, title)).count(stem(each)) for each in title)
                for id, title in titles.items()
                if id not in own and any(map(shares.get, title))
            }
            for found, weight in (own, idf(len(own))), (near, near_share * idf(len(own) + len(near))):
                for id, count in found.items():
                    norm = 1.2 * (0.25 + 0.75 * len(titles[id]) / mean_length)
                    self.scores[id] += weight * 2.2 * count / (count + norm)
            if counts or near:
                self.total_idf += idf(len(own) or len(near))
            if counts:
                self.have_all &= own.keys() | near.keys()


def boosted(score, row, boost):
    for term in boost:
        share = term["weight"] * (row["stock"] > 0 if "where" in term else row.get(term["field"], 0))
        score = score * (1 + share) if term.get("times") else score + share
    return score


def in_order(scores, rows, order_by):
    ids = sorted(scores, key=lambda id: (-round(scores[id], 6), id))
    for key in reversed(order_by):
        field = key.lstrip("-")
        having = sorted(
            (id for id in ids if field in rows[id]), key=lambda id: rows[id][field], reverse=key != field
        )
        ids = having + [id for id in ids if field not in rows[id]]
    return ids


def facet_of(rows, facet):
    values = [row.get(facet["field"], []) for row in rows]
    lists = [each if isinstance(each, list) else [each] for each in values]
    if "ranges" in facet:
        edges = [-math.inf, *facet["ranges"], math.inf]
        return [sum(any(low <= x < high for x in each) for each in lists) for low, high in pairwise(edges)]
    if facet.get("stats"):
        every = [x for each in lists for x in each]
        ends = {"min": min(every, default=None), "max": max(every, default=None)}
        mean = pytest.approx(np.mean(every)) if every else None
        return {"count": len(every), **ends, "mean": mean, "sum": pytest.approx(sum(every))}
    counts = Counter(x for each in lists for x in set(each))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[: facet.get("limit", 20)])


def _options(rng):
    def maybe(share):
        return bool(rng.random() < share)

    def some(choices, most):
        return [choices[i] for i in rng.permutation(len(choices))[: rng.integers(most + 1)]]

    typed = [
        str(with_typo(rng, word)) if maybe(0.4) else word for word in [*some(WORDS, 2), rng.choice(WORDS)]
    ]
    typed[-1] = typed[-1][: rng.integers(1, 12)]
    boosts = [
        {"field": "price", "weight": 0.0137, "times": maybe(0.6)},
        {"field": "stock", "weight": float(rng.choice([0.31, -0.23, -0.83])), "times": maybe(0.6)},
        {"where": {"stock": {"$gt": 0}}, "weight": float(rng.choice([0.47, -1])), "times": maybe(0.6)},
    ]
    facets = [
        {"field": "brand", "limit": 3},
        {"field": "sizes"},
        {"field": "price", "ranges": [20, 50.5]},
        {"field": "sizes", "ranges": [40, 42], "name": "size ranges"},
        {"field": "price", "stats": True, "name": "prices"},
        {"field": "sizes", "stats": True, "name": "size stats"},
        {"field": "brand", "where": FILTERS[rng.integers(2)][0], "name": "all brands"},
    ]
    return {
        "query": rng.normal(size=4) if maybe(0.4) else None,
        "text": " ".join(typed) if maybe(0.75) else None,
        "k": int(rng.choice([1, 5, 30])),
        "prefix": maybe(0.5),
        "typos": maybe(0.5),
        "match": "all" if maybe(0.3) else "any",
        "where": FILTERS[rng.integers(len(FILTERS))][0],
        "exclude": rng.integers(400, size=rng.integers(2) * 40).tolist(),
        "min_score": 0.4321 if maybe(0.25) else None,
        "boost": some(boosts, 3) if maybe(0.5) else [],
        "order_by": some(["-stock", "brand", str(rng.choice(["price", "-price"]))], 2) if maybe(0.5) else [],
        "offset": int(rng.choice([0, 0, 3, 50])),
        "pinned": dict(zip(rng.permutation(400).tolist(), some([0, 1, 4, 7, 999], 3), strict=False)),
        "total": True,
        "facets": some(facets, 3),
    }


def _scores(rows, vectors, words, options, where):
    """Of the matches."""
    query, boost, passes = (
        options["query"],
        options["boost"],
        next(test for each, test in FILTERS if each == where),
    )
    found = {}
    for id, row in rows.items():
        near = None if query is None or id not in vectors else vectors[id] @ query / np.linalg.norm(query)
        if not passes(row) or id in options["exclude"]:
            continue
        if words is None and query is None:
            score = 1.0 if boost and boost[0]["times"] else 0.0
        elif words is None:
            score = near
        elif (options["match"] == "all" and id not in words.have_all) or (
            near is None and id not in words.scores
        ):
            score = None
        elif query is None:
            score = words.scores[id]
        else:
            score = 0.45 * (near or 0) + 0.55 * words.scores[id] / words.total_idf
        if score is not None and (score := boosted(score, row, boost)) >= (options["min_score"] or -math.inf):
            found[id] = score
    return found


def check_random_page(collection, rows, vectors, rng, near_share):
    """Against a collection of these rows, some of which have unit vectors."""
    options = _options(rng)
    text, offset, k = options["text"], options["offset"], options["k"]
    words = text and Words(rows, text, options["prefix"], options["typos"], near_share)
    scores = _scores(rows, vectors, words, options, options["where"])
    passes = next(test for each, test in FILTERS if each == options["where"])
    ids = [id for id in in_order(scores, rows, options["order_by"]) if id not in options["pinned"]]
    for id, position in sorted(options["pinned"].items(), key=lambda pair: pair[1]):
        if id in rows and passes(rows[id]) and id not in options["exclude"]:
            ids.insert(position, id)

    page = collection.search(**options)
    assert page.total == len(scores), options
    assert (page.cursor is not None) == (len(ids) > offset + k), options
    hits = [*page, *(collection.search(**options, after=page.cursor) if page.cursor else ())]
    assert len(hits) == len(ids[offset:][: 2 * k]) == len({hit.id for hit in hits}), options
    for hit, id in zip(hits, ids[offset:], strict=False):
        if hit.id != id:  # only rounding may decide between two rows
            assert scores[hit.id] == pytest.approx(scores[id], abs=1e-5), options
            assert all(
                rows[hit.id].get(key.lstrip("-")) == rows[id].get(key.lstrip("-"))
                for key in options["order_by"]
            )
            assert id not in options["pinned"] and hit.score != 0, options
        if hit.id in scores:
            assert hit.score == pytest.approx(scores[hit.id], abs=1e-5) == sum(hit.parts.values()), options
        title = rows[hit.id]["title"]
        marked = [word for word in title.split() if words and word in words.matched]
        assert [title[start:stop] for start, stop in hit.spans("title")] == marked, options
    for facet in options["facets"]:
        own = _scores(rows, vectors, words, options, facet["where"]) if "where" in facet else scores
        expected, found = (
            facet_of([rows[id] for id in own], facet),
            page.facets[facet.get("name", facet["field"])],
        )
        assert found == expected and list(found) == list(expected), options


def write_randomly(collection, rows, vectors, rng, count):
    """Replace, add and delete rows, in the collection and in the two dicts."""
    ids = rng.permutation(400)[:count].tolist()
    gone, ids = ids[: count // 5], ids[count // 5 :]
    collection.delete(gone)
    for id in gone:
        rows.pop(id, None), vectors.pop(id, None)
    rows |= {id: make_row(rng) for id in ids}
    for id in ids:
        if id % 10:
            vector = rng.normal(size=4)
            vectors[id] = vector / np.linalg.norm(vector)
    collection.upsert(ids, {"default": [vectors.get(id) for id in ids]}, [rows[id] for id in ids])
