"""A collection's public calls, in a file for each kind. Their work is done in `operations`."""

from pqdb.collection.indexing import Indexing
from pqdb.collection.reads import Reads
from pqdb.collection.searches import Searches
from pqdb.collection.settings import Configuring
from pqdb.collection.tables import Tables
from pqdb.collection.texts import Texts
from pqdb.collection.writes import Writes
from pqdb.errors import Error
from pqdb.operations import describing
from pqdb.results import summaries


class Collection(Writes, Reads, Searches, Texts, Tables, Configuring, Indexing):
    """Rows that each have an id, vectors and metadata, as `db[name]` and `db.create_collection` give them.

    `len(collection)` counts the rows, `id in collection` tells whether one exists, and iterating gives every
    `Record`. It is also an Arrow stream, so DuckDB, Polars and pyarrow read it as they would `to_arrow()`,
    a batch at a time. A collection can be shared among threads, used after a fork and pickled.

    Each write is all or nothing, and is on the disk when it returns. Besides the errors that it lists, any
    call can raise `InvalidInput` for a wrong argument or a closed database, `NotFound` if the collection was
    dropped, and `Corrupt`. Any write can raise `ReadOnly`, `Busy` and `DiskFull`.

    The examples of its calls all start from this one.

    Attributes:
        name: The collection's name.

    Example:
        >>> db = pqdb.open("shop.pqdb")
        >>> items = db.create_collection("items", dim=2, text="title")
        >>> items.insert(
        ...     ["boot", "clog", "sock"],
        ...     [[1, 0], [0.8, 0.6], [0, 1]],
        ...     [
        ...         {"title": "Walking boot", "brand": "Alta", "price": 120},
        ...         {"title": "Garden clog", "brand": "Bos", "price": 45},
        ...         {"title": "Walking sock", "brand": "Alta", "price": 9},
        ...     ],
        ... )
        >>> len(items), "boot" in items
        (3, True)
    """

    def __repr__(self) -> str:
        try:
            outline = self._read(describing.outline)
        except Error as error:  # a handle outlives its database, and debuggers print it then too
            outline = str(error)
        return f"<pqdb.Collection {self.name!r} in {str(self._connection.path)!r}: {outline}>"

    def _repr_html_(self) -> str | None:
        """None has the notebook use `repr`."""
        try:
            lines = summaries.facts(self.info())
        except Error:
            return None
        return summaries.as_html("pqdb.Collection", lines | {"path": str(self._connection.path)})
