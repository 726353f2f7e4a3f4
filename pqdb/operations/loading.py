"""Writing a file's batches into a collection: what must fit beforehand, and what must hold afterwards."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, Protocol

from pqdb.errors import AlreadyExists, Error, InvalidInput
from pqdb.formats import Batch, Layout
from pqdb.formats.batches import Page, Progress
from pqdb.formats.columns import listing, spelling_among
from pqdb.formats.description import values_a_row
from pqdb.inputs.options import Space
from pqdb.results.records import Info
from pqdb.values.paths import value_at

_MAX_LISTED_FIELDS = 1000
_PROGRESS_STEPS = 1000
_TYPE_WORDS = {
    str: "text",
    int: "number",
    float: "number",
    Decimal: "number",
    dict: "object",
    type(None): "null",
}


class Rows(Protocol):
    """The calls of a collection that loading and exporting use."""

    def info(self) -> Info: ...
    def insert(self, *args: Any, **options: Any) -> Any: ...
    def upsert(self, *args: Any, **options: Any) -> Any: ...
    def add_space(self, *args: Any, **options: Any) -> Any: ...
    def count(self, *args: Any, **options: Any) -> int: ...
    def scan(self, *args: Any, **options: Any) -> Iterator[Any]: ...
    def _definition(self) -> dict[str, Any]: ...
    def _packed_pages(self, where: Any, read_page: Any) -> Iterator[Page]: ...


def fitted_layout(layout: Layout, existing: Info | None, text_fields: Iterable[str]) -> Layout:
    """The layout for reading a file into that collection, or into a new one with those text fields."""
    indexed = [] if existing is None else list(existing.text)
    has_model = existing is not None and any(space.model for space in existing.spaces.values())
    needs_vectors = not text_fields if existing is None else bool(existing.spaces) and not has_model
    return dataclasses.replace(
        layout,
        may_lack_vectors=not (needs_vectors or layout.spaces or layout.space),
        text_fields=[*indexed, *text_fields],
        indexed_fields=indexed,
        existing_spaces={}
        if existing is None
        else {name: own.multi for name, own in existing.spaces.items()},
    )


def field_names(batch: Batch) -> list[str]:
    return list(dict.fromkeys(name for row in batch.metadata or () for name in row or ()))


def respelled(text_weights: Mapping[str, float], names: Sequence[str]) -> dict[str, float]:
    """A user names a text field as the file's header does, and its name may have lost its capitals."""
    return {spelling_among(names, field) or field: weight for field, weight in text_weights.items()}


def check_vectors_fit(first: Batch, info: Info) -> None:
    for space, vectors in first.first_vectors().items():
        dim = vectors.shape[-1]
        own = info if space is None else info.spaces.get(space)
        if own is None or own.dim is None:
            known = ", ".join(map(repr, info.spaces)) or "none"
            problem = "its vectors need a --space" if space is None else f"there is no space {space!r}"
            raise InvalidInput(f"{first.file}: {problem}; {info.name!r} has {known}, and see pqdb add-space")
        if own.multi and vectors.ndim == 1:
            cause = f"it has one vector, and {space or info.name!r} holds matrices, as Parquet and JSON can"
            raise InvalidInput(f"{first.place(0, of_vector=True)}: {cause}")
        if dim not in (own.dim, values_a_row(own)):
            raise InvalidInput(
                f"{first.place(0, of_vector=True)}: the vector has {dim} values, "
                f"and those in {space or info.name!r} have {own.dim}"
            )


def _has_text(metadata: dict[str, Any] | None, field: str) -> bool:
    """Whether the text index finds a str in that field, alone or in a list."""
    value = value_at(metadata or {}, field)
    return any(isinstance(each, str) for each in (value if isinstance(value, list) else [value]))


class Load:
    """One pass of batches into a collection. `say` is given notes for the user.

    `required_text` are the text fields that the user named for this file. Afterwards, `rows` is how many rows
    were written, and `fields` has the types that each field has had. Shards take no `progress` for a write,
    so for them `reports_training` is false.
    """

    def __init__(
        self,
        upsert: bool,
        progress: Progress,
        say: Callable[[str], None],
        required_text: Iterable[str] = (),
        reports_training: bool = True,
    ) -> None:
        self._reports_training = reports_training
        self._upsert, self._progress, self._say = upsert, progress, say
        self._required_text = list(required_text)
        self.rows = 0
        self.fields: dict[str, list[str]] = {}

    def write(self, target: Rows, batches: Iterable[Batch], adds_spaces: bool = False) -> None:
        """Each batch is a write of its own, unless a transaction is open."""

        def training_progress(stage: str, done: int, total: int) -> None:
            if stage != "writing":
                self._progress(stage, done, total)

        before = target.info()
        unseen_text = list(before.text)
        write = target.upsert if self._upsert else target.insert
        options = {"progress": training_progress} if self._reports_training else {}
        for batch in batches:
            try:
                if adds_spaces:
                    _add_spaces(target, batch)
                vectors = {} if batch.vectors is None else batch.vectors
                write(batch.ids, vectors, batch.metadata, **options)
            except (InvalidInput, AlreadyExists) as error:
                raise type(error)(_located(error, batch, was_empty=not before.count)) from None
            self.rows += len(batch)
            self._note_fields(batch)
            unseen_text = [
                field
                for field in unseen_text
                if not any(_has_text(row, field) for row in batch.metadata or ())
            ]
            self._progress("importing", int(_PROGRESS_STEPS * batch.share_read), _PROGRESS_STEPS)
        if unseen_text and self.rows:
            self._check_text(target, before, unseen_text, batch)

    def _note_fields(self, batch: Batch) -> None:
        rows = filter(None, batch.metadata or ())
        for name, kind in dict.fromkeys((name, type(value)) for row in rows for name, value in row.items()):
            if name in self.fields or len(self.fields) < _MAX_LISTED_FIELDS:
                words, word = self.fields.setdefault(name, []), _TYPE_WORDS.get(kind, kind.__name__)
                if word not in words:
                    words.append(word)

    def _check_text(self, target: Rows, before: Info, unseen: list[str], last: Batch) -> None:
        """Refuse text fields that no row has, if the user named them or no search could find the rows."""
        cannot_be_found = not before.spaces and len(unseen) == len(before.text) and not last.options
        for field in unseen:
            cause = f"{last.file}: no row has text in the field {field!r}"
            if field in self._required_text or cannot_be_found:
                stored = target.scan(fields=[field], vectors=False) if before.count else ()
                if not any(_has_text(record.metadata, field) for record in stored):
                    raise InvalidInput(f"{cause}; {self._text_hint(field)}")
            if self.fields and not last.options:
                self._say(f"{cause}, which the text index reads")

    def _text_hint(self, field: str) -> str:
        if field in self.fields:
            option = f"--type {field + '=text'!r}"
            return f"its values are of type {self.fields[field][0]}, and {option} converts them"
        return (
            f"the file's fields are {listing(list(self.fields))}" if self.fields else "the file has no fields"
        )


def _add_spaces(target: Rows, batch: Batch) -> None:
    """A space may first appear in a later batch."""
    if isinstance(batch.vectors, dict):
        known = target.info().spaces
        for space, first in batch.first_vectors().items():
            if space not in known:
                target.add_space(space, Space(first.shape[-1], multi=first.ndim == 2))


def _located(error: Error, batch: Batch, was_empty: bool) -> str:
    """The library names a row of the batch, and the user needs a line of the file."""
    argument, row, cause = error.argument, error.row, error.problem
    if row is None:
        return ": ".join(filter(None, (batch.file, argument, cause)))
    is_vector = argument is not None and argument.startswith("vectors")
    if isinstance(error, AlreadyExists):
        cause = f"{batch.ids[row]!r} {'repeats an earlier row' if was_empty else 'is stored already'}"
        cause += "; pass --upsert to replace it"
        if batch.is_numbered:
            cause += ", or number these rows from elsewhere with --first-id"
    elif argument == "ids" and (first := batch.ids.index(batch.ids[row])) < row:
        cause = f"{batch.ids[row]!r} repeats {batch.unit} {batch.numbers[first]}; --upsert lets the last win"
        cause += ", and --first-id numbers the rows instead"
    elif is_vector and "keep=" in (error.advice or ""):
        cause += "; use --keep float32"
    subject = {"ids": "id", "vectors": "vector"}.get(argument or "", argument)
    return f"{batch.place(row, of_vector=is_vector)}: {subject}: {cause}"
