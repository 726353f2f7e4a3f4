"""Plain float64 NumPy to hold pqdb against, and seeded data."""

import numpy as np


def clustered(rows, dim, seed=0):
    """float32 rows near a low-dimensional mixture, as embeddings are. More rows extend the same mixture."""
    rng = np.random.default_rng(seed)
    latent = min(dim, 10)
    centres, mixing = 2 * rng.normal(size=(40, latent)), rng.normal(size=(latent, dim))
    points = centres[rng.integers(40, size=rows)] + rng.normal(size=(rows, latent))
    return (points @ mixing + 0.3 * rng.normal(size=(rows, dim))).astype(np.float32)


def distances(metric, rows, query):
    rows, query = np.asarray(rows, np.float64), np.asarray(query, np.float64)
    if metric == "l2":
        return np.linalg.norm(rows - query, axis=1)
    if metric == "dot":
        return -(rows @ query)
    return 1 - rows @ query / (np.linalg.norm(rows, axis=1) * np.linalg.norm(query))


def recall(metric, rows, queries, found, k):
    """Mean recall of `found`, one list of row numbers a query. A tie with the k-th best counts."""
    right = 0
    for query, numbers in zip(queries, found, strict=True):
        exact = distances(metric, rows, query)
        kth = np.partition(exact, k - 1)[k - 1]
        right += np.count_nonzero(exact[list(set(numbers))] <= kth + 1e-12 * abs(kth))
    return right / (k * len(queries))
