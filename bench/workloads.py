"""Uses on which the recall target is hard to keep. bench/recall.py runs them, and the tests small versions.

None of the made ones, and none of those in `unseen`, was used to fit the stop rule.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

import pqdb

QUERIES = 400


@dataclass
class Workload:
    rows: np.ndarray
    queries: np.ndarray
    metric: str
    group: np.ndarray | None = None  # stored as the field "group"
    barred: list[list[int]] | None = None  # for each query, the groups that its filter leaves out
    excluded: list[list[int]] | None = None  # for each query, ids to leave out
    deleted: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    late: int = 0  # the last rows, written after the index was trained, which it then is not again

    @contextmanager
    def loaded(self, **options) -> Iterator[pqdb.Collection]:
        count, first = len(self.rows), len(self.rows) - self.late
        metadata = [{} if self.group is None else {"group": int(self.group[i])} for i in range(count)]
        with tempfile.TemporaryDirectory() as folder, pqdb.open(folder, sync=False) as db:
            options |= {"metric": self.metric, "auto_train": False}
            collection = db.create_collection("c", self.rows.shape[1], **options)
            collection.insert(range(first), self.rows[:first], metadata[:first])
            collection.train()
            collection.configure(auto_train=not self.late)
            for start in range(first, count, 300):
                ids = range(start, min(start + 300, count))
                collection.insert(ids, self.rows[start : ids.stop], metadata[start : ids.stop])
            collection.delete(self.deleted)
            collection.wait()
            yield collection

    def search(self, collection: pqdb.Collection, k: int = 10, **options) -> list[list[int]]:
        """The ids found, with one call a query."""
        filters = [{"group": {"$nin": groups}} for groups in self.barred or ()] or [None] * len(self.queries)
        each = zip(self.queries, filters, self.excluded or [None] * len(self.queries), strict=True)
        return [collection.search(q, k, where=where, exclude=ids, **options).ids for q, where, ids in each]

    def truth(self, k: int = 10) -> list[set[int]]:
        """For each query, the rows as near as its k-th, in float64."""
        rows = self.rows.astype(np.float64)
        if self.metric == "cosine":
            rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        offsets = np.einsum("ij,ij->i", rows, rows) / 2 * (self.metric == "l2")
        offsets[self.deleted], nearest = np.inf, []
        for start in range(0, len(self.queries), 100):
            for i, far in enumerate(
                offsets - self.queries[start : start + 100].astype(float) @ rows.T, start
            ):
                if self.barred:
                    far[np.isin(self.group, self.barred[i])] = np.inf
                far[self.excluded[i] if self.excluded else []] = np.inf
                edge = np.partition(far, k - 1)[k - 1]
                nearest.append(set(np.flatnonzero(far <= edge + 1e-7 * abs(edge)).tolist()))
        return nearest


def recalls(found: list[list[int]], truth: list[set[int]], k: int = 10) -> np.ndarray:
    return np.array([len(true.intersection(ids)) / k for ids, true in zip(found, truth, strict=True)])


def clusters(rng: np.random.Generator, rows: int, count: int = 300) -> tuple[np.ndarray, ...]:
    centres = rng.normal(size=(count, 32)) @ rng.normal(size=(32, 96)) / 32**0.5
    group = rng.integers(count, size=rows + QUERIES)
    points = (centres[group] + 0.7 * rng.normal(size=(len(group), 96))).astype("f4")
    return points[QUERIES:], group[QUERIES:], points[:QUERIES], group[:QUERIES]


def other_categories(rng: np.random.Generator, size: int = 60_000) -> Workload:
    """Something from another category: the filter keeps 99% of the rows, and none of the nearest."""
    rows, group, queries, own = clusters(rng, size)
    return Workload(rows, queries, "cosine", group, [[int(g)] for g in own])


def half_the_categories(rng: np.random.Generator, size: int = 60_000) -> Workload:
    rows, group, queries, _ = clusters(rng, size)
    return Workload(rows, queries, "cosine", group, [list(range(140, 300))] * QUERIES)


def categories_deleted(rng: np.random.Generator, size: int = 60_000) -> Workload:
    rows, group, queries, _ = clusters(rng, size)
    return Workload(rows, queries, "cosine", deleted=np.flatnonzero(group < 120))


def new_product_line(
    rng: np.random.Generator, size: int = 100_000, length: float = 2.0, is_late: bool = False
) -> Workload:
    """Factors with uneven norms, 2% of them long rows from a newer model, and users who like one of each."""
    basis = rng.normal(size=(64, 64)) * (1 + np.arange(64))[:, None] ** -0.7
    centres = rng.normal(size=(200, 64)) @ basis
    points = (
        centres[rng.integers(200, size=size + QUERIES)] + 0.5 * rng.normal(size=(size + QUERIES, 64)) @ basis
    )
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    old = points[QUERIES:] * rng.lognormal(0, 0.25, size=(size, 1))
    new = rng.normal(size=(size // 50, 64)) + rng.normal(size=64)
    new *= 2 / np.linalg.norm(new, axis=1, keepdims=True)
    queries = points[:QUERIES] + new[rng.integers(len(new), size=QUERIES)]
    rows = np.vstack([old, new * length / 2]).astype("f4")
    return Workload(rows, queries.astype("f4"), "dot", late=is_late * len(new))


def short_queries(rng: np.random.Generator, size: int = 20_000) -> Workload:
    """Titles are sums of four word vectors, and queries of two, which tend to be rarer words."""
    words = rng.normal(size=(5000, 256)).astype("f4")

    def texts(count: int, length: int, skew: float) -> np.ndarray:
        odds = np.arange(1, 5001) ** -skew
        return words[rng.choice(5000, size=(count, length), p=odds / odds.sum())].sum(1)

    return Workload(texts(size, 4, 1.0), texts(QUERIES, 2, 0.5), "cosine")


def late_topics(rng: np.random.Generator, size: int = 60_000) -> Workload:
    """A tenth of the categories arrive after training, and every query is about one of them."""
    rows, group, _, _ = clusters(rng, size + 10 * QUERIES)
    rows, late = rows[np.argsort(group >= 270, kind="stable")], int((group >= 270).sum()) - QUERIES
    return Workload(rows[:-QUERIES], rows[-QUERIES:], "cosine", late=late)


def two_modalities(rng: np.random.Generator, size: int = 50_000) -> Workload:
    """Pictures searched by captions: one meaning, seen through two maps, on either side of a wide gap."""
    meanings = rng.normal(size=(400, 40))[rng.integers(400, size=size)] + 0.8 * rng.normal(size=(size, 40))
    shared, own = rng.normal(size=(40, 128)) * (1 + np.arange(40))[:, None] ** -0.4, rng.normal(size=(2, 128))
    pictures = meanings @ shared + 3 * own[0] + rng.normal(size=(size, 128))
    captions = meanings[:QUERIES] @ (shared + 0.3 * rng.normal(size=shared.shape)) + 3 * own[1]
    return Workload(pictures.astype("f4"), captions.astype("f4"), "cosine")


def keyword_counts(rng: np.random.Generator, size: int = 30_000) -> Workload:
    """Hashed words weighted by rarity: sparse, never negative, and searched by three words of one row."""
    odds = np.arange(1, 513) ** -0.9
    words = rng.choice(512, (size, 14), p=odds / odds.sum())
    rows, queries = np.zeros((size, 512), "f4"), np.zeros((QUERIES, 512), "f4")
    np.add.at(rows, (np.arange(size)[:, None], words), np.log(2 + words))
    np.add.at(queries, (np.arange(QUERIES)[:, None], words[:QUERIES, :3]), np.log(2 + words[:QUERIES, :3]))
    return Workload(rows, queries, "cosine")


def heavy_users(rng: np.random.Generator, size: int = 60_000) -> Workload:
    """Factors whose norms follow popularity, for users who have seen half of their best 600 items."""
    tastes = rng.normal(size=(80, 48)) * (1 + np.arange(48)) ** -0.3
    items = tastes[rng.integers(80, size=size)] + 0.6 * rng.normal(size=(size, 48))
    items *= (1 + rng.pareto(4, (size, 1))) / np.linalg.norm(items, axis=1, keepdims=True)
    users = tastes[rng.integers(80, size=(QUERIES, 3))].sum(axis=1)
    seen = [np.argpartition(items @ -user, 600)[:600][rng.random(600) < 0.5].tolist() for user in users]
    return Workload(items.astype("f4"), users.astype("f4"), "dot", excluded=seen)


def another_model(rng: np.random.Generator, size: int = 60_000) -> Workload:
    """Queries from another model than the rows', with half of their energy on the rows' weaker axes."""
    axes = np.linalg.qr(rng.normal(size=(128, 128)))[0]
    points = rng.normal(size=(200, 128))[rng.integers(200, size=size)] + 0.8 * rng.normal(size=(size, 128))
    rows = (points / (1 + np.arange(128)) ** 0.9) @ axes
    return Workload(rows.astype("f4"), rng.normal(size=(QUERIES, 128)).astype("f4"), "dot")


Maker = Callable[..., Workload]
MADE: dict[str, Maker] = {
    **{make.__name__: make for make in (other_categories, half_the_categories, categories_deleted)},
    **{make.__name__: make for make in (new_product_line, short_queries)},
    "late_product_line": partial(new_product_line, is_late=True),
    "late_short_line": partial(new_product_line, length=0.9, is_late=True),
    **{
        make.__name__: make
        for make in (late_topics, two_modalities, keyword_counts, heavy_users, another_model)
    },
}


def real(name: str, read: Callable) -> dict[str, Maker]:
    """`read` gives a `Dataset` by name."""

    def plain(rng: np.random.Generator) -> Workload:
        return Workload(read(name).train[:120_000], read(name).test[:QUERIES], read(name).metric)

    def blends(rng: np.random.Generator) -> Workload:
        """A user's profile: the mean of four rows."""
        test = read(name).test
        return replace(plain(rng), queries=test[rng.integers(len(test), size=(QUERIES, 4))].mean(1))

    def near_copies(rng: np.random.Generator) -> Workload:
        work = plain(rng)
        copies = np.repeat(work.rows[:20_000], 10, axis=0)
        return replace(
            work, rows=copies + rng.normal(size=copies.shape).astype("f4") * 0.15 * work.rows.std()
        )

    return {f"{name}_{make.__name__}": make for make in (plain, blends, near_copies)}


def unseen(read: Callable) -> dict[str, Maker]:
    """Real sets, and kinds of query, that the fit never met."""

    def of(name: str, queries: Callable, metric: str | None = None) -> Maker:
        def make(rng: np.random.Generator) -> Workload:
            data = read(name)
            return Workload(data.train[:120_000], queries(data)[:QUERIES], metric or data.metric)

        return make

    def weak_axes(data) -> np.ndarray:
        """The queries' own coordinates along the rows' axes, in the opposite order, added to themselves."""
        axes = np.linalg.eigh(np.cov(data.train[:5000].T))[1].astype("f4")
        return data.test + (data.test @ axes)[:, ::-1] @ axes.T

    def new_season(rng: np.random.Generator) -> Workload:
        """The tenth of the rows at one end of their main axis arrive after training, and are asked for."""
        data = read("sentences")
        axis = np.linalg.eigh(np.cov(data.train[:5000].T))[1][:, -1]
        rows = data.train[np.argsort(data.train @ axis)]
        rng.shuffle(rows[-4000:])
        return Workload(rows[:-QUERIES], rows[-QUERIES:], data.metric, late=4000 - QUERIES)

    return {
        "sentences_plain": of("sentences", lambda data: data.test),
        "sentences_by_words": of("sentences", lambda data: data.other),
        "sentences_new_season": new_season,
        "definitions_by_words": of("wordnet", lambda _: read("sentences").other),
        "definitions_by_sentences": of("wordnet", lambda _: read("sentences").test),
        "pieces_plain": of("pieces", lambda data: data.test),
        "pieces_opposites": of("pieces", lambda data: -data.test),
        "fashion_half_hidden": of("fashion", lambda data: data.test * (np.arange(784) < 392)),
        "fashion_edges": of("fashion", lambda data: np.diff(data.test, prepend=0).astype("f4"), "dot"),
        "fashion_less_the_mean": of("fashion", lambda data: data.test - data.test.mean(axis=0), "dot"),
        "wordnet_weak_axes": of("wordnet", weak_axes, "dot"),
        "fashion_outlines": of("fashion", lambda data: (data.test > 40) * np.float32(255)),
    }
