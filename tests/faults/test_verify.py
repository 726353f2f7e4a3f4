"""Each of verify's checks can fail. The values here are wrong, but their checksums hold."""

import numpy as np
import pytest

import pqdb
from pqdb.storage import blocks, catalog, cells, idmap, records, verify
from pqdb.store import keys
from pqdb.store.keys import Kind
from pqdb.values.metadata import pack_metadata


def head_with(**changes):
    def tamper(txn, view):
        head = view.head.copy()
        for name, change in changes.items():
            setattr(head, name, change(getattr(head, name)))
        catalog.write_head(txn, head, view.tail.records)

    return tamper


def ids_mapped(ids, slots):
    def tamper(txn, view):
        head = view.head.copy()
        idmap.update(txn, head, ids, np.array(slots))
        catalog.write_head(txn, head, view.tail.records)

    return tamper


def vector_of_row_4(value):
    def tamper(txn, view):
        vectors = np.full((1, 16), value, np.float32)
        blocks.write_vectors(txn, view.head, view.sealed.live(txn), np.array([4]), vectors, lambda _: None)

    return tamper


def metadata_of_row_4(packed):
    def tamper(txn, view):
        row, record = np.array([4]), records.make_record(4, packed)
        blocks.write_records(txn, view.head.copy(), view.sealed.live(txn), row, row, [record])

    return tamper


def cells_with(change):
    def tamper(txn, view):
        old = view.sealed.directory(txn)
        entries = change(np.concatenate([old.entries(txn, segment) for segment in old.segments]))
        write, sizes, starts = cells.storing(1, old.generation, entries, 0, len(old.sizes))
        write(txn)
        old._replace(sizes=sizes, starts=[*starts, len(sizes)]).save(txn)

    return tamper


def entry_of_row_4(field, change):
    def alter(entries):
        own = entries["slot"] == 4
        entries[field][own] = change(entries[field][own])
        return entries

    return cells_with(alter)


def without(kind):
    return lambda txn, _: txn.delete_numbers(1, kind)


def deltas_that_forget_replacing(txn, view):
    for seal in range(view.head.merged_seal + 1, view.head.seal + 1):
        view.sealed.delta(txn, seal)._replace(replaced=0).save(txn, 1, seal)


TAMPERINGS = {
    "count": (head_with(count=lambda count: count - 1), "count differs"),
    "tip": (lambda txn, _: txn.put(keys.key(1, Kind.TIP), catalog.TIP.pack(999, 0)), "head and the tip"),
    "short tip": (lambda txn, _: txn.put(keys.key(1, Kind.TIP), b"?"), "cannot be read together"),
    "extra id": (ids_mapped([9999], [4]), "one id for each row"),
    "swapped ids": (ids_mapped([4, 5], [5, 4]), "the id 4 does not lead"),
    "extra vectors": (lambda txn, _: txn.put_block(keys.key(1, Kind.VECTORS, 99)), "blocks of vectors"),
    "extra records": (lambda txn, _: txn.put_block(keys.key(1, Kind.RECORDS, 99)), "blocks of records"),
    "orphan": (lambda txn, _: txn.put(keys.key(7, Kind.HEAD), b""), "not in the catalog"),
    "NaN": (vector_of_row_4(np.nan), "not finite"),
    "another vector": (vector_of_row_4(3), "do not match their vectors"),
    "unreadable metadata": (metadata_of_row_4(b"\xc1"), "cannot be read together"),
    "other metadata": (metadata_of_row_4(pack_metadata({"shelf": 0})), "column of 'shelf' differs"),
    "no columns": (head_with(column_runs=lambda _: []), "in no filter column"),
    "code": (entry_of_row_4("code", np.invert), "do not match their vectors"),
    "gain": (entry_of_row_4("gain", lambda gain: gain + 128), "do not match their vectors"),
    "offset": (entry_of_row_4("offset", lambda offset: offset + 1e3), "do not match their vectors"),
    "cell": (entry_of_row_4("cell", lambda cell: cell == 0), "do not match their vectors"),
    "slot": (entry_of_row_4("slot", lambda _: 1 << 20), "cannot be read together"),
    "no cell": (cells_with(lambda entries: entries[entries["slot"] != 4]), "in no cell"),
    "many cells": (cells_with(lambda each: each.repeat(1 + 2 * (each["slot"] == 4))), "in too many"),
    "stale codes": (deltas_that_forget_replacing, "rows that are gone"),
    "queries": (lambda txn, _: txn.save(1, Kind.QUERIES, 0, np.zeros((30, 3))), "wrong dimension"),
    **{f"no {kind.name}": (without(kind), "is missing") for kind in Kind},
}


@pytest.mark.parametrize(("tamper", "complaint"), TAMPERINGS.values(), ids=TAMPERINGS)
def test_verify_notices(path, tamper, complaint):
    with pqdb.open(path, sync=False) as db:
        db._environment.write(lambda txn: tamper(txn, verify.fresh_view(txn, 1)))
        assert any(complaint in problem for problem in db.verify()), db.verify()


def test_rewriting_values_as_they_are_is_no_problem(rich):
    for rewrite in (head_with(), ids_mapped([4], [4]), cells_with(lambda entries: entries)):
        rich._environment.write(lambda txn, rewrite=rewrite: rewrite(txn, verify.fresh_view(txn, 1)))
    assert rich.verify() == []


def test_a_missing_catalog_is_reported(path):
    with pqdb.open(path) as db:
        db._environment.write(lambda txn: txn.delete(keys.CATALOG))
        assert db.verify() == ["the catalog is missing"]
