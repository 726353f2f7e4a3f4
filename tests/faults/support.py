"""What the fault tests share."""

import contextlib
import enum
import os
import threading
import time
from concurrent.futures import Future

import numpy as np
import pytest

import pqdb
from pqdb.indexes.columns.index import Columns
from pqdb.indexes.ivfpq.index import IvfPq
from pqdb.rows import head, writer
from pqdb.store import keys
from tests.oracle import clustered
from tools.faults import layout
from tools.faults.layout import file_size as file_size

DIM = 16
VECTORS = clustered(4000, DIM)
PATIENCE = 120  # seconds after which a test counts as hung
NOBODY = 65534
# The kinds of value in the database that `build` makes, by their owner: collection, columns, space and index.
OWNED = {1: head.Kind, 2: Columns.kinds, 3: [head.SpaceKind.VECTORS], 4: IvfPq.kinds}
OWNERS = {kind: owner for owner, kinds in OWNED.items() for kind in kinds}
del OWNERS[IvfPq.kinds.GRAPH]  # which only a large collection has; tests/index/test_graph.py damages it
Kind = enum.IntEnum("Kind", {kind.name: kind.value for kind in OWNERS})


def fill(collection, rows):
    rows = list(rows)
    collection.upsert(rows, VECTORS[rows], [{"shelf": row % 5, "tags": [row % 3]} for row in rows])


def build(path):
    """A collection with every kind of value: two trainings, tuning, deltas, a patch, holes and a tail."""
    with pqdb.open(path, sync=False) as db:
        rows = db.create_collection("rows", DIM, metric="l2", auto_train=False)
        fill(rows, range(1000))
        rows.train()
        rows.train()
        rows.tune(VECTORS[-30:])
        fill(rows, range(900, 1300))
        rows.delete(range(0, 900, 3))
        with pytest.MonkeyPatch.context() as patch:  # as if its blocks were many
            patch.setattr(writer, "_is_scattered", lambda head, before, slots: np.ones(len(slots), bool))
            rows.update_metadata(range(1000, 1300), {"shelf": 7})
        rows.insert("text", VECTORS[-1], {"shelf": 1, "title": "last"})
        rows.update_metadata(1, {"shelf": 4})
        rows.delete(2)


def contents(collection):
    return {record.id: (record.vector.tolist(), record.metadata) for record in collection.scan()}


def answers(collection, **options):
    return [list(hits) for hits in collection.search_many(VECTORS[2000:2010], threads=1, **options)]


def in_thread(work, *arguments):
    future = Future()

    def run():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def elsewhere(work, *arguments):
    """The result of a call on another thread."""
    return in_thread(work, *arguments).result(PATIENCE)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


@contextlib.contextmanager
def held_by_thread(block, work=lambda: None):
    """Another thread stays inside `block()`, having done `work`, until the event given is set."""
    entered, leave = threading.Event(), threading.Event()

    def hold():
        with block():
            work()
            entered.set()
            leave.wait(PATIENCE)

    future = in_thread(hold)
    wait_until(lambda: entered.is_set() or future.done())
    try:
        yield leave
    finally:
        leave.set()
        future.result(PATIENCE)


@contextlib.contextmanager
def repeated(*calls):
    """Threads repeat the calls throughout the block, and at least once after it."""
    stop = threading.Event()

    def repeat(call):
        while not stop.is_set():
            call()
        call()

    futures = [in_thread(repeat, call) for call in calls]
    try:
        yield
    finally:
        stop.set()
        for future in futures:
            future.result(PATIENCE)


def become_nobody():
    """In a child. Permissions do not bind root."""
    if os.geteuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)


@contextlib.contextmanager
def limited(name, most):
    """In a child, in a test that needs "resource limits"."""
    import resource

    before = resource.getrlimit(kind := getattr(resource, f"RLIMIT_{name}"))
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def files_up_to(size):
    return limited("FSIZE", size)


def file_bytes(path):
    with open(path / "data.mdb", "rb") as file:
        return file.read(file_size(path))


def flip(path, offset, bit=0):
    with open(path / "data.mdb", "r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def layout_of(path):
    return layout.read((path / "data.mdb").read_bytes())


def places_of(path, kind):
    """Where the first collection's values of a kind are in the file."""
    return [
        place for key, place in layout_of(path).values.items() if keys.split(key)[:2] == (OWNERS[kind], kind)
    ]


def damage(path, kind: Kind, which=0):
    place = places_of(path, kind)[which]
    flip(path, place[len(place) // 2])
