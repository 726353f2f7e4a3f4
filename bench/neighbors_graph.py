"""Time DBSCAN on `PqdbTransformer` against `KNeighborsTransformer`: python -m bench.neighbors_graph

Each time is that of the whole pipeline, from the rows to their labels, so pqdb's includes building its index.
scikit-learn compares every pair of rows, which takes minutes. So by default it transforms a sample, and
its time is scaled up to all rows. `--full` runs its whole pipeline, and compares the two clusterings.
"""

import argparse
import time

import numpy as np
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsTransformer

from bench import ours, report
from bench.datasets import Dataset
from pqdb.integrations.sklearn import PqdbTransformer

NEIGHBORS, SAMPLE = 15, 3000


def timed(call, *arguments):
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def measure(data: Dataset, is_full: bool) -> dict:
    rows, metric = np.array(data.train, np.float32), {"l2": "euclidean"}.get(data.metric, data.metric)
    graph, graph_seconds = timed(PqdbTransformer(NEIGHBORS, metric=metric).fit_transform, rows)
    # At this radius half of the rows are core points.
    radius = np.median(graph.data.reshape(len(rows), -1)[:, DBSCAN().min_samples - 1])
    cluster = DBSCAN(radius, metric="precomputed").fit_predict
    labels, cluster_seconds = timed(cluster, graph)

    count = len(rows) if is_full else min(SAMPLE, len(rows))
    theirs, fit_seconds = timed(
        KNeighborsTransformer(n_neighbors=NEIGHBORS, metric=metric, n_jobs=-1).fit, rows
    )
    exact, exact_seconds = timed(theirs.transform, rows[:count])
    their_labels, their_cluster_seconds = timed(cluster, exact) if is_full else (None, cluster_seconds)

    found, true = (each.indices.reshape(-1, NEIGHBORS + 1)[:count, 1:] for each in (graph, exact))
    our_seconds = graph_seconds + cluster_seconds
    their_seconds = fit_seconds + exact_seconds * len(rows) / count + their_cluster_seconds
    figures = {
        "rows": len(rows),
        "pqdb, s": our_seconds,
        "scikit-learn, s" if is_full else f"scikit-learn, s (from {count:,} rows)": their_seconds,
        "times as fast": their_seconds / our_seconds,
        "recall": float((found[:, :, None] == true[:, None, :]).any(axis=2).mean()),
    }
    return figures | ({"adjusted Rand index": adjusted_rand_score(their_labels, labels)} if is_full else {})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", default="fashion", help="a name or a path")
    parser.add_argument("--full", action="store_true", help="run scikit-learn on every row")
    arguments = parser.parse_args()
    dataset = Dataset(arguments.set)
    ours.warm(dataset)
    print(f"{report.hardware()}\n")
    report.table("DBSCAN on a graph of neighbours", [measure(dataset, arguments.full)])
