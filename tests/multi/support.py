import numpy as np

import pqdb

DIM = 24


def passages(count, lengths=(20, 60), dim=DIM, seed=0, language=0):
    """Matrices like a text model's: each vector is a word of the row's topic, plus that topic, plus noise."""
    words, topics = np.random.default_rng([language, dim]).normal(size=(2, 400, dim))
    rng, rows = np.random.default_rng(seed), []
    for topic in rng.integers(40, size=count):
        size = rng.integers(lengths[0], lengths[1] + 1)
        chosen = np.where(
            rng.random(size) < 0.5, 10 * topic + rng.integers(10, size=size), rng.integers(400, size=size)
        )
        rows.append(
            (words[chosen] + 0.5 * topics[topic] + 0.4 * rng.normal(size=(size, dim))).astype(np.float32)
        )
    return rows


def questions(count, **options):
    return passages(count, (4, 12), seed=99, **options)


def maxsim(query, rows, metric="cosine"):
    def one(row):
        left, right = np.asarray(query, np.float64), np.asarray(row, np.float64)
        if metric == "l2":
            return -np.linalg.norm(left[:, None] - right, axis=2).min(axis=1).sum()
        if metric == "cosine":
            left, right = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (left, right))
        return (left @ right.T).max(axis=1).sum()

    return np.array(list(map(one, rows)))


def create(db, rows=(), metadata=None, dim=DIM, name="docs", **options):
    docs = db.create_collection(name, spaces={"tokens": pqdb.Space(dim, multi=True, **options)})
    docs.insert(range(len(rows)), list(rows), metadata)
    return docs


def recall(docs, queries, k=10, **options):
    exact = docs.search_many(queries, k, **options | {"exact": True})
    return pqdb.Recalls.of(docs.search_many(queries, k, **options), exact).recall


def assert_holds(docs, rows):
    """`rows` are matrices by id."""
    stored = {record.id: record.vectors["tokens"] for record in docs.scan() if "tokens" in record.vectors}
    assert stored.keys() == rows.keys() and all(np.array_equal(stored[id], rows[id]) for id in rows)
    assert docs.info().spaces["tokens"].vectors == sum(map(len, rows.values()))
