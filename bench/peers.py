"""The other systems, each behind one small interface. All are optional.

A *variant* is a set of build options. A search has two knobs: `effort` (cells probed, or a graph's ef) and
`depth` (candidates re-ranked, as a multiple of k; 0 where there is no re-ranking).
"""

import importlib.util
import math
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from bench.datasets import Dataset
from bench.truth import unit
from tools.released import BY_FORMAT, unpack

CACHE = Path(__file__).parent / "cache"
RELEASED = BY_FORMAT[2]
BUILD_THREADS = 2
LARGE = 500_000  # above this many rows, the systems that build slowly get fewer variants


def rows_for_dot(data: Dataset) -> np.ndarray:
    """Rows for a system that has no cosine: with unit rows, the dot product ranks the same."""
    return unit(data.train) if data.metric == "cosine" else data.train


def root(data: Dataset) -> int:
    """The power of two nearest to the square root of the row count."""
    return 2 ** round(math.log2(data.count) / 2)


class Peer(ABC):
    label: str
    module: str
    package: str
    library = True  # searches a batch on a chosen number of threads; the databases manage their own
    graph = True  # effort starts at k, not at 1
    depths: tuple[float, ...] = (0,)

    def __init__(self, data: Dataset, folder: Path, variant: dict):
        self.data, self.folder, self.variant = data, folder, variant
        self.file = str(folder / "index")

    @classmethod
    def installed(cls) -> bool:
        return importlib.util.find_spec(cls.module) is not None

    @staticmethod
    @abstractmethod
    def variants(data: Dataset) -> list[dict]:
        """The build options to try on this set."""

    @abstractmethod
    def build(self) -> None:
        """Index `data.train`, with row numbers as ids. This is the timed part."""

    def save(self) -> None:  # noqa: B027  (a database is on disk already)
        """Write an in-memory index to `folder`."""

    @abstractmethod
    def load(self) -> None:
        """Open the index in `folder`."""

    @abstractmethod
    def searcher(self, k: int, effort: int, depth: float, batch=False, threads=1) -> Callable:
        """A function from a query (or a batch) to ids. It holds until the next call of this method."""


class Faiss(Peer):
    label, module, package = "FAISS", "faiss", "faiss-cpu"
    graph = False
    depths = (1.5, 2, 3, 4, 6, 10, 16, 30)

    @staticmethod
    def variants(data):
        """Fast scan, on all axes and on the strongest principal ones.

        Few cells without residuals usually win: then one set of tables serves every cell of a query.
        """
        cells, is_wide = root(data), data.dim > 256 and data.metric != "dot"
        width = data.dim if not is_wide else 128 if data.metric == "l2" else 192

        def factory(width, cells, scan="fs", refine="Flat"):
            axes = f"PCAR{width}," * (width < data.dim)
            subspaces = width // 2 if width % 2 == 0 else width
            return {"factory": f"{axes}IVF{cells},PQ{subspaces}x4{scan},Refine({refine})"}

        return [
            factory(data.dim, cells // 2),
            factory(width, cells, refine="SQ8"),
            factory(width, 2 * cells, refine="SQ8" if is_wide else "Flat"),
            factory(width, 2 * cells, "fsr", "SQfp16"),
        ]

    def build(self):
        import faiss

        faiss.omp_set_num_threads(BUILD_THREADS)
        factory = self.variant["factory"]
        # Between unit rows l2 ranks as cosine does, and it suits residuals better.
        is_l2 = self.data.metric == "l2" or (self.data.metric == "cosine" and "fsr" in factory)
        metric = faiss.METRIC_L2 if is_l2 else faiss.METRIC_INNER_PRODUCT
        self.index = faiss.index_factory(self.data.dim, factory, metric)
        rows = rows_for_dot(self.data)
        # 50 rows a cell, as pqdb samples. Given every row, FAISS would take 256 a cell and train for longer.
        size = min(len(rows), max(50 * faiss.extract_index_ivf(self.index).nlist, 12_800))
        self.index.train(rows[np.random.default_rng(0).choice(len(rows), size, replace=False)])
        self.index.add(rows)

    def save(self):
        import faiss

        faiss.write_index(self.index, self.file)

    def load(self):
        import faiss

        self.index = faiss.read_index(self.file)

    def searcher(self, k, effort, depth, batch=False, threads=1):
        import faiss

        faiss.omp_set_num_threads(threads)
        faiss.extract_index_ivf(self.index).nprobe, self.index.k_factor = effort, depth
        search = self.index.search
        return (lambda queries: search(queries, k)[1]) if batch else lambda q: search(q[None], k)[1][0]


class Scann(Peer):
    label, module, package = "ScaNN", "scann", "scann"
    graph = False
    depths = (1.5, 2, 3, 5, 10, 20, 40)

    @staticmethod
    def variants(data):
        plain = [{"leaves": root(data) * cells, "width": width} for cells in (1, 2) for width in (2, 4)]
        return (
            plain if data.metric == "l2" else [*plain, {**plain[2], "soar": 1.5}, {**plain[3], "soar": 1.5}]
        )

    def build(self):
        import scann

        l2, leaves = self.data.metric == "l2", self.variant["leaves"]
        rows = rows_for_dot(self.data)
        threshold = math.nan if l2 else 0.2 * float(np.median(np.linalg.norm(rows, axis=1)))
        builder = scann.scann_ops_pybind.builder(rows, 10, "squared_l2" if l2 else "dot_product")
        builder.tree(
            leaves,
            1,
            training_sample_size=max(50 * leaves, 50_000),
            spherical=self.data.metric == "cosine",
            quantize_centroids=True,
            soar_lambda=self.variant.get("soar"),
        )
        builder.score_ah(self.variant["width"], threshold, training_sample_size=25_000).reorder(100)
        self.index = builder.set_n_training_threads(BUILD_THREADS).build()

    def save(self):
        self.index.serialize(str(self.folder), relative_path=True)

    def load(self):
        import scann

        self.index = scann.scann_ops_pybind.load_searcher(str(self.folder))

    def searcher(self, k, effort, depth, batch=False, threads=1):
        index, candidates = self.index, int(k * depth)
        search = index.search_batched if batch else index.search
        if threads > 1:
            index.set_num_threads(threads)
            search = index.search_batched_parallel
        return lambda queries: search(queries, k, candidates, effort)[0]


class Hnswlib(Peer):
    label, module, package = "hnswlib", "hnswlib", "hnswlib"

    @staticmethod
    def variants(data):
        return [{"M": 16}, {"M": 32}][: 1 if data.count > LARGE else 2]

    def empty(self):
        import hnswlib

        return hnswlib.Index({"dot": "ip"}.get(self.data.metric, self.data.metric), self.data.dim)

    def build(self):
        self.index = self.empty()
        self.index.init_index(self.data.count, M=self.variant["M"], ef_construction=200)
        self.index.add_items(self.data.train, num_threads=BUILD_THREADS)

    def save(self):
        self.index.save_index(self.file)

    def load(self):
        self.index = self.empty()
        self.index.load_index(self.file)

    def searcher(self, k, effort, depth, batch=False, threads=1):
        self.index.set_ef(effort)
        search = self.index.knn_query
        return (lambda queries: search(queries, k, threads)[0]) if batch else lambda q: search(q, k, 1)[0][0]


class SymphonyQG(Peer):
    label, module, package = "SymphonyQG", "rabitqlib", "rabitqlib"

    @staticmethod
    def variants(data):
        if data.dim < 64:
            return []
        return [{"nbits": 32}] if data.dim <= 256 else [{"nbits": 32}, {"nbits": 8}]

    def build(self):
        from rabitqlib import SymqgIndex

        metric = {"dot": "ip"}.get(self.data.metric, self.data.metric)
        self.index = SymqgIndex(self.data.dim, metric=metric, seed=0, **self.variant)
        self.index.add(self.data.train, num_threads=BUILD_THREADS)

    def save(self):
        self.index.save(self.file)

    def load(self):
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(self.file)

    def searcher(self, k, effort, depth, batch=False, threads=1):
        search = self.index.search
        if batch:
            return lambda queries: search(queries, k, effort, num_threads=threads)[0]
        return lambda q: search(q[None], k, effort, num_threads=1)[0][0]


class LanceDB(Peer):
    label, module, package = "LanceDB", "lancedb", "lancedb"
    library = False

    def __init__(self, data, folder, variant):
        super().__init__(data, folder, variant)
        self.graph = variant["index"] == "HnswSq"
        self.depths = (0, 2) if variant["index"] != "IvfPq" else (3, 10)

    @staticmethod
    def variants(data):
        return [{"index": name} for name in ("HnswSq", "IvfSq", "IvfPq")[: 2 if data.count > LARGE else 3]]

    def build(self, fields: dict | None = None, indexed=None):
        import lancedb
        import pyarrow as pa

        vectors = pa.FixedSizeListArray.from_arrays(self.data.train.ravel(), self.data.dim)
        columns = {"id": np.arange(self.data.count), "vector": vectors, **(fields or {})}
        table = lancedb.connect(self.folder).create_table("rows", pa.table(columns))
        options = {"m": 16, "ef_construction": 200} if self.graph else {"sample_rate": 50}
        options["num_partitions"] = 1 if self.graph else root(self.data) // 2
        config = getattr(lancedb.index, self.variant["index"])(distance_type=self.data.metric, **options)
        table.create_index("vector", config=config)
        for field in indexed or fields or ():
            table.create_index(field, config=lancedb.index.BTree())

    def load(self):
        import lancedb

        self.table = lancedb.connect(self.folder).open_table("rows")

    def searcher(self, k, effort, depth, batch=False, threads=1):
        def search(q, span=None):
            query = self.table.search(q).distance_type(self.data.metric).limit(k).select(["id", "_distance"])
            query = query.ef(max(effort, int(k * depth))) if self.graph else query.nprobes(effort)
            if depth:
                query = query.refine_factor(depth)
            if span:
                query = query.where("{0} >= {1} AND {0} < {2}".format(*span), prefilter=True)
            return query.to_arrow()["id"].to_numpy()

        return search


class Chroma(Peer):
    label, module, package = "Chroma", "chromadb", "chromadb"
    library = False

    @staticmethod
    def variants(data):
        return [{"max_neighbors": 16}]

    def connect(self):
        import chromadb

        return chromadb.PersistentClient(self.folder, chromadb.Settings(anonymized_telemetry=False))

    def build(self, fields: dict[str, np.ndarray] | None = None):
        client = self.connect()
        space = {"dot": "ip"}.get(self.data.metric, self.data.metric)
        options = {"space": space, "max_neighbors": self.variant["max_neighbors"]}
        rows = client.create_collection("rows", configuration={"hnsw": options}, embedding_function=None)
        for start in range(0, self.data.count, 5000):
            ids = range(start, min(start + 5000, self.data.count))
            metadata = fields and [{name: int(values[i]) for name, values in fields.items()} for i in ids]
            rows.add([str(i) for i in ids], self.data.train[start : ids.stop], metadata)

    def load(self):
        self.client, self.effort = self.connect(), None

    def searcher(self, k, effort, depth, batch=False, threads=1):
        if effort != self.effort:  # Chroma reads ef_search only when it loads the graph
            rows = self.client.get_collection("rows", embedding_function=None)
            rows.modify(configuration={"hnsw": {"ef_search": effort}})
            self.client.close()
            self.client, self.effort = self.connect(), effort
        query = self.client.get_collection("rows", embedding_function=None).query

        def search(q, span=None):
            where = span and {"$and": [{span[0]: {"$gte": span[1]}}, {span[0]: {"$lt": span[2]}}]}
            return query(q[None], n_results=k, where=where, include=[])["ids"][0]

        return search


@cache
def started_zvec():
    import zvec

    zvec.init(log_level=zvec.LogLevel.ERROR, query_threads=1, optimize_threads=BUILD_THREADS)
    return zvec


class Zvec(Peer):
    label, module, package = "zvec", "zvec", "zvec"
    library = False

    @staticmethod
    def variants(data):
        return [{"quantize": name} for name in ("FP16", "INT8")[: 1 if data.count > LARGE else 2]]

    def build(self, fields=None, metadata=None):
        zvec = started_zvec()
        metric = getattr(zvec.MetricType, {"dot": "IP"}.get(self.data.metric, self.data.metric.upper()))
        graph = zvec.HnswIndexParam(metric, 24, 200, getattr(zvec.QuantizeType, self.variant["quantize"]))
        vectors = zvec.VectorSchema("vector", zvec.DataType.VECTOR_FP32, self.data.dim, graph)
        rows = zvec.create_and_open(self.file, zvec.CollectionSchema("rows", fields, vectors))
        for start in range(0, self.data.count, 1000):
            block = enumerate(self.data.train[start : start + 1000].tolist(), start)
            rows.insert(
                [
                    zvec.Doc(str(i), vectors={"vector": vector}, fields=metadata and metadata[i])
                    for i, vector in block
                ]
            )
        rows.optimize()
        rows.flush()

    def load(self):
        zvec = started_zvec()
        self.rows = zvec.open(self.file, zvec.CollectionOption(read_only=True))

    def searcher(self, k, effort, depth, batch=False, threads=1):
        zvec = started_zvec()
        query, param = self.rows.query, zvec.HnswQueryParam(effort)
        return lambda q: [
            doc.id for doc in query(zvec.Query("vector", vector=q, param=param), topk=k, output_fields=[])
        ]


@cache
def released_pqdb():
    """The released package under another name, so that one process can time both."""
    folder = CACHE / RELEASED
    if not (folder / "pqdb_released").exists():
        package = unpack(RELEASED, folder) / "pqdb"
        for path in package.rglob("*.py"):
            path.write_text(re.sub(r"\bpqdb\b", "pqdb_released", path.read_text()))
        package.rename(folder / "pqdb_released")
    sys.path.append(str(folder))
    return importlib.import_module("pqdb_released")


class Released(Peer):
    """Its effort is the odds of finding a neighbour, which it is given as `recall=`."""

    label, module, package = "pqdb 0.2", "pqdb", "pqdb"
    graph = False

    @staticmethod
    def variants(data):
        return [{"commit": RELEASED}]

    def build(self):
        with released_pqdb().open(self.file) as db:
            rows = db.create_collection("rows", self.data.dim, metric=self.data.metric)
            rows.insert(np.arange(self.data.count), self.data.train)

    def load(self):
        self.rows = released_pqdb().open(self.file, readonly=True)["rows"]

    def searcher(self, k, effort, depth, batch=False, threads=1):
        rows, recall = self.rows, effort / (effort + 1)
        if batch:
            return lambda queries: rows.search_many(queries, k, recall=recall, threads=threads).ids
        return lambda q: rows.search(q, k, recall=recall).ids


PEERS = {
    peer.__name__.lower(): peer
    for peer in (Released, Faiss, Scann, Hnswlib, SymphonyQG, LanceDB, Chroma, Zvec)
}
