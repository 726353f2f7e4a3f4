"""Training, while others read and write.

The rows are coded into a *draft* generation, a few blocks at a time. A writer deletes the draft's blocks of
the rows that it changes, so the draft is ready once it lacks no block.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pqdb.errors import Corrupt, InvalidInput
from pqdb.indexes.maxsim import calibration, codes, fitting
from pqdb.indexes.maxsim.keeping import Keeper
from pqdb.indexes.maxsim.model import Model
from pqdb.indexes.maxsim.state import Kind, State
from pqdb.indexes.maxsim.structs import BLOCK_ROWS
from pqdb.indexes.maxsim.view import MatrixView
from pqdb.rows import compression, writer
from pqdb.rows.access import Place
from pqdb.rows.head import write_head
from pqdb.rows.index import Progress
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

_PASSES = 3  # over the blocks that the draft lacks, before the rest are coded while writers wait
_LEAST_SAMPLED = 32  # vectors of a row, so that their mean is close to the row's
_MOST_QUERIES = 1000
_log = logging.getLogger("pqdb")


def _coded(txn: Transaction, index: MatrixView, model: Model, slots: np.ndarray) -> dict[int, codes.Coded]:
    """Those of the slots that have a stored matrix."""
    slots = slots[index.space.stored_present(txn)[slots]]
    return dict(zip(slots.tolist(), model.encode(index.read(txn, slots)), strict=True)) if len(slots) else {}


def _lacking(txn: Transaction, index: MatrixView) -> list[np.ndarray]:
    """Pages of the stored slots whose blocks the draft lacks."""
    slots = np.flatnonzero(index.space.stored_present(txn))
    done = codes.stored_blocks(txn, index.state.owner, index.state.draft)
    return index.pages(slots[~np.isin(slots // BLOCK_ROWS, done)])


def discard_index(txn: Transaction, state: State) -> None:
    codes.drop_generations(txn, state.owner, but=0)
    state.model, state.draft, state.figures, state.recalls = 0, 0, {}, []
    state.forget_addresses()


class Trainer:
    """Its caller holds the collection's training lock."""

    def __init__(self, place: Place, space: int, progress: Progress | None) -> None:
        self._place, self._space = place, space
        self._progress: Progress = progress or (lambda stage, done, total: None)

    def _read(self, work: Callable[..., Any], *arguments: Any) -> Any:
        with self._place.reading() as (txn, view):
            return work(txn, MatrixView.of(view, self._space), *arguments)

    def _current(self) -> MatrixView:
        """Good for its counts and options, but not for reading."""
        return self._read(lambda _, index: index)

    def _change(self, work: Callable[[Transaction, MatrixView, State], Any]) -> Any:
        """`work` gets the index as it is, and the next head's record of it."""

        def changed(txn: Transaction, view: View) -> Any:
            head = view.head.copy()
            result = work(txn, MatrixView.of(view, self._space), head.vector_index(self._space))
            write_head(txn, head, view.tail.records)
            return result

        return self._place.write(changed)

    def maintain(self) -> None:
        index = self._current()
        state, rows = index.state, index.space.count
        if not state.needs_training(index.shape, rows):
            if state.model and not state.recalls:
                self._calibrate()
        elif state.is_worth_an_index(rows):
            self.train()
        else:
            self._change(lambda txn, _, state: discard_index(txn, state))

    def train(self) -> None:
        started, index = time.time(), self._current()
        state, shape = index.state, index.shape
        sample = self._sample(index)
        if (count := sum(map(len, sample))) < fitting.FEWEST_SAMPLES:
            raise InvalidInput(f"training needs at least {fitting.FEWEST_SAMPLES} vectors, got {count}")
        cells, subspaces = fitting.cell_count(state), fitting.subspace_count(state, shape, shape.count)
        model = fitting.fit(sample, shape.measure.normalises, cells, subspaces, self._progress)
        del sample
        self._change(partial(self._begin_draft, model))
        for _ in range(_PASSES):
            self._fill(model)
        figures = {
            "rows": shape.count,
            "vectors": state.vectors,
            "nlist": len(model.centroid_steps),
            "subspaces": subspaces,
            "bits": 8,
            "code_bytes": subspaces + fitting.CELL_BYTES,
            "distortion": model.distortion,
            "finished": time.time(),
            "seconds": time.time() - started,
        }
        self._change(partial(self._switch, model, figures, state))
        self._calibrate()
        _log.info("trained %r on %d rows in %.2f s", self._place.name, shape.count, time.time() - started)

    def _sample(self, start: MatrixView) -> list[np.ndarray]:
        """Some vectors of each of some rows, in random order."""
        rng, wanted = np.random.default_rng(start.state.training_count), fitting.sample_size(start.state)
        slots = self._read(lambda txn, index: index.slots(txn))
        share = min(1.0, max(wanted / max(start.state.vectors, 1), _LEAST_SAMPLED / start.mean_length))
        drawn = np.sort(rng.permutation(slots)[: 1 + int(wanted / (share * start.mean_length))])

        def read(txn: Transaction, index: MatrixView, page: np.ndarray) -> list[np.ndarray]:
            kept = index.kept(txn, page[index.space.stored_present(txn)[page]])
            parts = [each[rng.permutation(len(each))[: 1 + int(share * len(each))]] for each in kept]
            return index.decoded(txn, parts)

        sample = [each for page in start.pages(drawn) for each in self._read(read, page)]
        return [sample[at] for at in rng.permutation(len(sample))]

    @staticmethod
    def _begin_draft(model: Model, txn: Transaction, _: MatrixView, state: State) -> None:
        codes.drop_generations(txn, state.owner, but=state.model)  # a training that was stopped left one
        state.draft = state.training_count + 1
        txn.save(state.owner, Kind.MATRIX_MODEL, state.draft, model.as_stored())

    def _fill(self, model: Model) -> None:
        """Code the blocks that the draft lacks, but for those that change meanwhile."""

        def code(
            txn: Transaction, index: MatrixView, page: np.ndarray
        ) -> tuple[State, dict[int, codes.Coded]]:
            # With rows that have come into these blocks since they were listed.
            whole = (np.unique(page // BLOCK_ROWS)[:, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
            return index.state, _coded(txn, index, model, whole[whole < index.view.head.slots])

        def save(seen: State, rows: dict[int, codes.Coded], txn: Transaction, view: View) -> None:
            state = view.head.vector_index(self._space)
            if (written := state.written_since(seen)) is not None:
                changed = set(written.tolist())
                rows = {slot: row for slot, row in rows.items() if slot // BLOCK_ROWS not in changed}
                codes.write(txn, state.owner, state.draft, rows)

        pages = self._read(_lacking)
        for done, page in enumerate(pages):
            self._progress("encoding", done, len(pages))
            self._place.write(partial(save, *self._read(code, page)))

    @staticmethod
    def _switch(
        model: Model, figures: dict[str, Any], start: State, txn: Transaction, index: MatrixView, state: State
    ) -> None:
        """What was written since the `start` of the training counts towards the next one."""
        for page in _lacking(txn, index):
            codes.write(txn, state.owner, state.draft, _coded(txn, index, model, page))
        codes.drop_generations(txn, state.owner, but=state.draft)
        state.model = state.training_count = state.draft
        state.draft, state.figures, state.recalls = 0, figures, []
        state.rewritten -= start.rewritten
        state.misfits -= start.misfits
        state.forget_addresses()

    def _calibrate(self) -> None:
        """On the queries that `tune` was given, or else on parts of stored rows."""
        known, trials = self._read(self._known_queries), []
        count = len(known) or calibration.QUERIES
        for number in range(count):
            self._progress("calibrating", number, count)
            if known:
                trials.append(self._read(calibration.trial, known[number]))
            else:
                trials.append(self._read(calibration.stored_row_trial, number))
        self._progress("calibrating", count, count)
        found = calibration.means([each for each in trials if each is not None])

        def save(txn: Transaction, _: MatrixView, state: State) -> None:
            state.recalls, state.figures["ceiling"] = found.recalls, found.ceiling
            state.has_queries = bool(known)
            if not known:
                txn.delete_numbers(state.owner, Kind.MATRIX_QUERIES)

        self._change(save)

    @staticmethod
    def _known_queries(txn: Transaction, index: MatrixView) -> list[np.ndarray]:
        try:
            return txn.load(index.state.owner, Kind.MATRIX_QUERIES) if index.state.has_queries else []
        except Corrupt:  # training must be able to repair an index
            return []

    def tune(self, queries: Sequence[np.ndarray], recall: float | None) -> None:
        evenly_spaced = list(queries[:: math.ceil(len(queries) / _MOST_QUERIES)])

        def save(txn: Transaction, _: MatrixView, state: State) -> None:
            txn.save(state.owner, Kind.MATRIX_QUERIES, 0, evenly_spaced)
            state.has_queries, state.recall, state.recalls = True, recall or state.recall, []

        self._change(save)
        if self._current().state.model:
            self._calibrate()

    def compress(self, times: float) -> None:
        """One commit codes the rows. Searches are then exact until the index is trained again."""

        def code_rows(txn: Transaction, view: View) -> None:
            head = writer.flushed_head(txn, view)
            space, state = head.space(self._space), head.vector_index(self._space)
            space.compress = times
            if space.count and compression.would_shrink(space):
                Keeper(txn, view.stored, state, space).compress()
                discard_index(txn, state)  # whose codes may be too large
            write_head(txn, head, 0)

        had_index = bool(self._current().state.model)
        self._progress("compressing", 0, 1)
        self._place.write(code_rows)
        self._progress("compressing", 1, 1)
        state = self._current().state
        if had_index and not state.model and state.vectors >= fitting.FEWEST_SAMPLES:
            self.train()
        else:
            self.maintain()
