"""Putting a file's batches into a collection, all or none.

LMDB holds an open transaction's writes in memory. So a new or empty collection is filled under a draft name,
a commit a batch, and renamed into place. Only a collection that has rows needs one long transaction.
"""

import contextlib
import itertools
import os
import re
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from typing import Any

import pqdb
from pqdb.cli.output import Progress
from pqdb.formats import Batch
from pqdb.platform.files import Descriptor

_DRAFT = re.compile(r"\.import-[0-9a-f]{32}")
_MOST_FIELDS = 1000
_TYPE_WORDS = {str: "text", dict: "object", type(None): "null"} | dict.fromkeys(
    (int, float, Decimal), "number"
)


def is_draft(name: str) -> bool:
    return bool(_DRAFT.fullmatch(name))


def _import_lock(database: pqdb.Database) -> contextlib.closing[Descriptor]:
    """Each running import holds a shared lock on this file, which the system frees if it is killed."""
    return contextlib.closing(Descriptor(database.path / "import.lock", os.O_CREAT))


def drop_abandoned_drafts(database: pqdb.Database) -> None:
    if any(map(is_draft, database.collections())):
        with _import_lock(database) as lock:
            if lock.lock(wait=False):
                for name in filter(is_draft, database.collections()):
                    database.drop_collection(name)


def _reading_ahead(batches: Iterator[Batch]) -> Generator[Batch, None, None]:
    """The next batch is read while this one is written."""
    with ThreadPoolExecutor(1) as reader:
        batch = next(batches, None)
        while batch is not None:
            coming = reader.submit(next, batches, None)
            yield batch
            batch = coming.result()


def _is_unused(rows: pqdb.Collection) -> bool:
    """Whether its settings are all that it holds: no rows, no index and no tuning queries."""
    info = rows.info()
    return not (info.count or info.trainings or rows.health().disk["codebooks and calibration"])


def _settings_of(rows: pqdb.Collection) -> dict[str, Any]:
    info = vars(rows.info())
    same = ("dim", "metric", "keep", "subspaces", "bits", "nlist", "auto_train")
    return {name: info[name] for name in same} | {"recall": info["target_recall"], "metadata": rows.metadata}


def _makeup(rows: pqdb.Collection) -> dict[str, Any]:
    """All that an unused collection says of itself, which a draft must match to take its place."""
    info = vars(rows.info())
    return info | dict.fromkeys(("name", "disk_bytes", "auto_train")) | {"spaces": list(info["spaces"])}


class Load:
    """One import. `batches()` reads the file from its start, and gives at least one batch."""

    def __init__(self, batches: Callable[[], Iterator[Batch]], upsert: bool, progress: Progress) -> None:
        self._batches, self._upsert, self._progress = batches, upsert, progress
        self.rows = 0
        self.fields: dict[str, list[str]] = {}  # the types that each has had

    def into(self, path: str, name: str, settings: dict[str, Any], atomic: bool) -> pqdb.Info:
        """`settings` are those of a new collection, and an existing one must not differ from them."""
        self._progress("reading", 0, 1)
        with contextlib.closing(_reading_ahead(self._batches())) as rest:
            first = next(rest)  # before anything is created
            with pqdb.open(path) as database:
                drop_abandoned_drafts(database)
                batches: Iterable[Batch] = itertools.chain([first], rest)
                try:  # which also refuses a bad name before the work
                    rows = self._existing(database, name, first, settings)
                    own = _settings_of(rows) if _is_unused(rows) else None
                except pqdb.NotFound:
                    own = settings | {"dim": first.dim, "metric": settings["metric"] or first.metric}
                if own is not None:
                    if self._through_draft(database, name, own, batches):
                        return database[name].info()
                    rest.close()
                    rows, batches = self._existing(database, name, first, settings), self._batches()
                with database.transaction() if atomic else self._saying_what_stays():
                    self._write(rows, batches, in_draft=False)
                return rows.info()

    @staticmethod
    def _existing(database: pqdb.Database, name: str, first: Batch, given: dict[str, Any]) -> pqdb.Collection:
        info = database[name].info()
        if first.dim != info.dim:
            raise pqdb.InvalidInput(
                f"{first.place(0, of_vector=True)}: the vector has {first.dim} values, "
                f"and those in {name!r} have {info.dim}"
            )
        return database.create_collection(name, info.dim, exist_ok=True, **given)

    def _through_draft(
        self, database: pqdb.Database, name: str, settings: dict[str, Any], batches: Iterable[Batch]
    ) -> bool:
        """Returns False, with nothing changed, if the draft cannot take the collection's place."""
        draft, existed = f".import-{uuid.uuid4().hex}", name in database
        with _import_lock(database) as lock:
            lock.lock(shared=True)
            try:
                untrained: dict[str, Any] = settings | {"auto_train": False}
                rows = database.create_collection(draft, **untrained)
                makeup = _makeup(rows)
                if existed and _makeup(database[name]) != makeup:  # it has more than `settings` tell
                    return False
                self._write(rows, batches, in_draft=True)
                with database.transaction():  # training follows the commit
                    if name in database and not (
                        existed
                        and _is_unused(database[name])
                        and (_settings_of(database[name]), _makeup(database[name])) == (settings, makeup)
                    ):
                        return False
                    database.rename_collection(draft, name, replace=True)
                    trains = settings["auto_train"] is not False
                    database[name].configure(auto_train=trains, progress=self._progress)
                return True
            finally:
                with contextlib.suppress(pqdb.Error):  # renamed, or else left for the next import to drop
                    database.drop_collection(draft)

    @contextlib.contextmanager
    def _saying_what_stays(self) -> Iterator[None]:
        try:
            yield
        except pqdb.Error as error:
            stay = f"the first {self.rows:,} rows were imported, and stay"
            raise type(error)(f"{error.problem} ({stay})") from None

    def _write(self, rows: pqdb.Collection, batches: Iterable[Batch], in_draft: bool) -> None:
        def training_progress(stage: str, done: int, total: int) -> None:
            if stage != "writing":
                self._progress(stage, done, total)

        self.rows = 0
        write = rows.upsert if self._upsert else rows.insert
        for batch in batches:
            try:
                write(batch.ids, batch.vectors, batch.metadata, progress=training_progress)
            except (pqdb.InvalidInput, pqdb.AlreadyExists) as error:
                raise type(error)(_located(error, batch, in_draft)) from None
            self.rows += len(batch)
            self._note_fields(batch)
            self._progress("importing", int(1000 * batch.share_read), 1000)

    def _note_fields(self, batch: Batch) -> None:
        rows = filter(None, batch.metadata or ())
        for name, kind in dict.fromkeys((name, type(value)) for row in rows for name, value in row.items()):
            if name in self.fields or len(self.fields) < _MOST_FIELDS:
                seen, word = self.fields.setdefault(name, []), _TYPE_WORDS.get(kind, kind.__name__)
                seen += [word] * (word not in seen)


def _located(error: pqdb.Error, batch: Batch, in_draft: bool) -> str:
    """The library names a row of the batch, and the user needs a line of the file."""
    part, row, cause = error.argument, error.row, error.problem
    if row is None:
        return ": ".join(filter(None, (batch.file, part, cause)))
    if isinstance(error, pqdb.AlreadyExists):
        cause = f"{batch.ids[row]!r} {'repeats an earlier row' if in_draft else 'is stored already'}"
        cause += "; pass --upsert to replace it"
        if batch.is_numbered:
            cause += ", or number these rows from elsewhere with --first-id"
    elif part == "ids" and (first := batch.ids.index(batch.ids[row])) < row:
        cause = f"{batch.ids[row]!r} repeats {batch.unit} {batch.numbers[first]}; --upsert lets the last win"
    elif part == "vectors" and error.advice:  # only float16 refuses a vector that another setting takes
        cause += "; use --keep float32"
    subject = {"ids": "id", "vectors": "vector"}.get(part or "", part)
    return f"{batch.place(row, of_vector=part == 'vectors')}: {subject}: {cause}"
