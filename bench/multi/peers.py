"""LanceDB's multivector search and xtr-warp-rs, on one thread: python -m bench.multi.peers PEER [SET]

It needs that peer and NumPy, but not pqdb, so it can run in an environment of the peer's own. Each index is
built once and kept in the cache. Pin the process to one core, since LanceDB starts threads of its own.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bench.multi import data

Settings = Iterator[tuple[str, Callable[[np.ndarray], list[int]]]]


def lancedb_settings(name: str, docs: list[np.ndarray], cells: int | None) -> Settings:
    import lancedb
    import pyarrow as pa
    from lancedb.index import IvfPq

    db = lancedb.connect(data.CACHE / f"{name}-{cells}.lancedb")
    if not (data.CACHE / f"{name}-{cells}.lancedb" / "docs.lance").exists():
        vectors = pa.FixedSizeListArray.from_arrays(np.concatenate(docs).ravel(), docs[0].shape[1])
        matrices = pa.ListArray.from_arrays(np.cumsum([0, *map(len, docs)], dtype=np.int32), vectors)
        table = db.create_table("docs", pa.table({"id": range(len(docs)), "vector": matrices}))
        table.create_index("vector", config=IvfPq(distance_type="cosine", num_partitions=cells))
    table = db.open_table("docs")

    def search(nprobes: int, refine: int | None, query: np.ndarray) -> list[int]:
        asked = (
            table.search(query).distance_type("cosine").nprobes(nprobes).select(["id", "_distance"]).limit(10)
        )
        return (asked.refine_factor(refine) if refine else asked).to_arrow()["id"].to_pylist()

    for nprobes, refine in (20, None), (1, 2), (1, 5):
        yield f"nprobes={nprobes}, refine_factor={refine}", partial(search, nprobes, refine)


def warp_settings(name: str, docs: list[np.ndarray], cells: int | None) -> Settings:
    import torch
    from xtr_warp import XTRWarp

    torch.set_num_threads(1)
    path = data.CACHE / f"{name}-{cells}.warp"
    is_built, index = (path / "metadata.json").exists(), XTRWarp(str(path))
    if not is_built:
        matrices = list(map(torch.from_numpy, docs))
        # Its default samples take long for the cells, and at this width make it fail for the codec.
        samples = {"max_points_per_centroid": 16, "codec_sample_max_tokens": 40_000}
        index.create(matrices, "cpu", num_partitions=cells, show_progress=False, **samples)
    index.load("cpu", mmap=False)

    def search(options: dict, query: np.ndarray) -> list[int]:
        hits = index.search(torch.from_numpy(query)[None], 10, num_threads=1, show_progress=False, **options)
        return [id for id, _ in hits[0]]

    yield "defaults", partial(search, {})
    for nprobe in 8, 32, 128:
        options = {"nprobe": nprobe, "bound": max(128, nprobe), "centroid_score_threshold": 0.0}
        yield f"nprobe={nprobe}", partial(search, options)


def main() -> None:
    peers = {"lancedb": lancedb_settings, "warp": warp_settings}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", choices=peers)
    parser.add_argument("set", nargs="?", default="scifact")
    parser.add_argument("--queries", type=int, default=30)
    parser.add_argument("--cells", type=int, help="by default, the peer's own number")
    args = parser.parse_args()
    tokens = data.load(args.set)
    scores = data.exact_scores(args.set, tokens)
    print("| Setting | Recall@10 | ms |\n|---|---|---|")
    for setting, search in peers[args.peer](args.set, tokens.docs, args.cells):
        search(tokens.queries[0])
        found, ms = data.timed(search, tokens.queries[: args.queries], rounds=1)
        print(f"| {setting} | {data.recall(found, scores):.3f} | {ms:.1f} |", flush=True)


if __name__ == "__main__":
    main()
