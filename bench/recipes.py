"""How each real set is made, from Debian packages (run `apt-get update` first) and public models.

A recipe returns the ann-benchmarks name of its distance, and its arrays by name.
"""

import gzip
import json
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bench.truth import unit

QUERIES = 1000
MINILM = "Xenova/all-MiniLM-L6-v2"
Recipe = tuple[str, dict[str, np.ndarray]]


@contextmanager
def unpacked(*packages: str) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as root:
        subprocess.run(["apt-get", "download", "-qq", *packages], cwd=root, check=True)
        for deb in Path(root).glob("*.deb"):
            subprocess.run(["dpkg", "-x", deb, root], check=True)
        yield Path(root, "usr/share")


def hold_out(vectors: np.ndarray, most: int) -> dict[str, np.ndarray]:
    order = np.random.default_rng(0).permutation(len(vectors))
    return {"train": vectors[order[QUERIES : QUERIES + most]], "test": vectors[order[:QUERIES]]}


def synsets() -> list[tuple[str, str]]:
    """The first word and the gloss of every WordNet 3.0 synset."""
    with unpacked("wordnet-base") as share:
        return [
            (line.split()[4].replace("_", " "), line.split("| ")[1])
            for part in ("noun", "verb", "adj", "adv")
            for line in (share / f"wordnet/data.{part}").read_text().splitlines()
            if not line.startswith(" ")
        ]


def by_length(texts: set[str]) -> list[str]:
    """Shortest first, so that a batch needs little padding."""
    return sorted(texts, key=lambda text: (len(text), text))


def definitions() -> list[str]:
    return by_length({f"{word}: {gloss.split(';')[0].strip()}" for word, gloss in synsets()})


def fashion() -> Recipe:
    """Fashion-MNIST pixels (Zalando Research, MIT): 60,000 x 784."""
    with unpacked("dataset-fashion-mnist") as share:
        files = [share / f"datasets/fashion-mnist/{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
        raw = [gzip.decompress(file.read_bytes()) for file in files]
    train, test = (np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784) for images in raw)
    return "euclidean", {"train": train, "test": test[:QUERIES]}


def wallpapers() -> Recipe:
    """SIFT descriptors of the KDE and MATE wallpaper photographs, not the public SIFT1M: 1,000,000 x 128."""
    import cv2

    detector = cv2.SIFT_create(nfeatures=220_000, contrastThreshold=0.002)
    with unpacked("plasma-workspace-wallpapers", "mate-backgrounds") as share:
        photos = [*share.glob("wallpapers/*/contents/images/2560x1600.jpg")]
        photos += [*share.glob("backgrounds/mate/nature/*.jpg"), *share.glob("**/Elephants_38*.jpg")]
        images = (cv2.imread(str(photo), cv2.IMREAD_GRAYSCALE) for photo in sorted(photos))
        found = [detector.detectAndCompute(image, None)[1] for image in images]
    descriptors = np.vstack([rows for rows in found if rows is not None]).astype(np.uint8)
    return "euclidean", hold_out(np.unique(descriptors, axis=0), 1_000_000)


def minilm_tokenizer():
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    return Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))


def embedded_tokens(batches: Iterable[np.ndarray]) -> np.ndarray:
    """By all-MiniLM-L6-v2, for batches of token ids that are padded with 0."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    model, pooled = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model_quantized.onnx")), []
    for ids in batches:
        mask = (ids > 0).astype(np.int64)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled.append(np.einsum("btd,bt->bd", model.run(None, feed)[0], mask.astype(np.float32)))
    return unit(np.vstack(pooled))


def embedded(texts: list[str]) -> np.ndarray:
    """It is quickest with texts in order of length."""
    tokenizer = minilm_tokenizer()
    tokenizer.enable_padding()
    tokenizer.enable_truncation(32)
    batches = (tokenizer.encode_batch(texts[start : start + 64]) for start in range(0, len(texts), 64))
    return embedded_tokens(np.array([item.ids for item in batch]) for batch in batches)


def prose_tokens() -> np.ndarray:
    """The paragraphs of the GCIDE dictionary and of the Linux documentation, as one stream of token ids."""
    with unpacked("dict-gcide", "linux-doc-6.1") as share:
        files = [*share.rglob("gcide.dict.dz"), *sorted(share.rglob("*.rst.gz"))]
        texts = [gzip.decompress(file.read_bytes()).decode(errors="replace") for file in files]
    paragraphs = [part for text in texts for part in re.split(r"\n\s*\n", text) if len(part.split()) >= 5]
    tokenizer = minilm_tokenizer()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return np.concatenate([tokenizer.encode(part, add_special_tokens=False).ids for part in paragraphs])


def embedded_runs(runs: np.ndarray) -> np.ndarray:
    runs = np.pad(runs.astype(np.int64), ((0, 0), (1, 1)), constant_values=(101, 102))  # start and end tokens
    return embedded_tokens(np.array_split(runs, len(runs) // 64))


def short_queries(stream: np.ndarray) -> np.ndarray:
    starts = np.random.default_rng(0).choice(len(stream) - 5, QUERIES, replace=False)
    return embedded_runs(stream[starts[:, None] + np.arange(5)])


def passages() -> Recipe:
    """The same model on runs of 16 tokens of prose: up to 1,000,000 x 384. `other` has runs of 5.

    It takes up to 50 minutes of a core.
    """
    stream = prose_tokens()
    runs = np.unique(stream[: len(stream) // 16 * 16].reshape(-1, 16), axis=0)
    return "angular", {**hold_out(embedded_runs(runs), 1_000_000), "other": short_queries(stream)}


def wordnet() -> Recipe:
    """all-MiniLM-L6-v2 embeddings of WordNet 3.0 definitions (Princeton): 116,000 x 384."""
    return "angular", hold_out(embedded(definitions()), 116_000)


def sentences() -> Recipe:
    """The same of WordNet 3.0's example sentences: 40,000 x 384. `other` holds one or two words each."""
    entries, rng = synsets(), np.random.default_rng(0)
    texts = by_length({quoted for _, gloss in entries for quoted in re.findall('"([^"]+)"', gloss)})
    words = [" ".join(entries[i][0] for i in rng.choice(len(entries), 1 + n % 2)) for n in range(QUERIES)]
    return "angular", {**hold_out(embedded(texts), 40_000), "other": embedded(words)}


def mpnet() -> Recipe:
    """all-mpnet-base-v2 embeddings of the same definitions: 116,000 x 768."""
    import torch
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-mpnet-base-v2")
    model.max_seq_length = 32
    with torch.autocast("cpu", torch.bfloat16):  # for the matrix products only
        return "angular", hold_out(
            model.encode(definitions(), batch_size=128, show_progress_bar=True), 116_000
        )


def factors() -> Recipe:
    """Truncated SVD of WordNet 3.0 glosses x words (Princeton), weighted by IDF: 110,000 x 96.

    Rows are glosses, whose norms vary widely. `other` holds words, which are to them as users are to items.
    """
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import svds

    bags = [set(re.findall("[a-z]{3,}", f"{word} {gloss}".lower())) for word, gloss in synsets()]
    uses = Counter(word for bag in bags for word in bag)
    words = sorted(word for word, count in uses.items() if 5 <= count <= len(bags) // 20)
    column = {word: i for i, word in enumerate(words)}
    rows = sorted({tuple(sorted(column[word] for word in bag if word in column)) for bag in bags} - {()})
    columns = np.concatenate(rows)
    weights = np.log(len(rows) / np.bincount(columns))[columns]
    matrix = csr_array((weights, columns, np.cumsum([0, *map(len, rows)])))
    rng = np.random.default_rng(0)
    left, values, right = svds(matrix, 96, v0=rng.normal(size=len(words)))
    scale = np.sqrt(values)
    other = (right.T * scale)[rng.choice(len(words), QUERIES, replace=False)]
    return "dot", {**hold_out(left * scale, 110_000), "other": other}


def token_vectors(repo: str, name: str) -> np.ndarray:
    """A model's float32 table of token embeddings, read from its safetensors file."""
    from huggingface_hub import hf_hub_download

    path = hf_hub_download(repo, "model.safetensors")
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell() + header[name]["data_offsets"][0]
    return np.array(np.memmap(path, "<f4", "r", start, tuple(header[name]["shape"])))


def pieces() -> Recipe:
    """T5-small's token embeddings (Google, Apache 2.0): 31,000 x 512, with uneven norms."""
    return "dot", hold_out(token_vectors("google-t5/t5-small", "shared.weight"), 31_000)


def tokens() -> Recipe:
    """DistilGPT2's token embeddings (Hugging Face, Apache 2.0): 49,000 x 768, with hubs near the origin."""
    return "euclidean", hold_out(token_vectors("distilbert/distilgpt2", "transformer.wte.weight"), 49_000)


def phrases() -> Recipe:
    """Means of all-MiniLM-L6-v2's token embeddings over WordNet 3.0 glosses (Princeton): 60,000 x 384.

    `other` holds single words, which are rarer than those that set the glosses apart.
    """
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repo, entries = "sentence-transformers/all-MiniLM-L6-v2", synsets()
    table = token_vectors(repo, "embeddings.word_embeddings.weight")
    tokenizer = Tokenizer.from_file(hf_hub_download(repo, "tokenizer.json"))
    tokenizer.no_padding()
    chosen = [entries[i] for i in np.random.default_rng(0).permutation(len(entries))[:61_000]]

    def embed(texts: list[str]) -> np.ndarray:
        return np.array([table[item.ids[1:-1] or item.ids].mean(0) for item in tokenizer.encode_batch(texts)])

    glosses = embed([gloss.split(";")[0] for _, gloss in chosen])
    return "angular", {**hold_out(glosses, 60_000), "other": embed([word for word, _ in chosen[:QUERIES]])}


RECIPES = {
    recipe.__name__: recipe
    for recipe in (passages, wallpapers, wordnet, mpnet, fashion, factors, tokens, phrases, sentences, pieces)
}
