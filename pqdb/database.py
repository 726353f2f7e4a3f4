"""A database: a folder of collections, with transactions, snapshots and upkeep."""

from __future__ import annotations  # so that help() shows the types by their names

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from types import EllipsisType
from typing import Any, NoReturn, Self

from pqdb import inputs
from pqdb.collection import Collection
from pqdb.connection import Connection, absolute
from pqdb.errors import InvalidInput
from pqdb.handles import BlockCollection, InBlock, calls_in_block
from pqdb.inputs.models import Model
from pqdb.inputs.options import Space
from pqdb.maintenance import copying, upkeep, verify
from pqdb.maintenance.replication import sending
from pqdb.operations import schema
from pqdb.store import catalog, history
from pqdb.store.blocks import Block
from pqdb.store.environment import Environment
from pqdb.store.transaction import Transaction
from pqdb.types import Bits, Keep, Metric, ModelName, Models, TextFields

StrPath = str | os.PathLike[str]


class Database:
    """A folder of named collections, as `pqdb.open` returns it.

    `db[name]` gives a collection, `name in db` tells whether one exists, and iterating gives the names. A
    database can be shared among threads, used after a fork and pickled. Leaving a `with` statement closes it.

    Attributes:
        path: The folder, as an absolute path.
        readonly: As given to `pqdb.open`.
        sync: As given to `pqdb.open`.
        timeout: As given to `pqdb.open`.
    """

    _block: Block | None = None  # set in a block's handle

    def __init__(
        self,
        path: StrPath,
        readonly: bool = False,
        sync: bool = True,
        timeout: float | None = None,
        models: Models | None = None,
    ) -> None:
        self._attach(Connection(path, readonly, sync, timeout, models))

    def _attach(self, connection: Connection) -> None:
        self._connection, self.path = connection, connection.path
        self.readonly, self.sync, self.timeout = connection.readonly, connection.sync, connection.timeout

    @property
    def _environment(self) -> Environment:
        return self._connection.environment

    def _collection(self, name: str) -> Collection:
        if self._block is None:
            return Collection(self._connection, name)
        return BlockCollection(self._connection, name, self._block)

    def _handle_of(self, block: Block) -> Database:
        return BlockDatabase(self._connection, block)

    def __repr__(self) -> str:
        return f"<pqdb.Database {self.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Database, (self.path, self.readonly, self.sync, self.timeout, self._connection.models)

    @property
    def version(self) -> int:
        """A number that rises with each commit, also with those of upkeep. A backup keeps it."""
        return self._environment.read(history.version)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._connection.close(finishes=kind is not KeyboardInterrupt)

    def close(self) -> None:
        """Finish the upkeep that is due, wait for other threads' calls, and close the database.

        Later calls on it and on its collections raise `InvalidInput`. Closing twice is harmless.

        Raises:
            Busy: This is the process's last handle on the database, and a block is open on this thread, or
                a call or block elsewhere has not ended within 30 seconds. The database stays open.

        Example:
            >>> db = pqdb.open("shop.pqdb")
            >>> db.close()
        """
        self._connection.close()

    def create_collection(
        self,
        name: str,
        dim: int | None = None,
        *,
        spaces: Mapping[str, int | Space] | None = None,
        text: TextFields | None = None,
        language: str | EllipsisType | None = ...,
        model: ModelName | Model | None = None,
        expires: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        metric: Metric | None = None,
        keep: Keep | None = None,
        compress: float | None = None,
        recall: float | None = None,
        subspaces: int | None = None,
        bits: Bits | None = None,
        nlist: int | None = None,
        auto_train: bool | None = None,
        exist_ok: bool = False,
    ) -> Collection:
        """Make an empty collection, whose rows have an id, vectors and metadata.

        Args:
            name: Its name, of 1 to 255 bytes in UTF-8.
            dim: The length of each row's vector. Leave it out with `spaces` or `model`, or for rows with
                only text.
            spaces: For several vectors a row: each one's name, and its length or a `Space`.
            text: The metadata fields that keyword search looks in: a name, a list of names, or a dict of
                names and their weights.
            language: The language of that text, which decides how words are reduced to their stems. The
                default is "english". None keeps words as they are.
            model: The embedding model that makes each row's vector from its text, and a question's: a name
                on Hugging Face, a folder, a key of `pqdb.open`'s `models`, or a `Model` with options.
            expires: The metadata field that says when a row expires, by a datetime or by seconds since 1970.
                From then on the row is gone for every call. A row without the field stays.
            metadata: A dict to keep with the collection itself, read back as `collection.metadata`.
            metric: How vectors are compared: "cosine" (the default), "l2" or "euclidean", "dot" or "ip", or
                "hamming" for hashes, whose `dim` counts bits.
            keep: How vectors are stored: "float32" (the default), "float16" for half the space, or "int8"
                or "uint8" for a quarter. "float16" rounds each row once. The last two hold only whole
                numbers in their range.
            compress: From 2 to 32. The vectors and their index then take about that many times fewer bytes
                than float32, once there are 12,800 rows. It loses some recall: see `Info.ceiling`.
            recall: The share of the true nearest rows that searches should find on average. The default is
                0.95, and 1 searches exactly.
            subspaces: How many parts the index cuts a vector into. By default it is chosen from the data.
            bits: The size of each part's code, 4 or 8. By default it is chosen from the data.
            nlist: How many cells the index groups the rows into. By default it is chosen from the data.
            auto_train: Whether writes train the index when that is due. The default is True.
            exist_ok: Whether to return an existing collection of this name, if it agrees with every option
                that is given.

        Returns:
            The collection.

        Raises:
            AlreadyExists: The name is taken and `exist_ok` is false, or that collection has other options.
            InvalidInput: An option is wrong or past its limit.
            ModelError: The model cannot be found, downloaded or loaded.
            ReadOnly: The database was opened with `readonly=True`.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     items = db.create_collection("items", dim=2, text="title")
            ...     items.insert("boot", [0.6, 0.8], {"title": "Walking boot"})
            ...     items.search([0.5, 0.9]).ids
            ['boot']
        """
        name = inputs.collection_name(name)
        given: dict[str, Any] = {"metric": metric, "keep": keep, "recall": recall, "auto_train": auto_train}
        given |= {"subspaces": subspaces, "bits": bits, "nlist": nlist, "compress": compress}
        design = schema.Design.of(dim, spaces, text, language, metadata, model, expires, **given)

        def create(txn: Transaction) -> None:
            if not schema.exists(txn, name, design, exist_ok):
                schema.create(txn, name, design)

        if not (exist_ok and self._environment.read(schema.exists, name, design, exist_ok)):
            if design.has_models:
                from pqdb.texts import handle

                self._connection.for_writing().read(
                    schema.exists, name, design, exist_ok
                )  # before a download
                design = handle.with_models(self._connection, design)
            self._connection.write(create)
        return self._collection(name)

    def __getitem__(self, name: str) -> Collection:
        """The collection of this name. Raises `NotFound` if there is none."""
        self._environment.read(catalog.number_of, inputs.collection_name(name))
        return self._collection(name)

    def __contains__(self, name: object) -> bool:
        """Whether a collection has this name."""
        return isinstance(name, str) and self._environment.read(catalog.find, name) is not None

    def __iter__(self) -> Iterator[str]:
        """The names of the collections, sorted."""
        return iter(self.collections())

    def collections(self) -> list[str]:
        """List the collections.

        Returns:
            Their names, sorted.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     items = db.create_collection("items", dim=2)
            ...     db.collections()
            ['items']
        """
        return sorted(self._environment.read(catalog.names))

    def rename_collection(self, old: str, new: str, *, replace: bool = False) -> None:
        """Give a collection another name, in one commit.

        A `Collection` refers to a name. So from this commit on, one for `new` reaches the renamed rows.

        Args:
            old: The collection's present name.
            new: Its new name.
            replace: Whether to delete a collection that already has the new name.

        Raises:
            NotFound: There is no collection `old`.
            AlreadyExists: There is a collection `new`, and `replace` is false.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     draft = db.create_collection("draft", dim=2)
            ...     db.rename_collection("draft", "items")
            ...     db.collections()
            ['items']
        """
        names = inputs.collection_name(old), inputs.collection_name(new), inputs.flag(replace, "replace")
        self._connection.write(lambda txn: catalog.rename(txn, *names))

    def drop_collection(self, name: str) -> None:
        """Delete a collection and its rows. Later writes reuse the space, and `compact` gives it back.

        Args:
            name: The collection's name.

        Raises:
            NotFound: There is no such collection.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     items = db.create_collection("items", dim=2)
            ...     db.drop_collection("items")
            ...     "items" in db
            False
        """
        name = inputs.collection_name(name)
        self._connection.write(lambda txn: catalog.drop(txn, name))

    def transaction(self) -> AbstractContextManager[Database, None]:
        """Open a block whose writes commit together when it ends, or not at all if it raises.

        Reads inside the block see its writes. Other readers do not, and other writers wait. A call or a
        nested transaction that raises undoes only itself.

        Returns:
            A context manager. It gives a handle with the database's calls, and whatever goes through that
            handle is inside the block, from any thread or task. The database's plain handles are inside only
            for the thread and task that opened the block. After the block, the handle raises `InvalidInput`.

        Raises:
            Busy: It waited for its turn until the database's `timeout`, or waiting could deadlock.
            ReadOnly: The database was opened with `readonly=True`, or the caller is inside `snapshot()`.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     with db.transaction() as tx:
            ...         tx.create_collection("items", dim=2).insert("boot", [0.6, 0.8])
            ...         tx["items"].insert("sock", [0.8, 0.6])
            ...     db["items"].count()
            2
        """
        return self._connection.transaction(self._block, self._handle_of)

    def snapshot(self) -> AbstractContextManager[Database, None]:
        """Open a block whose reads all see one commit, and whose writes raise `ReadOnly`.

        Others go on writing meanwhile. The space that they free is not reused until the block ends.

        Returns:
            A context manager. It gives a handle for any thread or task, as `transaction` does.

        Raises:
            Busy: 1,024 reads and snapshots are open already, over all processes.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     db.create_collection("items", dim=2).insert("boot", [0.6, 0.8])
            ...     with db.snapshot() as view:
            ...         view["items"].count(), view["items"].search([1, 0]).ids
            (1, ['boot'])
        """
        return self._environment.snapshot(self._block, self._handle_of)

    def verify(self) -> list[str]:
        """Read every stored byte, and check it against its checksum and the indexes against the rows.

        Returns:
            A sentence for each problem. The list is empty if the database is sound.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     db.verify()
            []
        """
        return verify.problems(self._environment)

    def backup(self, path: StrPath, *, update: bool = False) -> int:
        """Copy one commit to a folder, while reads and writes go on. The copy is a database itself.

        Args:
            path: The copy's folder.
            update: Whether to bring an earlier backup at `path` up to date, by sending what has changed.
                That is one commit there, and others may read the copy meanwhile. If there is no backup yet,
                it is made.

        Returns:
            The bytes that were sent: a new copy's size, and 0 if the copy was up to date.

        Raises:
            AlreadyExists: Something is at `path` already. With `update`: it is not a backup of this
                database, or has been written to, or has commits that this database lacks.
            Busy: Somebody else updated or compacted the copy at the same time.
            Corrupt: The database is damaged.
            DiskFull: The copy did not fit. `path` is as it was.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     size = db.backup("copy.pqdb")
            ...     db.create_collection("items", dim=2).insert("boot", [0.6, 0.8])
            ...     sent = db.backup("copy.pqdb", update=True)
            ...     db.backup("copy.pqdb", update=True)
            0
        """
        destination, update = absolute(path), inputs.flag(update, "update")
        self._connection.finish_upkeep()
        with self._connection.timed():
            return sending.back_up(self._environment, destination, update)

    def compact(self) -> None:
        """Rewrite the file without its unused space, which also erases the bytes of deleted rows.

        It needs room for a copy. Plain reads go on meanwhile; writes and snapshots wait. A backup can still
        be updated after it has been compacted.

        Raises:
            Busy: Another process has the database open, a training is running, or a block is open.
            DiskFull: The copy did not fit. The database is as it was.

        Example:
            >>> with pqdb.open("shop.pqdb") as db:
            ...     db.compact()
        """
        environment = self._connection.for_writing()
        environment.require_plain_thread("compact()")
        self._connection.finish_upkeep()
        with upkeep.paused(environment):
            copying.compact(environment)


@calls_in_block
class BlockDatabase(InBlock, Database):
    """The handle of a `transaction()` or `snapshot()`: a database whose calls are inside that block."""

    _block: Block

    def __init__(self, connection: Connection, block: Block) -> None:
        self._attach(connection)
        self._block = block

    def __repr__(self) -> str:
        return f"<pqdb.Database {self.path}, inside {self._block.name}>"

    def __exit__(self, *_: object) -> NoReturn:
        self.close()

    def close(self) -> NoReturn:
        """Always refused: the block ends with its `with` statement."""
        raise InvalidInput("a block's handle cannot be closed", advice="close the database after the block")


def open(
    path: StrPath,
    *,
    readonly: bool = False,
    sync: bool = True,
    timeout: float | None = None,
    models: Models | None = None,
) -> Database:
    """Open the database in a folder, and create it if there is none.

    Any number of threads and processes may have it open. Writes take turns, and reads do not wait for them.

    Args:
        path: The folder.
        readonly: Whether to refuse writes. The database must then exist, and needs no write permission.
        sync: Whether each write is on the disk when it returns. If false, writes are quicker and a power
            cut may lose the last commit, but never the database.
        timeout: The most seconds that a write waits for its turn, before it raises `Busy`. By default it
            waits without limit, except for a transaction of this process that has made no call for 20
            seconds, or for 5 if that was opened in a coroutine or generator.
        models: Your own embedding models by name, each a function from a list of strs to their vectors. A
            collection names one in `model=`. A folder in a function's place says where a model has moved.

    Returns:
        The database, which is also a context manager that closes it.

    Raises:
        NotFound: `readonly` is true and there is no database.
        ReadOnly: There is no permission to write, and `readonly` is false.
        InvalidInput: The path is a file, or an option is wrong.
        UnsupportedFormat: The folder holds something that this version cannot read.
        Corrupt: The file is damaged or cut short.

    Example:
        >>> with pqdb.open("shop.pqdb", timeout=10) as db:
        ...     db.collections()
        []
    """
    return Database(path, readonly, sync, timeout, models)


def restore(backup: StrPath, path: StrPath, *, replace: bool = False) -> None:
    """Verify a backup, and copy it to `path`. If that fails, `path` is as it was.

    Args:
        backup: The folder that `Database.backup` made.
        path: Where the database is to be.
        replace: Whether to overwrite a database that is there.

    Raises:
        NotFound: There is no database at `backup`.
        AlreadyExists: There is one at `path`, and `replace` is false.
        Busy: Somebody has the database at `path` open.
        Corrupt: The backup is damaged.

    Example:
        >>> with pqdb.open("shop.pqdb") as db:
        ...     size = db.backup("monday.pqdb")
        >>> pqdb.restore("monday.pqdb", "shop.pqdb", replace=True)
    """
    with open(backup, readonly=True) as source:
        copying.restore(source._environment, absolute(path), inputs.flag(replace, "replace"))
