"""Made metadata for a set's rows, six kinds of filter on it, and the same filters in three peers."""

import itertools
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bench.datasets import Dataset
from bench.indexes import cached, locate
from bench.peers import PEERS, root, rows_for_dot, started_zvec
from bench.timing import each, ready
from bench.truth import Truth, distances

K, CHECKED, DISTINCT = 10, 200, 2003
TENANTS, TAGS, TAGS_A_ROW, WORDS, WORDS_A_ROW = 1000, 300, 3, 100, 25
STEM = "https://docs.example.org/manuals/current/reference/chapters/sections/page-"


class Filter(NamedTuple):
    where: dict
    sql: str  # with {has} for the peer's own way to test a list
    rows: Callable[[], np.ndarray]  # those that match, in order


class Fields:
    """None follows the vectors."""

    def __init__(self, count: int):
        rng = np.random.default_rng(0)
        self.count, self.rank, self.tenant = count, rng.permutation(count), rng.integers(TENANTS, size=count)
        self.tags = rng.integers(TAGS, size=(count, TAGS_A_ROW), dtype=np.int16)
        self.words = rng.integers(WORDS, size=(count, WORDS_A_ROW), dtype=np.uint8)

    def columns(self) -> dict[str, list]:
        tags = np.array([f"tag{n}" for n in range(TAGS)], object)
        words = np.array([f"word{n:02} " for n in range(WORDS)], "S7")
        return {
            "rank": self.rank.tolist(),
            "tenant": [f"tenant{n}" for n in self.tenant.tolist()],
            "tags": tags[self.tags].tolist(),
            "url": [f"{STEM}{n}" for n in range(self.count)],
            "body": list(map(bytes.decode, words[self.words].view(f"S{7 * WORDS_A_ROW}").ravel().tolist())),
        }

    def metadata(self) -> list[dict]:
        columns = self.columns()
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def share(self, share: float, draw: int) -> Filter:
        low = draw % (self.count - int(share * self.count))
        high = low + int(share * self.count)
        return Filter(
            {"rank": {"$gte": low, "$lt": high}},
            f"rank >= {low} AND rank < {high}",
            lambda: np.flatnonzero((low <= self.rank) & (self.rank < high)),
        )

    def one_tenant(self, draw: int) -> Filter:
        n = draw % TENANTS
        return Filter(
            {"tenant": f"tenant{n}"}, f"tenant = 'tenant{n}'", lambda: np.flatnonzero(self.tenant == n)
        )

    def one_tag(self, draw: int) -> Filter:
        n = draw % TAGS
        return Filter(
            {"tags": f"tag{n}"},
            f"{{has}}'tag{n}')",
            lambda: np.unique(np.flatnonzero(self.tags == n) // TAGS_A_ROW),
        )

    def one_url(self, draw: int) -> Filter:
        n = draw % self.count
        return Filter({"url": f"{STEM}{n}"}, f"url = '{STEM}{n}'", lambda: np.array([n]))

    def tenant_and_word(self, draw: int) -> Filter:
        tenant, n = self.one_tenant(draw), draw // TENANTS % WORDS

        def rows() -> np.ndarray:
            own = tenant.rows()
            return own[(self.words[own] == n).any(axis=1)]

        where = {"body": {"$contains": f"word{n:02}"}} | tenant.where
        return Filter(where, f"{tenant.sql} AND body LIKE '%word{n:02}%'", rows)

    def kinds(self) -> dict[str, Callable[[int], Filter]]:
        return {
            "90% of the rows": lambda draw: self.share(0.9, draw),
            "10% of the rows": lambda draw: self.share(0.1, draw),
            "one tenant of 1,000": self.one_tenant,
            "a tag in a list (1%)": self.one_tag,
            "one URL": self.one_url,
            "a tenant and $contains": self.tenant_and_word,
        }


class Workload:
    """Queries that each have another filter of one kind. A search takes a query and a filter's number."""

    def __init__(self, data: Dataset, kind: Callable[[int], Filter], scores: np.ndarray):
        """`scores` are `rough_scores`."""
        self.filters = list(map(kind, np.random.default_rng(1).integers(2**40, size=DISTINCT).tolist()))
        self.queries, true = data.test[:CHECKED], []
        for query, own, filter in zip(self.queries, scores, self.filters, strict=False):
            rows = filter.rows()
            rows = rows[np.argpartition(own[rows], min(3 * K, len(rows) - 1))[: 3 * K]]
            true.append(rows[distances(data.train[rows], query, data.metric).argsort()[:K]])
        self.truth = Truth(data.train, self.queries, data.metric, true)

    def recall(self, search: Callable, count: int = CHECKED) -> float:
        """A hit that does not match counts for nothing."""
        found = [np.array(search(query, n), np.int64) for n, query in enumerate(self.queries[:count])]
        return self.truth.recall([ids[self._matches(n, ids)] for n, ids in enumerate(found)], K)

    def _matches(self, number: int, ids: np.ndarray) -> np.ndarray:
        if np.isin(ids, self.truth.neighbors[number]).all():
            return np.ones(len(ids), bool)
        rows = self.filters[number].rows()
        return rows[np.minimum(rows.searchsorted(ids), len(rows) - 1)] == ids

    def job(self, search: Callable, queries: np.ndarray, distinct: int = DISTINCT):
        numbers = itertools.cycle(range(distinct))
        return ready(each(lambda query: search(query, next(numbers))), queries)


def rough_scores(data: Dataset) -> np.ndarray:
    """Smaller is nearer, for each checked query and each row."""
    rows = rows_for_dot(data)
    scores = -data.test[:CHECKED] @ rows.T
    scores += np.einsum("ij,ij->i", rows, rows) / 2 if data.metric == "l2" else 0
    return scores


class Rival(ABC):
    """A peer with the fields. `searches` go from the least effort to the most, in one series or more."""

    name: str
    variant: dict
    queries = 30  # that are checked and timed

    def __init__(self, data: Dataset, fields: Fields):
        self.data, self.peer = data, locate(self.name, data, self.variant, " with conditions")
        self.label = self.peer.label

        def build() -> bool:
            shutil.rmtree(self.peer.folder, ignore_errors=True)
            self.peer.folder.mkdir(parents=True)
            self.build(self.peer.folder, fields)
            return True

        cached(self.peer.folder.with_suffix(".json"), build)
        self.peer.load()

    @abstractmethod
    def build(self, folder: Path, fields: Fields) -> None:
        """Store the rows with their fields."""

    @abstractmethod
    def searches(self, filters: list[Filter]) -> list[Iterator[Callable]]:
        """Each takes a query and a filter's number."""


class Faiss(Rival):
    """It has no fields, so it is handed each filter's rows, ready made and not timed."""

    name, queries = "faiss", CHECKED

    def __init__(self, data: Dataset, fields: Fields):
        width = 2 if data.dim <= 256 else 4 if data.dim <= 512 else 8
        self.variant = {"factory": f"IVF{root(data) * 2},PQ{data.dim // width}x4fs,RFlat"}
        super().__init__(data, fields)

    def build(self, folder, fields):
        self.peer.build()
        self.peer.save()

    @cached_property
    def _flat(self) -> Any:
        import faiss

        return faiss.downcast_index(self.peer.index.refine_index)

    def searches(self, filters):
        import faiss

        faiss.omp_set_num_threads(1)
        lists, bitmaps = [], []
        for filter in filters[: self.queries]:
            mask, rows = np.zeros(self.data.count, bool), filter.rows()
            mask[rows] = True
            bitmaps.append(faiss.IDSelectorBitmap(np.packbits(mask, bitorder="little")))
            lists += [faiss.IDSelectorArray(rows)] if 20 * len(rows) < self.data.count else []

        def indexed(nprobe: int, depth: int) -> Callable:
            inner = [faiss.SearchParametersIVF(sel=each, nprobe=nprobe) for each in bitmaps]
            both = [
                (faiss.IndexRefineSearchParameters(k_factor=depth, base_index_params=p), p) for p in inner
            ]
            return lambda q, n: self.peer.index.search(q[None], K, params=both[n][0])[1][0]

        def exact() -> Callable:
            params = [faiss.SearchParameters(sel=each) for each in lists]
            return lambda q, n: self._flat.search(q[None], K, params=params[n])[1][0]

        if lists:  # so few rows are quickest to measure one by one
            return [iter([exact()])] + [(indexed(nprobe, 4) for nprobe in (32, 64, 128))] * (len(rows) > 500)
        return [
            map(indexed, (4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128), itertools.repeat(d)) for d in (4, 10)
        ]


class LanceDB(Rival):
    name, variant = "lancedb", {"index": "IvfSq"}

    def build(self, folder, fields):
        import lancedb

        columns = fields.columns()
        self.peer.build(columns, indexed=("rank", "tenant", "url"))
        lancedb.connect(folder).open_table("rows").create_index("tags", config=lancedb.index.LabelList())

    def searches(self, filters):
        def search(nprobe: int, q: np.ndarray, n: int) -> np.ndarray:
            query = self.peer.table.search(q).distance_type(self.data.metric).limit(K).nprobes(nprobe)
            query = query.where(filters[n].sql.format(has="array_has(tags, "), prefilter=True)
            return query.select(["id", "_distance"]).to_arrow()["id"].to_numpy()

        return [(lambda q, n, nprobe=nprobe: search(nprobe, q, n) for nprobe in (8, 24, 72, 256))]


class Zvec(Rival):
    name, variant = "zvec", {"quantize": "FP16"}

    def build(self, folder, fields):
        zvec = started_zvec()
        kinds = {"rank": "INT64", "tenant": "STRING", "tags": "ARRAY_STRING", "url": "STRING"}
        schema = [
            zvec.FieldSchema(
                name, getattr(zvec.DataType, kind), index_param=zvec.InvertIndexParam(name == "rank")
            )
            for name, kind in kinds.items()
        ]
        self.peer.build([*schema, zvec.FieldSchema("body", zvec.DataType.STRING)], fields.metadata())

    def searches(self, filters):
        zvec = started_zvec()

        def search(ef: int, q: np.ndarray, n: int) -> list:
            query = zvec.Query("vector", vector=q, param=zvec.HnswQueryParam(ef))
            sql = filters[n].sql.format(has="tags CONTAIN_ANY (")
            return [int(doc.id) for doc in self.peer.rows.query(query, topk=K, filter=sql, output_fields=[])]

        return [(lambda q, n, ef=ef: search(ef, q, n) for ef in (12, 20, 32, 64, 128, 512))]


def rivals(data: Dataset, fields: Fields) -> list[Rival]:
    return [rival(data, fields) for rival in (Faiss, Zvec, LanceDB) if PEERS[rival.name].installed()]
