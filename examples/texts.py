"""Search a folder of .txt, .md and .rst files by meaning and by words. See docs/guide/semantic-search.md.

pip install sentence-transformers
python examples/texts.py ~/notes "how do I get my money back?"
"""

import argparse
import hashlib
import itertools
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import pqdb

MODEL, DIM = "sentence-transformers/all-MiniLM-L6-v2", 384
SUFFIXES = {".txt", ".md", ".rst"}
MOST_CHARACTERS = 700  # the model reads 256 tokens and ignores the rest

Encode = Callable[[list[str]], np.ndarray]


def passages(text: str) -> Iterator[tuple[int, str]]:
    """Each paragraph's first line number and words. A long one comes in several pieces."""
    lines = enumerate(text.split("\n"), 1)
    for is_blank, paragraph in itertools.groupby(lines, lambda line: not line[1].strip()):
        if is_blank:
            continue
        start, words = 0, ""
        for number, line in paragraph:
            for piece in textwrap.wrap(" ".join(line.split()), MOST_CHARACTERS):
                if words and len(words) + len(piece) >= MOST_CHARACTERS:
                    yield start, words
                    words = ""
                start, words = (start, f"{words} {piece}") if words else (number, piece)
        yield start, words


def read_files(folder: Path) -> Iterator[tuple[str, str]]:
    """Each text file's name within the folder, and its text. Hidden files and folders are left out."""
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in name.parts)
        if path.suffix.lower() in SUFFIXES and not is_hidden and path.is_file():
            try:
                yield name.as_posix(), path.read_text(encoding="utf-8-sig")
            except UnicodeDecodeError:
                print(f"skipped {path}: it is not UTF-8", file=sys.stderr)


def collection_for(db: pqdb.Database, folder: Path) -> pqdb.Collection:
    """One collection a folder, so that a database can serve several."""
    name = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
    stored = db.create_collection(name, DIM, metric="cosine", exist_ok=True)
    if not stored.info().text:  # this indexes any rows that are there already
        stored.configure(text="text")
    return stored


def refresh(db: pqdb.Database, folder: Path, encode: Encode) -> int:
    """Embed the files that are new or changed, forget those that are gone, and count the former."""
    stored = collection_for(db, folder)
    digests, ids, embedded = {}, defaultdict(list), 0
    for record in stored.scan():
        digests[record.metadata["file"]] = record.metadata["digest"]
        ids[record.metadata["file"]].append(record.id)
    for name, text in read_files(folder):
        digest, old_ids = hashlib.sha256(text.encode()).hexdigest(), ids.pop(name, [])
        if digests.get(name) == digest:
            continue
        found = list(passages(text))
        if not found:
            stored.delete(old_ids)
            continue
        vectors = encode([words for _, words in found])
        metadata = [{"file": name, "digest": digest, "line": line, "text": words} for line, words in found]
        with db.transaction():  # a search sees the old file or the new one, never a mix
            stored.delete(old_ids)
            stored.upsert([f"{name}#{number}" for number in range(len(found))], vectors, metadata)
        embedded += 1
    stored.delete([id for gone in ids.values() for id in gone])
    return embedded


def load_model() -> Encode:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        sys.exit("error: this example needs `pip install sentence-transformers`")
    return SentenceTransformer(MODEL).encode


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("-k", type=int, default=5)
    parser.add_argument("--per-file", type=int, default=1, metavar="N", help="at most N passages of a file")
    parser.add_argument(
        "--text-weight", type=float, metavar="W", help="from 0, meaning alone, to 1, words alone"
    )
    parser.add_argument("--db", default="texts.pqdb")
    args = parser.parse_args(arguments)
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    encode = load_model()
    try:
        with pqdb.open(args.db) as db:
            embedded, stored = refresh(db, args.folder, encode), collection_for(db, args.folder)
            print(f"{len(stored):,} passages; new or changed files: {embedded:,}", file=sys.stderr)
            hits = stored.search(
                encode([args.question])[0],
                args.k,
                text=args.question,
                text_weight=args.text_weight,
                group_by="file",
                per_group=args.per_file,
            )
    except (pqdb.Error, OSError) as error:
        sys.exit(f"error: {error}")
    for hit in hits:
        print(f"{hit.score:.2f}  {hit.metadata['file']}:{hit.metadata['line']}")
        print(textwrap.fill(hit.metadata["text"], 100, initial_indent=" " * 6, subsequent_indent=" " * 6))


if __name__ == "__main__":
    main()
