"""A collection's head: the one record that says which values it consists of."""

import copy
import struct
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from pqdb.errors import NotFound, UnsupportedFormat
from pqdb.store import keys
from pqdb.store.transaction import Transaction
from pqdb.values.forms import COMPRESSED, FORMS
from pqdb.values.metrics import METRICS, Hamming, Metric

DEFAULT_SPACE = "default"
TIP = struct.Struct("<QI")  # the head's version, and the number of tail records
_LOGGED_WRITES = 512


@keys.named
class Kind(IntEnum):
    TIP = 0  # first, so that a small write touches one leaf page for tip and tail
    TAIL = 1
    HEAD = 2
    LIVE = 3
    RECORDS = 5
    ID_RUNS = 6
    ID_CHUNK = 7
    PATCH = 28


@keys.named
class SpaceKind(IntEnum):
    VECTORS = 4
    PRESENT = 17
    VECTOR_SUMS = 18
    CODEC = 21


@dataclass(kw_only=True)
class Blocks:
    """A series of blocks, each of so many consecutive slots."""

    owner: int
    rows: int
    writes: int = 0  # of a block, ever
    latest: bytes = b""  # int32: the blocks of the latest writes, so that readers keep the others' addresses

    def note_writes(self, blocks: list[int]) -> None:
        self.writes += len(blocks)
        self.latest = (self.latest + np.array(blocks, "<i4").tobytes())[-4 * _LOGGED_WRITES :]

    def successor(self, owner: int, rows: int) -> "Blocks":
        """One that replaces it, and of which readers keep no address."""
        return Blocks(owner=owner, rows=rows, writes=self.writes + 1)

    def written_since(self, older: "Blocks") -> np.ndarray | None:
        """None if that is no longer known."""
        start = len(self.latest) - 4 * (self.writes - older.writes)
        return np.frombuffer(self.latest[start:], "<i4") if start >= 0 and self.rows == older.rows else None


@dataclass
class Shape:
    """What the vectors of a space are like."""

    dim: int  # values a row: of a hash, its bytes
    metric: str
    keep: str  # a name in `FORMS`
    _: KW_ONLY
    bit_count: int = 0  # of a hash
    compress: float | None = None  # how many times smaller the rows are, or will be once there are enough
    code_bytes: int = 0  # of a compressed row
    multi: bool = False  # whether a row is a matrix; the other fields are then of each of its vectors

    def shape(self) -> "Shape":
        return Shape(**{each.name: getattr(self, each.name) for each in fields(Shape)})

    @property
    def given_dim(self) -> int:
        """As users count it."""
        return self.bit_count or self.dim

    @property
    def measure(self) -> Metric:
        return Hamming(self.bit_count) if self.bit_count else METRICS[self.metric]

    @property
    def is_compressed(self) -> bool:
        return FORMS[self.keep].code == COMPRESSED

    @property
    def is_in_blocks(self) -> bool:
        """Whether its blocks hold the rows. If not, its index keeps them, and gives them by `decode`."""
        return FORMS[self.keep].has_vectors and not self.multi

    @property
    def row_bytes(self) -> int:
        return self.code_bytes or FORMS[self.keep].row_bytes(self.dim)


@dataclass(kw_only=True)
class VectorBlocks(Blocks, Shape):
    """One space: a vector that any row may have."""

    count: int = 0  # stored rows that have it
    has_present_bits: bool = False
    model: dict[str, Any] | None = None  # the fields of a `StoredModel`, if it embeds the rows' text
    # Once it is compressed:
    codec: int = 0  # the digest of the stored one
    error_ratio: float = 0.0  # the rows' mean squared error, each over its squared gain
    usual_error: float = 0.0  # of the rows for which a book was last tried
    book_rows: int = 0  # and how many they were


@dataclass
class IndexRecord:
    """An index as the head holds it. A subclass names its `kind`, and its fields are stored with msgpack."""

    kind: ClassVar[str]
    classes: ClassVar[dict[str, type["IndexRecord"]]] = {}
    owner: int

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            cls.classes[cls.kind] = cls

    @classmethod
    def from_stored(cls, fields: dict[str, Any]) -> "IndexRecord":
        return cls(**fields)

    def in_use(self) -> Iterable[tuple[str, Any]]:
        """The parts that are current, as (what, number). See `Stored.remember`."""
        return ()


@dataclass
class Head:
    """What has been flushed into blocks. A writer changes a copy."""

    number: int
    records: Blocks
    spaces: dict[str, VectorBlocks] = field(default_factory=dict)
    indexes: list[Any] = field(default_factory=list)
    defaults: dict[str, Any] = field(default_factory=dict)  # options for spaces that are added later
    metadata: bytes = b""  # the collection's own
    expires: str | None = None  # the field that says when a row expires
    version: int = 0
    serial: int = 0  # the last number given to a value that is written once, such as an id chunk
    flushes: int = 0
    slots: int = 0
    numbering: int = 0  # changes when compaction gives the rows new slots
    count: int = 0
    has_live_bits: bool = False
    record_bytes: int = 0  # in the blocks
    recut_rows: int = 0  # a block, if the records are due to be cut anew
    spare_records: int = 0  # the owner of record blocks that are not yet, or no longer, in use
    folded: int = 0  # the last patch that the blocks include
    patches: int = 0  # the last one's number
    patched: int = 0  # rows in those between
    id_merges: int = 0  # runs of the id map that are due to be merged
    known_patches: Any = field(default=None, compare=False)  # not stored; see `patches.of`

    def copy(self) -> "Head":
        return copy.deepcopy(self)

    def parts(self) -> set[int]:
        """The other owners of its values."""
        owners = {part.owner for part in (self.records, *self.spaces.values(), *self.indexes)}
        return (owners | {self.spare_records}) - {0, self.number}

    def next_serial(self) -> int:
        self.serial += 1
        return self.serial

    def space(self, owner: int) -> VectorBlocks:
        for space in self.spaces.values():
            if space.owner == owner:
                return space
        raise NotFound("the space was dropped")

    def vector_index(self, space: int) -> Any:
        """The index of the space with this owner number."""
        for index in self.indexes:
            if getattr(index, "space", None) == space:
                return index
        raise NotFound("the space was dropped")

    def index(self, kind: str) -> Any:
        """The first index of a kind, or None."""
        for index in self.indexes:
            if index.kind == kind:
                return index
        return None

    def as_stored(self) -> dict[str, Any]:
        return vars(self) | {
            "known_patches": None,
            "records": vars(self.records),
            "spaces": {name: vars(space) for name, space in self.spaces.items()},
            "indexes": [[index.kind, vars(index)] for index in self.indexes],
        }

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> "Head":
        for kind, _ in stored["indexes"]:
            if kind not in IndexRecord.classes:
                raise UnsupportedFormat(
                    f"this pqdb does not know the collection's {kind} index; upgrade pqdb"
                )
        parts: dict[str, Any] = {
            "records": Blocks(**stored["records"]),
            "spaces": {name: VectorBlocks(**space) for name, space in stored["spaces"].items()},
            "indexes": [IndexRecord.classes[kind].from_stored(own) for kind, own in stored["indexes"]],
        }
        return cls(**stored | parts)


def main_space(spaces: Mapping[str, Any]) -> str | None:
    """The one that a plain array means."""
    return DEFAULT_SPACE if DEFAULT_SPACE in spaces else next(iter(spaces)) if len(spaces) == 1 else None


def tip_key(collection: int) -> bytes:
    """Not where format 1 had it, so that a running pqdb 0.1 misses it, and then finds the format changed."""
    return keys.key(collection, Kind.TIP, 1)


def write_head(txn: Transaction, head: Head, tail_records: int) -> None:
    head.version += 1
    txn.save(head.number, Kind.HEAD, 0, head.as_stored())
    txn.put(tip_key(head.number), TIP.pack(head.version, tail_records))
