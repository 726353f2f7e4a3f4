"""The calls that train a collection's vector index, and report on it."""

from __future__ import annotations  # so that help() shows the types by their names

from collections.abc import Callable, Iterable

from pqdb import inputs
from pqdb.collection.base import Handle
from pqdb.maintenance import upkeep
from pqdb.operations import describing, training
from pqdb.query.local import Local
from pqdb.results.records import Health, Info, Observation
from pqdb.rows.access import Place
from pqdb.types import Matrix, Progress


class Indexing(Handle):
    """The vector index"""

    def _train(self, call: str, plan: Callable[[Local], training.Tasks], progress: Progress | None) -> None:
        environment, progress = self._connection.for_writing(), inputs.callback(progress)
        environment.require_plain_thread(call)
        head, tasks = self._read(lambda local: (local.view.head, plan(local)))
        place = Place(environment, head.number, self._connection.sync, self.name)
        with upkeep.training(place, replaces_it=call == "train()"), self._connection.timed():
            for space, task in tasks.items():
                task(training.trainer_of(place, head.spaces[space], progress))

    def train(self, *, space: str | None = None, progress: Progress | None = None) -> None:
        """Train or retrain the index now, while reads and writes go on.

        This is rarely needed. Search is exact until a collection has 12,800 rows, or 50 times a given
        `nlist` if that is more. The write that gets there trains the index, and later ones keep it up.
        In a space with many vectors a row, these numbers count vectors and not rows.

        Args:
            space: The space to train. By default, every space that has enough rows.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Raises:
            InvalidInput: There are fewer than 256 rows (16 with `bits=4`) or fewer than a given `nlist`, or
                the vectors were dropped.
            Busy: The caller is inside a transaction.

        Example:
            >>> items.insert(range(1000), np.random.default_rng(0).normal(size=(1000, 2)))
            >>> items.train()
            >>> items.info().trained
            True
        """
        self._train("train()", lambda local: training.train(local, space), progress)

    def wait(self, *, progress: Progress | None = None) -> None:
        """Return when no background training or merging is due or running.

        Call it after a load, before you time searches or read `info()`. Work that has not begun is done on
        this thread.

        Args:
            progress: Called as `progress(stage, done, total)` as that work advances.

        Raises:
            Busy: The caller is inside a transaction.

        Example:
            >>> items.insert("mule", [0.6, 0.8])
            >>> items.wait()
        """
        connection, number = self._connection, self._read(lambda local: local.view.head.number)
        place = Place(connection.environment, number, connection.sync, self.name)
        with connection.timed():
            upkeep.wait(place, inputs.callback(progress), connection.readonly)

    def tune(
        self, queries: Matrix | Iterable[Matrix], *, recall: float | None = None, space: str | None = None
    ) -> None:
        """Calibrate the index on your own queries, so that ones like them meet the target with less work.

        The queries are stored, and used again after each training.

        Args:
            queries: At least 20 typical query vectors; 1,000 do well. At most 5,000 are kept.
            recall: A new recall target to keep. By default it stays as it is.
            space: The space that they belong to, if there are several.

        Raises:
            InvalidInput: There are too few queries, or the vectors were dropped.
            Busy: The caller is inside a transaction.

        Example:
            >>> rng = np.random.default_rng(0)
            >>> items.insert(range(1000), rng.normal(size=(1000, 2)))
            >>> items.tune(rng.normal(size=(100, 2)), recall=0.9)
            >>> items.info().target_recall
            0.9
        """
        self._train("tune()", lambda local: training.tune(local, space, queries, recall), None)

    def compress(self, times: float, *, space: str | None = None, progress: Progress | None = None) -> None:
        """Make the vectors and their index about so many times smaller than float32. This cannot be undone.

        Everything goes on working, on the rows as they are then stored. `info().ceiling` tells what recall
        is left, and `Database.compact` gives the space back. Other writers wait while the rows are coded.

        Args:
            times: From 2 to 32. It may be raised later, but not lowered.
            space: The space to compress, if there are several.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Raises:
            InvalidInput: `times` is out of range or lower than before, or the space holds hashes or has
                dropped its vectors.
            Busy: The caller is inside a transaction.

        Example:
            >>> items.compress(4)
            >>> items.info().compress
            4
        """
        self._train("compress()", lambda local: training.compress(local, space, times), progress)

    def drop_vectors(self, *, space: str | None = None, progress: Progress | None = None) -> None:
        """Delete the vectors for good, and keep only a code for each, as short as the index's.

        Distances are then estimates, and `get` returns an approximation, of about unit length under cosine.
        Writes and filters still work. `train`, `tune`, `evaluate`, `within`, `duplicates` and the search
        options `exact` and `recall` raise `InvalidInput`. `Database.compact` gives the disk space back.
        `compress` keeps rows in the same way, and refuses none of those calls.

        Args:
            space: The space whose vectors to drop, if there are several.
            progress: Called as `progress(stage, done, total)` as the work advances.

        Raises:
            InvalidInput: There are too few rows to train the index.
            Busy: The caller is inside a transaction.

        Example:
            >>> items.insert(range(1000), np.random.default_rng(0).normal(size=(1000, 2)))
            >>> items.drop_vectors()
            >>> items.info().keep
            'codes'
        """
        self._train("drop_vectors()", lambda local: training.drop_vectors(local, space), progress)

    def info(self) -> Info:
        """Describe the collection: its size, its options and the state of its index.

        Returns:
            An `Info`, which prints as a table.

        Example:
            >>> info = items.info()
            >>> info.count, info.dim, info.metric, info.trained
            (3, 2, 'cosine', False)
        """
        return self._read(describing.info)

    def health(self, *, space: str | None = None) -> Health:
        """Report on each training, on how evenly the index is used, and on where the disk space goes.

        Args:
            space: The space to report on, if there are several.

        Returns:
            A `Health`.

        Example:
            >>> items.health().trainings
            []
        """
        return self._read(describing.health, space)

    def observed(self, *, space: str | None = None) -> Observation:
        """Report the recall of this process's own searches, from a sample that was searched more deeply.

        Args:
            space: The space to report on, if there are several.

        Returns:
            An `Observation`.

        Example:
            >>> items.observed().audited  # exact searches need no checking
            0
        """
        return describing.observation([self._read(lambda local: describing.audits(local, space))])
