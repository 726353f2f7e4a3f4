"""The vector index as the head records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from pqdb.quantize.model import Model
from pqdb.rows.head import IndexRecord, Shape
from pqdb.store import keys

_DRIFT = 0.1  # how much larger new rows' mean error may be than the sample's, however many they are
_EXCESS = 0.04  # and how much they may add to the whole collection's error
_FEWEST_DRIFTED = 500
_BESIDE_LOSS = 0.3  # of the share of neighbours that compression loses: a search need miss no fewer
_LEAST_MISSED_WHEN_DROPPED = 0.03
OPTIONS = "recall", "subspaces", "bits", "nlist", "auto_train"


@keys.named
class Kind(IntEnum):
    DELTA = 10
    MODEL = 11
    CELL_DIRECTORY = 12
    CELLS = 13
    CALIBRATION = 14
    QUERIES = 15
    TRAINING = 16
    GRAPH = 20


@dataclass
class Settings(Shape):
    """A space's shape together with the options of its index."""

    recall: float
    subspaces: int | None
    bits: int | None
    nlist: int | None
    auto_train: bool


@dataclass(kw_only=True)
class State(IndexRecord):
    space: int  # its owner number
    recall: float = 0.95
    subspaces: int | None = None
    bits: int | None = None
    nlist: int | None = None
    auto_train: bool = True
    slots: int = 0  # of the collection
    deltas: int = 0  # the last one's number
    generation: int = 0  # of the stored cells
    merged: int = 0  # the last delta that they include, or that one of the following stands for
    recoded: list[int] = field(default_factory=list)  # deltas of what changed while the model was trained
    unmerged: int = 0  # rows in the deltas
    deferred: int = 0  # rows whose coding was left to the next training or merge
    is_loading: bool = False  # whether the last of those came in a batch too large for the tail
    model: int = 0  # the generation that trained it; 0 for none
    wants_graph: bool = False  # whether a scan takes so long that one is worth trying
    graph_slots: int = 0  # that the generation's graph covers; 0 while it has none
    calibration: int = 0
    has_queries: bool = False
    figures: dict[str, Any] = field(default_factory=dict)  # of the last training
    dropped: dict[str, Any] = field(default_factory=dict)  # the figures of the codes that `drop_vectors` kept
    training_count: int = 0
    # Since the last training:
    rewritten: int = 0  # rows deleted or given another vector
    coded: int = 0
    coded_error: float = 0.0
    misfits: int = 0

    def parts(self) -> dict[str, Any]:
        layers = self.generation, self.deltas, self.slots, self.graph_slots
        return {
            "model": self.model,
            "cells": self.generation,
            "graph": (self.generation, self.graph_slots),
            "calibration": self.calibration,
            "layers": layers,
            "process": 0,
        }

    def in_use(self) -> Iterable[tuple[str, Any]]:
        return self.parts().items()

    def settings(self, space: Shape) -> Settings:
        options = {name: getattr(self, name) for name in OPTIONS}
        if self.dropped:  # these two then describe the rows' codes
            options |= {"subspaces": None, "bits": 4}
        return Settings(**vars(space.shape()), **options)

    def target_for_stored(self, recall: float | None = None) -> float:
        """What a search must find of the stored rows' nearest, to find so much of the given rows' nearest.

        Where the ceiling forbids that, it stops once its own misses are few beside those.
        """
        recall, ceiling = self.recall if recall is None else recall, self.figures.get("ceiling", 1.0)
        beside_loss = _BESIDE_LOSS * (1 - ceiling)
        if self.dropped:  # such a space has no target
            return 1 - max(beside_loss, _LEAST_MISSED_WHEN_DROPPED)
        allowed = (ceiling - recall) / self.figures.get("miss_cost", 1.0)
        return recall if ceiling == 1 else max(recall, 1 - max(allowed, beside_loss))

    @property
    def unmerged_deltas(self) -> list[int]:
        return [*self.recoded, *range(self.merged + 1, self.deltas + 1)]

    def is_outgrown(self, count: int) -> bool:
        trained = self.figures["rows"]
        return count >= 2 * trained or 2 * self.rewritten >= max(trained, count) or 2 * count <= trained

    def has_drifted(self) -> bool:
        """The worse the new rows fit, the fewer of them it takes."""
        rows, expected = self.figures["rows"], self.figures["error"]
        excess = self.coded_error / expected - self.coded  # in rows' worth of error
        is_worse = self.coded >= _FEWEST_DRIFTED and excess >= max(_DRIFT * self.coded, _EXCESS * rows)
        return is_worse or self.misfits >= max(_FEWEST_DRIFTED, rows // 16)

    def is_stale(self, count: int) -> bool:
        """Whether the model, and its calibration, were made for other rows than these."""
        return self.is_outgrown(count) or self.has_drifted()

    def note_errors(self, model: Model, errors: np.ndarray) -> None:
        fitting = errors[errors <= model.misfit_error]
        self.coded += len(fitting)
        self.coded_error += float(fitting.sum(dtype=np.float64))
        self.misfits += len(errors) - len(fitting)
