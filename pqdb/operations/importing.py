"""Importing a file into a database's collection, all or none, and creating the collection if need be.

LMDB holds an open transaction's writes in memory. So a new or empty collection is filled under a draft name,
a commit a batch, and renamed into place. Only a collection that has rows needs one long transaction.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import re
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

from pqdb import formats
from pqdb.errors import Busy, Error, NotFound
from pqdb.formats import Batch
from pqdb.formats.batches import Progress
from pqdb.inputs.options import Space, main_space
from pqdb.operations import loading
from pqdb.operations.describing import automatic_training
from pqdb.platform.files import Descriptor
from pqdb.results.records import Info
from pqdb.rows.head import DEFAULT_SPACE
from pqdb.types import Metric

_DRAFT = re.compile(r"\.import-[0-9a-f]{32}")


class Database(Protocol):
    """The calls of a database that an import uses."""

    @property
    def path(self) -> Path: ...
    def __contains__(self, name: Any, /) -> bool: ...
    def __getitem__(self, name: str, /) -> Any: ...
    def collections(self) -> list[str]: ...
    def create_collection(self, *args: Any, **options: Any) -> Any: ...
    def rename_collection(self, *args: Any, **options: Any) -> Any: ...
    def drop_collection(self, *args: Any, **options: Any) -> Any: ...
    def transaction(self) -> AbstractContextManager[Any]: ...


def is_draft(name: str) -> bool:
    return bool(_DRAFT.fullmatch(name))


def _import_lock(database: Database) -> contextlib.closing[Descriptor]:
    """Each running import holds a shared lock on this file, which the system frees if it is killed."""
    return contextlib.closing(Descriptor(database.path / "import.lock", os.O_CREAT))


def drop_abandoned_drafts(database: Database) -> None:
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


def _is_unused(rows: Any) -> bool:
    """Whether a collection's settings are all that it holds: no rows, no index and no tuning queries."""
    info = rows.info()
    if info.count or any(space.trainings for space in info.spaces.values()):
        return False
    return not rows.health().disk["codebooks and calibration"]


def _bit_count(first: Batch, space: str | None, values: int) -> int:
    """Rows of only zeros and ones are bits, and others are bytes."""
    rows = first.vectors if space is None else first.vectors[space]
    return values if all(row is None or np.isin(row, (0, 1)).all() for row in rows) else 8 * values


def _new_options(first: Batch, given: dict[str, Any]) -> dict[str, Any]:
    """For a new collection: what the user says, else what the file does, else what its vectors are like."""
    options, firsts = {**first.options, **given}, first.first_vectors()
    dims = {name: vectors.shape[-1] for name, vectors in firsts.items()}
    if options.get("metric", first.metric) == "hamming":
        dims = {name: _bit_count(first, name, dim) for name, dim in dims.items()}
    if None in dims and firsts[None].ndim == 1:
        return {"metric": first.metric, **options, "dim": dims[None]}
    metric = cast(Metric | None, first.metric)  # which Space checks
    spaces = {
        name or DEFAULT_SPACE: Space(dim, metric=metric, multi=firsts[name].ndim == 2)
        for name, dim in dims.items()
    }
    spaces |= first.options.get("spaces", {})
    stated = {name: given[name] for name in ("metric", "keep") if name in given}
    spaces = {name: dataclasses.replace(space, **stated) for name, space in spaces.items()}
    return {**options, "spaces": spaces or None}


class Input(NamedTuple):
    """What to import."""

    source: formats.Source
    vectors: formats.Source | None  # if they are apart from the rest
    format: str | None
    layout: formats.Layout

    def batches(self, existing: Info | None, text_fields: Iterable[str] = ()) -> Iterator[Batch]:
        """From the start, for that collection or for a new one with those text fields."""
        layout = loading.fitted_layout(self.layout, existing, text_fields)
        return formats.rows(self.source, self.vectors, self.format, layout)


@dataclasses.dataclass
class Import:
    """`settings` are options of `create_collection`. An existing collection must not differ from them."""

    name: str
    settings: dict[str, Any]
    upsert: bool
    atomic: bool
    progress: Progress
    say: Callable[[str], None]
    is_in_transaction: bool = False  # of the caller

    def run(
        self,
        given: Input,
        existing: Info | None,
        open_database: Callable[[], AbstractContextManager[Database]],
    ) -> tuple[loading.Load, Info]:
        """What was written, and the collection afterwards. `existing` is the collection now, if there is one.

        The database is opened only once the file has given a batch, so that a bad file creates none.
        """
        self.progress("reading", 0, 1)
        read = functools.partial(given.batches, existing, self.settings.get("text", ()))
        # A stream of this database's own rows could not be read during the transaction's nested writes.
        is_read_first = self.is_in_transaction and not given.source.path
        with contextlib.closing(_reading_ahead(iter(list(read())) if is_read_first else read())) as rest:
            if (first := next(rest, None)) is None:
                assert existing is not None  # only a table in memory may be empty
                return self._new_load(), existing
            with open_database() as database:
                drop_abandoned_drafts(database)
                batches: Iterable[Batch] = itertools.chain([first], rest)
                if (options := self._draft_options(database, first)) is not None:
                    if (load := self._through_draft(database, options, batches)) is not None:
                        return load, database[self.name].info()
                    rest.close()
                    if not given.source.can_be_read_again or (
                        given.vectors and not given.vectors.can_be_read_again
                    ):
                        raise Busy(f"{self.name!r} was changed while it was being loaded; load it again")
                    batches = read()
                rows = self._existing(database, first)
                return self._into_existing(database, rows, batches), rows.info()

    def _new_load(self) -> loading.Load:
        return loading.Load(self.upsert, self.progress, self.say, self.settings.get("text", ()))

    def _respell_text_fields(self, names: list[str]) -> None:
        if "text" in self.settings:
            self.settings = {**self.settings, "text": loading.respelled(self.settings["text"], names)}

    def _existing(self, database: Database, first: Batch) -> Any:
        """The collection, which must fit the file and the settings."""
        info = database[self.name].info()
        loading.check_vectors_fit(first, info)
        self._respell_text_fields(list(info.text))
        written = [space or main_space(info.spaces) for space in first.first_vectors()] or info.spaces
        spaces = {
            name: Space(own.dim, multi=own.multi) for name, own in info.spaces.items() if name in written
        }
        options = {"spaces": spaces or None, "text": info.text or None, **self.settings}
        return database.create_collection(self.name, exist_ok=True, **options)

    def _draft_options(self, database: Database, first: Batch) -> dict[str, Any] | None:
        """Those of a draft that can take the collection's place, or None if none can."""
        try:  # which also refuses a bad name before the work
            rows = self._existing(database, first)
        except NotFound:
            self._respell_text_fields(loading.field_names(first))
            return _new_options(first, self.settings)
        if not _is_unused(rows):
            return None
        options = rows._definition()
        # A draft is filled with training off, and `configure` can only turn it on for all spaces at once.
        return options if len(automatic_training(options)) == 1 else None

    def _through_draft(
        self, database: Database, options: dict[str, Any], batches: Iterable[Batch]
    ) -> loading.Load | None:
        """None, with nothing changed, if someone else has made or used the collection meanwhile."""
        name, draft = self.name, f".import-{uuid.uuid4().hex}"
        existed, load = name in database, self._new_load()
        with _import_lock(database) as lock:
            lock.lock(shared=True)
            try:
                rows = database.create_collection(draft, **options)
                rows.configure(auto_train=False)
                load.write(rows, batches, adds_spaces=not existed)
                with database.transaction():  # training follows the commit
                    if name in database:
                        current = database[name]
                        if not (existed and _is_unused(current) and current._definition() == options):
                            return None
                    database.rename_collection(draft, name, replace=True)
                    (trains,) = automatic_training(options)
                    database[name].configure(auto_train=trains, progress=self.progress)
                return load
            finally:
                with contextlib.suppress(Error):  # renamed, or else left for the next import to drop
                    database.drop_collection(draft)

    def _into_existing(self, database: Database, rows: Any, batches: Iterable[Batch]) -> loading.Load:
        load = self._new_load()
        if self.atomic:
            with database.transaction():
                load.write(rows, batches)
        else:
            try:
                load.write(rows, batches)
            except Error as error:
                kept = f"the first {load.rows:,} rows were imported, and stay"
                raise type(error)(f"{error.problem} ({kept})") from None
        if not self.is_in_transaction:  # or else the training follows the commit
            rows.wait(progress=self.progress)
        return load
