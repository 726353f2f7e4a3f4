"""The calls that add, change and delete rows."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Mapping, Sequence
from typing import Any

from pqdb import inputs
from pqdb.collection.base import Handle
from pqdb.operations import updating, writing
from pqdb.query import slips
from pqdb.query.local import Local
from pqdb.types import Filter, Ids, Metadata, Progress, Vectors


class Writes(Handle):
    """Writing rows"""

    def insert(
        self,
        ids: Ids,
        vectors: Vectors | None,
        metadata: Metadata | None = None,
        *,
        progress: Progress | None = None,
    ) -> None:
        """Add new rows.

        Args:
            ids: An int or a str for each row. One id alone goes with one vector and one dict.
            vectors: A vector for each id, or a dict of those by space. None to have the collection's model
                embed each row's text, or if the collection holds no vectors.
            metadata: A dict or None for each id, or a table with a column for each field.
            progress: Called as `progress(stage, done, total)`. The stages are "embedding" if a model runs,
                "writing", and each step of any training that follows. An exception from it before the
                training cancels the write.

        Raises:
            AlreadyExists: An id is stored already.
            InvalidInput: An id is repeated, or a vector or some metadata is refused.

        Example:
            >>> items.insert("mule", [0.6, 0.8], {"title": "Suede mule"})
            >>> items.insert([1, 2], [[1, 1], [1, 2]])
            >>> len(items)
            6
        """
        work = writing.put(ids, vectors, metadata, inputs.callback(progress), new=True, stored=False)
        self._write(work, progress, ids=ids)

    def upsert(
        self,
        ids: Ids,
        vectors: Vectors | None,
        metadata: Metadata | None = None,
        *,
        progress: Progress | None = None,
    ) -> None:
        """Add rows, and replace those whose ids are stored already.

        Args:
            ids: An int or a str for each row, or one id alone. If an id is repeated, its last row wins.
            vectors: A vector for each id, or a dict of those by space. A stored row keeps its vectors in the
                spaces that the dict does not name. None to have the collection's model embed the rows whose
                text is new or changed, or if the collection holds no vectors.
            metadata: A dict or None for each id, or a table with a column for each field. A dict replaces
                all of a stored row's metadata, and None keeps it.
            progress: Called as `progress(stage, done, total)`, as in `insert`.

        Raises:
            InvalidInput: An id, a vector or some metadata is refused.

        Example:
            >>> items.upsert(["sock", "mule"], [[0, 1], [0.6, 0.8]], [{"price": 8}, {"price": 60}])
            >>> len(items), items.get("sock").metadata
            (4, {'price': 8})
        """
        work = writing.put(ids, vectors, metadata, inputs.callback(progress), new=True, stored=True)
        self._write(work, progress, ids=ids)

    def update_vectors(self, ids: Ids, vectors: Vectors, *, progress: Progress | None = None) -> None:
        """Give stored rows new vectors, and keep their metadata.

        Args:
            ids: The rows' ids, or one id alone.
            vectors: A vector for each id, or a dict of those by space. Other spaces stay as they are.
            progress: Called as `progress(stage, done, total)`, as in `insert`.

        Raises:
            NotFound: No row has one of the ids.

        Example:
            >>> items.update_vectors("sock", [3, 4])
            >>> items.get("sock").vector.tolist()
            [3.0, 4.0]
        """
        work = writing.put(ids, vectors, None, inputs.callback(progress), new=False, stored=True)
        self._write(work, progress, ids=ids)

    def update_metadata(
        self,
        ids: Ids | None = None,
        metadata: Metadata | None = None,
        *,
        unset: Sequence[str] = (),
        where: Filter | None = None,
        increment: Mapping[str, Any] | None = None,
    ) -> int:
        """Set, add to or remove some fields of stored rows, and keep their other fields.

        If the collection has a model, the rows whose text changes are embedded again.

        Args:
            ids: The rows to change. Leave it out to pick them by `where` alone.
            metadata: The top-level fields to set: one dict for all rows, or one for each id.
            unset: The fields to remove. "a.b" names a field inside a dict.
            where: A filter that the rows must match.
            increment: For each field, the amount to add to it, or a list of one for each id. A missing field
                counts as 0.

        Returns:
            How many rows `ids` and `where` picked.

        Raises:
            NotFound: No row has one of the ids.
            InvalidInput: `where` looks like a mistake, as in `delete`, or `metadata` holds another
                database's operator, such as "$set".

        Example:
            >>> items.update_metadata("boot", {"brand": "Cima"}, unset=["title"], increment={"price": -20})
            1
            >>> items.get("boot").metadata
            {'brand': 'Cima', 'price': 100}
            >>> items.update_metadata(metadata={"sale": True}, where={"price": {"$lt": 50}})
            2
        """
        update = updating.checked(ids, metadata, unset, where, increment)
        return self._write(
            lambda local: updating.apply(local, updating.without_slips(local, update)), ids=ids
        )

    def delete(self, ids: Ids | None = None, *, where: Filter | None = None) -> int:
        """Delete rows by id or by filter. Given both, a row must meet both.

        Args:
            ids: The rows' ids, or one id alone. Unknown ids are skipped.
            where: A filter that the rows must match.

        Returns:
            How many rows were deleted.

        Raises:
            InvalidInput: Neither argument is given, or the filter looks like a mistake: it is empty, it
                compares a field with the wrong type, or it matches rows only because no row has a field.

        Example:
            >>> items.delete(["clog", "unknown"])
            1
            >>> items.delete(where={"brand": "Alta"})
            2
        """
        id_list, condition = writing.deletion(ids, where)

        def work(local: Local) -> writing.Outcome:
            return writing.delete(local, id_list, slips.for_write(local, id_list, condition, "deleted"))

        return self._write(work, ids=id_list)
