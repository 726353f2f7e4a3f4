"""The calls that change a collection's options and spaces."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Iterator, Mapping
from types import EllipsisType
from typing import Any

from pqdb.collection.base import Handle
from pqdb.indexes.text import settings as text_settings
from pqdb.inputs.options import Space, index_settings
from pqdb.operations import describing, expiring, reading, schema
from pqdb.operations.writing import Outcome
from pqdb.query.local import Local
from pqdb.types import Id, Progress, TextFields
from pqdb.values.metadata import unpack_metadata


class Configuring(Handle):
    """Options and spaces"""

    def _definition(self) -> dict[str, Any]:
        return self._read(describing.definition)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the dict that is kept with the collection itself. `configure` replaces it."""
        return unpack_metadata(self._read(lambda local: local.view.head.metadata))

    def configure(
        self,
        *,
        recall: float | None = None,
        auto_train: bool | None = None,
        text: TextFields | None = None,
        language: str | EllipsisType | None = ...,
        expires: str | EllipsisType | None = ...,
        metadata: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
    ) -> None:
        """Change the options that are given, and keep the others.

        Args:
            recall: The share of the true nearest rows that searches should find on average, in every space.
            auto_train: Whether writes train the index, in every space. A training that is then due runs now.
            text: The fields that keyword search looks in: a name, a list, or a dict of names and weights.
                The stored rows are indexed now. `[]` drops the text index.
            language: The language of that text. None keeps words as they are, without stemming.
            expires: The field that says when a row expires, by a datetime or by seconds since 1970. Stored
                rows whose time has passed are gone at once. None ends expiry, and brings no row back.
            metadata: A dict that replaces `collection.metadata`.
            progress: Called as `progress(stage, done, total)` during any training.

        Raises:
            InvalidInput: An option is wrong, or a stored row has something other than a time in `expires`.

        Example:
            >>> items.configure(recall=0.99, text={"title": 2, "brand": 1}, metadata={"season": "winter"})
            >>> items.search(text="bos").ids, items.metadata
            (['clog'], {'season': 'winter'})
        """
        settings = index_settings({"recall": recall, "auto_train": auto_train})
        own = None if metadata is None else schema.own_metadata(metadata)
        words = text_settings.checked(text, language)
        field = ... if expires is ... else schema.expiry_field(expires)

        def work(local: Local) -> Outcome:
            if field is not ...:
                local = expiring.with_field(local, field)
            return schema.configure(local, settings, own, words)

        self._write(work, progress, now=auto_train is not None)

    def add_space(self, name: str, dim_or_space: int | Space) -> None:
        """Let each row have one more vector. Stored rows lack it until a write or `embed` gives them one.

        Args:
            name: The new space's name.
            dim_or_space: The length of its vectors, or a `Space` with options.

        Raises:
            AlreadyExists: The collection has a space of this name.

        Example:
            >>> items.add_space("image", 3)
            >>> items.update_vectors("boot", {"image": [1, 2, 3]})
            >>> items.search({"image": [1, 2, 2]}).ids
            ['boot']
        """
        if isinstance(dim_or_space, Space) and dim_or_space.model is not None:
            from pqdb.texts import handle

            dim_or_space = handle.with_model(self, dim_or_space)
        self._write(lambda local: schema.add_space(local, name, dim_or_space))

    def drop_space(self, name: str) -> None:
        """Delete a space, with its vectors and its index. The rows stay.

        Args:
            name: The space's name.

        Raises:
            InvalidInput: There is no such space.

        Example:
            >>> items.add_space("image", 3)
            >>> items.drop_space("image")
            >>> list(items.info().spaces)
            ['default']
        """
        self._write(lambda local: schema.drop_space(local, name))

    def rename_space(self, old: str, new: str, *, replace: bool = False) -> None:
        """Give a space another name.

        Args:
            old: The space's present name.
            new: Its new name. A vector that is given without a name belongs to "default".
            replace: Whether to delete a space that already has the new name.

        Raises:
            AlreadyExists: There is a space `new`, and `replace` is false.
            InvalidInput: There is no space `old`, or a row would be left without a vector, because it has
                one in `new` and none in `old`.

        Example:
            >>> items.rename_space("default", "image")
            >>> items.search({"image": [1, 0]}, k=1).ids
            ['boot']
        """
        self._write(lambda local: schema.rename_space(local, old, new, replace))

    def missing(self, space: str) -> Iterator[Id]:
        """List the rows that have no vector in a space. The loop may write, as in `scan`.

        Args:
            space: The space's name.

        Returns:
            An iterator of their ids.

        Raises:
            InvalidInput: There is no such space.

        Example:
            >>> items.add_space("image", 3)
            >>> items.update_vectors("boot", {"image": [1, 2, 3]})
            >>> sorted(items.missing("image"))
            ['clog', 'sock']
        """
        return reading.missing(self._read, space)
