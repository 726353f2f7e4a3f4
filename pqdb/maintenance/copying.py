"""Backup, restore and compaction. Each copies what is current aside, and then renames that into place."""

import contextlib
import itertools
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pqdb.errors import AlreadyExists, Busy, Corrupt, InvalidInput
from pqdb.maintenance import verify
from pqdb.maintenance.upkeep import Lane
from pqdb.platform import files, system
from pqdb.rows.access import Place, fresh_view
from pqdb.rows.rewriting import rewrite_collection
from pqdb.store import catalog, folder, registry
from pqdb.store.environment import Environment
from pqdb.store.interrupts import contextmanager
from pqdb.store.transaction import Transaction, translating

_DRAFT = "compacting.partial"
_LEFTOVERS = {_DRAFT, folder.WRITER, "lost+found"}  # a folder that holds only these counts as empty


def _copy_rows(source: Transaction, path: Path) -> None:
    """Make a database of what is current in an existing folder, and have it on disk."""
    target, collections = Environment(path, durable=False), catalog.names(source)

    def write(work: Callable[[Transaction], Any]) -> Any:
        return target.write(work, durable=False)

    def copy_catalog(txn: Transaction) -> None:
        catalog.write_root(txn, catalog.read_root(source)["last"], len(collections))
        for name, number in collections.items():
            catalog.enter(txn, name, number)

    try:
        folder.create(path)
        write(copy_catalog)
        for number in sorted(collections.values()):
            rewrite_collection(source, fresh_view(source, number), write)
        target.withdraw()
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # they hold files, which Windows would not remove
        target.withdraw()
        raise
    files.sync(path / folder.DATA)


def _copy_to_new_folder(environment: Environment, source: Transaction, path: Path) -> None:
    refusal = AlreadyExists(f"{path} exists already; a copy never overwrites")
    if files.exists(path):
        raise refusal
    if files.is_blocked(path.parent):
        raise InvalidInput(f"{path} lies under a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{path.name[:50]}."
    with tempfile.TemporaryDirectory(".partial", prefix, path.parent, ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, "copy")
        draft.mkdir()
        _copy_rows(source, draft)
        for name in (folder.DATA, folder.READERS, folder.WRITER):
            system.copy_access(environment.path / folder.DATA, draft / name, 0o200)
        system.copy_access(environment.path, draft, 0o700)
        files.sync(draft)
        try:
            system.rename(draft, path)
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
        if not files.exists(path):
            return _copy_to_new_folder(environment, txn, path)
        if not path.is_dir() or not (folder.holds_database(path) or set(os.listdir(path)) <= _LEFTOVERS):
            raise AlreadyExists(f"{path} exists already, and is not a database")
        if folder.holds_database(path) and not replace:
            raise AlreadyExists(
                f"{path} exists already", advice="pass replace=True to overwrite the database there"
            )
        with contextlib.closing(folder.presence(path)) as presence:
            if registry.is_open(path) or not presence.lock(wait=False):
                raise Busy(f"{path} is open, here or in another process; close it before restoring over it")
            with _draft_in(path) as draft:
                _copy_rows(txn, draft)
                _swap_in(draft, environment.path / folder.DATA)


@contextmanager
def _draft_in(path: Path) -> Iterator[Path]:
    draft = path / _DRAFT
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
    with translating(), environment.only_user("compact()"), _draft_in(path) as draft:
        numbers = sorted(environment.read(catalog.names).values())
        # A trainer holds slots between its transactions, so they must not be renumbered under it. One that
        # starts after this look waits before it reads any.
        for number, lane in itertools.product(numbers, Lane):
            with lane.lock(Place(environment, number, True), wait=False) as is_free:
                if not is_free:
                    raise Busy("a collection is being trained; try again when that has finished")
        environment.check_pages()
        with environment.reading() as txn:
            _copy_rows(txn, draft)
        with environment.alone("compact()"):
            environment.unmap()
            _swap_in(draft, path / folder.DATA)
