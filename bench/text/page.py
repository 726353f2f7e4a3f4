"""The search box and the results page, beside tantivy: python -m bench.text.page [PART...]

box    queries with one typo or a cut last word, on the paragraphs: how often and how fast they find a row
page   ten hits, a total and three facets, on made rows whose titles are words from the paragraphs
plain  plain keyword search of the paragraphs and the size of their index, beside the released version

The indexes are kept in the cache folder. Exits with 1 if a figure misses its target.
"""

import argparse
import re
import string
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import pqdb
from bench.peers import released_pqdb
from bench.text import data
from bench.text.engines import K, content_words
from bench.text.speed import emptied, table
from bench.timing import seconds
from pqdb.indexes.text.tokens import REVISION

LEAST_FOUND, LEAST_SPEEDUP, MOST_P99 = 0.9, 2, 5000  # the last in microseconds
MOST_GROWTH = 1.25  # of the text index
ROUNDS = 7
WARM_UP = 0.2  # seconds; for a while after it has read from the disk, pqdb requests pages ahead
EDGES = [25, 50, 100, 200]


def least_times(runs: list[Callable], queries: list[str]) -> np.ndarray:
    """Microseconds for each run and query: the least of a few rounds through all the queries."""
    for run in runs:
        for text in queries:  # which may read from the disk
            run(text)
        end = time.perf_counter() + WARM_UP
        while time.perf_counter() < end:
            run(queries[0])
    rounds = [[[seconds(run, text) for text in queries] for run in runs] for _ in range(ROUNDS)]
    return 1e6 * np.min(rounds, axis=0)


def built(folder: Path, build: Callable[[Path], None]) -> Path:
    if not (folder / "done").exists():
        build(emptied(folder))
        (folder / "done").touch()
    return folder


def ours(folder: Path, make_rows: Callable[[], list[dict]], package=pqdb) -> pqdb.Collection:
    def build(folder: Path) -> None:
        with package.open(folder, sync=False) as db:
            collection, rows = db.create_collection("rows", text="text"), make_rows()
            collection.insert(range(len(rows)), None, rows)
            collection.wait()

    return package.open(built(folder.with_name(f"{folder.name}-{REVISION}"), build))["rows"]


def theirs(folder: Path, make_rows: Callable[[], list[dict]], tokenizer: str):
    import tantivy

    def build(folder: Path) -> None:
        schema = tantivy.SchemaBuilder().add_text_field("text", tokenizer_name=tokenizer)
        for name in ("brand", "category"):
            schema = schema.add_text_field(name, fast=True, tokenizer_name="raw")
        index = tantivy.Index(schema.add_float_field("price", fast=True).build(), path=str(folder))
        writer = index.writer(1 << 30, 1)
        for row in make_rows():
            writer.add_document(tantivy.Document(**row))
        writer.commit()
        writer.wait_merging_threads()

    return tantivy.Index.open(str(built(folder, build)))


def with_typo(random: np.random.Generator, word: str) -> str:
    """One letter is dropped, changed, added, or swapped with the next."""
    while True:
        at, letter = random.integers(len(word)), random.choice(list(string.ascii_lowercase))
        start, own, rest = word[:at], word[at], word[at + 1 :]
        changes = [rest, letter + rest, letter + own + rest, rest[:1] + own + rest[1:]]
        if (typed := start + changes[random.integers(4)]) != word:
            return typed


def typed_queries(texts: list[str]) -> tuple[list[int], dict[str, list[str]]]:
    """Runs of 2 to 4 words from random paragraphs, without stop words. The last has four letters or more.

    The typo is in any word of four letters or more. The cut word keeps at least half of its letters.
    """
    random, rows, kinds = np.random.default_rng(0), [], {"clean": [], "typo": [], "cut": []}
    while len(rows) < data.QUERIES:
        row, size = int(random.integers(len(texts))), random.integers(2, 5)
        words = content_words(" ".join(re.findall(r"\b[a-z]{2,}\b", texts[row].lower())))
        words = words[random.integers(max(len(words) - size, 0) + 1) :][:size]
        if len(words) == size and len(last := words[-1]) >= 4:
            wrong = random.choice([place for place, word in enumerate(words) if len(word) >= 4])
            rows.append(row)
            kinds["clean"].append(" ".join(words))
            kinds["typo"].append(
                " ".join([*words[:wrong], with_typo(random, words[wrong]), *words[wrong + 1 :]])
            )
            kinds["cut"].append(
                " ".join([*words[:-1], last[: random.integers(-(-len(last) // 2), len(last))]])
            )
    return rows, kinds


def box(cache: Path, texts: list[str], _: int) -> bool:
    import tantivy

    def rows() -> list[dict]:
        return [{"text": text} for text in texts]

    collection, index = ours(cache / "box-pqdb", rows), theirs(cache / "box-tantivy", rows, "default")
    searcher, schema, (wanted, kinds) = index.searcher(), index.schema, typed_queries(texts)

    def our_search(text: str, prefix: bool = False, typos: bool = False) -> list:
        return collection.search(text=text, k=K, prefix=prefix, typos=typos).ids

    def their_search(text: str, prefix: bool, typos: bool) -> list:
        words, clauses = text.split(), []
        for place, word in enumerate(words, 1):
            edits, own = typos * ((len(word) >= 4) + (len(word) >= 8)), []
            if edits:
                own.append(tantivy.Query.fuzzy_term_query(schema, "text", word, edits))
            if prefix and place == len(words):
                own.append(tantivy.Query.fuzzy_term_query(schema, "text", word, 0, prefix=True))
            clauses += own or [tantivy.Query.term_query(schema, "text", word)]
        query = tantivy.Query.boolean_query([(tantivy.Occur.Should, clause) for clause in clauses])
        return searcher.search(query, K, count=False).hits

    def share_found(queries: list[str], *options: bool) -> float:
        return np.mean([row in our_search(text, *options) for row, text in zip(wanted, queries, strict=True)])

    clean, lines, is_met = share_found(kinds["clean"]), [], True
    for kind, *options in (
        ("typo", False, True),
        ("cut", True, False),
        ("typo", True, True),
        ("cut", True, True),
    ):
        queries, found = kinds[kind], share_found(kinds[kind], *options) / clean
        runs = [partial(run, prefix=options[0], typos=options[1]) for run in (our_search, their_search)]
        own, other = least_times(runs, queries)
        p99, named = np.percentile(own, 99), ", ".join(np.array(["prefix", "typos"])[options])
        lines.append([kind, named, found, own.mean(), p99, other.mean()])
        is_met &= found >= LEAST_FOUND and p99 < MOST_P99 and LEAST_SPEEDUP * lines[-1][3] <= lines[-1][5]
    print(f"The clean queries have their row in the best {K} in {clean:.1%} of {len(wanted)} cases.")
    print(f"The text index takes {collection.health().disk['text index'] / 1e6:.1f} MB.\n")
    table(["Query", "Options", "Found, against clean", "pqdb, µs", "99th percentile", "tantivy, µs"], lines)
    return is_met


def page(cache: Path, texts: list[str], count: int) -> bool:
    """A title is a run of eight words. There are 1,000 brands by Zipf's law, 50 categories, and prices."""
    words = content_words(" ".join(re.findall(r"[a-z]{3,}", " ".join(texts[::2]).lower())))
    random = np.random.default_rng(0)
    starts, brands = random.integers(len(words) - 8, size=count), random.zipf(1.3, count) % 1000
    categories, prices = random.integers(50, size=count), random.lognormal(4, 1, count).round(2)

    def rows() -> list[dict]:
        return [
            {
                "text": " ".join(words[at : at + 8]),
                "brand": f"b{brand}",
                "category": f"c{kind}",
                "price": price,
            }
            for at, brand, kind, price in zip(starts, brands, categories, prices.tolist(), strict=True)
        ]

    collection = ours(cache / f"page-pqdb-{count}", rows)
    index = theirs(cache / f"page-tantivy-{count}", rows, "en_stem")
    searcher, facets = index.searcher(), ["brand", "category", {"field": "price", "ranges": EDGES}]
    ranges = [{"to": EDGES[0]}, *({"from": a, "to": b} for a, b in pairwise(EDGES)), {"from": EDGES[-1]}]
    aggregations = {name: {"terms": {"field": name, "size": 20}} for name in ("brand", "category")}
    aggregations["price"] = {"range": {"field": "price", "ranges": ranges}}

    def our_page(text: str) -> tuple:
        hits = collection.search(text=text, k=K, total=True, facets=facets)
        return hits.total, hits.ids, hits.facets

    def their_page(text: str) -> tuple:
        """The ranges add up to the total, which lets the search itself skip rows."""
        query = index.parse_query(text, ["text"])
        counts = searcher.aggregate(query, aggregations)
        total = sum(bucket["doc_count"] for bucket in counts["price"]["buckets"])
        return total, searcher.search(query, K, count=False).hits, counts

    by_frequency, lines = [word for word, _ in Counter(words).most_common()], []
    common, middling, rare = by_frequency[:20], by_frequency[1000:1100], by_frequency[20_000:20_200]
    kinds = {"common": common, "middling": middling, "rare": rare}
    kinds["two common"] = list(map(" ".join, pairwise(common)))
    kinds["two rare"] = list(map(" ".join, zip(rare[::2], rare[1::2], strict=True)))
    for kind, queries in kinds.items():
        taken = least_times([our_page, their_page], queries).mean(axis=1)
        totals = (float(np.mean([run(text)[0] for text in queries])) for run in (our_page, their_page))
        lines.append([kind, *totals, *taken])
    table([f"Words, in {count:,} rows", "pqdb's total", "tantivy's", "pqdb, µs", "tantivy, µs"], lines)
    return all(LEAST_SPEEDUP * line[-2] <= line[-1] for line in lines)


def plain(cache: Path, texts: list[str], _: int) -> bool:
    def rows() -> list[dict]:
        return [{"text": text} for text in texts]

    both = [ours(cache / "box-pqdb", rows), ours(cache / "box-released", rows, released_pqdb())]
    runs = [lambda text, each=each: each.search(text=text, k=K).ids for each in both]
    lines = [
        [f"{kind} queries, µs", *least_times(runs, queries).mean(axis=1)]
        for kind, queries in data.queries(texts).items()
    ]
    own, released = sizes = [each.health().disk["text index"] / 1e6 for each in both]
    table(["Keyword search", "pqdb", "Released"], [*lines, ["the text index, MB", *sizes]])
    return all(now <= before for _, now, before in lines) and own <= MOST_GROWTH * released


PARTS = {"box": box, "page": page, "plain": plain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--cache", type=Path, default=data.CACHE)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the page")
    args = parser.parse_args()
    texts = data.cached(args.cache / "passages.json", data.passages)
    are_met = [PARTS[part](args.cache, texts, args.rows) for part in args.parts]
    sys.exit(not all(are_met))


if __name__ == "__main__":
    main()
