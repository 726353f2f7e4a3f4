"""When a collection's index needs work."""

from enum import Enum

from pqdb.storage.catalog import Head, Settings

SAMPLES_A_CODEWORD = 50
FEWEST_AUTOMATIC_ROWS = SAMPLES_A_CODEWORD * 256
_DRIFT = 0.1  # how much larger new rows' mean error may be than the sample's, however many they are
_EXCESS = 0.04  # and how much they may add to the whole collection's error
_FEWEST_DRIFTED = 500
_FEWEST_UNMERGED = 2048


class Task(Enum):
    TRAIN = "train"
    MERGE = "merge"  # fold the deltas into the stored cells, with the same model
    CLEAR = "clear"  # leave the collection without an index or deltas


def threshold(settings: Settings) -> int:
    return max(FEWEST_AUTOMATIC_ROWS, SAMPLES_A_CODEWORD * (settings.nlist or 0))


def fewest_rows(settings: Settings) -> int:
    """`train()` needs a row for each codeword and each cell."""
    return max(16 if settings.bits == 4 else 256, settings.nlist or 0)


def is_outgrown(head: Head, count: int, rewritten: int) -> bool:
    trained = head.figures["rows"]
    return count >= 2 * trained or 2 * rewritten >= max(trained, count) or 2 * count <= trained


def has_drifted(head: Head) -> bool:
    """The worse the new rows fit, the fewer of them it takes."""
    rows, expected = head.figures["rows"], head.figures["error"]
    excess = head.coded_error / expected - head.coded  # in rows' worth of error
    is_worse = head.coded >= _FEWEST_DRIFTED and excess >= max(_DRIFT * head.coded, _EXCESS * rows)
    return is_worse or head.misfits >= max(_FEWEST_DRIFTED, rows // 16)


def retrains_itself(head: Head) -> bool:
    return head.settings.auto_train and head.settings.keep != "codes"


def due(head: Head, count: int) -> Task | None:
    settings = head.settings
    if retrains_itself(head):
        if not head.model and count >= threshold(settings):
            return Task.TRAIN
        if head.model and (is_outgrown(head, count, head.rewritten) or has_drifted(head)):
            has_shrunk = count < threshold(settings) <= head.figures["rows"]
            return Task.CLEAR if has_shrunk or count < fewest_rows(settings) else Task.TRAIN
    if head.unmerged > max(_FEWEST_UNMERGED, (head.count - head.unmerged) // 8):
        return Task.MERGE if head.model else Task.CLEAR
    return None
