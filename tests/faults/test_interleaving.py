"""Tasks, their workers and threads open blocks at random, and a plain model checks every outcome."""

import asyncio
import contextlib
import itertools
import random
import sys
from collections import Counter

import pytest

import pqdb
from tests.faults.support import PATIENCE, in_thread


class Undo(Exception):
    pass


class Model:
    """Each write adds a new id. So a read lies between what had returned and what may have committed."""

    def __init__(self, db):
        self.db, self.rows = db, db.create_collection("rows", 1)
        self.ids, self.counts = itertools.count(), Counter()
        self.durable, self.offered = set(), set()  # acknowledged; and those whose commit has begun

    def read(self, rows, own, frozen):
        before = self.durable.copy()
        seen = {record.id for record in rows.scan()}
        if frozen is not None:
            assert seen == frozen
        else:
            assert before | set(own or ()) <= seen <= self.offered | set(own or ())
        return seen

    def write(self, rows, own, frozen):
        id = next(self.ids)
        if own is None:
            self.offered.add(id)
        try:
            rows.insert(id, [1])
        except (pqdb.Busy, pqdb.ReadOnly) as error:
            assert (
                type(error) is pqdb.ReadOnly
                if frozen is not None
                else own is None and "deadlock" in str(error)
            )
            self.counts[type(error)] += 1
        else:
            assert frozen is None
            (self.durable if own is None else own).add(id)


class Actor:
    """A script that runs as a task or, as it awaits nothing then, on a plain thread."""

    def __init__(self, model, seed, is_task):
        self.model, self.random, self.is_task = model, random.Random(seed), is_task

    async def steps(self, count, own=None, frozen=None, depth=0, handle=None, may_use_workers=True):
        model, choice = self.model, self.random.choice
        for _ in range(count):
            step = choice(["read", "write", "write"] + ["transaction", "snapshot", "other"] * (depth < 2))
            if step in ("read", "write"):
                if self.is_task and (handle or may_use_workers) and choice([True, False]):
                    await asyncio.to_thread(getattr(model, step), (handle or model.db)["rows"], own, frozen)
                else:
                    getattr(model, step)(choice([model.db, handle or model.db])["rows"], own, frozen)
            elif step == "snapshot":
                before = model.durable.copy()
                with model.db.snapshot() as view:
                    seen = {record.id for record in model.rows.scan()}
                    assert seen == frozen if frozen is not None else before <= seen
                    await self.steps(3, own, seen, depth + 1, view)
            elif step == "transaction" and frozen is None:
                await self.transaction(own, depth)
            elif step == "other" and self.is_task:  # a child task is outside all of this one's blocks
                await asyncio.create_task(self.steps(2, depth=depth + 1, may_use_workers=False))
            elif step == "other" and own is None:
                self.consume(frozen)
            if self.is_task:
                await asyncio.sleep(choice([0, 0, 0.001]))

    async def transaction(self, outer, depth):
        model, own, has_begun = self.model, set(outer or ()), False
        try:
            with contextlib.suppress(Undo), model.db.transaction() as tx:
                has_begun = True
                await self.steps(3, own, None, depth + 1, tx)
                if self.random.random() < 0.4:
                    own = set()
                    raise Undo
                if outer is None:
                    model.offered |= own
        except pqdb.Busy as error:
            assert self.is_task and not has_begun and "deadlock" in str(error)
        else:
            (model.durable if outer is None else outer).update(own)
            model.counts["committed" if own else "undone"] += 1

    def consume(self, frozen):
        def reading():
            with self.model.db.snapshot():
                first = {record.id for record in self.model.rows.scan()}
                yield
                yield self.model.read(self.model.rows, None, first)

        for _ in reading():
            self.model.write(self.model.rows, None, frozen)


@pytest.mark.parametrize("seed", range(4))
def test_no_write_is_lost_and_no_read_is_dirty(db, seed):
    def on_a_thread(number):
        with pytest.raises(StopIteration):
            Actor(model, f"{seed} thread {number}", is_task=False).steps(40).send(None)

    async def on_a_loop(loop):
        await asyncio.gather(*(Actor(model, f"{seed} {loop} {each}", True).steps(25) for each in range(4)))

    model, interval = Model(db), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        futures = [in_thread(on_a_thread, number) for number in range(2)]
        futures += [in_thread(asyncio.run, on_a_loop(number)) for number in range(2)]
        for future in futures:
            future.result(PATIENCE)
    finally:
        sys.setswitchinterval(interval)
    assert (
        model.read(model.rows, None, None) == model.durable
        and not db._environment.blocks
        and db.verify() == []
    )
    assert all(model.counts[each] for each in ("committed", "undone", pqdb.Busy, pqdb.ReadOnly))
