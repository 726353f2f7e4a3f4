"""Putting a file's batches into a collection, all or none.

LMDB holds an open transaction's writes in memory. So a new or empty collection is filled under a draft name,
a commit a batch, and renamed into place. Only a collection that has rows needs one long transaction.
"""

import contextlib
import dataclasses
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
from pqdb.inputs.options import main_space
from pqdb.operations.describing import automatic_training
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
    spaces = info.spaces.values()
    return not (
        info.count
        or any(each.trainings for each in spaces)
        or rows.health().disk["codebooks and calibration"]
    )


def _new_options(first: Batch, given: dict[str, Any]) -> dict[str, Any]:
    """For a new collection: what the user says, else what the file does, else what its vectors are like."""
    options, dims = {**first.described, **given}, first.dims()
    if None in dims:
        return {"metric": first.metric} | options | {"dim": dims[None]}
    stated = {name: given[name] for name in ("metric", "keep") if name in given}
    spaces = {name: pqdb.Space(dim, metric=first.metric) for name, dim in dims.items() if name}
    spaces |= first.described.get("spaces", {})
    return options | {
        "spaces": {name: dataclasses.replace(own, **stated) for name, own in spaces.items()} or None
    }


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
                    own = rows._definition() if _is_unused(rows) else None
                except pqdb.NotFound:
                    own = _new_options(first, settings)
                if own is not None and len(automatic_training(own)) == 1:  # one switch turns it back on
                    if self._through_draft(database, name, own, batches):
                        return database[name].info()
                    rest.close()
                    rows, batches = self._existing(database, name, first, settings), self._batches()
                with database.transaction() if atomic else self._saying_what_stays():
                    self._write(rows, batches, in_draft=False)
                rows.wait(progress=self._progress)
                return rows.info()

    @staticmethod
    def _existing(database: pqdb.Database, name: str, first: Batch, given: dict[str, Any]) -> pqdb.Collection:
        info = database[name].info()
        for space, dim in first.dims().items():
            own = info if space is None else info.spaces.get(space)
            if own is None or own.dim is None:
                known = ", ".join(map(repr, info.spaces)) or "none"
                problem = "its vectors need a --space" if space is None else f"there is no space {space!r}"
                raise pqdb.InvalidInput(
                    f"{first.file}: {problem}; {name!r} has {known}, and see pqdb add-space"
                )
            if dim != own.dim:
                raise pqdb.InvalidInput(
                    f"{first.place(0, of_vector=True)}: the vector has {dim} values, "
                    f"and those in {space or name!r} have {own.dim}"
                )
        written = [space or main_space(info.spaces) for space in first.dims()] or info.spaces
        spaces = {space: info.spaces[space].dim for space in written if space}
        options: dict[str, Any] = {"spaces": spaces or None, "text": info.text or None} | given
        return database.create_collection(name, exist_ok=True, **options)

    def _through_draft(
        self, database: pqdb.Database, name: str, settings: dict[str, Any], batches: Iterable[Batch]
    ) -> bool:
        """Returns False, with nothing changed, if the draft cannot take the collection's place."""
        draft, existed = f".import-{uuid.uuid4().hex}", name in database
        with _import_lock(database) as lock:
            lock.lock(shared=True)
            try:
                rows = database.create_collection(draft, **settings)
                rows.configure(auto_train=False)
                self._write(rows, batches, in_draft=True, adds_spaces=not existed)
                with database.transaction():  # training follows the commit
                    if name in database and not (
                        existed and _is_unused(database[name]) and database[name]._definition() == settings
                    ):
                        return False
                    database.rename_collection(draft, name, replace=True)
                    (trains,) = automatic_training(settings)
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

    def _write(
        self, rows: pqdb.Collection, batches: Iterable[Batch], in_draft: bool, adds_spaces: bool = False
    ) -> None:
        def training_progress(stage: str, done: int, total: int) -> None:
            if stage != "writing":
                self._progress(stage, done, total)

        self.rows = 0
        write = rows.upsert if self._upsert else rows.insert
        for batch in batches:
            try:
                if adds_spaces and isinstance(batch.vectors, dict):
                    known = rows.info().spaces
                    for space, dim in batch.dims().items():
                        if space is not None and space not in known:
                            rows.add_space(space, dim)
                vectors = {} if batch.vectors is None else batch.vectors
                write(batch.ids, vectors, batch.metadata, progress=training_progress)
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
    is_vector = bool(part and part.startswith("vectors"))
    if row is None:
        return ": ".join(filter(None, (batch.file, part, cause)))
    if isinstance(error, pqdb.AlreadyExists):
        cause = f"{batch.ids[row]!r} {'repeats an earlier row' if in_draft else 'is stored already'}"
        cause += "; pass --upsert to replace it"
        if batch.is_numbered:
            cause += ", or number these rows from elsewhere with --first-id"
    elif part == "ids" and (first := batch.ids.index(batch.ids[row])) < row:
        cause = f"{batch.ids[row]!r} repeats {batch.unit} {batch.numbers[first]}; --upsert lets the last win"
    elif is_vector and error.advice:  # only float16 refuses a vector that another setting takes
        cause += "; use --keep float32"
    subject = {"ids": "id", "vectors": "vector"}.get(part or "", part)
    return f"{batch.place(row, of_vector=is_vector)}: {subject}: {cause}"
