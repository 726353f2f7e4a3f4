"""Training, merging and calibrating. All of it reads in short transactions and holds no write lock."""

import contextlib
import dataclasses
import time
from typing import Any

import numpy as np

from pqdb.errors import Corrupt, InvalidInput
from pqdb.indexing import calibration, design, policy
from pqdb.indexing.design import Progress
from pqdb.indexing.policy import Task
from pqdb.quantize.model import Model
from pqdb.query import plan
from pqdb.query.engine import Lists
from pqdb.storage import catalog
from pqdb.storage.generation import CellSorter, Generation, save_calibration
from pqdb.storage.view import View, view_by_number
from pqdb.store.environment import Environment
from pqdb.store.keys import Kind
from pqdb.store.transaction import Transaction

_COORDINATES_AT_ONCE = 1 << 22
_CALIBRATION_QUERIES = 2000
_MOST_ROUNDS = 3  # of maintenance in one call, however fast others write


def _query_count(rows: int) -> int:
    return min(_CALIBRATION_QUERIES, rows)


class Trainer:
    """Works on one collection. The caller holds its trainer lock."""

    def __init__(
        self, environment: Environment, number: int, durable: bool, progress: Progress | None
    ) -> None:
        self._environment, self._number, self._durable = environment, number, durable
        self._progress: Progress = progress or (lambda *_: None)

    def _begin(self) -> Generation:
        return Generation(self._environment, self._number, self._durable)

    def maintain(self) -> None:
        """Do whatever is due."""
        for _ in range(_MOST_ROUNDS):
            view = self._environment.read(lambda txn: view_by_number(self._environment, txn, self._number))
            task = policy.due(view.head, view.count)
            if task is None:
                return
            if task is Task.TRAIN:
                self.train()
                continue
            generation = self._begin()
            if task is Task.MERGE:
                generation.merge_cells()
            generation.switch()

    def train(self) -> None:
        started, generation = time.time(), self._begin()
        settings, slots = generation.start.settings, np.flatnonzero(generation.live)
        # The first rows of a random order calibrate, and are left out of the sample where rows allow.
        size, held = design.sample_size(settings, len(slots)), _query_count(len(slots))
        drawn = np.random.default_rng(len(slots)).choice(slots, min(len(slots), size + held), replace=False)
        fewest = min(size, max(policy.fewest_rows(settings), len(drawn) - held, len(drawn) // 2))
        self._progress("sampling", 0, 1)
        _, sample = generation.sealed_rows(drawn[len(drawn) - fewest :])
        if len(sample) < policy.fewest_rows(settings):
            raise InvalidInput(
                f"training needs at least {policy.fewest_rows(settings):,} rows, one for each codeword and "
                f"cell, and the collection has {len(sample):,}; search is exact until then"
            )
        model, figures = design.fit(sample, settings, len(slots), self._progress)
        del sample
        held = min(held, len(drawn) - fewest) or held
        figures |= self._fill(generation, model, slots, drawn[:held])
        curves = self._calibrate(generation, drawn[:held])
        figures |= {"finished": time.time(), "seconds": time.time() - started}
        generation.switch(curves, figures)

    def _fill(
        self, generation: Generation, model: Model, slots: np.ndarray, unseen: np.ndarray
    ) -> dict[str, Any]:
        """Code the rows into the generation's cells. Returns the figures that describe them."""
        step, loose = max(1024, _COORDINATES_AT_ONCE // len(model.centre)), [np.empty(0, np.int64)]
        error_sum, coded = 0.0, 0
        with contextlib.closing(CellSorter(self._environment, model, len(slots))) as sorter:
            for start in range(0, len(slots), step):
                self._progress("encoding", start, len(slots))
                some, vectors = generation.sealed_rows(slots[start : start + step])
                entries, errors = model.encode(vectors, some)
                sorter.add(entries)
                fits = model.faithful | (errors <= model.misfit_error)
                loose.append(some[~fits])
                error_sum += float(errors[fits].sum(dtype=np.float64))
                coded += int(fits.sum())
            for entries, stop in sorter.groups():
                generation.add_cells(entries, stop)
        generation.finish_cells(model.code_bytes, np.concatenate(loose), model)
        self._progress("encoding", len(slots), len(slots))
        errors = model.encode(*reversed(generation.sealed_rows(unseen)))[1]
        errors = errors[errors <= model.misfit_error]
        return {
            "rows": len(slots),
            "subspaces": model.subspaces,
            "bits": model.bits,
            "nlist": len(model.centroids),
            "code_bytes": model.code_bytes,
            "rotated_dim": 0 if model.rotation is None else model.rotation.shape[1],
            "distortion": error_sum / max(coded, 1) / model.scale**2,
            # What later rows are held to: rows that the codebooks have seen fit them better.
            "error": max(float(errors.sum()) / max(len(errors), 1), error_sum / max(coded, 1), 1e-12),
        }

    def _calibrate(self, generation: Generation, slots: np.ndarray) -> dict[str, Any]:
        self._progress("calibrating", 0, 1)
        with generation.reading() as (txn, current):
            view = generation.preview(txn, current)
            live = view.live(txn)
            slots = slots[live[slots]]
            if not len(slots):  # all were deleted meanwhile
                slots = np.flatnonzero(live)[:_CALIBRATION_QUERIES]
            if not len(slots):
                raise InvalidInput("every row was deleted during training")
            queries = view.vectors(txn, slots)
            # Copies of one vector find each other whatever the settings, so only one of them counts.
            distinct = list({row.tobytes(): number for number, row in enumerate(queries)}.values())
            queries, own = queries[distinct], Lists.one_each(slots[distinct])
            curves: dict[str, Any] = {"rows": calibration.measure(txn, view, queries, own)}
            if view.head.has_queries:
                with contextlib.suppress(Corrupt):  # training must be able to repair an index
                    curves["tuned"] = calibration.measure(
                        txn, view, txn.load(self._number, Kind.QUERIES), None
                    )
            if view.model(txn).faithful:
                head = dataclasses.replace(
                    view.head, settings=dataclasses.replace(view.settings, keep="codes")
                )
                effort = plan.effort_for(plan.Need(10), head, curves["rows"], view.sealed.entry_count(txn))
                curves["recall"] = calibration.recall_of(txn, view, queries, own, effort)
        self._progress("calibrating", 1, 1)
        return curves

    def tune(self, queries: np.ndarray, recall: float | None) -> None:
        environment, curves = self._environment, None
        with environment.reading() as txn:
            view = view_by_number(environment, txn, self._number)
            if view.head.model and view.count:
                curves = plan.calibration_of(txn, view) | {
                    "tuned": calibration.measure(txn, view, queries, None)
                }

        def write(txn: Transaction) -> None:
            view: View = view_by_number(environment, txn, self._number)
            head = view.head.copy()
            head.has_queries = True
            head.settings = dataclasses.replace(head.settings, recall=recall or head.settings.recall)
            txn.save(head.number, Kind.QUERIES, 0, queries)
            if curves is not None:
                save_calibration(txn, head, curves)
            catalog.write_head(txn, head, view.tail.records)

        environment.write(write, self._durable)

    def drop_vectors(self) -> None:
        """Code every row once, to decode as well as it can, and switch to those codes alone."""
        with self._environment.reading() as txn:
            view = view_by_number(self._environment, txn, self._number)
        if view.settings.keep == "codes":
            return
        if not view.head.model or policy.is_outgrown(view.head, view.count, view.head.rewritten):
            self.train()
        generation = self._begin()
        with generation.reading() as (txn, view):
            model = view.model(txn).for_codes_alone()
        slots = np.flatnonzero(generation.live)
        unseen = np.random.default_rng(0).choice(slots, _query_count(len(slots)), replace=False)
        figures = self._fill(generation, model, slots, unseen)
        generation.switch(self._calibrate(generation, unseen), figures, drop_vectors=True)
