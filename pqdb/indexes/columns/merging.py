"""Which runs to merge, and what comes of merging them."""

from collections.abc import Container

import numpy as np

from pqdb.indexes.columns.column import Field, distinct, merged_fields
from pqdb.indexes.columns.runs import Run
from pqdb.store.transaction import Transaction

RUN_ROWS = 1 << 18
_RUNS_A_TIER = 4


def runs_to_absorb(sizes: list[int], new_rows: int) -> int:
    """How many of the newest runs to merge with the new rows: several of like size, or small ones."""
    absorbed = 0
    while new_rows < RUN_ROWS:
        alike = 0
        for size in reversed(sizes[: len(sizes) - absorbed]):
            if size > 2 * new_rows or 2 * size > RUN_ROWS:
                break
            alike += 1
        rows = sum(sizes[len(sizes) - absorbed - alike : len(sizes) - absorbed])
        if not alike or (alike < _RUNS_A_TIER - 1 and 2 * rows > new_rows):
            break
        absorbed, new_rows = absorbed + alike, new_rows + rows
    return absorbed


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
