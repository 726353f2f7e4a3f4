"""Recall, nDCG@10 and time of MaxSim search, beside NumPy's exact one: python -m bench.multi.speed [SET]

Run bench.multi.data first. Each database is built once and kept in the cache. Set OPENBLAS_NUM_THREADS=1.
"""

import argparse
import time
from functools import partial

import numpy as np

import pqdb
from bench.multi import data
from bench.process import disk
from bench.text.quality import ndcg

NUMPY_QUERIES = 10


def build(db: pqdb.Database, docs: list[np.ndarray], compress: int | None) -> None:
    space, started = pqdb.Space(docs[0].shape[1], multi=True, compress=compress), time.process_time()
    with db.transaction():
        rows = db.create_collection("docs", spaces={"tokens": space})
        rows.insert(
            range(len(docs)), docs, [{"tenth": id % 10, "rank": id % 97 / 97} for id in range(len(docs))]
        )
    db["docs"].wait()
    print(f"built in {time.process_time() - started:.0f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("set", nargs="?", default="scifact")
    parser.add_argument("--compress", type=int)
    args = parser.parse_args()
    tokens, path = data.load(args.set), data.CACHE / f"{args.set}-{args.compress or 1}.pqdb"
    scores, ids = data.exact_scores(args.set, tokens), np.arange(len(tokens.docs))
    with pqdb.open(path) as db:
        if "docs" not in db:
            build(db, tokens.docs, args.compress)
        info = db["docs"].info()
        print(f"{info.vectors:,} vectors, {disk(path) / 1e6:,.0f} MB, reported recall {info.recall:.3f}")
        print("| Search | Recall@10 | nDCG@10 | ms |\n|---|---|---|---|")
        search, best = data.numpy_search(tokens.docs), np.argsort(-scores)[:, :10].tolist()
        ms = data.timed(lambda query: np.argpartition(-search(query), 10), tokens.queries[:NUMPY_QUERIES])[1]
        print(f"| NumPy | 1.000 | {ndcg(best, tokens.judgements):.4f} | {ms:.0f} |")
        for name, options, true in [
            ("default", {}, scores),
            ("recall=0.99", {"recall": 0.99}, scores),
            ("half the rows", {"where": {"tenth": {"$lt": 5}}}, np.where(ids % 10 < 5, scores, -np.inf)),
            ("a tenth of the rows", {"where": {"tenth": 3}}, np.where(ids % 10 == 3, scores, -np.inf)),
            ("with a boost", {"boost": {"field": "rank", "weight": 1}}, scores + ids % 97 / 97),
        ]:
            hits, ms = data.timed(partial(db["docs"].search, **options), tokens.queries, rounds=3)
            found = [each.ids for each in hits]
            quality = f"{ndcg(found, tokens.judgements):.4f}" if true is scores else ""
            print(f"| {name} | {data.recall(found, true):.3f} | {quality} | {ms:.2f} |")


if __name__ == "__main__":
    main()
