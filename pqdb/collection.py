"""A collection: rows of an id, a vector and metadata, and the calls that change and describe them."""

import dataclasses
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

import numpy as np

from pqdb import inputs
from pqdb.errors import AlreadyExists, InvalidInput, NotFound, TrainingWarning
from pqdb.indexing import policy
from pqdb.indexing.design import Progress
from pqdb.indexing.trainer import Trainer
from pqdb.kernels import cpu
from pqdb.query import filters, matching, plan, request
from pqdb.results import Health, Info, Record
from pqdb.searching import Searchable
from pqdb.storage import catalog, survey, writer
from pqdb.storage.catalog import Head
from pqdb.storage.view import View, view_of
from pqdb.store.transaction import Transaction
from pqdb.values.keys import remove_field
from pqdb.values.metadata import Id, unpack_metadata
from pqdb.values.updates import refuse_operators

_MOST_TUNING_QUERIES, _FEWEST_TUNING_QUERIES = 5000, 20
_ROWS_CODED_AT_ONCE = 65_536
_POOR_FIT, _FEWEST_ROWS_FOR_A_MEAN = 1.5, 50  # new rows' mean error over that of unseen rows at training


class Collection(Searchable):
    """A handle on a name in a database. It is cheap, safe to share among threads, and can be pickled."""

    def __repr__(self) -> str:
        return f"<pqdb.Collection {self.name!r} in {self._database.path}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Collection, (self._database, self.name)

    # Writing

    def insert(
        self, ids: Any, vectors: Any, metadata: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Add rows, all or none. An id that is stored already, or repeated, refuses the batch."""
        ids = inputs.paired_ids(ids)
        inputs.refuse_repeats(ids)
        self._put(ids, vectors, metadata, progress, replace=False)

    def upsert(
        self, ids: Any, vectors: Any, metadata: Any = None, *, progress: Progress | None = None
    ) -> None:
        """Add or replace rows; the last of a repeated id wins. Metadata of None keeps what a row has."""
        self._put(inputs.paired_ids(ids), vectors, metadata, progress, replace=True)

    def _put(
        self, ids: list[Id], vectors: Any, metadata: Any, progress: Progress | None, replace: bool
    ) -> None:
        given, progress = inputs.packed_metadata(metadata, len(ids)), inputs.callback(progress)
        poor_fit = None

        def put(txn: Transaction, view: View) -> tuple[Head, int]:
            nonlocal poor_fit
            own_ids, rows, packed = ids, inputs.vectors_to_keep(vectors, view.settings, len(ids)), given
            if replace and len(set(ids)) < len(ids):
                own_ids, rows, packed = _last_of_each(ids, rows, packed)
            if not own_ids:
                return view.head, view.count
            slots = view.find(txn, own_ids)
            stored = np.flatnonzero(slots >= 0)
            if len(stored) and not replace:
                problem = f"{ids[stored[0]]!r} is stored already"
                raise AlreadyExists(
                    problem, argument="ids", row=int(stored[0]), advice="use upsert to replace it"
                )
            count, filled = view.count + len(own_ids) - len(stored), [each or b"" for each in packed]
            if count > writer.MOST_ROWS:
                raise InvalidInput(f"a collection holds at most {writer.MOST_ROWS:,} rows; see pqdb.cluster")
            if keeping := [row for row in stored.tolist() if packed[row] is None]:
                for row, kept in zip(keeping, view.records(txn, slots[keeping])[1], strict=True):
                    filled[row] = kept
            head = view.head
            # Codes would be wasted on a batch that brings on a training.
            retrains = head.model and policy.retrains_itself(head) and 8 * len(own_ids) > head.count
            encode = not (retrains and policy.is_outgrown(head, count, head.rewritten + len(stored)))
            poor_fit = _poor_fit(txn, view, rows) if view.settings.keep == "codes" else None
            on_rows = _counter(progress, len(own_ids))
            head = writer.put_rows(txn, view, own_ids, slots, rows, filled, encode, on_rows)
            on_rows(len(own_ids))  # only vectors are counted, and a collection may keep none
            return head, count

        self._change(put, progress)
        if poor_fit:
            message = f"{poor_fit}; they are stored, but {self.name!r} has no vectors to retrain on"
            warnings.warn(message, TrainingWarning, stacklevel=3)

    def update_metadata(self, ids: Any, metadata: Any = None, *, unset: Sequence[str] = ()) -> None:
        """Merge fields into rows' metadata, and remove those in `unset`. One dict serves for all ids."""
        if metadata is None or isinstance(metadata, Mapping):
            ids = inputs.id_list(ids)
            updates = inputs.packed_metadata([metadata], 1) * len(ids)
        else:
            ids = inputs.paired_ids(ids)
            updates = inputs.packed_metadata(metadata, len(ids))
        refuse_operators(updates)
        removed = inputs.field_names(unset, "unset")

        def update(txn: Transaction, view: View) -> tuple[Head, int]:
            slots = self._known_slots(txn, view, ids, "ids")
            merged: dict[Id, tuple[int, bytes]] = {}
            for row, (id, old) in enumerate(zip(ids, view.records(txn, slots)[1], strict=True)):
                fields = unpack_metadata(merged[id][1] if id in merged else old)
                fields |= unpack_metadata(updates[row] or b"")
                for name in removed:
                    remove_field(fields, name)
                merged[id] = row, inputs.packed_row(fields, row)
            if not merged:
                return view.head, view.count
            rows, packed = zip(*merged.values(), strict=True)
            return writer.put_rows(txn, view, list(merged), slots[list(rows)], None, packed), view.count

        self._change(update)

    def delete(self, ids: Any = None, *, where: Any = None) -> int:
        """Delete the rows that have one of the ids and meet the filter, and say how many there were."""
        if ids is None and where is None:
            raise InvalidInput("delete needs ids or where; to remove everything, drop the collection")
        if isinstance(ids, Mapping):
            raise InvalidInput("delete got a dict as ids; pass a filter as where=, or ids as a list")
        ids = None if ids is None else inputs.id_list(ids)
        node = None if where is None else filters.parse(where, for_delete=True)
        deleted = 0

        def delete(txn: Transaction, view: View) -> tuple[Head, int]:
            nonlocal deleted
            if node is None:
                slots = np.unique(request.known_slots(txn, view, ids or []))
            elif problem := matching.unknown_fields(
                txn, view, matching.named_fields(node, even_under_exists=True)
            ):
                raise InvalidInput(f"{problem}; nothing was deleted")
            else:
                slots = np.flatnonzero(request.allowed_rows(txn, view, node, ids).mask)  # type: ignore[union-attr]
            deleted = len(slots)
            return writer.delete_rows(txn, view, slots) if deleted else view.head, view.count - deleted

        self._change(delete)
        return deleted

    def configure(
        self, *, recall: float | None = None, auto_train: bool | None = None, progress: Progress | None = None
    ) -> None:
        """Change the recall target, or whether the collection trains itself; if that is due, it does now."""
        changes = inputs.settings(1, {"recall": recall, "auto_train": auto_train})
        del changes["dim"]

        def configure(txn: Transaction, view: View) -> tuple[Head, int]:
            head = view.head.copy()
            head.settings = dataclasses.replace(head.settings, **changes)
            catalog.write_head(txn, head, view.tail.records)
            return head, view.count

        self._change(configure, inputs.callback(progress))

    def _change(
        self, work: Callable[[Transaction, View], tuple[Head, int]], progress: Progress | None = None
    ) -> None:
        """Commit `work`, which returns the new head and row count, and then look after the index."""
        database = self._database
        environment = database._for_writing()
        head, count = environment.write(
            lambda txn: work(txn, view_of(environment, txn, self.name)), database.sync
        )
        if policy.due(head, count) and environment.failed_maintenance.get(head.number) != head.seal:
            environment.after_commit(head.number, lambda: self._maintain(head, progress))

    def _maintain(self, head: Head, progress: Progress | None) -> None:
        environment = self._database._for_writing()
        try:
            with environment.trainer_lock(head.number, wait=False) as is_ours:
                if is_ours:
                    Trainer(environment, head.number, self._database.sync, progress).maintain()
        except NotFound:  # dropped since the commit
            pass
        except Exception as error:
            environment.failed_maintenance[head.number] = head.seal  # tried again after the next seal
            message = f"the write is stored, but updating the index of {self.name!r} failed: {error!r}"
            warnings.warn(message, TrainingWarning, stacklevel=2)

    # Training

    def _with_trainer(
        self, call: str, work: Callable[[Trainer], None], progress: Progress | None = None
    ) -> None:
        environment, progress = self._database._for_writing(), inputs.callback(progress)
        environment.require_plain_thread(call)
        view = self._read(lambda _, view: view)
        if call != "drop_vectors()":
            self._require_vectors(view, call)
        with environment.trainer_lock(view.head.number, wait=True):
            work(Trainer(environment, view.head.number, self._database.sync, progress))

    def train(self, *, progress: Progress | None = None) -> None:
        """Train or retrain the index now. Reads and writes go on meanwhile."""
        self._with_trainer("train()", Trainer.train, progress)

    def tune(self, queries: Any, *, recall: float | None = None) -> None:
        """Calibrate on the application's own queries, now and after each training. `recall` is kept."""
        target = None if recall is None else inputs.recall_target(recall)
        rows = inputs.vectors(queries, self._read(lambda _, view: view.settings), "queries")
        if len(rows) < _FEWEST_TUNING_QUERIES:
            raise InvalidInput(
                f"tune needs at least {_FEWEST_TUNING_QUERIES} queries, got {len(rows)}; 1,000 do well"
            )
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MOST_TUNING_QUERIES)).astype(np.int64)]
        self._with_trainer("tune()", lambda trainer: trainer.tune(rows, target))

    def drop_vectors(self, *, progress: Progress | None = None) -> None:
        """For good, keep only the codes. `Database.compact` then gives the space back."""
        self._with_trainer("drop_vectors()", Trainer.drop_vectors, progress)

    # Reading

    @overload
    def get(self, ids: Id) -> Record | None: ...
    @overload
    def get(self, ids: Any) -> Any: ...
    def get(self, ids: Any) -> Any:
        """A Record for each id, or None for an unknown one. One id gives one record."""
        wanted = inputs.id_list(ids)

        def get(txn: Transaction, view: View) -> list[Record | None]:
            slots = view.find(txn, wanted)
            found = iter(_records(txn, view, slots[slots >= 0]))
            return [next(found) if slot >= 0 else None for slot in slots.tolist()]

        found = self._read(get)
        return found[0] if inputs.is_one_id(ids) else found

    def scan(self, *, where: Any = None) -> Iterator[Record]:
        """Every matching record. Writing meanwhile is allowed; a row that stays is yielded exactly once."""
        pages = self._pages(inputs.where_filter(where), _records)
        return (record for page in pages for record in page)

    def count(self, where: Any = None) -> int:
        node = inputs.where_filter(where)

        def count(txn: Transaction, view: View) -> int:
            if node is None:
                return view.count
            self._warn_of_unknown(txn, view, node)
            return matching.select(txn, view, node).count

        return self._read(count)

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True  # a handle on an empty collection is still a handle

    def __iter__(self) -> Iterator[Record]:
        return self.scan()

    def __contains__(self, id: Any) -> bool:
        ids = [inputs.checked_id(id, "id")]
        return self._read(lambda txn, view: bool(view.find(txn, ids)[0] >= 0))

    def info(self) -> Info:
        def info(txn: Transaction, view: View) -> Info:
            head, settings = view.head, view.settings
            figures = head.figures if head.model else vars(settings)
            return Info(
                name=self.name,
                count=view.count,
                dim=settings.dim,
                metric=settings.metric,
                keep=settings.keep,
                auto_train=settings.auto_train,
                target_recall=settings.recall,
                trained=bool(head.model),
                trainings=head.training_count,
                subspaces=figures["subspaces"],
                bits=figures["bits"],
                nlist=figures["nlist"],
                recall=plan.expected_recall(txn, view),
                code_bytes=figures.get("code_bytes"),
                rate=figures["subspaces"] * figures["bits"] / settings.dim if head.model else None,
                distortion=figures.get("distortion"),
                disk_bytes=survey.file_bytes(txn),
                simd=cpu.simd(),
            )

        return self._read(info)

    def health(self) -> Health:
        """Each training's figures, how evenly cells and codewords are used, and where the disk space goes."""
        return self._read(
            lambda txn, view: Health(
                survey.trainings(txn, view), *survey.code_use(txn, view), survey.disk_use(txn, view)
            )
        )


def _records(txn: Transaction, view: View, slots: np.ndarray) -> list[Record]:
    ids, metadata = view.records(txn, slots)
    vectors = map(np.ndarray.copy, view.vectors(txn, slots))  # a view would keep its whole page in memory
    return list(map(Record, ids, vectors, map(unpack_metadata, metadata)))


def _poor_fit(txn: Transaction, view: View, rows: np.ndarray) -> str | None:
    """What to warn of, if the codebooks suit new rows much less than the rows that they were trained on."""
    model, errors = view.model(txn), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_CODED_AT_ONCE):
        some = rows[start : start + _ROWS_CODED_AT_ONCE]
        errors[start : start + len(some)] = model.encode(some, np.arange(len(some)))[1]
    if misfits := np.count_nonzero(~(errors <= model.misfit_error)):
        return f"{misfits:,} of {len(rows):,} new rows fit the codebooks badly"
    ratio = errors.mean(dtype=np.float64) / view.head.figures["error"]
    if len(rows) >= _FEWEST_ROWS_FOR_A_MEAN and ratio > _POOR_FIT:
        return f"the new rows fit the codebooks badly, with {ratio:.1f} times the usual error"
    return None


def _last_of_each(
    ids: list[Id], vectors: np.ndarray, metadata: list[bytes | None]
) -> tuple[list[Id], np.ndarray, list[bytes | None]]:
    """As if the rows were upserted one by one."""
    rows = {id: row for row, id in enumerate(ids)}
    given = {id: each for id, each in zip(ids, metadata, strict=True) if each is not None}
    return list(rows), vectors[list(rows.values())], [given.get(id) for id in rows]


def _counter(progress: Progress | None, total: int) -> Callable[[int], None]:
    done = reported = 0

    def count(rows: int) -> None:
        nonlocal done, reported
        done = min(done + rows, total)
        if progress is not None and done > reported and (done == total or 100 * (done - reported) >= total):
            reported = done
            progress("writing", done, total)

    return count
