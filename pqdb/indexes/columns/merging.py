"""Which runs to merge, and what comes of merging them."""

import itertools
import operator
from collections.abc import Container
from functools import partial

import numpy as np

from pqdb.indexes.columns.column import Field, distinct, merged_fields
from pqdb.indexes.columns.runs import Run
from pqdb.store.transaction import Transaction

RUN_ROWS = 1 << 18
_RUNS_A_TIER = 4  # so many runs of like size are merged
_TIER_WIDTH = 2  # sizes are alike up to this factor


def runs_to_absorb(sizes: list[int], new_rows: int) -> int:
    """How many of the newest runs to merge with the new rows: several of like size, or small ones."""
    staying = list(sizes)
    while new_rows < RUN_ROWS:
        largest = min(_TIER_WIDTH * new_rows, RUN_ROWS / _TIER_WIDTH)
        alike = list(itertools.takewhile(partial(operator.ge, largest), reversed(staying)))
        is_full_tier = len(alike) + 1 >= _RUNS_A_TIER
        are_small = _TIER_WIDTH * sum(alike) <= new_rows
        if not alike or not (is_full_tier or are_small):
            break
        del staying[-len(alike) :]
        new_rows += sum(alike)
    return len(sizes) - len(staying)


def parts_of(slots: np.ndarray) -> list[np.ndarray]:
    return np.array_split(slots, max(1, round(len(slots) / RUN_ROWS))) if len(slots) else []


def covered(runs: list[Run]) -> list[np.ndarray]:
    """The slots of each run that these would be merged into."""
    return parts_of(distinct(np.concatenate([run.slot_array() for run in runs]))) if runs else []


def merged(
    txn: Transaction, runs: list[Run], slots: np.ndarray, live: np.ndarray, prose: Container[str]
) -> dict[str, Field]:
    """The fields of a run of sorted slots, from runs that are given oldest first. `live` is for each slot."""
    pieces, uncovered = [], live.copy()
    for run in reversed(runs):
        if run.slots[0] <= slots[-1] and run.slots[-1] >= slots[0]:
            places = slots[:-1].searchsorted(own := run.slot_array())
            is_current = (slots[places] == own) & uncovered[places]
            uncovered[places[is_current]] = False
            if is_current.any():
                pieces.append((run.fields_to_store(txn, prose), np.where(is_current, places, -1)))
    return merged_fields(pieces[::-1], len(slots))
