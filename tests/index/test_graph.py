"""Searches that walk the graph, and its upkeep. Walking is made to look cheap, so small sets get one."""

import numpy as np
import pytest

import pqdb
from bench.workloads import Workload, recalls
from pqdb.indexes.ivfpq.graph import linking, stored
from pqdb.indexes.ivfpq.graph.points import PointWriter
from pqdb.indexes.ivfpq.graph.screening import Members
from pqdb.indexes.ivfpq.nodes import as_bytes
from pqdb.indexes.ivfpq.search import engine, plan
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.training import calibration, graph_building, linker
from pqdb.kernels import threads
from pqdb.store import keys
from tests.api.support import METRICS
from tests.index.support import on_index

ROWS, DIM = 14_000, 24


def points(count, seed=0):
    rng = np.random.default_rng(seed)
    mixing = np.random.default_rng(0).normal(size=(14, DIM))
    return (rng.normal(size=(count, 14)) @ mixing + 0.2 * rng.normal(size=(count, DIM))).astype(np.float32)


QUERIES = points(200, seed=1)


@pytest.fixture(autouse=True)
def cheap_walks(monkeypatch):
    usual = plan.Costs.of
    monkeypatch.setattr(linker, "_LONG_SCAN", 0)
    monkeypatch.setattr(calibration, "_WORTH_WALKING", 100)
    monkeypatch.setattr(plan.Costs, "of", lambda *shape: usual(*shape)._replace(walked_row=0.5))


def linked(db, metric="l2", **options):
    rows = db.create_collection("rows", DIM, metric=metric, **options)
    rows.insert(range(ROWS), points(ROWS), [{"group": i % 10} for i in range(ROWS)])
    rows.wait()
    return rows


def state_of(rows):
    return on_index(rows, lambda _, index: index.state)


def walks(rows):
    """The share of the usual searches that the graph answers."""

    def count(txn, index):
        chosen = plan.plan(txn, index, plan.Need(10))
        walked = 0
        for query in QUERIES[:50]:
            engine.search(txn, index, query[None], chosen, work=(work := engine.Work()))
            walked += work.walked > 0
        return walked / 50

    return on_index(rows, count)


def recall(rows, queries=QUERIES, k=10, **options):
    exact = {name: value for name, value in options.items() if name != "recall"}
    truth = [set(ids) for ids in rows.search_many(queries, k, exact=True, **exact).ids]
    return recalls([rows.search(query, k, **options).ids for query in queries], truth, k).mean()


@pytest.mark.parametrize("metric", METRICS)
def test_walks_meet_the_target(db, metric):
    rows = linked(db, metric)
    assert walks(rows) > 0.9
    truth = Workload(points(ROWS), QUERIES, metric).truth()
    assert recalls(rows.search_many(QUERIES).ids, truth).mean() >= 0.945
    assert recall(rows, recall=0.99) >= 0.985
    assert recall(rows, k=1) >= 0.93 and recall(rows, QUERIES[:40], k=100) >= 0.945
    assert rows.info().recall >= 0.95


def test_a_collection_is_searchable_before_it_has_edges(db):
    rows = db.create_collection("rows", DIM, metric="l2", auto_train=False)
    rows.insert(range(ROWS), points(ROWS))
    seen = []
    rows.train()
    rows.wait(progress=lambda stage, *_: seen.append((stage, rows.search(points(ROWS)[7], 1).ids)))
    assert state_of(rows).graph_slots == ROWS
    assert all(ids == [7] for _, ids in seen)


def test_hits_are_the_same_in_another_opening_and_on_threads(tmp_path):
    with pqdb.open(tmp_path) as db:
        rows = linked(db)
        found = [rows.search(query).ids for query in QUERIES]
    with pqdb.open(tmp_path, readonly=True) as db:
        assert db["rows"].search_many(QUERIES[::-1], threads=2).ids == found[::-1]
        assert walks(db["rows"]) > 0.9


def test_filters_and_exclusions_hold(db):
    rows = linked(db)
    for groups in [0, 1, 2, 3, 4, 5, 6, 7, 8], [0, 1, 2, 3, 4, 5]:
        where = {"group": {"$in": groups}}
        assert all(id % 10 in groups for query in QUERIES for id in rows.search(query, where=where).ids)
        assert recall(rows, where=where) >= 0.945
    nearest = rows.search_many(QUERIES, 40, exact=True).ids
    found = [rows.search(query, exclude=ids[:30]).ids for query, ids in zip(QUERIES, nearest, strict=True)]
    assert not any(set(own) & set(ids[:30]) for own, ids in zip(found, nearest, strict=True))
    assert recalls(found, [set(ids[30:]) for ids in nearest]).mean() >= 0.945


def churn(rows, count):
    """Delete, move and add so many rows each. Returns the ids that are gone, and the new vectors by id."""
    moved, added = points(count, seed=2), points(count, seed=3)
    rows.delete(range(count))
    rows.update_vectors(range(count, 2 * count), moved)
    rows.insert(range(ROWS, ROWS + count), added)
    ids = [*range(count, 2 * count), *range(ROWS, ROWS + count)]
    return set(range(count)), dict(zip(ids, [*moved, *added], strict=True))


def assert_follows(rows, gone, new):
    assert walks(rows) > 0.9 and recall(rows) >= 0.945
    old = points(ROWS)[: 2 * len(gone) : 5]
    assert not gone & {id for ids in rows.search_many(old).ids for id in ids}
    ids = list(new)[::3]
    assert np.mean(np.ravel(rows.search_many([new[id] for id in ids], 1).ids) == ids) > 0.98
    for hits in rows.search_many(old, 3):
        assert len(set(hits.ids)) == 3


@pytest.mark.parametrize(("count", "is_merged"), [(30, False), (500, False), (1100, True)])
def test_changes_are_followed_in_the_tail_the_deltas_and_a_merge(db, count, is_merged):
    rows = linked(db)
    before = state_of(rows)
    gone, new = churn(rows, count)
    rows.wait()
    after = state_of(rows)
    assert after.model == before.model and after.graph_slots
    assert (after.generation > before.generation) == is_merged
    assert_follows(rows, gone, new)


@pytest.mark.parametrize("count", [30, 500])
def test_copies_keep_the_graph_and_none_of_the_deleted_rows(db, tmp_path, count):
    rows = linked(db)

    def by_slot(txn, index):
        parts = list(index.graph().segments(txn))
        return {
            slot: node.tobytes()
            for part in parts
            for slot, node in zip(part.slots, as_bytes(part.nodes), strict=True)
        }

    nodes = on_index(rows, by_slot)
    gone, new = churn(rows, count)
    db.backup(tmp_path / "backup")
    db.compact()
    with pqdb.open(tmp_path / "backup", readonly=True) as backup:
        for copy in backup, db:
            assert copy.verify() == []
            assert_follows(copy["rows"], gone, new)
            data = (copy.path / "data.mdb").read_bytes()
            assert not any(nodes[slot] in data for slot in range(30))
            assert any(nodes[slot] in data for slot in range(1000, 1024))


def test_a_cold_file_is_searched_through_its_cells(db):
    rows = linked(db)
    assert walks(rows) > 0.9

    def cold(txn, index):
        chosen = plan.plan(txn, index, plan.Need(10))
        structs = engine.structs_for(txn, index, chosen)
        structs[0].paging = np.array(pqdb.platform.paging.FOR_KERNELS, np.int64)

    on_index(rows, cold)
    assert walks(rows) == (0 if pqdb.platform.paging.FOR_KERNELS[0] else 1)
    assert recall(rows) >= 0.945


def test_a_large_graph_is_checked_a_part_at_a_time(tmp_path, monkeypatch):
    with pqdb.open(tmp_path) as db:
        linked(db)
    monkeypatch.setattr(stored, "_MOST_CHECKED", 0)
    with pqdb.open(tmp_path, readonly=True) as db:
        assert walks(db["rows"]) == pytest.approx(1 - 13 / 50, abs=0.05)
        assert walks(db["rows"]) > 0.9


@pytest.mark.parametrize("damage", ["a flipped bit", "a wrong edge", "a wrong node"])
def test_damage_is_found_and_training_repairs_it(tmp_path, damage):
    with pqdb.open(tmp_path) as db:
        state = state_of(linked(db))
        key = keys.key(state.owner, Kind.GRAPH, state.generation, 3)

        def spoil(txn):
            if damage == "a flipped bit":
                value = bytearray(txn.raw.get(key))
                value[5000] ^= 1
                txn.raw.put(key, bytes(value))
            else:
                data = txn.block(key).copy()
                data[3 if damage == "a wrong edge" else -1] ^= 64
                txn.put_block(key, data)

        db._connection.write(spoil)
    with pqdb.open(tmp_path) as db:
        assert any("graph" in problem for problem in db.verify())
        if damage == "a flipped bit":
            with pytest.raises(pqdb.Corrupt, match="graph"):
                db["rows"].search(QUERIES[0])
        db["rows"].train()
        db["rows"].wait()
        assert db.verify() == [] and walks(db["rows"]) > 0.9


def test_linking_that_is_cut_short_leaves_the_cells_serving(db, monkeypatch):
    def cut_short(write, *rest):
        save(write, *rest)
        raise KeyboardInterrupt

    save, rows = stored.save, db.create_collection("rows", DIM, metric="l2", auto_train=False)
    rows.insert(range(ROWS), points(ROWS))
    with monkeypatch.context() as patched:
        patched.setattr(pqdb.maintenance.background, "ask", lambda *_: None)
        rows.train()
        patched.setattr(stored, "save", cut_short)
        with pytest.raises(KeyboardInterrupt):
            rows.wait()
    assert db.verify() == [] and walks(rows) == 0 and recall(rows) >= 0.945
    rows.wait()
    assert walks(rows) > 0.9


def test_no_graph_is_kept_where_it_cannot_help(db, monkeypatch):
    monkeypatch.setattr(graph_building, "memory_bytes", lambda: 1 << 20)
    state = state_of(linked(db))
    assert not state.graph_slots and not state.wants_graph
    monkeypatch.undo()
    monkeypatch.setattr(linker, "_LONG_SCAN", 0)
    db["rows"].train()
    db["rows"].wait()
    assert not state_of(db["rows"]).graph_slots and not state_of(db["rows"]).wants_graph


def test_dropping_the_vectors_drops_the_graph(db):
    rows = linked(db)
    rows.drop_vectors()
    rows.wait()
    assert not state_of(rows).graph_slots and rows.search(points(ROWS)[5], 1).ids == [5]


def test_edges_lead_to_the_nearest_rows_whatever_the_threads(monkeypatch):
    monkeypatch.setattr(linking, "_FROM_CELLS", linking._FROM_CELLS._replace(rows_a_chunk=700))
    monkeypatch.setattr(linking, "_BY_WALKING", linking._BY_WALKING._replace(rows_a_batch=1000))
    vectors, slots = points(3000), np.arange(3000, dtype=np.int32)
    gaps = np.square(vectors).sum(axis=1) - 2 * vectors @ vectors.T
    near_cells = gaps[:, :60].argsort(axis=1)[:, :2]
    members, copies, found = Members.of(slots, near_cells[:, 0], 60), PointWriter(*vectors.shape), []
    copies.put(np.arange(3000), vectors)
    for count in 1, 2:
        found.append(linking.no_edges(3000))
        with threads.paced(lambda count=count: count):
            linker = linking.Linker(copies.points, found[-1], lambda _: None)
            linker.link(slots, near_cells, members)
    assert np.array_equal(*found)
    assert all(len(set(edges)) == len(edges) for edges in found[0].tolist())
    assert (found[0] == gaps.argsort(axis=1)[:, 1:2]).any(axis=1).mean() > 0.99
