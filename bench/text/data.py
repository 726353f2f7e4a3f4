"""Passages, queries and embeddings. Whatever is slow to make is kept in a cache folder."""

import gzip
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
QUERIES = 500
CACHE = Path(__file__).parent.parent / "cache" / "text"


def cached(path: Path, make: Callable):
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        made = make()
        np.save(path, made) if path.suffix == ".npy" else path.write_text(json.dumps(made))
    return np.load(path) if path.suffix == ".npy" else json.loads(path.read_text())


def passages() -> list[str]:
    """The paragraphs of five words or more in Debian's GCIDE dictionary and Linux documentation."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["apt-get", "download", "-qq", "dict-gcide", "linux-doc-6.1"], cwd=folder, check=True)
        for package in Path(folder).glob("*.deb"):
            subprocess.run(["dpkg", "-x", package, folder], check=True)
        files = [*Path(folder).rglob("gcide.dict.dz"), *sorted(Path(folder).rglob("*.rst.gz"))]
        texts = [gzip.decompress(file.read_bytes()).decode(errors="replace") for file in files]
    paragraphs = (paragraph.split() for text in texts for paragraph in re.split(r"\n\s*\n", text))
    return [" ".join(words) for words in paragraphs if len(words) >= 5]


def queries(texts: list[str]) -> dict[str, list[str]]:
    """Runs of words from random passages: 2 to 4 words, and 12 to 24."""
    random = np.random.default_rng(0)

    def draw(fewest: int, most: int) -> str:
        size = random.integers(fewest, most + 1)
        while len(words := re.findall(r"[a-z]{2,}", texts[random.integers(len(texts))].lower())) < size:
            pass
        start = random.integers(len(words) - size + 1)
        return " ".join(words[start : start + size])

    return {"short": [draw(2, 4) for _ in range(QUERIES)], "long": [draw(12, 24) for _ in range(QUERIES)]}


def token_model():
    """The tokenizer, and a function from a batch of token ids to a vector for each."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def run(ids: np.ndarray) -> np.ndarray:
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, feed)[0]

    return tokenizer, run


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embed(texts: list[str]) -> np.ndarray:
    tokenizer, run = token_model()
    return _unit(np.vstack([run(np.array([tokenizer.encode(text).ids])).mean(1) for text in texts]))


def embed_roughly(texts: list[str]) -> np.ndarray:
    """The mean of each token's own embedding, rare ones weighing more. `embed` would take hours."""
    tokenizer, run = token_model()
    first, last = tokenizer.encode("").ids
    alone = np.array([[first, token, last] for token in range(tokenizer.get_vocab_size())])
    table = np.vstack([run(some).mean(1) for some in np.array_split(alone, 120)])
    tokens = [np.array(tokenizer.encode(text).ids, np.int32) for text in texts]
    counts = np.bincount(np.concatenate(tokens), minlength=len(table))
    table = (table - table.mean(axis=0)) / (1 + 1000 * counts / counts.sum())[:, None].astype(np.float32)
    return _unit(np.stack([table[ids].sum(axis=0) for ids in tokens]))


def judged(path: Path, cache: Path) -> dict:
    """A file's docs, judged queries and judgements, with `doc_vectors` and `query_vectors` in their order."""
    data = json.loads(gzip.decompress(path.read_bytes()))
    data["queries"] = {name: text for name, text in data["queries"].items() if name in data["judgements"]}
    docs = [f"{doc['title']} {doc['text']}" for doc in data["docs"].values()]
    name = path.name.split(".")[0]
    data["doc_vectors"] = cached(cache / f"{name}-docs.npy", lambda: embed(docs))
    data["query_vectors"] = cached(cache / f"{name}-queries.npy", lambda: embed([*data["queries"].values()]))
    return data
