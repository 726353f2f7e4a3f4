"""`Collection` for async code. Each call is one line, which says whether it reads, writes or iterates."""

from collections.abc import Coroutine, Iterable, Sequence
from typing import TYPE_CHECKING, Any, overload

from pqdb.aio.methods import AsyncHandle, iterates, reads, writes
from pqdb.collection import Collection
from pqdb.results.records import Record
from pqdb.types import Edges, Filter, OneId


class AsyncCollection(AsyncHandle[Collection]):
    """A collection whose calls are awaited, as `db[name]` gives it for an `AsyncDatabase`.

    The calls, their arguments and their errors are those of `Collection`. Those that return an iterator
    there take `async for` here, and so does the collection itself. Python cannot await `len` or `in`, so use
    `count` and `get`. A `progress` function is called on a worker thread.

    Example:
        >>> import asyncio
        >>> async def main():
        ...     async with pqdb.open_async("shop.pqdb") as db:
        ...         items = await db.create_collection("items", dim=2)
        ...         await items.upsert(["boot", "sock"], [[0.6, 0.8], [1, 0]])
        ...         hits = await items.search([0.5, 0.9], k=1)
        ...         return hits.ids, sorted([record.id async for record in items.scan()])
        >>> asyncio.run(main())
        (['boot'], ['boot', 'sock'])
    """

    @property
    def name(self) -> str:
        """The collection's name."""
        return self._plain.name

    @property
    def metadata(self) -> Coroutine[Any, Any, dict[str, Any]]:
        """`await collection.metadata` gives a copy of the collection's own. `configure` replaces it."""
        return self._runner.read(lambda: self._plain.metadata)

    def __repr__(self) -> str:
        return f"<pqdb.AsyncCollection {self.name!r} in {str(self._runner.connection.path)!r}>"

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """That of `Collection`. It blocks, as its readers do, so run those on a thread."""
        environment = self._runner.connection.environment
        if (block := environment.block_for_call(self._runner.block)) is None:
            return self._plain.__arrow_c_stream__(requested_schema)
        return environment.run_inside(block, lambda: self._plain.__arrow_c_stream__(requested_schema))

    insert = writes(Collection.insert)
    upsert = writes(Collection.upsert)
    update_vectors = writes(Collection.update_vectors)
    update_metadata = writes(Collection.update_metadata)
    delete = writes(Collection.delete)

    ingest = writes(Collection.ingest)
    embed = writes(Collection.embed)

    configure = writes(Collection.configure)
    add_space = writes(Collection.add_space)
    drop_space = writes(Collection.drop_space)
    rename_space = writes(Collection.rename_space)
    missing = iterates(Collection.missing)

    train = writes(Collection.train)
    wait = writes(Collection.wait)
    tune = writes(Collection.tune)
    compress = writes(Collection.compress)
    drop_vectors = writes(Collection.drop_vectors)
    info = reads(Collection.info)
    health = reads(Collection.health)

    scan = iterates(Collection.scan)
    __aiter__ = iterates(Collection.__iter__)
    count = reads(Collection.count)

    to_arrow = reads(Collection.to_arrow)
    to_pandas = reads(Collection.to_pandas)
    to_polars = reads(Collection.to_polars)
    load = writes(Collection.load)

    search = reads(Collection.search)
    search_many = reads(Collection.search_many)
    recommend = reads(Collection.recommend)
    within = reads(Collection.within)
    neighbors = iterates(Collection.neighbors)
    duplicates = iterates(Collection.duplicates)
    observed = reads(Collection.observed)
    evaluate = reads(Collection.evaluate)

    if TYPE_CHECKING:  # type checkers cannot carry overloads through a function; a test compares these

        @overload
        async def get(  # type: ignore[overload-overlap]
            self, ids: OneId, *, fields: Sequence[str] | None = None, vectors: bool = True
        ) -> Record | None: ...
        @overload
        async def get(
            self, ids: Iterable[OneId], *, fields: Sequence[str] | None = None, vectors: bool = True
        ) -> list[Record | None]: ...
        async def get(self, ids: Any, **options: Any) -> Any: ...

        @overload
        async def facets(
            self, field: str, *, where: Filter | None = None, limit: int | None = 20
        ) -> dict[Any, int]: ...
        @overload
        async def facets(self, field: str, *, where: Filter | None = None, ranges: Edges) -> list[int]: ...
        @overload
        async def facets(self, field: str, *, where: Filter | None = None, stats: bool) -> dict[str, Any]: ...
        async def facets(self, field: str, **options: Any) -> Any: ...

    else:
        get = reads(Collection.get)
        facets = reads(Collection.facets)
