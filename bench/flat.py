"""Plain product quantization beside FAISS: scanning every code, and the quality of the codebooks."""

import faiss
import numpy as np

import pqdb
from bench import ours, report
from bench.datasets import Dataset
from bench.peers import rows_for_dot
from bench.timing import each, rates, ready

SAMPLE = 12_800


def scan(args):
    """Scanning every 16-byte code, one query a call on one thread."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        metric = faiss.METRIC_L2 if data.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        index, rows, queries = faiss.IndexPQ(data.dim, 16, 8, metric), rows_for_dot(data), data.test
        faiss.omp_set_num_threads(2)
        index.train(rows[:SAMPLE])
        index.add(rows)
        faiss.omp_set_num_threads(1)
        with ours.loaded(data.train, data.metric, nlist=1, subspaces=16, bits=8) as collection:
            runs = {
                "FAISS IndexPQ": each(lambda query, index=index: index.search(query[None], 10)[1][0]),
                "pqdb": ours.one_by_one(collection, 10),
                "pqdb, candidates=10": ours.one_by_one(collection, 10, candidates=10),
            }
            qps = rates({name: ready(run, queries) for name, run in runs.items()}, 3)
            for name, run in runs.items():
                yield {
                    "set": data.name,
                    "system": name,
                    "recall": data.truth.recall(run(queries), 10),
                    "ms a query": 1000 / qps[name],
                    "speed over FAISS": qps[name] / qps["FAISS IndexPQ"],
                }


def distortion(args):
    """Mean squared error on unseen rows, both trained on the same 12,800."""
    faiss.omp_set_num_threads(2)
    for data in map(Dataset, args.sets or ["wallpapers", "wordnet", "fashion"]):
        order = np.random.default_rng(0).permutation(data.count)
        sample, unseen = data.train[order[:SAMPLE]], data.train[order[SAMPLE : 2 * SAMPLE]]
        for subspaces, bits in ((16, 8), (16, 4), (data.dim // 4, 4)):
            theirs = faiss.ProductQuantizer(data.dim, subspaces, bits)
            theirs.cp.max_points_per_centroid = SAMPLE
            theirs.train(sample)
            pq = pqdb.ProductQuantizer.train(sample, subspaces=subspaces, bits=bits)
            decoded = pq.decode(pq.encode(unseen)), theirs.decode(theirs.compute_codes(unseen))
            error, reference = (float(((unseen - rows) ** 2).sum(axis=1).mean()) for rows in decoded)
            yield {
                "set": data.name,
                "subspaces": subspaces,
                "bits": bits,
                "pqdb": error,
                "FAISS": reference,
                "difference": f"{error / reference - 1:+.2%}",
            }


if __name__ == "__main__":
    report.run_parts(__doc__, scan, distortion)
