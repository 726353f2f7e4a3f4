"""The catalog: each collection's number by its name, and the numbers of its parts.

Numbers are never used again, so caches may rely on them. Format 1 kept all names in the root.
"""

import functools
import hashlib
import itertools
import struct
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from pqdb.errors import AlreadyExists, Corrupt, NotFound, UnsupportedFormat
from pqdb.store import keys
from pqdb.store.transaction import Transaction, pack, unpack

FORMAT_VERSION = 3
_NAMES = 3  # a kind of value under owner 0
_MOST_NAMED = 20  # in a message


@keys.named
class Kind(IntEnum):
    PART = 19  # under the collection, whose pages creating and dropping write anyway
    INSERT_ONLY = 29  # a mark; see `is_insert_only`


def read_root(txn: Transaction) -> dict[str, Any]:
    root = unpack(txn.get(keys.CATALOG))
    if root["format"] not in range(1, FORMAT_VERSION + 1):
        raise UnsupportedFormat(
            f"the database has format {root['format']}, and this pqdb reads up to format "
            f"{FORMAT_VERSION}; upgrade pqdb"
        )
    return root


def write_root(txn: Transaction, last: int, count: int) -> None:
    """`last` is the highest number given out, and `count` the number of collections."""
    txn.put(keys.CATALOG, pack({"format": FORMAT_VERSION, "last": last, "count": count}))


@functools.lru_cache(1024)
def _entry_key(name: str) -> bytes:
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return keys.key(0, _NAMES, *struct.unpack(">II", digest))


def _entry(txn: Transaction, name: str) -> dict[str, int]:
    """The collections whose names have the same digest as this one."""
    stored = txn.find(_entry_key(name))
    return {} if stored is None else unpack(stored)


def enter(txn: Transaction, name: str, number: int | None) -> None:
    """Give a name its number or, with None, remove it. The root's count is the caller's to keep."""
    entry = {each: own for each, own in (_entry(txn, name) | {name: number}).items() if own is not None}
    if entry:
        txn.put(_entry_key(name), pack(entry))
    else:
        txn.delete(_entry_key(name))


def find(txn: Transaction, name: str, root: dict[str, Any] | None = None) -> int | None:
    """`root`, here and below, spares reading it again."""
    root = root or read_root(txn)
    return (root["collections"] if root["format"] == 1 else _entry(txn, name)).get(name)


def count(txn: Transaction, root: dict[str, Any] | None = None) -> int:
    root = root or read_root(txn)
    return len(root["collections"]) if root["format"] == 1 else root["count"]


def _listed(txn: Transaction) -> Iterator[tuple[str, int]]:
    yield from read_root(txn).get("collections", {}).items()
    for key in txn.keys_between(keys.key(0, _NAMES), keys.key(0, _NAMES + 1)):
        yield from unpack(txn.get(key)).items()


def names(txn: Transaction) -> dict[str, int]:
    found = dict(_listed(txn))
    if len(found) != count(txn):
        raise Corrupt("an entry of the catalog is missing")
    return found


def number_of(txn: Transaction, name: str, root: dict[str, Any] | None = None) -> int:
    number = find(txn, name, root)
    if number is None:
        some = sorted(dict(itertools.islice(_listed(txn), _MOST_NAMED)))
        known = ", ".join(map(repr, some)) or "none"
        if count(txn) > len(some):
            known += f", and {count(txn) - len(some):,} more"
        raise NotFound(f"there is no collection {name!r}; the database has: {known}")
    return number


def _change_root(txn: Transaction, numbers: int, collections: int) -> int:
    root = read_root(txn)
    write_root(txn, root["last"] + numbers, root["count"] + collections)
    return root["last"] + numbers


def add(txn: Transaction, name: str) -> int:
    number = _change_root(txn, 1, 1)
    enter(txn, name, number)
    mark_insert_only(txn, number)
    return number


def is_insert_only(txn: Transaction, collection: int) -> bool:
    """Whether no row was deleted or overwritten since the collection was created or last rewritten.

    Its values then hold no deleted data, and a backup may copy them as they are.
    """
    return txn.has(keys.key(collection, Kind.INSERT_ONLY))


def mark_insert_only(txn: Transaction, collection: int) -> None:
    txn.put(keys.key(collection, Kind.INSERT_ONLY))


def note_overwrite(txn: Transaction, collection: int) -> None:
    """For every write that deletes a row, or replaces or removes a part of one."""
    txn.delete(keys.key(collection, Kind.INSERT_ONLY))


def drop(txn: Transaction, name: str) -> None:
    """It reads only keys of the collection itself, which may be damaged."""
    number = number_of(txn, name)
    for owner in (*parts(txn, number), number):
        txn.delete_between(keys.key(owner, 0), keys.key(owner + 1, 0))
    enter(txn, name, None)
    _change_root(txn, 0, -1)


def rename(txn: Transaction, old: str, new: str, replace: bool) -> None:
    number = number_of(txn, old)
    if find(txn, new) is not None:
        if not replace:
            raise AlreadyExists(
                f"collection {new!r} exists already", advice="pass replace=True to replace it"
            )
        if new != old:
            drop(txn, new)
    enter(txn, old, None)
    enter(txn, new, number)


def parts(txn: Transaction, collection: int) -> list[int]:
    """The owner numbers of a collection's spaces and indexes. Those from format 1 share the collection's."""
    found = txn.keys_between(keys.key(collection, Kind.PART), keys.key(collection, Kind.PART + 1))
    return [keys.split(key)[2] for key in found]


def add_part(txn: Transaction, collection: int, owner: int | None = None) -> int:
    owner = owner or _change_root(txn, 1, 0)
    txn.put(keys.key(collection, Kind.PART, owner))
    return owner


def drop_part(txn: Transaction, collection: int, owner: int, kinds: Any) -> None:
    for kind in kinds:
        txn.delete_numbers(owner, kind)
    txn.delete(keys.key(collection, Kind.PART, owner))
