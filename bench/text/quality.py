"""nDCG@10 of keywords, vectors and hybrid search: python -m bench.text.quality FOLDER

The folder holds NAME.json.gz files: {"docs": {id: {"title", "text"}}, "queries": {id: text},
"judgements": {query: {doc: grade}}}. The vectors are all-MiniLM-L6-v2's.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import pqdb
from bench.text import data

DISCOUNTS = 1 / np.log2(np.arange(2, 12))


def ndcg(found: list[list[str]], judgements: list[dict[str, int]]) -> float:
    def gain(grades: list[int]) -> float:
        return np.maximum(grades[:10], 0) @ DISCOUNTS[: len(grades)]

    return np.mean(
        [
            gain([grades.get(id, 0) for id in ids]) / gain(sorted(grades.values(), reverse=True))
            for ids, grades in zip(found, judgements, strict=True)
        ]
    )


def measure(judged: dict, weights: list[float]) -> list[float]:
    texts, vectors = list(judged["queries"].values()), judged["query_vectors"]
    with tempfile.TemporaryDirectory() as folder, pqdb.open(folder) as db:
        docs = db.create_collection("docs", vectors.shape[1], metric="cosine", text=["title", "text"])
        docs.insert(list(judged["docs"]), judged["doc_vectors"], list(judged["docs"].values()))
        runs = [docs.search_many(None, text_each=texts), docs.search_many(vectors)]
        runs += [
            docs.search_many(vectors, text_each=texts, text_weight=weight) for weight in [None, *weights]
        ]
    judgements = [judged["judgements"][query] for query in judged["queries"]]
    return [ndcg([hits.ids for hits in run], judgements) for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cache", type=Path, default=data.CACHE)
    parser.add_argument("--weights", type=float, nargs="*", default=[0.3, 0.7], help="other text weights")
    args = parser.parse_args()
    columns = ["Collection", "Keywords", "Vectors", "Hybrid", *(f"`text_weight={w}`" for w in args.weights)]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for path in sorted(args.folder.glob("*.json.gz")):
        figures = measure(data.judged(path, args.cache), args.weights)
        print(f"| {path.name.split('.')[0]} |", " | ".join(f"{each:.3f}" for each in figures), "|")


if __name__ == "__main__":
    main()
