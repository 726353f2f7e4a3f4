"""Backup, restore and compaction. Each copies what is current aside, and then renames that into place."""

import contextlib
import itertools
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pqdb.errors import AlreadyExists, Busy, Corrupt, InvalidInput
from pqdb.maintenance import verify
from pqdb.maintenance.upkeep import Lane
from pqdb.platform import files, system
from pqdb.rows import expiry
from pqdb.rows.access import Place, fresh_view
from pqdb.rows.rewriting import rewrite_collection
from pqdb.store import catalog, folder, history, keys, registry
from pqdb.store.environment import Environment
from pqdb.store.history import History
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction, translating

Value = TypeVar("Value", bound=memoryview | None)
BATCH_KEYS, _BATCH_BYTES = 4096, 16 << 20
_DRAFT, ARRIVING = "compacting.partial", "arriving.partial"
_LEFTOVERS = {_DRAFT, ARRIVING, folder.WRITER, "lost+found"}  # a folder that holds only these counts as empty


def _has_dead_data(source: Transaction, collection: int) -> bool:
    """Whether it holds something that has been deleted or replaced, or has expired."""
    if not catalog.is_insert_only(source, collection):
        return True
    return len(expiry.expired_slots(source, fresh_view(source, collection))) > 0


def _copy_rows(source: Transaction, path: Path, past: History, *, rewrites_all: bool = False) -> None:
    """Make a database of what is current in an existing folder, with that history, and have it on disk.

    A collection without deleted data keeps its bytes, so that an update finds them equal to the original's.
    """
    target, collections = Environment(path, durable=False), catalog.names(source)
    numbers = sorted(collections.values())
    rewritten = {number for number in numbers if rewrites_all or _has_dead_data(source, number)}

    def write(work: Callable[[Transaction], Any]) -> Any:
        return target.write(work, durable=False)

    def copy_catalog(txn: Transaction) -> None:
        catalog.write_root(txn, catalog.read_root(source)["last"], len(collections))
        for name, number in collections.items():
            catalog.enter(txn, name, number)

    def finish(txn: Transaction) -> None:
        for number in rewritten:
            catalog.mark_insert_only(txn, number)
        history.start(txn, past._replace(layout_id=history.new_id()) if rewritten else past)

    try:
        folder.create(path, source.page_size)
        write(copy_catalog)
        for number in numbers:
            if number in rewritten:
                rewrite_collection(source, expiry.unexpired(source, fresh_view(source, number)), write)
            else:
                _copy_values(source, number, write)
        write(finish)
        target.withdraw()
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # they hold files, which Windows would not remove
        target.withdraw()
        raise
    files.sync(path / folder.DATA)


def _copy_values(source: Transaction, collection: int, write: Callable[[Any], Any]) -> None:
    def copy(txn: Transaction, batch: list[tuple[bytes, memoryview]]) -> None:
        for key, value in batch:
            txn.put(key, value)

    owners = sorted({collection, *catalog.parts(source, collection)})
    own_keys = (
        key for owner in owners for key in source.keys_between(keys.key(owner, 0), keys.key(owner + 1, 0))
    )
    for batch in in_batches((key, source.get(key)) for key in own_keys):
        write(partial(copy, batch=batch))


def in_batches(values: Iterable[tuple[bytes, Value]]) -> Iterator[list[tuple[bytes, Value]]]:
    """Keys and their values, in lists that are small enough for a transaction or a message."""
    batch, size = [], 0
    for key, value in values:
        batch.append((key, value))
        size += 0 if value is None else len(value)
        if size >= _BATCH_BYTES or len(batch) == BATCH_KEYS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def scratch_beside(path: Path) -> tempfile.TemporaryDirectory[str]:
    """A private folder on the same file system."""
    if files.is_blocked(path.parent):
        raise InvalidInput(f"{path} lies under a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(
        ".partial", f"{path.name[:50]}.", path.parent, ignore_cleanup_errors=True
    )


def _copy_to_new_folder(environment: Environment, source: Transaction, path: Path, past: History) -> None:
    with scratch_beside(path) as scratch:
        draft = Path(scratch, "copy")
        draft.mkdir()
        _copy_rows(source, draft, past)
        for name in (folder.DATA, folder.READERS, folder.WRITER):
            system.copy_access(environment.path / folder.DATA, draft / name, 0o200)
        system.copy_access(environment.path, draft, 0o700)
        files.sync(draft)
        try:
            system.rename(draft, path)
        except OSError:
            if path.exists():
                raise AlreadyExists(f"{path} exists already; a copy never overwrites") from None
            raise
    with contextlib.suppress(PermissionError):  # the parent need not be readable
        files.sync(path.parent)


def _copy_over(environment: Environment, source: Transaction, path: Path, past: History) -> None:
    """Into a folder that exists, in place of any database there."""
    with contextlib.closing(folder.presence(path)) as presence:
        if registry.is_open(path) or not presence.lock(wait=False):
            raise Busy(f"{path} is open, here or in another process; close it first")
        with draft_in(path) as draft:
            _copy_rows(source, draft, past)
            _swap_in(draft, environment.path / folder.DATA)


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and set(os.listdir(path)) <= _LEFTOVERS


def require_vacant(path: Path, update: bool) -> None:
    """Raise unless a new backup may be made there. An update also takes an empty folder."""
    if files.exists(path) and not (update and _is_empty_folder(path)):
        if not folder.holds_database(path):
            raise AlreadyExists(f"{path} exists already, and is not a database")
        raise AlreadyExists(f"{path} exists already", advice="pass update=True to bring a backup up to date")


def backup(environment: Environment, path: Path, update: bool) -> int:
    """Make a new backup, and return its size."""
    environment.check_pages()
    with translating(), environment.reading(committed=True) as txn:
        require_vacant(path, update)
        copy = _copy_over if update and files.exists(path) else _copy_to_new_folder
        copy(environment, txn, path, history.read(txn)._replace(is_copy=True))
        return (path / folder.DATA).stat().st_size


def restore(environment: Environment, path: Path, replace: bool) -> None:
    if found := verify.problems(environment):
        raise Corrupt(f"the backup is damaged, so nothing was restored: {found[0]}")
    with translating(), environment.reading(committed=True) as txn:
        past = history.read(txn).branched()
        if not files.exists(path):
            return _copy_to_new_folder(environment, txn, path, past)
        if not (folder.holds_database(path) or _is_empty_folder(path)):
            raise AlreadyExists(f"{path} exists already, and is not a database")
        if folder.holds_database(path) and not replace:
            raise AlreadyExists(
                f"{path} exists already", advice="pass replace=True to overwrite the database there"
            )
        _copy_over(environment, txn, path, past)


@contextmanager
def draft_in(path: Path, name: str = _DRAFT) -> Iterator[Path]:
    draft = path / name
    shutil.rmtree(draft, ignore_errors=True)  # left by one that was killed
    try:
        draft.mkdir(0o700)
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _swap_in(draft: Path, source: Path) -> None:
    """Replace the database around the draft, which nobody has mapped. It stays open to the same users."""
    path = draft.parent
    original = path / folder.DATA if files.exists(path / folder.DATA) else source
    system.copy_access(original, draft / folder.DATA, 0o200)
    files.replace(draft / folder.DATA, path / folder.DATA)


def compact(environment: Environment) -> None:
    """This process's plain reads go on meanwhile, and its writes and snapshots wait."""
    path = environment.path
    with translating(), environment.only_user("compact()"), draft_in(path) as draft:
        numbers = sorted(environment.read(catalog.names).values())
        # A trainer holds slots between its transactions, so they must not be renumbered under it. One that
        # starts after this look waits before it reads any.
        for number, lane in itertools.product(numbers, Lane):
            with lane.lock(Place(environment, number, True), wait=False) as is_free:
                if not is_free:
                    raise Busy("a collection is being trained; try again when that has finished")
        environment.check_pages()
        with environment.reading() as txn:
            past = history.read(txn)
            if past.is_copy:  # it stays at its version, so that its updates go on
                _copy_rows(txn, draft, past)
            else:
                _copy_rows(txn, draft, past.after_commit(), rewrites_all=True)
        with environment.alone("compact()"):
            environment.unmap()
            _swap_in(draft, path / folder.DATA)
