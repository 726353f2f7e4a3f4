"""Text in: where `ingest` spends its time, how it scales, and how well raw text is ranked.

python -m bench.text.ingest folder /usr/share/doc/python3.11/html --glob 'tutorial/*'
python -m bench.text.ingest scale
python -m bench.text.ingest quality scifact.json.gz
python -m bench.text.ingest agree Xenova/all-MiniLM-L6-v2 sentence-transformers/all-MiniLM-L6-v2
"""

import argparse
import gzip
import json
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

import pqdb
from bench.text.data import CACHE, MODEL
from pqdb.texts import runtimes


def timed(call, *arguments, **options):
    start = time.perf_counter()
    return call(*arguments, **options), time.perf_counter() - start


def folder(args: argparse.Namespace) -> None:
    """The share of a first run that the model takes, and the time of a second run."""
    run, spent = runtimes.Onnx.run, []

    def counted(self, texts):
        vectors, seconds = timed(run, self, texts)
        spent.append(seconds)
        return vectors

    runtimes.Onnx.run = counted
    with tempfile.TemporaryDirectory() as scratch, pqdb.open(scratch) as db:
        rows = db.create_collection("notes", text=["heading", "text"], model=pqdb.Model(MODEL, fields="text"))
        done, seconds = timed(rows.ingest, args.path, glob=args.glob)
        print(f"{done.added:,} files, {len(rows):,} passages, {len(done.skipped):,} skipped: {seconds:.1f} s")
        print(f"in the model: {sum(spent) / seconds:.1%}")
        print(f"second run: {timed(rows.ingest, args.path, glob=args.glob)[1]:.3f} s")


def hashed(texts: list[str]) -> np.ndarray:
    return np.array([np.random.default_rng(zlib.crc32(text.encode())).normal(size=64) for text in texts])


def peak_megabytes() -> float:
    """Linux counts the database's mapped pages in it."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def scale(args: argparse.Namespace) -> None:
    """With a model that costs next to nothing, so that the rest shows."""
    random = np.random.default_rng(0)
    for count in (100, *args.files):  # the first warms up
        with tempfile.TemporaryDirectory() as scratch:
            notes = Path(scratch, "notes")
            for number in range(count):
                path = notes / str(number // 100) / f"{number}.md"
                path.parent.mkdir(parents=True, exist_ok=True)
                words = random.integers(20_000, size=(5, 80))
                path.write_text("".join(f"# Part\n\n{' '.join(f'w{w}' for w in row)}\n\n" for row in words))
            with pqdb.open(Path(scratch, "db"), models={"hashed": hashed}) as db:
                rows, start = db.create_collection("notes", text="text", model="hashed"), time.process_time()
                first, cpu = timed(rows.ingest, notes)[1], time.process_time() - start
            with pqdb.open(Path(scratch, "db")) as db:  # without the model
                second = timed(db["notes"].ingest, notes)[1]
        times = f"first run {first:.2f} s ({cpu:.2f} of CPU), second {second:.3f} s"
        print(f"{count:7,} files: {times}, peak memory {peak_megabytes():.0f} MB")


def quality(args: argparse.Namespace) -> None:
    """nDCG@10 with every default. The database is kept, so that a later run embeds only the questions."""
    data = json.loads(gzip.decompress(args.path.read_bytes()))
    names, discounts = list(data["judgements"]), 1 / np.log2(np.arange(2, 12))
    CACHE.mkdir(parents=True, exist_ok=True)
    with pqdb.open(CACHE / f"{args.path.name.split('.')[0]}.pqdb") as db:
        rows = db.create_collection("docs", text=["title", "text"], model=MODEL, exist_ok=True)
        rows.upsert(list(data["docs"]), None, list(data["docs"].values()))
        for label, options in {
            "default": {},
            "vectors": {"text_weight": 0},
            "words": {"text_weight": 1},
        }.items():
            found, scores = rows.search_many([data["queries"][name] for name in names], **options).ids, []
            for name, ids in zip(names, found, strict=True):
                gains = data["judgements"][name]
                best = sorted(gains.values(), reverse=True)[:10]
                gained = np.dot([gains.get(id, 0) for id in ids], discounts[: len(ids)])
                scores.append(gained / np.dot(best, discounts[: len(best)]))
            print(f"{label}: nDCG@10 {np.mean(scores):.4f}")


def agree(args: argparse.Namespace) -> None:
    """The least cosine with sentence-transformers' vectors, over the paragraphs of these docs."""
    from sentence_transformers import SentenceTransformer

    pages = sorted(Path(__file__).parents[2].glob("docs/guide/*.md"))
    texts = [text[:400] for page in pages for text in page.read_text().split("\n\n") if text.strip()][:100]
    reference = SentenceTransformer(args.reference)
    texts = [text for text in texts if len(reference.tokenizer.tokenize(text)) < reference.max_seq_length - 8]
    theirs = reference.encode(texts, prompt=args.prefix, normalize_embeddings=True)
    with tempfile.TemporaryDirectory() as scratch, pqdb.open(scratch) as db:
        rows = db.create_collection("notes", model=args.model)
        rows.upsert(range(len(texts)), None, [{"text": text} for text in texts])
        ours = np.array([row.vector for row in rows.get(range(len(texts)))])
    cosines = (ours * theirs).sum(axis=1) / np.linalg.norm(ours, axis=1)
    print(f"least cosine of {len(texts)} texts: {cosines.min():.6f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands, parsers = parser.add_subparsers(required=True), {}
    for run in (folder, scale, quality, agree):
        parsers[run] = commands.add_parser(run.__name__, help=run.__doc__)
        parsers[run].set_defaults(run=run)
    parsers[folder].add_argument("path", type=Path)
    parsers[folder].add_argument("--glob", action="append")
    parsers[scale].add_argument("--files", type=int, nargs="+", default=[1000, 10_000])
    parsers[quality].add_argument("path", type=Path)
    parsers[agree].add_argument("model")
    parsers[agree].add_argument("reference")
    parsers[agree].add_argument("--prefix", default="", help="what the model's card puts before a document")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
