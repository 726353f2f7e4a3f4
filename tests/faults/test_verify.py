"""Each of verify's checks can fail. The values here are wrong, but their checksums hold."""

import numpy as np
import pytest

import pqdb
from pqdb.indexes.ivfpq import cells
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.rows import blocks, idmap, records
from pqdb.rows.access import fresh_view
from pqdb.rows.head import TIP, tip_key, write_head
from pqdb.store import catalog, keys
from pqdb.values.metadata import pack_metadata
from tests.faults.support import OWNERS, Kind

SPACE, INDEX = OWNERS[Kind.VECTORS], OWNERS[Kind.CELLS]


def head_with(part=lambda head: head, **changes):
    def tamper(txn, view):
        head = view.head.copy()
        for name, change in changes.items():
            setattr(part(head), name, change(getattr(part(head), name)))
        write_head(txn, head, view.tail.records)

    return tamper


def ids_mapped(ids, slots):
    def tamper(txn, view):
        head = view.head.copy()
        idmap.update(txn, head, ids, np.array(slots))
        write_head(txn, head, view.tail.records)

    return tamper


def vector_of_row_4(value):
    def tamper(txn, view):
        vectors = np.full((1, 16), value, np.float32)
        blocks.write_vectors(txn, view.head.space(SPACE), view.stored.live(txn), np.array([4]), vectors)

    return tamper


def metadata_of_row_4(packed):
    def tamper(txn, view):
        row, record = np.array([4]), records.make_record(4, packed)
        blocks.write_records(txn, view.head.copy(), view.stored.live(txn), row, row, [record])

    return tamper


def cells_with(change):
    def tamper(txn, view):
        old = IndexView.of(view, SPACE).directory(txn)
        entries = change(np.concatenate([old.entries(txn, segment) for segment in old.segments]))
        builder = cells.Builder(INDEX, old.generation, lambda work: work(txn))
        builder.add(entries, len(old.sizes))
        builder.finish(old.code_bytes, old.uncoded)

    return tamper


def entry_of_row_4(field, change):
    def alter(entries):
        own = entries["slot"] == 4
        entries[field][own] = change(entries[field][own])
        return entries

    return cells_with(alter)


def without(kind):
    return lambda txn, _: txn.delete_numbers(OWNERS[kind], kind)


def deltas_that_forget_replacing(txn, view):
    index = IndexView.of(view, SPACE)
    for number in index.state.unmerged_deltas:
        index.delta(txn, number)._replace(replaced=0).save(txn, INDEX, number)


TAMPERINGS = {
    "count": (head_with(count=lambda count: count - 1), "count differs"),
    "tip": (lambda txn, _: txn.put(tip_key(1), TIP.pack(999, 0)), "head and the tip"),
    "short tip": (lambda txn, _: txn.put(tip_key(1), b"?"), "cannot be read together"),
    "extra id": (ids_mapped([9999], [4]), "one id for each row"),
    "swapped ids": (ids_mapped([4, 5], [5, 4]), "the id 4 does not lead"),
    "extra vectors": (lambda txn, _: txn.put_block(keys.key(SPACE, Kind.VECTORS, 99)), "blocks of vectors"),
    "extra records": (lambda txn, _: txn.put_block(keys.key(1, Kind.RECORDS, 99)), "blocks of records"),
    "orphan": (lambda txn, _: txn.put(keys.key(7, Kind.HEAD), b""), "not in the catalog"),
    "unlisted part": (
        lambda txn, _: catalog.drop_part(txn, 1, INDEX, ()),
        "not those that the catalog lists",
    ),
    "lost name": (lambda txn, _: catalog.enter(txn, "rows", None), "an entry of the catalog is missing"),
    "space count": (
        head_with(lambda head: head.space(SPACE), count=lambda count: count + 1),
        "count of space",
    ),
    "NaN": (vector_of_row_4(np.nan), "not finite"),
    "another vector": (vector_of_row_4(3), "do not match their vectors"),
    "unreadable metadata": (metadata_of_row_4(b"\xc1"), "cannot be read together"),
    "other metadata": (metadata_of_row_4(pack_metadata({"shelf": 0})), "column of 'shelf' differs"),
    "no columns": (head_with(lambda head: head.index("columns"), runs=lambda _: []), "in no filter column"),
    "code": (entry_of_row_4("code", np.invert), "do not match their vectors"),
    "gain": (entry_of_row_4("gain", lambda gain: gain + 128), "do not match their vectors"),
    "offset": (entry_of_row_4("offset", lambda offset: offset + 1e3), "do not match their vectors"),
    "cell": (entry_of_row_4("cell", lambda cell: cell == 0), "do not match their vectors"),
    "slot": (entry_of_row_4("slot", lambda _: 1 << 20), "cannot be read together"),
    "no cell": (cells_with(lambda entries: entries[entries["slot"] != 4]), "in no cell"),
    "many cells": (cells_with(lambda each: each.repeat(1 + 2 * (each["slot"] == 4))), "in too many"),
    "stale codes": (deltas_that_forget_replacing, "rows that are gone"),
    "queries": (lambda txn, _: txn.save(INDEX, Kind.QUERIES, 0, np.zeros((30, 3))), "wrong dimension"),
    **{f"no {kind.name}": (without(kind), "is missing") for kind in Kind},
}


@pytest.mark.parametrize(("tamper", "complaint"), TAMPERINGS.values(), ids=TAMPERINGS)
def test_verify_notices(path, tamper, complaint):
    with pqdb.open(path, sync=False) as db:
        db._environment.write(lambda txn: tamper(txn, fresh_view(txn, 1)))
        assert any(complaint in problem for problem in db.verify()), db.verify()


def test_rewriting_values_as_they_are_is_no_problem(rich):
    for rewrite in (head_with(), ids_mapped([4], [4]), cells_with(lambda entries: entries)):
        rich._environment.write(lambda txn, rewrite=rewrite: rewrite(txn, fresh_view(txn, 1)))
    assert rich.verify() == []


def test_a_missing_catalog_is_reported(path):
    with pqdb.open(path) as db:
        db._environment.write(lambda txn: txn.delete(keys.CATALOG))
        assert db.verify() == ["the catalog is missing"]
