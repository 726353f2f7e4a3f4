"""Bytes on disk against recall and speed: compressed rows, and hashes."""

import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import pqdb
from bench import report, timing
from bench.datasets import Dataset
from bench.peers import CACHE

FACTORS = (4, 8, 16)
GOALS = {4: 0.95, 8: 0.94, 16: 0.86}  # the recall at which speeds of that size are compared
TARGETS = (0.5, 0.6, 0.7, 0.75, 0.8, 0.84, 0.87, 0.89, 0.9, 0.91, 0.92, 0.935, 0.95, 0.97)
PROBES = (12, 16, 20, 24, 30, 36, 44, 54, 66, 80, 100, 128, 180, 256, 512)
FEWEST_TIMED, TIMED_SECONDS = 20, 0.2
SAMPLE, PEERS_QUERIES, LANCEDB_QUERIES = 20_000, 300, 100
PEERS_ROWS_A_CELL, PEERS_ITERATIONS = 40, 5  # of their training, which would else take minutes
# For 384 dimensions, with the factor that each comes nearest to.
FAISS = {
    "PCAR192,IVF{cells},PQ96x4fs,Refine(SQ6)": 4,
    "IVF{cells},PQ96x4fs,Refine(SQ6)": 4,
    "RR,IVF{cells},RaBitQfs2": 16,
    "RR,IVF{cells},RaBitQfs4": 8,
    "OPQ96,IVF{cells},PQ96np": 16,
    "IVF{cells},PQ192np": 8,
}
FAISS_CELLS = {"wordnet": 256, "passages": 1024}  # as in its best uncompressed recipes


def recall_of(ids, data: Dataset) -> float:
    truth = data.top10.tolist()
    return float(np.mean([len(set(own) & set(true)) for own, true in zip(ids, truth, strict=False)]) / 10)


def dataset(name: str) -> Dataset:
    data = Dataset(name)
    data.top10 = data._neighbors[:, :10]
    return data


def microseconds(search, data: Dataset) -> float:
    """Over as many queries as take about a fifth of a second, since a few would stay in the cache."""
    run = timing.each(search)
    run(data.test[:FEWEST_TIMED])
    count = int(FEWEST_TIMED * TIMED_SECONDS / timing.seconds(run, data.test[:FEWEST_TIMED]))
    queries = data.test[: max(count, FEWEST_TIMED)]
    return 1e6 / timing.rates({0: timing.ready(run, queries)}, rounds=3)[0]


def at_goal(efforts, goal: float, search_all, search_one, data: Dataset) -> dict:
    """With the least effort that reaches the goal, or else the most."""
    for effort in efforts:
        if (recall := recall_of(search_all(effort), data)) >= goal:
            break
    return {"goal": goal, "recall there": recall, "µs there": microseconds(search_one(effort), data)}


def bound(data: Dataset, row_bytes: float) -> float:
    """Recall@10 if the rows were Gaussian with their spectrum, and coded as well as so many bytes allow."""
    rng, rows = np.random.default_rng(0), data.train
    if data.metric == "cosine":
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    mean = rows.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(rows[:: len(rows) // SAMPLE + 1].T))
    variances = np.maximum(variances, 1e-30)
    levels = np.geomspace(variances.max(), variances.max() * 1e-12, 2000)
    bits = np.log2(np.maximum(variances / levels[:, None], 1)).sum(axis=1) / 2
    errors = np.minimum(variances, levels[min(bits.searchsorted(8 * row_bytes), len(levels) - 1)])
    kept, found = 1 - errors / variances, []
    for query, near in zip(data.test, data._neighbors, strict=True):
        noise = rng.standard_normal((len(near), data.dim)) * np.sqrt(kept * errors)
        coded = mean + ((rows[near] - mean) @ axes * kept + noise) @ axes.T
        if data.metric == "cosine":
            coded /= np.linalg.norm(coded, axis=1, keepdims=True)
        costs = (data.metric == "l2") * np.square(coded).sum(axis=1) - 2 * coded @ query
        found.append(near[costs.argsort()[:10]].tolist())
    return recall_of(found, data)


def ours(data: Dataset, times: int | None) -> dict:
    with tempfile.TemporaryDirectory() as folder, pqdb.open(Path(folder) / "db") as db:
        rows, started, on_the_clock = data.train, time.process_time(), time.perf_counter()
        items = db.create_collection("items", data.dim, metric=data.metric, compress=times)
        items.insert(range(data.count), rows)
        items.wait()
        loading, waited = time.process_time() - started, time.perf_counter() - on_the_clock
        db.compact()
        info = items.info()
        figures = {
            "bytes a row": info.disk_bytes / data.count,
            "times smaller": rows.nbytes / info.disk_bytes,
            "recall": recall_of(items.search_many(data.test).ids, data),
            "µs": microseconds(lambda query: items.search(query).ids, data),
            "exact": recall_of(items.search_many(data.test, exact=True).ids, data),
            "info().ceiling": info.ceiling,
            "load, s": waited,
            "load, CPU s": loading,
        }
        return figures | at_goal(
            TARGETS,
            GOALS[times or 4],
            lambda target: items.search_many(data.test, recall=target).ids,
            lambda target: lambda query: items.search(query, recall=target).ids,
            data,
        )


def warm_up() -> None:
    """So that no load is charged for the kernels."""
    with tempfile.TemporaryDirectory() as folder, pqdb.open(Path(folder) / "db") as db:
        items = db.create_collection("items", 64, compress=4)
        items.insert(range(13_000), np.random.default_rng(0).standard_normal((13_000, 64), np.float32))
        items.wait()


def sizes(args):
    """Each factor, with the whole file counted and recall against the original rows."""
    warm_up()
    for data in map(dataset, args.sets or ["wordnet"]):
        for times in (None, *FACTORS)[data.count > 500_000 :]:  # a large set's graph takes minutes
            figures = ours(data, times)
            yield {
                "set": data.name,
                "compress": times,
                **figures,
                "bound": bound(data, figures["bytes a row"]),
            }


def build_faiss(data: Dataset, recipe: str, path: Path) -> None:
    import faiss

    index = faiss.index_factory(data.dim, recipe)  # l2, which ranks rows of unit length as cosine does
    cells = faiss.downcast_index(faiss.extract_index_ivf(index))
    if hasattr(cells, "pq"):
        cells.pq.cp.niter = PEERS_ITERATIONS
    if recipe.startswith("OPQ"):
        opq = faiss.downcast_VectorTransform(index.chain.at(0))
        opq.niter, opq.niter_pq_0, opq.niter_pq = PEERS_ITERATIONS, PEERS_ITERATIONS, 1
    sample = np.random.default_rng(0).choice(data.count, PEERS_ROWS_A_CELL * cells.nlist, replace=False)
    index.train(data.train[sample])
    index.add(data.train)
    path.parent.mkdir(parents=True, exist_ok=True)
    faiss.write_index(index, str(path))


def faiss_index(data: Dataset, recipe: str, goal: float) -> dict:
    import faiss

    path = CACHE / data.name / "faiss-sizes" / re.sub(r"\W", "-", recipe)
    if not path.exists():
        build_faiss(data, recipe, path)
    faiss.omp_set_num_threads(1)
    index = faiss.read_index(str(path))
    cells = faiss.downcast_index(faiss.extract_index_ivf(index))
    if "Refine" in recipe:
        index.k_factor = 8

    def probing(count: int):
        cells.nprobe = count
        return lambda queries: index.search(np.atleast_2d(queries), 10)[1]

    found = at_goal(
        PROBES, goal, lambda count: probing(count)(data.test[:PEERS_QUERIES]).tolist(), probing, data
    )
    return {"bytes a row": path.stat().st_size / data.count, **found}


def build_lancedb(data: Dataset, folder: Path) -> None:
    import lancedb.index
    import pyarrow

    vectors = pyarrow.FixedSizeListArray.from_arrays(data.train.ravel(), data.dim)
    rows = pyarrow.table({"id": np.arange(data.count), "vector": vectors})
    unfinished = folder.with_suffix(".new")
    table = lancedb.connect(unfinished).create_table("items", rows, mode="overwrite")
    table.create_index(
        "vector", config=lancedb.index.IvfRq(num_partitions=FAISS_CELLS[data.name] // 2, sample_rate=50)
    )
    unfinished.rename(folder)


def lancedb_table(data: Dataset, goal: float) -> dict:
    """It always keeps the vectors, and re-ranks by them."""
    import lancedb

    folder = CACHE / data.name / "lancedb-sizes"
    if not folder.exists():
        build_lancedb(data, folder)
    table, queries = lancedb.connect(folder).open_table("items"), data.test[:LANCEDB_QUERIES]

    def probing(cells: int):
        def search(query: np.ndarray) -> list[int]:
            asked = table.search(query).nprobes(cells).refine_factor(5).limit(10)
            return asked.select(["id", "_distance"]).to_arrow()["id"].to_pylist()

        return search

    found = at_goal(PROBES[3:], goal, lambda cells: map(probing(cells), queries), probing, data)
    size = sum(each.stat().st_size for each in folder.rglob("*") if each.is_file())
    return {"bytes a row": size / data.count, **found}


def peers(args):
    """On wordnet or passages, beside FAISS and LanceDB."""
    data, rows = dataset((args.sets or ["wordnet"])[0]), []

    def note(system: str, setting: str, figures: dict) -> None:
        columns = "bytes a row", "goal", "recall there", "µs there"
        rows.append({"system": system, "setting": setting} | {name: figures[name] for name in columns})
        print(rows[-1], file=sys.stderr, flush=True)

    for pattern, times in FAISS.items():
        recipe = pattern.format(cells=FAISS_CELLS[data.name])
        note("FAISS", recipe, faiss_index(data, recipe, GOALS[times]))
    note("LanceDB", "IvfRq", lancedb_table(data, GOALS[4]))
    for times in (None, *FACTORS):
        note("pqdb", f"compress={times}", ours(data, times))
    plot(args.out / f"size-{data.name}.png", rows)
    return rows


def plot(path: Path, rows: list[dict]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.6), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, column, label in zip(
        panels, ("recall there", "µs there"), ("recall@10", "µs a query"), strict=True
    ):
        for system, style in {"pqdb": "ko-", "FAISS": "C0s", "LanceDB": "C1^"}.items():
            own = [row for row in rows if row["system"] == system]
            axes.plot([row["bytes a row"] for row in own], [row[column] for row in own], style, label=system)
        axes.set(xscale="log", xlabel="bytes a row on disk", ylabel=label)
        axes.set_xticks([96, 192, 384, 768, 1536], ["96", "192", "384", "768", "1,536"])
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    panels[1].set_yscale("log")
    panels[0].legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def drift(args):
    """Rows arrive sorted along their main axis, and double three times, with a training after each."""
    data = dataset((args.sets or ["wordnet"])[0])
    axis = np.linalg.eigh(np.cov(data.train[:SAMPLE].T))[1][:, -1]
    rows = data.train[(data.train @ axis).argsort()]
    first = len(rows) // 8
    with tempfile.TemporaryDirectory() as folder, pqdb.open(Path(folder) / "db", sync=False) as db:
        items = db.create_collection("items", data.dim, metric=data.metric, compress=8)

        def error(ids: range) -> str:
            stored = np.array([record.vector for record in items.get(ids)])
            return f"{np.square(stored - rows[ids]).sum(axis=1).mean():.5f}"

        for start, stop in ((0, first), (first, 2 * first), (2 * first, 4 * first), (4 * first, 8 * first)):
            for ids in np.array_split(np.arange(start, stop), (stop - start) // 2000):
                items.insert(ids, rows[ids])
            items.train()
            yield {
                "rows": stop,
                "first rows' squared error": error(range(first)),
                "newest rows'": error(range(start, stop)),
                "info().ceiling": items.info().ceiling,
            }


def hashes(args):
    """A million random hashes, of which one in a hundred has a near copy; one thread."""
    import faiss

    faiss.omp_set_num_threads(1)
    rng, count = np.random.default_rng(0), 1_000_000
    for bits in (64, 256):
        rows = rng.integers(256, size=(count, bits // 8), dtype=np.uint8)
        rows[: count // 100] = rows[-count // 100 :] ^ np.eye(1, bits // 8, dtype=np.uint8) * 7
        queries, flat = rng.integers(256, size=(64, bits // 8), dtype=np.uint8), faiss.IndexBinaryFlat(bits)
        flat.add(rows)
        with tempfile.TemporaryDirectory() as folder, pqdb.open(Path(folder) / "db") as db:
            items = db.create_collection("items", bits, metric="hamming")
            items.insert(range(count), rows)
            db.compact()
            assert (items.search_many(queries).distances == flat.search(queries, 10)[0]).all()
            jobs = {
                "pqdb": timing.each(lambda query, items=items: items.search(query).ids),
                "FAISS": timing.each(lambda query, flat=flat: flat.search(query[None], 10)),
                "pqdb, batch": lambda some, items=items: items.search_many(some, threads=1).ids,
                "FAISS, batch": lambda some, flat=flat: flat.search(some, 10),
            }
            rates = timing.rates({name: timing.ready(job, queries) for name, job in jobs.items()}, rounds=3)
            started = time.process_time()
            pairs = sum(1 for _ in items.duplicates(max_distance=4))
            yield {
                "bits": bits,
                "bytes a row": items.info().disk_bytes / count,
                **{f"{name}, µs": 1e6 / rate for name, rate in rates.items()},
                "duplicates within 4 bits, CPU s": time.process_time() - started,
                "pairs": pairs,
            }


if __name__ == "__main__":
    report.run_parts(__doc__, sizes, peers, drift, hashes)
