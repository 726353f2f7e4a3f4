"""MiniLM's token vectors of judged collections: python -m bench.multi.data FOLDER

The folder is as for bench.text.quality. The vectors are kept in the cache, for the other commands here.
"""

import argparse
import gzip
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.text.data import cached, token_model

CACHE = Path(__file__).parent.parent / "cache" / "multi"


class Tokens(NamedTuple):
    """A matrix of unit vectors for each document and query."""

    docs: list[np.ndarray]
    queries: list[np.ndarray]
    judgements: list[dict[int, int]]  # for each query, grades by the document's position


def _save_vectors(path: Path, texts: list[str]) -> list[int]:
    """Returns each text's number of tokens."""
    tokenizer, run = token_model()
    tokens = [tokenizer.encode(text).ids for text in texts]
    vectors = [run(np.array([ids]))[0] for ids in tokens]
    units = [(each / np.linalg.norm(each, axis=1, keepdims=True)).astype(np.float16) for each in vectors]
    np.save(path, np.concatenate(units))
    return list(map(len, tokens))


def make(source: Path) -> None:
    name, data = source.name.split(".")[0], json.loads(gzip.decompress(source.read_bytes()))
    judged = [query for query in data["queries"] if query in data["judgements"]]
    positions = {id: position for position, id in enumerate(data["docs"])}
    docs = [f"{doc['title']} {doc['text']}" for doc in data["docs"].values()]
    summary = {
        "docs": _save_vectors(CACHE / f"{name}-docs.npy", docs),
        "queries": _save_vectors(CACHE / f"{name}-queries.npy", [data["queries"][each] for each in judged]),
        "judgements": [
            [(positions[id], grade) for id, grade in data["judgements"][query].items() if id in positions]
            for query in judged
        ],
    }
    (CACHE / f"{name}.json").write_text(json.dumps(summary))


def load(name: str) -> Tokens:
    summary = json.loads((CACHE / f"{name}.json").read_text())

    def matrices(part: str) -> list[np.ndarray]:
        vectors = np.load(CACHE / f"{name}-{part}.npy").astype(np.float32)
        vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]  # after the rounding to float16
        return np.split(vectors, np.cumsum(summary[part])[:-1])

    return Tokens(matrices("docs"), matrices("queries"), list(map(dict, summary["judgements"])))


def numpy_search(docs: list[np.ndarray]) -> Callable[[np.ndarray], np.ndarray]:
    """A function from a query to every document's MaxSim, by one matrix product."""
    vectors, starts = np.concatenate(docs), np.cumsum([0, *map(len, docs[:-1])])
    return lambda query: np.maximum.reduceat(query @ vectors.T, starts, axis=1).sum(axis=0)


def exact_scores(name: str, tokens: Tokens) -> np.ndarray:
    """(queries, documents)."""
    return cached(
        CACHE / f"{name}-scores.npy", lambda: np.array(list(map(numpy_search(tokens.docs), tokens.queries)))
    )


def recall(found: list[list[int]], scores: np.ndarray) -> float:
    """Recall@10. A document that ties with the tenth counts."""
    tenths = np.sort(scores, axis=1)[:, -10] - 1e-5
    return np.mean(
        [(own[ids] >= tenth).sum() / 10 for ids, own, tenth in zip(found, scores, tenths, strict=False)]
    )


def timed(search: Callable, queries: list, rounds: int = 2) -> tuple[list, float]:
    """The results, and the milliseconds for each query in the quickest round."""
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        found = [search(query) for query in queries]
        times.append(time.perf_counter() - start)
    return found, 1000 * min(times) / len(queries)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    CACHE.mkdir(parents=True, exist_ok=True)
    for source in sorted(parser.parse_args().folder.glob("*.json.gz")):
        make(source)


if __name__ == "__main__":
    main()
