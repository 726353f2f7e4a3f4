"""The whole job on data that comes with Python: fuzzy search of Unicode's character names."""

import dataclasses
import tempfile
import time
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import pqdb
from pqdb.cli import output, params

DIM, _HITS, _TIMED_QUERIES = 256, 3, 200
_END_OF_PLANE_1 = 0x20000  # the later planes hold ideographs
_EXAMPLES = (("snowmn", None), ("gren hart", None), ("infinty", {"category": "Sm"}))


def named_characters() -> dict[int, str]:
    """Without Hangul syllables and ideographs, whose names are made by rule."""
    names = ((point, unicodedata.name(chr(point), "")) for point in range(_END_OF_PLANE_1))
    return {
        point: name
        for point, name in names
        if name and not name.startswith("HANGUL SYLLABLE") and not name.endswith(f"-{point:04X}")
    }


def embed(texts: Sequence[str]) -> np.ndarray:
    """Each three letters in a row add 1 or -1 to a dimension that their hash picks."""
    vectors = np.zeros((len(texts), DIM), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        padded = f" {text.lower()} ".encode(errors="replace")
        for start in range(len(padded) - 2):
            hashed = zlib.crc32(padded[start : start + 3])
            vector[hashed % DIM] += 1 if hashed >> 31 else -1
    return vectors


def _build(path: Path, progress: output.Progress) -> float:
    progress("embedding", 0, 1)
    names = named_characters()
    metadata = [
        {"character": chr(point), "name": name, "category": unicodedata.category(chr(point))}
        for point, name in names.items()
    ]
    vectors, started = embed(list(names.values())), time.perf_counter()
    with pqdb.open(path) as db:
        db.create_collection("characters", DIM).insert(list(names), vectors, metadata, progress=progress)
    return time.perf_counter() - started


def _exact_ms(rows: pqdb.Collection, queries: np.ndarray) -> float:
    rows.search(queries[0], exact=True)
    started = time.perf_counter()
    for query in queries:
        rows.search(query, exact=True)
    return 1000 * (time.perf_counter() - started) / len(queries)


@click.command()
@click.argument("words", nargs=-1)
@click.option("--db", type=params.FOLDER, help="Keep the database in this folder, to try other commands on.")
@params.as_json
def demo(words: tuple[str, ...], db: str | None, as_json: bool) -> None:
    """Store, index and search Unicode's character names.

    It needs no download. Each name becomes a vector of its groups of three letters, so that even misspelt
    WORDS find it.

    \b
    Example:
      pqdb demo "smilng cat" --db demo.pqdb
    """
    searches: Sequence[tuple[str, Any]] = [(text, None) for text in words] or _EXAMPLES
    queries = embed([text for text, _ in searches])
    if not queries.any(axis=1).all():
        raise click.UsageError("each of WORDS needs a letter or two")
    output.say("Indexing Unicode's character names. The first run on a machine also compiles the kernels.")
    with tempfile.TemporaryDirectory() as scratch, output.progress_bar() as progress:
        path = Path(db or scratch)
        seconds = _build(path, progress)
        progress("measuring", 0, 1)
        with pqdb.open(path, readonly=True) as reopened:
            rows = reopened["characters"]
            found = [
                rows.search(query, _HITS, where=where)
                for query, (_, where) in zip(queries, searches, strict=True)
            ]
            info, measured = rows.info(), rows.evaluate()
            exact_ms = _exact_ms(
                rows, embed(list(named_characters().values())[:: info.count // _TIMED_QUERIES])
            )
    if as_json:
        hits = {
            text: [hit._asdict() for hit in each] for (text, _), each in zip(searches, found, strict=True)
        }
        figures = {"info": dataclasses.asdict(info), "evaluation": dataclasses.asdict(measured)}
        return output.print_json({"hits": hits, **figures, "exact_latency_ms": exact_ms})
    for (text, where), each in zip(searches, found, strict=True):
        print()
        output.line(f"{text!r} where {where}" if where else repr(text))
        for hit in each:
            output.line(f"  {hit.score:.2f}  {hit.metadata['name']}  {hit.metadata['character']}")
    print()
    output.pairs(
        {
            "stored": f"{info.count:,} names as {DIM} floats each, in {seconds:.1f} s with training",
            "index": f"a search scans codes of {info.code_bytes} bytes, for vectors of {4 * DIM:,}",
            "recall@10": f"{measured.recall:.3f} against exact search, over {measured.queries:,} queries",
            "speed": f"{measured.latency_ms:.3f} ms a query ({info.simd}), "
            f"{exact_ms / measured.latency_ms:.0f} times as fast as exact search ({exact_ms:.2f} ms)",
        }
    )
    if db:
        output.say(f"Try: pqdb search {db} characters --like 9731")
