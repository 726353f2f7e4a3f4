"""Backup, restore and compaction. Each builds a whole copy aside, and then renames it into place."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pqdb.errors import AlreadyExists, Busy, Corrupt, InvalidInput
from pqdb.storage import catalog, cells, columns, folder, keys, verify, writer
from pqdb.storage.environment import Environment, translating
from pqdb.storage.folder import Descriptor
from pqdb.storage.generation import current_entries
from pqdb.storage.keys import Kind
from pqdb.storage.tail import Tail
from pqdb.storage.transaction import Transaction
from pqdb.storage.view import View

_BYTES_A_TRANSACTION = 32 << 20
_DRAFT = "compacting"


@contextlib.contextmanager
def _new_store(path: Path) -> Iterator[Environment]:
    """An empty database in an existing folder, which is on disk when the block ends."""
    folder.create(path)
    target = Environment(path, durable=False)
    try:
        yield target
    finally:
        target.unmap()
    folder.sync(path / folder.DATA)


def _copy_values(source: Transaction, target: Environment, start: bytes, stop: bytes) -> None:
    """Copy a range of keys in bounded transactions, checking each value on the way."""

    def copy(txn: Transaction) -> bytes | None:
        for key in source.keys_between(start, stop):
            if txn.written > _BYTES_A_TRANSACTION:
                return key
            txn.put(key, source.get(key))
        return None

    while (following := target.write(copy, durable=False)) is not None:
        start = following


def _kinds(number: int, first: int, last: int) -> tuple[bytes, bytes]:
    return keys.key(number, first), keys.key(number, last + 1)


def _copy_to_new_folder(source: Transaction, path: Path) -> None:
    if path.exists():
        raise AlreadyExists(f"{path} exists already; a copy never overwrites")
    if any(parent.exists() and not parent.is_dir() for parent in path.parents):
        raise InvalidInput(f"{path} lies under a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f"{path.name}.", path.parent) as scratch:
        draft = Path(scratch, "copy")
        draft.mkdir()
        with _new_store(draft) as target:
            _copy_values(source, target, bytes(1), b"\xff")
        _keep_access(source.file, draft)
        folder.sync(draft)
        draft.rename(path)
    folder.sync(path.parent)


def _keep_access(source_file: int, draft: Path) -> None:
    """A copy must not be readable by more users than the original, nor by fewer."""
    status = os.fstat(source_file)
    os.chmod(draft / folder.DATA, status.st_mode & 0o777 | 0o200)


def backup(environment: Environment, path: Path) -> None:
    in_transaction = environment.thread.session is not None and environment.thread.session.writable
    environment.check_pages()
    with translating(), environment.reading(ignore_session=in_transaction) as txn:
        _copy_to_new_folder(txn, path)


def restore(environment: Environment, path: Path, replace: bool) -> None:
    if found := verify.problems(environment):
        raise Corrupt(f"the backup is damaged, so nothing was restored: {found[0]}")
    with translating(), environment.reading() as txn:
        if not path.exists():
            return _copy_to_new_folder(txn, path)
        if not path.is_dir() or (any(path.iterdir()) and not replace):
            raise AlreadyExists(f"{path} exists already; pass replace=True to overwrite a database there")
        with _replacing(path) as target:
            _copy_values(txn, target, bytes(1), b"\xff")


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Environment]:
    """An empty database that takes the place of the one at `path`, which nobody may have open."""
    with contextlib.closing(Descriptor(path)) as presence:
        if not presence.lock(wait=False):
            raise Busy(f"{path} is open in another process or handle, which would lose its writes")
        draft = path / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)  # left by one that was killed
        try:
            draft.mkdir()
            with _new_store(draft) as target:
                yield target
            if (path / folder.DATA).exists():
                status = (path / folder.DATA).stat()
                shutil.copymode(path / folder.DATA, draft / folder.DATA)
                with contextlib.suppress(PermissionError):  # an administrator may compact a service's file
                    os.chown(draft / folder.DATA, status.st_uid, status.st_gid)
            os.replace(draft / folder.DATA, path / folder.DATA)
            folder.sync(path)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def compact(environment: Environment) -> None:
    environment.require_plain_thread("compact()")
    with translating(), environment.without_trainers(), environment.alone("compact()"):
        environment.unmap()
        source = Environment(environment.path, durable=False, announce=False)
        try:
            with _replacing(environment.path) as target:
                source.check()
                with source.reading() as txn:
                    _copy_values(txn, target, keys.CATALOG, keys.key(1, 0))
                    for number in sorted(catalog.names(txn).values()):
                        _compact_collection(txn, verify.fresh_view(txn, number), target)
                source.unmap()
        finally:
            source.unmap()
            environment.announce()


def _compact_collection(source: Transaction, view: View, target: Environment) -> None:
    """Copy a collection. If it has unused slots, its rows are numbered anew, without gaps."""
    old = view.head
    if old.slots - old.count + sum(row is None for row in view.tail.rows.values()) <= old.slots // 100:
        return _copy_values(source, target, keys.key(old.number, 0), keys.key(old.number + 1, 0))
    sealed = View(view.sealed, Tail())
    staying = sealed.live(source)
    staying[[slot for slot in view.tail.rows if slot < old.slots]] = False  # the tail's rows are added last
    slots = np.flatnonzero(staying)
    head = old.copy()
    head.slots = head.count = head.seal = head.record_bytes = 0
    head.column_runs, head.numbering = [], old.numbering + 1
    row_bytes = 4 * old.settings.dim + 256 + old.record_bytes // max(old.count, 1)
    step = max(1, _BYTES_A_TRANSACTION // row_bytes)

    def append(rows: View, some: np.ndarray, with_vectors: bool, model: Any = None) -> None:
        ids, metadata = rows.records(source, some)
        new = np.arange(head.slots, head.slots + len(some))
        vectors = rows.vectors(source, some) if with_vectors else np.empty((len(some), 0), np.float32)
        change = writer.Change(new, ids, metadata, vectors, mapped_ids=ids, mapped_slots=new)
        target.write(lambda txn: writer.apply_change(txn, head, change, model), durable=False)

    for start in range(0, len(slots), step):
        append(sealed, slots[start : start + step], old.settings.keep != "codes")
    head.merged_seal, head.unmerged = head.seal, 0
    if old.model:
        _copy_cells(source, sealed, target, staying)
    if recent := list(view.tail_rows()):
        append(view, np.array(recent), True, view.model(source) if old.model else None)
    _copy_values(
        source,
        target,
        keys.key(old.number, Kind.MODEL, old.model),
        keys.key(old.number, Kind.MODEL, old.model + 1),
    )
    _copy_values(source, target, *_kinds(old.number, Kind.CALIBRATION, Kind.TRAINING))

    def finish(txn: Transaction) -> None:
        if past := {name for run in view.column_runs(source) for name in run.names}:
            columns.update(txn, head, np.ones(head.slots, bool), np.empty(0, np.int64), past)
        txn.delete_numbers(head.number, Kind.DELTA, 0, head.merged_seal + 1)
        catalog.write_head(txn, head, 0)

    target.write(finish, durable=False)


def _copy_cells(source: Transaction, view: View, target: Environment, staying: np.ndarray) -> None:
    directory, layers = view.sealed.directory(source), view.sealed.layers(source)
    renumbered, first, all_sizes, starts = (staying.cumsum() - 1).astype("<i4"), 0, [], []
    for entries, stop in current_entries(lambda: contextlib.nullcontext((source, view)), directory, layers):
        entries = entries.compress(staying[entries["slot"]])
        entries["slot"] = renumbered[entries["slot"]]
        write, sizes, more = cells.storing(directory.collection, directory.generation, entries, first, stop)
        target.write(write, durable=False)
        first, all_sizes, starts = stop, [*all_sizes, sizes], starts + more
    loose = renumbered[layers.loose[staying[layers.loose]]]
    copied = directory._replace(sizes=np.concatenate(all_sizes), starts=[*starts, first], loose=loose)
    target.write(copied.save, durable=False)
