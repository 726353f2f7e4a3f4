"""Which database this is, which commit it is at, and which keys its latest commits changed.

`backup(update=True)` uses this to tell whether a copy is an earlier state of the database, and where the two
can differ. Every commit adds an entry to the log, and the oldest entries give way.
"""

import hashlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from pqdb.store import keys
from pqdb.store.transaction import Transaction, pack, unpack

_LOG, _HISTORY = 4, 5  # kinds under owner 0, in this order so that a commit finds both on one page
_KEY, _FIRST_ENTRY = keys.key(0, _HISTORY), keys.key(0, _LOG)
_ID_BYTES = 8
_ENTRY_OVERHEAD = 24  # bytes for its key and LMDB's node
_LOG_SHARE, _LEAST_LOG_BYTES = 1 / 512, 16 << 10  # it may take this share of the file, or at least so much
_LOG_KEPT = 7 / 8  # of that limit, when it is cut back
_SAMPLED_VALUES = 1024  # that tell one database of an older format from another


class Branch(NamedTuple):
    """The commits made to one database. Writing to a copy, or restoring it, starts a new branch."""

    id: bytes
    start: int  # the version at which it left the branch before


class History(NamedTuple):
    branches: list[Branch]  # the oldest first
    version: int
    commit_id: bytes  # tells commits of the same version apart
    layout_id: bytes  # changes when the same rows are stored in other bytes, as by `compact`
    is_copy: bool = False  # a backup that nobody has written to
    resets: int = 0  # how often an update has made this file's readers forget what they had read
    log_bytes: int = 0

    def after_commit(self) -> "History":
        own = self.branched() if self.is_copy else self
        return own._replace(version=self.version + 1, commit_id=new_id())

    def branched(self) -> "History":
        return self._replace(branches=[*self.branches, Branch(new_id(), self.version)], is_copy=False)

    def leads_to(self, later: "History") -> bool:
        """Whether `later` has all of this one's commits, as far as their branches and versions tell."""
        depth = len(self.branches)
        end = later.branches[depth].start if len(later.branches) > depth else later.version
        return later.branches[:depth] == self.branches and self.version <= end


_RESETS_AT = History._fields.index("resets")


def new_id() -> bytes:
    return os.urandom(_ID_BYTES)


def of_new_database() -> History:
    return History([Branch(new_id(), 0)], 0, new_id(), new_id())


def _stored(txn: Transaction) -> History | None:
    """None in formats 1 and 2."""
    if (stored := txn.find(_KEY)) is None:
        return None
    branches, *rest = unpack(stored)
    return History([Branch(*each) for each in branches], *rest)


def _derived(txn: Transaction) -> History:
    """For an older format: ids that its backups and its first write all arrive at, without writing to it."""
    every_key = list(txn.keys_between(keys.FIRST, keys.AFTER_LAST))
    digest = hashlib.blake2b(pack([txn.commit, every_key]), digest_size=_ID_BYTES)
    for key in every_key[:: 1 + len(every_key) // _SAMPLED_VALUES]:
        digest.update(txn.get(key, check=False))  # damage to one collection must not stop writes to others
    id = digest.digest()
    return History([Branch(id, 0)], txn.commit, id, id)


def read(txn: Transaction) -> History:
    return _stored(txn) or _derived(txn)


def version(txn: Transaction) -> int:
    return txn.commit if (stored := _stored(txn)) is None else stored.version


def is_copy(txn: Transaction) -> bool:
    """Upkeep leaves a copy alone, since any write would keep it from being updated."""
    return (stored := _stored(txn)) is not None and stored.is_copy


def resets(txn: Transaction) -> int:
    """Every reader asks this after each commit, so it makes no `History`."""
    return 0 if (stored := txn.find(_KEY)) is None else unpack(stored)[_RESETS_AT]


def is_own(key: bytes) -> bool:
    """Whether the key is one of this module's, which are never copied as they are."""
    return _FIRST_ENTRY <= key <= _KEY


def _entry_key(version: int) -> bytes:
    return keys.key(0, _LOG, *divmod(version, 2**32))


def _save(txn: Transaction, history: History) -> None:
    txn.put(_KEY, pack(history))
    txn.changed_keys.clear()


def start(txn: Transaction, history: History) -> None:
    """Give the database this history, with an empty log. What the transaction has changed is part of it."""
    txn.delete_between(_FIRST_ENTRY, _KEY)
    _save(txn, history._replace(log_bytes=0))


def advance(txn: Transaction, before: History, after: History) -> None:
    """Log what the transaction has changed as the step from one to the other."""
    entry = before.commit_id + b"".join(txn.changed_keys)
    txn.put(_entry_key(before.version), entry)
    log_bytes = before.log_bytes + _ENTRY_OVERHEAD + len(entry)
    if log_bytes > _LEAST_LOG_BYTES and log_bytes > _LOG_SHARE * txn.used_bytes():
        log_bytes = _shorten_log(txn, log_bytes)
    _save(txn, after._replace(log_bytes=log_bytes))


def _shorten_log(txn: Transaction, log_bytes: int) -> int:
    """Returns how many bytes are left."""
    kept, stop = _LOG_KEPT * max(_LEAST_LOG_BYTES, _LOG_SHARE * txn.used_bytes()), _KEY
    for key in txn.keys_between(_FIRST_ENTRY, _KEY):
        if log_bytes <= kept:
            stop = key
            break
        log_bytes -= _ENTRY_OVERHEAD + len(txn.get(key, check=False))
    txn.delete_between(_FIRST_ENTRY, stop)
    return log_bytes


def note_commit(txn: Transaction) -> None:
    """The last step of every write transaction."""
    if txn.written and txn.changed_keys:
        before = read(txn)
        advance(txn, before, before.after_commit())


def commit_id_at(txn: Transaction, version: int) -> bytes | None:
    """That of an earlier version, or None if the log does not have it."""
    entry = txn.find(_entry_key(version))
    return None if entry is None else bytes(entry[:_ID_BYTES])


def keys_changed_since(txn: Transaction, version: int) -> Iterator[bytes]:
    """For a version that the log has. Some keys come more than once, and some may have their old values."""
    for key in txn.keys_between(_entry_key(version), _KEY):
        entry = bytes(txn.get(key))
        yield from (entry[at : at + keys.KEY_BYTES] for at in range(_ID_BYTES, len(entry), keys.KEY_BYTES))
