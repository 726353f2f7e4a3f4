"""Reading the catalog, heads and tails of format 1 as those of today, and rewriting the first two.

A collection's space and indexes keep its number as their owner.
"""

import contextlib
from typing import Any

from pqdb.errors import Corrupt
from pqdb.rows.head import DEFAULT_SPACE, TIP, Head, Kind, write_head
from pqdb.store import catalog, keys
from pqdb.store.transaction import Transaction

_OF_HEAD = "number", "version", "serial", "slots", "numbering", "count", "record_bytes"
_OF_INDEX = (
    *("generation", "unmerged", "model", "calibration", "has_queries", "figures", "training_count"),
    *("slots", "rewritten", "coded", "coded_error", "misfits"),
)


def tip_key(collection: int) -> bytes:
    return keys.key(collection, Kind.TIP)


def head_of(old: dict[str, Any]) -> Head:
    owner, options = old["number"], dict(old["settings"])
    space = {name: options.pop(name) for name in ("dim", "metric", "keep")}
    blocks = {"owner": owner, "writes": old["seal"]}  # none is logged, so any flush voids all addresses
    index = {name: old[name] for name in _OF_INDEX} | {"deltas": old["seal"], "merged": old["merged_seal"]}
    parts = {
        "records": blocks | {"rows": old["record_rows"]},
        "spaces": {DEFAULT_SPACE: blocks | space | {"rows": old["vector_rows"], "count": old["count"]}},
        "indexes": [
            ["columns", {"owner": owner, "runs": old["column_runs"]}],
            ["ivfpq", {"owner": owner, "space": owner} | options | index],
        ],
        "defaults": {"metric": space["metric"], "recall": options["recall"]},
        "flushes": old["seal"],
    }
    return Head.from_stored({name: old[name] for name in _OF_HEAD} | parts)


def tail_record_of(old: list[Any], owner: int) -> dict[str, Any]:
    steps: list[Any] = [
        [slot, id, is_new, None if vector is None else metadata, {owner: vector} if vector and moved else {}]
        for slot, id, is_new, vector, metadata, moved in old
    ]
    return {"steps": steps, "growth": {owner: sum(step[2] - (step[3] is None) for step in steps)}}


def upgrade(txn: Transaction, root: dict[str, Any]) -> None:
    catalog.write_root(txn, root["last"], len(root["collections"]))
    for name, number in root["collections"].items():
        catalog.enter(txn, name, number)
        with contextlib.suppress(Corrupt):  # it stays damaged, and must not keep the others from writes
            _, tail_records = TIP.unpack(txn.get(tip_key(number)))
            write_head(txn, head_of(txn.load(number, Kind.HEAD)), tail_records)
            txn.delete(tip_key(number))
