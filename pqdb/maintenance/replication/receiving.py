"""The copy's end of an update. It gathers the changes aside, and then stores them all in one commit."""

import contextlib
import itertools
import os
import stat
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgpack

from pqdb.errors import Busy, Corrupt, UnsupportedFormat
from pqdb.maintenance import copying
from pqdb.maintenance.replication import differences, messages
from pqdb.maintenance.replication.differences import Change
from pqdb.maintenance.replication.messages import Original
from pqdb.store import catalog, folder, history, keys, registry
from pqdb.store.environment import Environment
from pqdb.store.history import History
from pqdb.store.transaction import Transaction, translating

_SPOOLED_IN_MEMORY = 32 << 20  # bytes of changes; more go to a temporary file
_NOTHING = memoryview(b"")


class Receiver:
    """Answers the requests of one backup after another. Between them it holds nothing open."""

    def __init__(self, path_of: Callable[[str], Path]) -> None:
        self._path_of, self._held = path_of, contextlib.ExitStack()
        self._target: _Target | None = None

    def close(self) -> None:
        """Give up any backup that is under way."""
        self._target = None
        self._held.close()

    def answer(self, request: bytes) -> bytes:
        with translating():
            return messages.encode(*self._answer(messages.decode(request)))

    def _answer(self, request: list[Any]) -> list[Any]:
        target = self._target
        match request:
            case ["begin", versions, *_] if versions != messages.VERSIONS:
                raise UnsupportedFormat("the two ends of the backup need the same version of pqdb")
            case ["begin", _, bytes(place), bool(update), fields] if not target:
                path = self._path_of(place.decode(errors="surrogateescape"))
                original = messages.decode_original(fields)
                if update and folder.holds_database(path):
                    self._target = backup = _Backup(self._held, path, original.history)
                    return list(backup.found)
                self._target = _NewBackup(self._held, path, original, update)
                return []
            case ["keys", bytes(last)] if target:
                return target.environment.read(_keys_after, last)
            case ["compare", list(values)] if target:
                return target.compare(values)
            case ["changes", bytes(stream)] if target:
                target.spool.write(stream)
                return []
            case ["commit", bool(resets_readers)] if target:
                target.commit(resets_readers)
                self.close()
                return []
            case ["end"]:
                self.close()
                return []
        raise messages.garbled()


class _Target(ABC):
    """A database that changes are sent to. `held` closes it."""

    def __init__(self, held: contextlib.ExitStack, path: Path, original: History, *, durable: bool) -> None:
        self.original, handle = original._replace(is_copy=True), _Handle()
        self.environment: Environment = registry.acquire(path, handle, readonly=True, durable=durable)
        held.callback(registry.release, self.environment, handle)
        self.spool = held.enter_context(tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY, dir=str(path)))  # noqa: SIM115

    def compare(self, values: list[Any]) -> list[bytes | None]:
        """For each of the original's values: None if the copy has it, or else the digests of what it has."""
        return self.environment.read(lambda txn: [_compare(txn, each) for each in values])

    @abstractmethod
    def commit(self, resets_readers: bool) -> None:
        """`resets_readers`, unless the changes are just those of the original's commits. See `views_for`."""


class _Handle:
    """Keeps a database open in the registry."""


class _Backup(_Target):
    """One that exists, and that others may be reading."""

    def __init__(self, held: contextlib.ExitStack, path: Path, original: History) -> None:
        super().__init__(held, path, original, durable=True)
        self.found = self.environment.read(self._checked_history)
        if self.found.version != original.version:
            # The commit of an update that was killed at its very end shows only once a writer has begun.
            self.found = self.environment.write(self._checked_history)

    def _checked_history(self, txn: Transaction) -> History:
        found = history.read(txn)
        messages.require_earlier_backup(self.environment.path, found, self.original)
        return found

    def commit(self, resets_readers: bool) -> None:
        def store(txn: Transaction) -> None:
            if history.read(txn) != self.found:
                raise Busy(f"{self.environment.path} was changed during its update; try again")
            _apply(txn, self.spool)
            catalog.names(txn)  # which raises unless the result can be opened
            after = self.original._replace(resets=self.found.resets + resets_readers)
            if resets_readers:
                history.start(txn, after)
            else:
                history.advance(txn, self.found, after)

        self.environment.write(store)


class _NewBackup(_Target):
    """The values arrive in a draft. A backup of that then leaves out any deleted data."""

    def __init__(self, held: contextlib.ExitStack, path: Path, original: Original, update: bool) -> None:
        copying.require_vacant(path, update)
        self._path, self._update = path, update
        # An empty folder may be another file system's, or the only one that can be written to.
        if path.exists():
            draft = held.enter_context(copying.draft_in(path, copying.ARRIVING)) / "draft"
        else:
            draft = Path(held.enter_context(copying.scratch_beside(path)), "draft")
        draft.mkdir()
        folder.create(draft, original.page_size)
        with contextlib.suppress(PermissionError):  # some file systems have no permissions
            draft.chmod(0o700 | _for_other_users(original.folder_mode))
            (draft / folder.DATA).chmod(0o600 | _for_other_users(original.file_mode))
        super().__init__(held, draft, original.history, durable=False)

    def _store_spooled(self) -> None:
        self.environment.write(partial(_apply, spool=self.spool), durable=False)
        self.spool.seek(0)
        self.spool.truncate()

    def compare(self, values: list[Any]) -> list[bytes | None]:
        self._store_spooled()  # nobody reads the draft, so it need not hold all changes in one transaction
        return super().compare(values)

    def commit(self, resets_readers: bool) -> None:
        self._store_spooled()
        self.environment.write(partial(history.start, history=self.original), durable=False)
        copying.backup(self.environment, self._path, self._update)


def _for_other_users(mode: int) -> int:
    """The group here is not the original's, so it and the others get only the rights that both had."""
    rights = (mode >> 3) & mode & stat.S_IRWXO
    return rights << 3 | rights


def _keys_after(txn: Transaction, last: bytes) -> list[bytes]:
    start = _checked(last) if last else keys.FIRST
    later = (
        key for key in txn.keys_between(start, keys.AFTER_LAST) if key > last and not history.is_own(key)
    )
    return list(itertools.islice(later, copying.BATCH_KEYS))


def _checked(key: bytes) -> bytes:
    if len(key) != keys.KEY_BYTES or history.is_own(key):
        raise messages.garbled()
    return key


def _sound_value(txn: Transaction, key: bytes) -> memoryview | None:
    """A damaged value counts as missing, and so is replaced."""
    try:
        return txn.get(key)
    except Corrupt:
        return None


def _compare(txn: Transaction, fields: Any) -> bytes | None:
    match fields:
        case [bytes(key), int(size), bytes(digest)]:
            if (own := _sound_value(txn, _checked(key))) is None:
                return b""
            return None if differences.digest_of(own) == digest else differences.piece_digests(own[:size])
    raise messages.garbled()


def _spooled_changes(spool: IO[bytes]) -> Iterator[Change]:
    size = spool.seek(0, os.SEEK_END)
    spool.seek(0)
    limits = {"max_array_len": len(Change._fields), "max_map_len": 0, "max_ext_len": 0}
    stream = msgpack.Unpacker(spool, max_buffer_size=0, **limits)  # only bytes that have arrived take memory
    while stream.tell() < size:
        try:
            fields = stream.unpack()
        except (ValueError, msgpack.UnpackException):
            raise messages.garbled() from None
        match fields:
            case [bytes(key), bytes() | None as digest, bytes(kept), bytes(data)]:
                yield Change(_checked(key), digest, kept, data)
            case _:
                raise messages.garbled()


def _apply(txn: Transaction, spool: IO[bytes]) -> None:
    for change in _spooled_changes(spool):
        if change.digest is None:
            txn.delete(change.key)
        else:
            txn.put(change.key, differences.applied(change, txn.get(change.key) if change.kept else _NOTHING))
