"""MiniLM's token vectors of judged collections: python -m bench.multi.data FOLDER

The folder is as for bench.text.quality. The vectors are kept in the cache, for the other commands here.
"""

import argparse
import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.text.data import token_model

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    CACHE.mkdir(parents=True, exist_ok=True)
    for source in sorted(parser.parse_args().folder.glob("*.json.gz")):
        make(source)


if __name__ == "__main__":
    main()
