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
from pqdb.platform import access, files
from pqdb.storage import catalog, cells, columns, verify, writer
from pqdb.storage.generation import current_entries
from pqdb.storage.tail import Tail
from pqdb.storage.view import View
from pqdb.store import folder, keys
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction, translating

_BYTES_A_TRANSACTION = 32 << 20
_DRAFT = "compacting.partial"
_LEFTOVERS = {_DRAFT, folder.WRITER, "lost+found"}  # a folder that holds only these counts as empty
_EVERYTHING = bytes(1), b"\xff" * (keys.KEY_BYTES + 1)


@contextmanager
def _new_store(path: Path) -> Iterator[Environment]:
    """An empty database in an existing folder, which is on disk when the block ends."""
    folder.create(path)
    target = Environment(path, durable=False)
    try:
        yield target
    finally:
        target.withdraw()
    files.sync(path / folder.DATA)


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


def _copy_to_new_folder(environment: Environment, source: Transaction, path: Path) -> None:
    refusal = AlreadyExists(f"{path} exists already; a copy never overwrites")
    if path.exists():
        raise refusal
    if any(parent.exists() and not parent.is_dir() for parent in path.parents):
        raise InvalidInput(f"{path} lies under a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f"{path.name[:50]}.", path.parent) as scratch:
        draft = Path(scratch, "copy")
        draft.mkdir()
        with _new_store(draft) as target:
            _copy_values(source, target, *_EVERYTHING)
        for name in (folder.DATA, folder.READERS, folder.WRITER):
            access.copy(os.fstat(source.file), draft / name, 0o200)
        access.copy(environment.path.stat(), draft, 0o700)
        files.sync(draft)
        try:
            draft.rename(path)
        except OSError:
            if path.exists():
                raise refusal from None
            raise
    with contextlib.suppress(PermissionError):  # the parent need not be readable
        files.sync(path.parent)


def backup(environment: Environment, path: Path) -> None:
    environment.check_pages()
    with translating(), environment.reading(committed=True) as txn:
        _copy_to_new_folder(environment, txn, path)


def restore(environment: Environment, path: Path, replace: bool) -> None:
    if found := verify.problems(environment):
        raise Corrupt(f"the backup is damaged, so nothing was restored: {found[0]}")
    with translating(), environment.reading(committed=True) as txn:
        if not path.exists():
            return _copy_to_new_folder(environment, txn, path)
        if not path.is_dir() or not (folder.holds_database(path) or set(os.listdir(path)) <= _LEFTOVERS):
            raise AlreadyExists(f"{path} exists already, and is not a database")
        if folder.holds_database(path) and not replace:
            raise AlreadyExists(
                f"{path} exists already", advice="pass replace=True to overwrite the database there"
            )
        with contextlib.closing(files.Descriptor(path)) as presence:
            if not presence.lock(wait=False):
                raise Busy(f"{path} is open, here or in another process; close it before restoring over it")
            with _draft_in(path) as draft:
                with _new_store(draft) as target:
                    _copy_values(txn, target, *_EVERYTHING)
                _swap_in(draft, os.fstat(txn.file))


@contextmanager
def _draft_in(path: Path) -> Iterator[Path]:
    draft = path / _DRAFT
    shutil.rmtree(draft, ignore_errors=True)  # left by one that was killed
    try:
        draft.mkdir(0o700)
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _swap_in(draft: Path, source: os.stat_result) -> None:
    """Replace the database around the draft, which nobody has mapped. It stays open to the same users."""
    path = draft.parent
    original = (path / folder.DATA).stat() if (path / folder.DATA).exists() else source
    access.copy(original, draft / folder.DATA, 0o200)
    files.replace(draft / folder.DATA, path / folder.DATA)


def compact(environment: Environment) -> None:
    """This process's plain reads go on meanwhile, and its writes and snapshots wait."""
    environment.require_plain_thread("compact()")
    path = environment.path
    with translating(), environment.only_user("compact()"), _draft_in(path) as draft:
        numbers = sorted(environment.read(catalog.names).values())
        # A trainer holds slots between its transactions, so they must not be renumbered under it. One that
        # starts after this look waits at the gate before it reads any.
        for number in numbers:
            with environment.trainer_lock(number, wait=False) as is_free:
                if not is_free:
                    raise Busy("a collection is being trained; try again when that has finished")
        environment.check_pages()
        with environment.reading() as txn, _new_store(draft) as target:
            if problem := next(verify.checksums(txn), None):  # a damaged key could fall out of the copy
                raise Corrupt(problem)
            _copy_values(txn, target, keys.CATALOG, keys.key(1, 0))
            for number in numbers:
                _compact_collection(txn, verify.fresh_view(txn, number), target)
        with environment.alone("compact()"):
            environment.unmap()
            _swap_in(draft, (path / folder.DATA).stat())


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
    renumbered, first = (staying.cumsum() - 1).astype("<i4"), 0
    all_sizes: list[np.ndarray] = []
    starts: list[int] = []
    for entries, stop in current_entries(lambda: contextlib.nullcontext((source, view)), directory, layers):
        entries = entries.compress(staying[entries["slot"]])
        entries["slot"] = renumbered[entries["slot"]]
        write, sizes, more = cells.storing(directory.collection, directory.generation, entries, first, stop)
        target.write(write, durable=False)
        first, all_sizes, starts = stop, [*all_sizes, sizes], starts + more
    loose = renumbered[layers.loose[staying[layers.loose]]]
    copied = directory._replace(sizes=np.concatenate(all_sizes), starts=[*starts, first], loose=loose)
    target.write(copied.save, durable=False)
