"""The calls that fetch, list and count rows."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

from pqdb import inputs
from pqdb.collection.base import Handle
from pqdb.operations import browsing, reading
from pqdb.results.records import Record
from pqdb.types import Edges, Filter, Ids, OneId


class Reads(Handle):
    """Reading rows"""

    @overload
    def get(  # type: ignore[overload-overlap]  # a str is one id, though it can be iterated
        self, ids: OneId, *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Record | None: ...
    @overload
    def get(
        self, ids: Iterable[OneId], *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> list[Record | None]: ...
    def get(
        self, ids: Ids, *, fields: Sequence[str] | None = None, vectors: bool = True
    ) -> Record | list[Record | None] | None:
        """Fetch rows by id.

        Args:
            ids: The rows' ids, or one id alone.
            fields: The metadata fields to return. By default, all of them.
            vectors: Whether to read the vectors.

        Returns:
            A list with a `Record` for each id in the order asked, and None for an unknown id. One id alone
            gives one record, or None.

        Example:
            >>> items.get("boot").metadata["price"]
            120
            >>> items.get(["sock", "unknown"], fields=["price"], vectors=False)
            [Record(id='sock', vector=None, metadata={'price': 9}), None]
        """
        found = self._read(reading.get, inputs.id_list(ids), reading.Parts.of(fields, vectors))
        return found[0] if inputs.is_one_id(ids) else found

    def scan(
        self,
        *,
        where: Filter | None = None,
        order_by: str | Sequence[str] | None = None,
        limit: int | None = None,
        offset: int = 0,
        fields: Sequence[str] | None = None,
        vectors: bool = True,
    ) -> Iterator[Record]:
        """List the rows that match a filter.

        Rows are read a page at a time, so the loop may write. A row that exists throughout comes exactly
        once. A row that is added or deleted meanwhile may or may not come.

        Args:
            where: A filter that the rows must match.
            order_by: A field to sort by, or a list of them. "-" before a name descends. Rows without the
                field come last, and ties go by id. By default the rows come in no particular order.
            limit: The most rows to give.
            offset: How many rows to skip first.
            fields: The metadata fields to return. By default, all of them.
            vectors: Whether to read the vectors.

        Returns:
            An iterator of `Record`.

        Raises:
            Busy: During the loop, the collection was replaced or `Database.compact` moved its rows.

        Example:
            >>> [record.id for record in items.scan(where={"brand": "Alta"}, order_by="price")]
            ['sock', 'boot']
        """
        return browsing.scan(self._read, browsing.Listing.of(where, order_by, limit, offset, fields, vectors))

    @overload
    def facets(
        self, field: str, *, where: Filter | None = None, limit: int | None = 20
    ) -> dict[Any, int]: ...
    @overload
    def facets(self, field: str, *, where: Filter | None = None, ranges: Edges) -> list[int]: ...
    @overload
    def facets(self, field: str, *, where: Filter | None = None, stats: bool) -> dict[str, Any]: ...
    def facets(
        self,
        field: str,
        *,
        where: Filter | None = None,
        limit: int | None = 20,
        ranges: Edges | None = None,
        stats: bool = False,
    ) -> dict[Any, Any] | list[int]:
        """Count the rows that have each value of a field. A list counts once for each distinct element.

        Args:
            field: The field's name.
            where: A filter that the rows must match.
            limit: The most values to give, or None for all.
            ranges: Rising numbers or dates, to count the rows between them instead.
            stats: Whether to sum up the field's numbers instead.

        Returns:
            Each value and its count, most frequent first. With `ranges`, a list of counts: under the first
            edge, and then from each edge to under the next. With `stats`, the `count`, `min`, `max`, `mean`
            and `sum`.

        Example:
            >>> items.facets("brand")
            {'Alta': 2, 'Bos': 1}
            >>> items.facets("price", ranges=[50])
            [2, 1]
        """
        return self._read(browsing.facets, field, where, limit, ranges, stats)

    def count(self, where: Filter | None = None) -> int:
        """Count rows.

        Args:
            where: A filter that the rows must match.

        Returns:
            How many rows match.

        Example:
            >>> items.count(), items.count({"price": {"$lt": 50}})
            (3, 2)
        """
        return self._read(reading.count, inputs.where_filter(where))

    def __len__(self) -> int:
        """How many rows there are."""
        return self.count()

    def __bool__(self) -> bool:
        """Always true, even without rows."""
        return True

    def __iter__(self) -> Iterator[Record]:
        """Every row, as `scan()` gives them."""
        return self.scan()

    def __contains__(self, id: object) -> bool:
        """Whether a row has this id."""
        ids = [inputs.checked_id(id, "id")]
        return self._read(lambda local: bool(local.view.find(local.txn, ids)[0] >= 0))
