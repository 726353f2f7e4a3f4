"""When the index needs work."""

from enum import Enum

from pqdb.indexes.ivfpq.state import Settings, State
from pqdb.values.forms import FORMS

SAMPLES_A_CODEWORD = 50
FEWEST_AUTOMATIC_ROWS = SAMPLES_A_CODEWORD * 256
_FEWEST_UNMERGED = 2048


class Task(Enum):
    TRAIN = "train"
    MERGE = "merge"  # fold the deltas into the stored cells, with the same model
    LINK = "link"  # give the stored cells a graph
    CLEAR = "clear"  # leave the collection without an index or deltas


def threshold(settings: Settings) -> int:
    return max(FEWEST_AUTOMATIC_ROWS, SAMPLES_A_CODEWORD * (settings.nlist or 0))


def fewest_rows(settings: Settings) -> int:
    """`train()` needs a row for each codeword and each cell."""
    return max(16 if settings.bits == 4 else 256, settings.nlist or 0)


def retrains_itself(settings: Settings) -> bool:
    return settings.auto_train and FORMS[settings.keep].has_vectors and settings.measure.can_be_indexed


def _most_unmerged(state: State, count: int) -> int:
    return max(_FEWEST_UNMERGED, (count - state.unmerged) // 8)


def due(state: State, settings: Settings, count: int) -> Task | None:
    if retrains_itself(settings):
        if not state.model and count >= threshold(settings):
            return Task.TRAIN
        if state.model and state.is_stale(count):
            has_shrunk = count < threshold(settings) <= state.figures["rows"]
            return Task.CLEAR if has_shrunk or count < fewest_rows(settings) else Task.TRAIN
    if state.deferred or state.unmerged > _most_unmerged(state, count):
        return Task.MERGE if state.model else Task.CLEAR
    if state.wants_graph and not state.graph_slots:
        return Task.LINK
    return None


def lag(state: State, count: int) -> float:
    """Writers are slowed once the unmerged rows are four times what brings a merge."""
    return state.unmerged / (4 * _most_unmerged(state, count)) if state.model else 0.0
