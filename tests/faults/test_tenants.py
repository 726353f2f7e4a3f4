"""Many collections in a database, and many small databases in a process."""

import contextlib
import os

import numpy as np
import pytest

import pqdb
from pqdb.platform import semaphores
from pqdb.store import eviction
from pqdb.store.transaction import Transaction
from tests.faults.support import held_by_thread
from tools.faults.processes import Child

small_maps = pytest.mark.needs("maps that reach past the end of a file")


def test_no_call_on_one_collection_reads_the_others(db, monkeypatch):
    def values_read():
        looked_up.clear()
        rows = db.create_collection("new", 2)
        rows.insert(range(300), np.ones((300, 2)))
        rows.search([1, 0]), rows.info(), rows.health()
        db.rename_collection("new", "newer")
        db.drop_collection("newer")
        assert db["0"].count() == 0
        with pytest.raises(pqdb.NotFound):
            db["new"]
        return len(looked_up)

    def add_tenants(numbers):
        with db.transaction():
            for number in numbers:
                db.create_collection(str(number), 2)
        assert not any(len(db[name]) for name in db)

    looked_up, look_up = [], Transaction._look_up
    monkeypatch.setattr(Transaction, "_look_up", lambda txn, key: looked_up.append(key) or look_up(txn, key))
    add_tenants(range(40))
    few = values_read()
    add_tenants(range(40, 400))
    assert abs(values_read() - few) <= 4


@pytest.fixture
def tenant(tmp_path, monkeypatch):
    """A small database as it is opened among many."""
    with pqdb.open(tmp_path / "tenant") as db:
        db.create_collection("rows", 1024, metric="l2", auto_train=False).insert(0, np.zeros(1024))
    monkeypatch.setattr(eviction, "_FEW", 0)
    monkeypatch.setattr(eviction, "_SMALL_MAP", 1 << 20)
    with pqdb.open(tmp_path / "tenant", sync=False) as db:
        yield db
        assert db.verify() == []


def add_megabytes(db, count):
    start = len(db["rows"])
    db["rows"].insert(range(start, start + 256 * count), np.ones((256 * count, 1024), np.float32))


@small_maps
def test_a_read_only_map_sees_other_processes_and_grows_for_its_own_writes(tenant):
    assert len(tenant["rows"]) == 1 and tenant._environment.store.flags()["readonly"]
    Child(lambda: tenant["rows"].insert(1, np.ones(1024))).result()
    assert len(tenant["rows"]) == 2 and tenant._environment.map_size == 1 << 20
    tenant["rows"].delete(1)
    assert tenant._environment.map_size == 1 << 20
    add_megabytes(tenant, 3)
    assert len(tenant["rows"]) == 769


@small_maps
def test_another_process_can_outgrow_a_small_map(tenant):
    assert len(tenant["rows"]) == 1
    Child(add_megabytes, tenant, 3).result()
    assert len(tenant["rows"]) == 769


@small_maps
def test_a_transaction_is_not_held_to_a_small_map(tenant):
    with tenant.transaction():
        add_megabytes(tenant, 3)
    assert len(tenant["rows"]) == 769


@small_maps
def test_a_snapshot_does_not_keep_a_small_map_from_writes(tenant):
    with held_by_thread(tenant.snapshot):
        add_megabytes(tenant, 3)
    assert len(tenant["rows"]) == 769


@pytest.mark.needs("/proc")
def test_a_small_database_among_many_takes_little(tmp_path):
    def held():
        with open("/proc/self/statm", encoding="ascii") as file:
            pages = int(file.read().split()[0])
        return np.array([pages * os.sysconf("SC_PAGESIZE") >> 20, len(os.listdir("/proc/self/fd"))])

    def open_all(numbers):
        assert not any(stack.enter_context(pqdb.open(tmp_path / str(each))).collections() for each in numbers)

    with contextlib.ExitStack() as stack:
        open_all(range(10))
        before = held()
        open_all(range(10, 30))
        megabytes, descriptors = (held() - before) / 20
    assert megabytes < 300 and descriptors <= (6 if semaphores.ARE_LMDB_LOCKS else 5)
