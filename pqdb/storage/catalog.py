"""The catalog, which maps names to collection numbers, and each collection's head record."""

import dataclasses
import struct
from dataclasses import dataclass, field
from typing import Any

from pqdb.errors import AlreadyExists, NotFound, UnsupportedFormat
from pqdb.store import keys
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction, pack, unpack

TIP = struct.Struct("<QI")  # the head's version, and the number of tail records


@dataclass(frozen=True)
class Settings:
    dim: int
    metric: str
    keep: str  # "float32", "float16", or "codes" once the vectors are dropped
    recall: float
    subspaces: int | None
    bits: int | None
    nlist: int | None
    auto_train: bool


@dataclass
class Head:
    """What is sealed into blocks. A writer changes a copy."""

    number: int
    settings: Settings
    vector_rows: int  # rows a block
    record_rows: int
    version: int = 0
    serial: int = 0  # the last number given to an id chunk, a column run or a calibration
    seal: int = 0  # the last delta's number
    slots: int = 0
    numbering: int = 0  # how often compaction gave the rows new slots
    count: int = 0
    record_bytes: int = 0
    record_layout: int = 0  # how often the records were cut into blocks anew
    column_runs: list[list[int]] = field(default_factory=list)  # [number, rows], oldest first
    generation: int = 0  # of the stored cells
    merged_seal: int = 0  # the last delta that they include
    unmerged: int = 0  # rows changed since
    model: int = 0  # the generation that trained it; 0 for none
    calibration: int = 0
    has_queries: bool = False
    figures: dict[str, Any] = field(default_factory=dict)  # of the last training; replaced, never changed
    training_count: int = 0
    # Since the last training:
    rewritten: int = 0  # rows deleted or given another vector
    coded: int = 0
    coded_error: float = 0.0
    misfits: int = 0

    def copy(self) -> "Head":
        return dataclasses.replace(self, column_runs=list(self.column_runs))

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial


def read_head(txn: Transaction, number: int) -> Head:
    stored = txn.load(number, Kind.HEAD)
    return Head(**{**stored, "settings": Settings(**stored["settings"])})


def write_head(txn: Transaction, head: Head, tail_records: int) -> None:
    head.version += 1
    txn.save(head.number, Kind.HEAD, 0, {**vars(head), "settings": vars(head.settings)})
    txn.put(keys.key(head.number, Kind.TIP), TIP.pack(head.version, tail_records))


def empty_catalog() -> dict[str, Any]:
    return {"format": keys.FORMAT_VERSION, "last": 0, "collections": {}}


def read_catalog(txn: Transaction) -> dict[str, Any]:
    catalog = unpack(txn.get(keys.CATALOG))
    if catalog["format"] != keys.FORMAT_VERSION:
        raise UnsupportedFormat(
            f"the database has format {catalog['format']}, and this pqdb reads format "
            f"{keys.FORMAT_VERSION}; upgrade pqdb"
        )
    return catalog


def write_catalog(txn: Transaction, catalog: dict[str, Any]) -> None:
    txn.put(keys.CATALOG, pack(catalog))


def names(txn: Transaction) -> dict[str, int]:
    return read_catalog(txn)["collections"]


def number_of(collections: dict[str, int], name: str) -> int:
    if name not in collections:
        known = ", ".join(map(repr, sorted(collections)[:20])) or "none"
        raise NotFound(f"there is no collection {name!r}; the database has: {known}")
    return collections[name]


def add(txn: Transaction, name: str) -> int:
    """A number for a new collection. Numbers are never used again, so caches may rely on them."""
    catalog = read_catalog(txn)
    catalog["last"] += 1
    catalog["collections"][name] = catalog["last"]
    write_catalog(txn, catalog)
    return catalog["last"]


def drop(txn: Transaction, name: str) -> None:
    catalog = read_catalog(txn)
    number = number_of(catalog["collections"], name)
    del catalog["collections"][name]
    txn.delete_between(keys.key(number, 0), keys.key(number + 1, 0))
    write_catalog(txn, catalog)


def rename(txn: Transaction, old: str, new: str, replace: bool) -> None:
    number_of(names(txn), old)
    if new in names(txn):
        if not replace:
            raise AlreadyExists(
                f"collection {new!r} exists already", advice="pass replace=True to replace it"
            )
        if new != old:
            drop(txn, new)
    catalog = read_catalog(txn)
    catalog["collections"][new] = catalog["collections"].pop(old)
    write_catalog(txn, catalog)
