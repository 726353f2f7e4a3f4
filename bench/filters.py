"""Filtered search and exclusion."""

import itertools
import shutil
from collections.abc import Callable
from functools import partial

import numpy as np

from bench import conditions, ours, report
from bench.datasets import Dataset
from bench.indexes import cached, locate, log, timed_build
from bench.peers import PEERS
from bench.process import isolated
from bench.timing import each, rates, ready
from bench.truth import Truth, distances, nearest

K = 10
SHARES = (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1, 0.5, 0.9)
RIVALS = {  # variant, and the efforts to try
    "chroma": ({"max_neighbors": 16}, (32, 128, 512)),
    "lancedb": ({"index": "IvfSq"}, (8, 24, 72, 256)),
}


def fields(data: Dataset) -> dict[str, np.ndarray]:
    """Two numberings of the rows: a random one, and one cluster by cluster, which follows the vectors."""
    rng = np.random.default_rng(0)
    centres = rng.choice(data.train, 200, replace=False)
    offsets = (centres**2).sum(axis=1) / 2
    clusters = [(offsets - rows @ centres.T).argmin(axis=1) for rows in np.array_split(data.train, 50)]
    order = np.argsort(np.concatenate(clusters), kind="stable")
    return {"random": rng.permutation(data.count), "clustered": np.argsort(order)}


def metadata(columns: dict[str, np.ndarray]) -> list[dict]:
    """Each numbering as an int field, and cut into 100 str tags."""
    values = {name: column.tolist() for name, column in columns.items()}
    for name, column in columns.items():
        values[f"{name}_tag"] = [f"t{i}" for i in (column // (len(column) // 100)).tolist()]
    return [dict(zip(values, row, strict=True)) for row in zip(*values.values(), strict=True)]


def by_range(collection) -> Callable:
    return lambda q, span: collection.search(q, K, where={span[0]: {"$gte": span[1], "$lt": span[2]}}).ids


def by_tag(collection) -> Callable:
    def search(q, span):
        field, start, stop = span
        return collection.search(q, K, where={f"{field}_tag": f"t{start // (stop - start)}"}).ids

    return search


class Workload:
    """Queries that each keep a different span `(field, start, stop)` of one numbering."""

    def __init__(self, data: Dataset, field: str, column: np.ndarray, share: float, count: int, tags=False):
        width, rng = max(int(share * data.count), 1), np.random.default_rng(1)
        starts = rng.integers(100, size=9973) * width if tags else rng.integers(data.count - width, size=9973)
        self.spans = [(field, start, start + width) for start in starts.tolist()]
        self.column, self.queries, self.hits = column, data.test[:count], min(K, width)
        order = np.argsort(column)
        rows, true = data.train[order], []
        lengths = np.linalg.norm(rows, axis=1)
        for query, (_, start, stop) in zip(self.queries, self.spans, strict=False):
            dots, norms = rows[start:stop] @ query, lengths[start:stop]
            rough = {"l2": lambda d, n: n * n / 2 - d, "cosine": lambda d, n: -d / n, "dot": lambda d, n: -d}
            top = start + np.argpartition(rough[data.metric](dots, norms), min(3 * K, width - 1))[: 3 * K]
            true.append(order[top[distances(rows[top], query, data.metric).argsort()[:K]]])
        self.truth = Truth(data.train, self.queries, data.metric, true)

    def check(self, search: Callable) -> tuple[float, bool]:
        """Recall, and whether every query got min(k, matches) hits, all of them matching."""
        results, complete = [], True
        for query, span in zip(self.queries, self.spans, strict=False):
            ids = [int(i) for i in search(query, span)]
            results.append([i for i in ids if span[1] <= self.column[i] < span[2]])
            complete &= len(ids) == len(set(results[-1])) == self.hits
        return self.truth.recall(results, K), complete

    def job(self, search: Callable):
        """Every round has new filters, so that none is answered from a cache."""
        spans = itertools.cycle(self.spans[::-1])
        return ready(each(lambda query: search(query, next(spans))), self.queries)


def selectivity(args):
    """A different filter in every query, at recall=0.95."""
    for data in map(Dataset, args.sets or ["wallpapers"]):
        columns = fields(data)
        with ours.loaded(data.train, data.metric, metadata(columns)) as collection:
            collection.search_many(data.test, 100)  # has every block's checksum checked before the timing
            cases = [*((share, False) for share in SHARES), (0.01, True)]
            for field, (share, tags) in itertools.product(columns, cases):
                work = Workload(data, field, columns[field], share, 300, tags)
                search = (by_tag if tags else by_range)(collection)
                recall, complete = work.check(search)
                plain = ready(ours.one_by_one(collection, K), work.queries)
                qps = rates({"plain": plain, "filtered": work.job(search)}, 3)
                yield {
                    "set": data.name,
                    "field": field,
                    "filter": "str equals" if tags else "int range",
                    "matches": f"{share:.2%}",
                    "recall": recall,
                    "all hits": complete,
                    "µs": 1e6 / qps["filtered"],
                    "over unfiltered": qps["plain"] / qps["filtered"],
                }


def time_kinds(data: Dataset, collection, made: conditions.Fields, rivals=()):
    """A row for each kind of filter. The collection has the set's rows with the made fields."""
    scores = conditions.rough_scores(data)
    collection.search_many(data.test, 100)  # has every block's checksum checked before the timing
    for name, kind in made.kinds().items():
        work = conditions.Workload(data, kind, scores)

        def search(query, number, filters=work.filters):
            return collection.search(query, K, where=filters[number].where).ids

        recall, found = work.recall(search), {}
        jobs = {
            "plain": ready(ours.one_by_one(collection, K), data.test),
            "pqdb": work.job(search, data.test),
        }
        for rival in rivals:
            for number, series in enumerate(rival.searches(work.filters)):
                for other in series:  # the least effort that reaches the target, or else the most
                    found[rival, number] = work.recall(other, rival.queries)
                    if found[rival, number] >= 0.94:
                        break
                jobs[rival, number] = work.job(other, data.test[: rival.queries], rival.queries)
        qps = rates(jobs, 2 if rivals else 5)
        row = {"set": data.name, "filter": name, "recall": recall, "µs": 1e6 / qps["pqdb"]}
        row["over unfiltered"] = qps["plain"] / qps["pqdb"]
        for rival in rivals:
            best = max(
                (key for key in found if key[0] is rival),
                key=lambda key: (min(found[key], 0.94), qps[key]),
            )
            row[f"speed over {rival.label} (its recall)"] = (
                f"{qps['pqdb'] / qps[best]:,.1f} ({found[best]:.2f})"
            )
        yield row


def _kinds(data: Dataset, with_rivals: bool):
    made = conditions.Fields(data.count)
    rivals = conditions.rivals(data, made) if with_rivals else []
    with ours.loaded(data.train, data.metric, made.metadata()) as collection:
        yield from time_kinds(data, collection, made, rivals)


def kinds(args):
    """Six kinds of filter, another in every query, over the time of an unfiltered search."""
    for data in map(Dataset, args.sets or ["fashion", "wordnet", "wallpapers"]):
        yield from _kinds(data, with_rivals=False)


def kinds_beside(args):
    """The same beside FAISS, zvec and LanceDB, each at the least effort that reaches recall 0.94."""
    for data in map(Dataset, args.sets or ["wordnet"]):
        yield from _kinds(data, with_rivals=True)


def build_rival(name: str, source) -> dict:
    data = Dataset(source)
    log(f"{data.name}: building {name} with fields")
    peer = locate(name, data, RIVALS[name][0], " fields")
    shutil.rmtree(peer.folder, ignore_errors=True)
    return timed_build(peer, fields(data))


def rival(name: str, data: Dataset):
    peer = locate(name, data, RIVALS[name][0], " fields")
    cached(peer.folder.with_suffix(".json"), partial(isolated, build_rival, name, data.path))
    peer.load()
    return peer


def peers(args):
    """The same filters in Chroma and LanceDB, each at the least effort within 0.02 of recall 0.95."""
    for data in map(Dataset, args.sets or ["wordnet"]):
        columns = fields(data)
        rivals = {name: rival(name, data) for name in RIVALS if PEERS[name].installed()}
        with ours.loaded(data.train, data.metric, metadata(columns)) as collection:
            collection.search_many(data.test, K)  # each system first reads what it caches or checks once
            for name, peer in rivals.items():
                each(peer.searcher(K, RIVALS[name][1][0], 0))(data.test)
            for field, share in itertools.product(columns, (0.0001, 0.01, 0.1, 0.9)):
                work = Workload(data, field, columns[field], share, 30)
                searches = {"pqdb": by_range(collection)}
                recalls = {"pqdb": work.check(searches["pqdb"])[0]}
                for name, peer in rivals.items():
                    for effort in RIVALS[name][1]:
                        searches[peer.label] = peer.searcher(K, effort, 0)
                        recalls[peer.label] = work.check(searches[peer.label])[0]
                        if recalls[peer.label] >= 0.93:
                            break
                qps = rates({name: work.job(search) for name, search in searches.items()}, 1)
                row = {"set": data.name, "field": field, "matches": f"{share:.2%}"}
                for name in searches:
                    row[f"{name} ms (recall)"] = f"{1000 / qps[name]:.2f} ({recalls[name]:.2f})"
                    row |= {} if name == "pqdb" else {f"speed over {name}": qps["pqdb"] / qps[name]}
                yield row


def exclusion(args):
    """Excluding a different list of 3,000 ids in every query."""
    for data in map(Dataset, args.sets or ["wordnet"]):
        rng, queries = np.random.default_rng(0), data.test[:300]
        ranked = nearest(data.train, queries, data.metric, 3000 + K)[0]
        with ours.loaded(data.train, data.metric) as collection:
            run = each(lambda pair: collection.search(pair[0], K, exclude=pair[1]).ids)
            for near in (0, 100, 3000):
                lists = [[*ids[:near], *rng.choice(data.count, 3000 - near, replace=False)] for ids in ranked]
                pairs = list(zip(queries, np.array(lists).tolist(), strict=True))
                true = [ids[~np.isin(ids, gone)][:K] for ids, gone in zip(ranked, lists, strict=True)]
                found = [list(set(ids) - set(gone)) for ids, gone in zip(run(pairs), lists, strict=True)]
                qps = rates(
                    {"plain": ready(ours.one_by_one(collection, K), queries), "less": ready(run, pairs)}
                )
                yield {
                    "set": data.name,
                    "of which the query's nearest": near,
                    "recall": Truth(data.train, queries, data.metric, true).recall(found, K),
                    "ms added": 1000 / qps["less"] - 1000 / qps["plain"],
                }


if __name__ == "__main__":
    report.run_parts(__doc__, kinds, kinds_beside, selectivity, peers, exclusion)
