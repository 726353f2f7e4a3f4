"""Making a collection agree with a file or a folder."""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from pqdb import inputs
from pqdb.errors import InvalidInput
from pqdb.operations import embedded, writing
from pqdb.query.local import Local
from pqdb.results.records import Ingested
from pqdb.rows.index import Progress
from pqdb.texts import cutting, documents, passages, walking
from pqdb.texts.handle import Handle, loader_of, models_and_text, supply
from pqdb.texts.models import PASSAGE_CHARACTERS
from pqdb.texts.passages import OWN, StoredFile
from pqdb.values.metadata import Id

_ROWS_A_COMMIT = 512  # whole files, so it may be more
_CLOCK_STEP = 2 * 10**9  # nanoseconds; FAT's. A file may change again within it, and keep its times.
_MOST_CHARACTERS_A_TOKEN = 32  # a tokenizer may take an unknown word of any length as one
Rows = dict[Id, dict[str, Any]]


class _Commit:
    """The files that one transaction replaces."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.paths: list[str] = []  # whose passages go, unless they are among `rows`
        self.rows: Rows = {}
        self._embedded: embedded.Embedded = {}
        self._embedding: Future[None] | None = None

    def _change(self, local: Local) -> tuple[list[Id], list[dict[str, Any]]]:
        """The ids to delete, and the metadata of `rows`. A passage keeps the fields that users gave it."""
        stored = passages.rows_at(local, self.paths)
        metadata = [stored.get(id, {}) | fields for id, fields in self.rows.items()]
        return [id for id in stored if id not in self.rows], metadata

    def _rehearse(self, local: Local) -> None:
        packed = inputs.packed_metadata(self._change(local)[1], len(self.rows))
        embedded.completed(local, local.view.find(local.txn, list(self.rows)), {}, packed, self._embedded)

    def start_embedding(self, worker: ThreadPoolExecutor, progress: Progress) -> None:
        """So that the next files are read meanwhile. A user's function stays on the caller's thread."""
        if not self.rows:
            return
        connection = self._handle._connection
        try:
            self._handle._read(self._rehearse)
        except embedded.NeedsVectors as needs:
            if not callable(connection.models.get(needs.model.name)):
                self._embedding = worker.submit(supply, connection, needs, progress)

    def _embed(self) -> None:
        """Before the transaction, for which other writers wait."""
        if self._embedding is not None:
            self._embedding.result()
        while self.rows:
            try:
                return self._handle._read(self._rehearse)
            except embedded.NeedsVectors as needs:
                supply(self._handle._connection, needs, None)

    def write(self) -> None:
        if not self.paths:
            return
        self._embed()
        handle, ids = self._handle, list(self.rows)
        with handle._connection.transaction(None, lambda _: None):
            gone, metadata = handle._read(self._change)
            if gone:
                handle._write(lambda local: writing.delete(local, gone, None))
            if ids:
                handle._write(
                    writing.put(ids, {}, metadata, None, new=True, stored=True, ready=self._embedded)
                )


class Ingest:
    """One run."""

    def __init__(self, handle: Handle, root: Path, glob: Any, progress: Progress | None) -> None:
        handle._connection.for_writing()
        self._handle, self._progress = handle, progress or (lambda *_: None)
        models, text_fields = handle._read(models_and_text)
        self._models = [model for model in models.values() if "text" in model.fields]
        if not self._models and (models or "text" not in text_fields):
            raise InvalidInput(
                f"{handle.name!r} would not search the field 'text', in which ingest puts each passage",
                advice="create the collection with text='text' and a model",
            )
        self._walk = walking.Walk(root, glob, handle._connection.path)
        self._stored = passages.stored_files(handle._read, self._walk.folders)
        self._keys = {file.key for file in self._stored.values()}
        # The files that may have moved, by digest and, if they were outside this folder, their identity.
        self._vanished: defaultdict[tuple[str | None, str | None], list[StoredFile]] = defaultdict(list)
        for path in sorted(self._stored.keys() - {file.path for file in self._walk.files}):
            if not os.path.lexists(path):
                file = self._stored[path]
                self._vanished[file.digest, None if self._is_covered(path) else _identity(file)].append(file)
        self._commit, self._waiting = _Commit(handle), _Commit(handle)  # being filled; being embedded
        self._worker, self._has_ended = ThreadPoolExecutor(1, "pqdb-ingest"), False
        self._kept: set[str] = set()  # the paths that are current, or cannot be read
        self._counts = dict.fromkeys(("added", "changed", "removed", "unchanged"), 0)

    def run(self) -> Ingested:
        with self._worker:
            try:
                self._visit_all()
            finally:
                self._has_ended = True
        return Ingested(**self._counts, skipped=dict(sorted(self._walk.skipped.items())))

    def _stop_if_ended(self, *_: object) -> None:
        """The worker's `progress`, so that an error or Ctrl-C waits for one batch at most."""
        if self._has_ended:
            raise CancelledError

    def _visit_all(self) -> None:
        total, done = sum(file.size for file in self._walk.files), 0
        for file in self._walk.files:
            self._progress("ingesting", done, total)
            self._visit(file)
            done += file.size
            self._write_if_full()
        for stored in self._stored.values():
            if self._is_gone(stored):
                self._commit.paths.append(stored.path)
                self._counts["removed"] += 1
                self._write_if_full()
        self._waiting.write()
        self._commit.write()
        self._progress("ingesting", total, total)

    def _write_if_full(self) -> None:
        if max(len(self._commit.rows), len(self._commit.paths)) >= _ROWS_A_COMMIT:
            self._commit.start_embedding(self._worker, self._stop_if_ended)
            self._waiting.write()
            self._commit, self._waiting = _Commit(self._handle), self._commit

    def _is_covered(self, path: str) -> bool:
        """Whether this run answers for a path."""
        walk, as_folder = self._walk, walking.inside(path)
        is_unknown = as_folder.startswith(tuple(map(walking.inside, walk.unknown)))
        return as_folder.startswith(walking.inside(walk.root)) and walk.is_wanted(path) and not is_unknown

    def _is_gone(self, stored: StoredFile) -> bool:
        if stored.path in self._kept or not self._is_covered(stored.path):
            return False
        # What was asked for by its own name, such as a hidden folder, is not dropped by a run on its parent.
        was_named = len(stored.source) < len(self._walk.source_of(stored.path))
        return not (was_named and os.path.lexists(stored.path))

    def _visit(self, file: walking.File) -> None:
        stored, stamp = (
            self._stored.get(file.path),
            f"{file.size} {file.changed[0]} {file.changed[1]} {file.inode}",
        )
        # A file that is ingested alone, and also with its folder, goes by the longer name.
        source = max(file.source, stored.source, key=len) if stored else file.source
        is_same = stored is not None and (stored.stamp, stored.source) == (stamp, source)
        outcome = "unchanged"
        try:
            if not (stored and is_same and stored.is_settled):
                is_settled = time.time_ns() - max(file.changed) > _CLOCK_STEP
                data = _content(file)
                new = StoredFile(
                    file.path, source, "", None, hashlib.sha256(data).hexdigest(), stamp, is_settled
                )
                if stored is None or stored.digest != new.digest:
                    self._replace(stored or self._moved(new), new, documents.sections(file.path, data))
                    outcome = "changed" if stored else "added"
                elif not is_same:
                    self._relabel(stored, new)
        except documents.Unwanted as reason:
            self._walk.skipped[file.source] = str(reason)
            return
        except documents.Unreadable as reason:
            self._walk.skipped[file.source] = str(reason)
        else:
            self._counts[outcome] += 1
        self._kept.add(file.path)

    def _moved(self, new: StoredFile) -> StoredFile | None:
        """The stored file that this was, before it was renamed or its whole folder was moved."""
        candidates = self._vanished.get((new.digest, None)) or self._vanished.get(
            (new.digest, _identity(new))
        )
        return candidates.pop() if candidates else None

    def _measure(self) -> tuple[cutting.Lengths, Callable[[str], int]]:
        """How texts are measured, and the room for a passage under a heading."""
        if not self._models:
            return lambda texts: list(map(len, texts)), lambda _: PASSAGE_CHARACTERS
        encoders = map(loader_of(self._handle._connection).encoder, self._models)
        encoder = min(encoders, key=lambda each: each.passage_length)
        length, has_heading = encoder.passage_length, "heading" in encoder.model.fields

        def room(heading: str) -> int:
            return max(length - encoder.lengths([f"{heading}\n"])[0], length // 2) if has_heading else length

        def lengths(texts: list[str]) -> list[int]:
            pairs = zip(texts, encoder.lengths(texts), strict=True)
            return [max(tokens, len(text) // _MOST_CHARACTERS_A_TOKEN) for text, tokens in pairs]

        return lengths, room

    def _replace(self, old: StoredFile | None, new: StoredFile, sections: list[cutting.Section]) -> None:
        new.key = old.key if old else passages.short_hash(new.path)
        while not old and new.key in self._keys:  # of a file that had this path and was renamed
            new.key = passages.short_hash(new.key)
        self._keys.add(new.key)
        lengths, room = self._measure()
        cut = [
            each for section in sections for each in cutting.passages(section, lengths, room(section.heading))
        ]
        self._commit.rows |= passages.rows_of(new, cut)
        self._commit.paths.append(new.path)
        if old and old.path != new.path:
            self._commit.paths.append(old.path)
            self._counts["removed"] += 1 if self._is_covered(old.path) else 0
            self._kept.add(old.path)

    def _relabel(self, stored: StoredFile, new: StoredFile) -> None:
        """For a file with the same content, but other times or another name."""
        rows = self._handle._read(passages.rows_at, [stored.path])
        for id, fields in rows.items():
            own = {"stamp": new.stamp, "settled": new.is_settled} if id == stored.first else {}
            self._commit.rows[id] = fields | {"source": new.source, OWN: fields[OWN] | new.place() | own}
        self._commit.paths.append(stored.path)


def _identity(file: StoredFile) -> str:
    """Its source and inode, which stay when its folder is moved, and differ in a copy."""
    inode = (file.stamp or "").rpartition(" ")[2]
    return f"{inode} {file.source}" if inode != "0" else file.path  # some file systems have none


def _content(file: walking.File) -> bytes:
    try:
        with open(file.path, "rb") as stream:
            start = stream.read(documents.FIRST_BYTES)
            documents.check(file.path, file.size, start)
            return start + stream.read()
    except OSError as error:
        raise documents.Unreadable(walking.unreadable(error)) from error
