"""Training, merging and calibrating. All of it reads in short transactions and holds no write lock."""

import contextlib
import logging
import time
from functools import partial
from typing import Any

import numpy as np

from pqdb.errors import Corrupt, InvalidInput
from pqdb.indexes.ivfpq.search import plan
from pqdb.indexes.ivfpq.search.costs import Costs
from pqdb.indexes.ivfpq.state import Kind
from pqdb.indexes.ivfpq.training import budget, calibration, ceiling, design, policy
from pqdb.indexes.ivfpq.training.generation import CellSorter, Generation, discard_index, save_calibration
from pqdb.indexes.ivfpq.training.linker import is_worth_a_graph, link_rows
from pqdb.indexes.ivfpq.training.policy import Task
from pqdb.indexes.ivfpq.training.sample import Sample, sample_size
from pqdb.indexes.ivfpq.view import IndexView
from pqdb.kernels import loader
from pqdb.quantize.model import Model
from pqdb.rows import blocks, compression, writer
from pqdb.rows.access import Place
from pqdb.rows.head import write_head
from pqdb.rows.index import Progress
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_COORDINATES_AT_ONCE = 1 << 22
_CALIBRATION_QUERIES = 2000
_FEWEST_OVERTAKING = 500_000  # rows; catching up takes about 300 bytes for each
_log = logging.getLogger("pqdb")


def _query_count(rows: int) -> int:
    return min(_CALIBRATION_QUERIES, rows)


class Trainer:
    """Works on one space. The caller holds its collection's trainer lock."""

    def __init__(self, place: Place, space: int, progress: Progress | None) -> None:
        self._place, self._space = place, space
        self._progress: Progress = progress or (lambda *_: None)

    def _begin(self) -> Generation:
        return Generation(self._place, self._space)

    def _current(self) -> IndexView:
        with self._place.reading() as (_, view):
            return IndexView.of(view, self._space)

    def maintain(self) -> None:
        """Do the task that is due."""
        started, index = time.monotonic(), self._current()
        task = policy.due(index.state, index.settings, index.count)
        if task is Task.TRAIN:
            try:
                Trainer(self._place, self._space, partial(self._give_way_to_load, index)).train()
            except InvalidInput as error:  # rows came or went meanwhile, so something else is due
                _log.info("gave up training %r: %s", self._place.name, error)
        elif task is Task.LINK:
            link_rows(self._place, self._space, self._progress)
        elif task is not None:
            generation = self._begin()
            if task is Task.MERGE:
                generation.merge_cells(self._progress)
            generation.switch()
            _log.info("merged the recent rows of %r in %.2f s", self._place.name, time.monotonic() - started)

    def _give_way_to_load(self, start: IndexView, stage: str, done: int, total: int) -> None:
        """Catching up with a load that nobody searches would hold all of its codes in memory, for nothing."""
        self._progress(stage, done, total)
        now = self._current()
        demand, left_uncoded = now.view.stored.demand, now.state.deferred - start.state.deferred
        if left_uncoded > max(start.count // 8, _FEWEST_OVERTAKING) and not (demand and demand.is_recent):
            raise InvalidInput("a load has overtaken it")

    def train(self) -> None:
        loader.expect("indexes.ivfpq.kernels.search.search")  # for the calibration
        started, index = time.time(), self._current()
        if compression.would_shrink(index.space.blocks) and index.count >= policy.fewest_rows(index.settings):
            self._place.write(partial(self._compress_rows, index.settings.compress))
        generation = self._begin()
        settings, slots = generation.settings, np.flatnonzero(generation.present)
        if len(slots) < policy.fewest_rows(settings):
            raise InvalidInput(
                f"training needs at least {policy.fewest_rows(settings):,} rows, one for each codeword and "
                f"cell, and the collection has {len(slots):,}; search is exact until then"
            )
        # The first rows of a random order calibrate, and are left out of the sample where rows allow.
        size, held = sample_size(settings, len(slots)), _query_count(len(slots))
        drawn = np.random.default_rng(len(slots)).choice(slots, min(len(slots), size + held), replace=False)
        fewest = min(size, max(policy.fewest_rows(settings), len(drawn) - held, len(drawn) // 2))
        self._progress("sampling", 0, 1)
        sample = Sample(settings, drawn[len(drawn) - fewest :], generation.stored_rows)
        model, figures = design.fit(sample, len(slots), self._progress)
        held = min(held, len(drawn) - fewest) or held
        figures |= self._fill(generation, model, slots, drawn[:held])
        fitted = self._calibrate(generation, drawn[:held], figures)
        figures |= {"finished": time.time(), "seconds": time.time() - started}
        costs = Costs.of(settings.dim, settings.keep, model.code_bytes)
        has_room = budget.has_room_for_a_graph(settings, len(slots), model.code_bytes, 1 + model.spills)
        generation.switch(fitted, figures, wants_graph=has_room and is_worth_a_graph(fitted["stored"], costs))
        _log.info("trained %r on %d rows in %.2f s", self._place.name, len(slots), time.time() - started)

    def _fill(
        self, generation: Generation, model: Model, slots: np.ndarray, unseen: np.ndarray
    ) -> dict[str, Any]:
        """Code the rows into the generation's cells. Returns the figures that describe them."""
        step, uncoded = max(1024, _COORDINATES_AT_ONCE // len(model.centre)), [np.empty(0, np.int64)]
        error_sum, coded = 0.0, 0
        with contextlib.closing(CellSorter(self._place.environment, model, len(slots))) as sorter:
            for start in range(0, len(slots), step):
                self._progress("encoding", start, len(slots))
                some, vectors = generation.stored_rows(slots[start : start + step])
                entries, errors = model.encode(vectors, some)
                sorter.add(entries)
                fits = errors <= model.misfit_error
                uncoded.append(some[~fits])
                error_sum += float(errors[fits].sum(dtype=np.float64))
                coded += int(fits.sum())
            for entries, stop in sorter.groups():
                generation.cells.add(entries, stop)
        generation.cells.finish(model.code_bytes, np.concatenate(uncoded))
        generation.use_model(model)
        self._progress("encoding", len(slots), len(slots))
        errors = model.encode(*reversed(generation.stored_rows(unseen)))[1]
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

    def _calibrate(
        self, generation: Generation, slots: np.ndarray, figures: dict[str, Any]
    ) -> dict[str, Any]:
        self._progress("calibrating", 0, 1)
        generation.catch_up()
        with generation.reading() as (txn, current):
            index = generation.preview(txn, current)
            index.state.figures, live = figures, index.space.present(txn)
            slots = slots[live[slots]]
            if not len(slots):  # all were deleted meanwhile
                slots = np.flatnonzero(live)[:_CALIBRATION_QUERIES]
            if not len(slots):
                raise InvalidInput("every row was deleted during training")
            if index.space.blocks.is_compressed:
                figures |= ceiling.estimate(txn, index)._asdict()
            found = {"stored": calibration.on_stored_rows(txn, index, slots)}
            if index.state.has_queries:
                with contextlib.suppress(Corrupt):  # training must be able to repair an index
                    known = txn.load(index.state.owner, Kind.QUERIES)
                    found["known"] = calibration.on_known_queries(
                        txn, index, known, index.state.target_for_stored()
                    )
        self._progress("calibrating", 1, 1)
        return found

    def tune(self, queries: np.ndarray, recall: float | None) -> None:
        fitted = None
        with self._place.reading() as (txn, view):
            index = IndexView.of(view, self._space)
            if index.state.model and index.count:
                known = calibration.on_known_queries(
                    txn, index, queries, index.state.target_for_stored(recall)
                )
                fitted = plan.calibrations(txn, index) | {"known": known}

        def write(txn: Transaction, view: View) -> None:
            head = view.head.copy()
            state = head.vector_index(self._space)
            state.has_queries, state.recall = True, recall or state.recall
            txn.save(state.owner, Kind.QUERIES, 0, queries)
            if fitted is not None:
                save_calibration(txn, head, state, fitted)
            write_head(txn, head, view.tail.records)

        self._place.write(write)

    def compress(self, times: float) -> None:
        """One commit codes the rows. Searches are then exact until the index is trained again."""
        had_index = bool(self._current().state.model)
        self._progress("compressing", 0, 1)
        self._place.write(partial(self._compress_rows, times))
        self._progress("compressing", 1, 1)
        index = self._current()
        is_due = policy.due(index.state, index.settings, index.count) is Task.TRAIN
        if (
            not index.state.model
            and (is_due or had_index)
            and index.count >= policy.fewest_rows(index.settings)
        ):
            self.train()

    def _compress_rows(self, times: float | None, txn: Transaction, view: View) -> None:
        head = writer.flushed_head(txn, view)
        space, state = head.space(self._space), head.vector_index(self._space)
        space.compress = times
        if space.count and compression.would_shrink(space):
            present = blocks.read_present(txn, head, space, blocks.read_live(txn, head))
            compression.compress_stored(txn, view.stored, space, present)
        if compression.would_shrink(view.head.space(self._space), times):
            discard_index(txn, state)  # whose codes are of other rows, and may be too large
        write_head(txn, head, 0)

    def drop_vectors(self) -> None:
        """`compress`, to codes as long as the index's. Called again, it finishes what a kill cut off."""
        index = self._current()
        if not index.space.form.is_dropped:
            if not index.state.model or index.state.is_outgrown(index.count):
                self.train()
            self._progress("compressing", 0, 1)
            self._place.write(self._drop_rows)
            self._progress("compressing", 1, 1)
            index = self._current()
        if not index.state.model and index.count >= policy.fewest_rows(index.settings):
            self.train()

    def _drop_rows(self, txn: Transaction, view: View) -> None:
        head = writer.flushed_head(txn, view)
        space, state = head.space(self._space), head.vector_index(self._space)
        if not space.count:
            raise InvalidInput("every row was deleted during training")
        if not space.is_compressed:  # else its rows are codes already
            state.dropped = {name: state.figures[name] for name in ("subspaces", "bits", "code_bytes")}
            present = blocks.read_present(txn, head, space, blocks.read_live(txn, head))
            state.dropped["distortion"] = compression.compress_stored(
                txn, view.stored, space, present, dropping_to=state.figures["code_bytes"]
            )
            discard_index(txn, state)
        space.keep, space.compress, state.has_queries = "dropped", None, False
        txn.delete_numbers(state.owner, Kind.QUERIES)
        write_head(txn, head, 0)
