"""A scikit-learn transformer that gives each row's nearest neighbours, as `KNeighborsTransformer` does."""

import numbers
import os
import shutil
import tempfile
import weakref
from typing import Any, Self

import numpy as np

try:
    from scipy import sparse
    from sklearn import get_config
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}; install pqdb with its [sklearn] extra", name=error.name) from error

import pqdb
from pqdb.platform import processes
from pqdb.values.arrays import describe, whole_number

_METRICS: dict[str, pqdb.types.Metric] = {"euclidean": "l2", "l2": "l2", "cosine": "cosine"}
_MODES = ("distance", "connectivity")
_FLOATS = [np.float64, np.float32]  # any other type becomes the first
_VALUES_AT_ONCE = 1 << 24  # of the queries and their hits


def _remove(database: pqdb.Database, folder: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave it to its parent
        database.close()
        shutil.rmtree(folder, ignore_errors=True)


class _Index:
    """Rows by their numbers, in a temporary database that lasts as long as this object."""

    def __init__(self, vectors: np.ndarray, metric: pqdb.types.Metric, recall: float) -> None:
        self._options, folder = (metric, recall), tempfile.mkdtemp(prefix="pqdb-")
        database = pqdb.open(os.path.join(folder, "rows"), sync=False)
        weakref.finalize(self, _remove, database, folder, os.getpid())
        self.rows = database.create_collection("rows", vectors.shape[1], metric=metric, recall=recall)
        self.rows.insert(range(len(vectors)), vectors)
        self.rows.wait()

    def __reduce__(self) -> tuple[Any, ...]:
        """The folder will be gone, so a pickle holds the rows, and loading it builds the index again."""
        stored = self.rows.get(range(len(self.rows)))
        return _Index, (np.array([row.vector for row in stored if row]), *self._options)


def _itself_first(neighbors: np.ndarray, distances: np.ndarray) -> None:
    """Make each row its own first neighbour, which a tie with its copies or a miss may have kept it from."""
    for row in np.flatnonzero(neighbors[:, 0] != np.arange(len(neighbors))).tolist():
        others = np.flatnonzero(neighbors[row] != row)[: neighbors.shape[1] - 1]
        neighbors[row], distances[row] = [row, *neighbors[row, others]], [0, *distances[row, others]]
    distances[:, 0] = 0


class PqdbTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Turns rows into a sparse graph of their nearest fitted rows, as `metric="precomputed"` takes it.

    Args:
        n_neighbors: How many neighbours a row gets. Under "distance" it gets one more, since a fitted row is
            its own nearest.
        mode: Whether the graph holds each "distance", or ones for "connectivity".
        metric: "euclidean" or "cosine".
        recall: The share of the true neighbours to find on average. 1 searches exactly.
        n_jobs: How many threads search. By default, and with -1, there is one for each core.

    Attributes:
        n_samples_fit_: How many rows were fitted, which is the number of the graph's columns.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        mode: str = "distance",
        metric: str = "euclidean",
        recall: float = 0.95,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.mode = mode
        self.metric = metric
        self.recall = recall
        self.n_jobs = n_jobs

    def _width(self) -> int:
        """How many entries each row of the graph has."""
        if self.mode not in _MODES:
            raise pqdb.InvalidInput(f"mode must be 'distance' or 'connectivity', got {describe(self.mode)}")
        return whole_number(self.n_neighbors, "n_neighbors", 1) + (self.mode == "distance")

    def _threads(self) -> int | None:
        if isinstance(self.n_jobs, numbers.Integral) and self.n_jobs < 0:  # as joblib counts
            return max(1, processes.usable_cores() + 1 + int(self.n_jobs))
        return None if self.n_jobs is None else whole_number(self.n_jobs, "n_jobs", 1)

    def _vectors(self, X: np.ndarray, are_queries: bool) -> np.ndarray:
        if self._center is not None:  # float32 would blur rows that lie far from the origin
            return np.subtract(X, self._center, out=np.empty(X.shape, np.float32), casting="same_kind")
        # To scikit-learn a row of zeros is at right angles to every row. Two more dimensions make it so.
        vectors = np.pad(X, ((0, 0), (0, 2)))
        vectors[:, -1 if are_queries else -2] = ~X.any(axis=1)
        return vectors

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index the rows of X. `y` is ignored."""
        self._width(), self._threads()
        if not isinstance(self.metric, str) or self.metric not in _METRICS:
            raise pqdb.InvalidInput(f"metric must be 'euclidean' or 'cosine', got {describe(self.metric)}")
        X, metric = validate_data(self, X, dtype=_FLOATS), _METRICS[self.metric]
        self._center = X.mean(axis=0) if metric == "l2" else None
        self._index = _Index(self._vectors(X, are_queries=False), metric, self.recall)
        self.n_samples_fit_ = self._n_features_out = len(X)
        return self

    def _nearest(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        check_is_fitted(self)
        X, width = validate_data(self, X, dtype=_FLOATS, reset=False), self._width()
        if width > self.n_samples_fit_:
            raise pqdb.InvalidInput(
                f"a row needs {width} neighbours, but n_samples_fit = {self.n_samples_fit_}"
            )
        neighbors, distances = np.empty((len(X), width), np.int64), np.empty((len(X), width))
        step = max(1, _VALUES_AT_ONCE // (X.shape[1] + width))
        for part in (slice(start, start + step) for start in range(0, len(X), step)):
            queries = self._vectors(X[part], are_queries=True)
            hits = self._index.rows.search_many(queries, width, threads=self._threads())
            neighbors[part], distances[part] = hits.ids, hits.distances
        return neighbors, distances.clip(min=0)  # rounding can take a cosine past 1

    def _graph(self, neighbors: np.ndarray, distances: np.ndarray) -> Any:
        values = distances.ravel() if self.mode == "distance" else np.ones(neighbors.size)
        starts = np.arange(0, neighbors.size + 1, neighbors.shape[1])
        kind = sparse.csr_array if get_config().get("sparse_interface") == "sparray" else sparse.csr_matrix
        return kind((values, neighbors.ravel(), starts), shape=(len(neighbors), self.n_samples_fit_))

    def transform(self, X: Any) -> Any:
        """A CSR matrix with a row for each row of X and a column for each fitted row, nearest first."""
        return self._graph(*self._nearest(X))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """The graph of X's own rows, in which each is its own first neighbour."""
        neighbors, distances = self.fit(X)._nearest(X)
        _itself_first(neighbors, distances)
        return self._graph(neighbors, distances)
