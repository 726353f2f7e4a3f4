"""The rows' own upkeep: merging the id map's long runs, and folding patches into the record blocks."""

from functools import partial

import numpy as np

from pqdb.rows import bits, blocks, idmap, patches
from pqdb.rows.access import Place
from pqdb.rows.head import write_head
from pqdb.rows.index import Chore, Progress, Written
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction

PATCHED_SHARE = 1 / 16  # of the rows, beyond which rewriting their blocks costs little more for each
_FEWEST_FOLDED = 1024
_BLOCKS_A_STEP = 64
_MERGES_BEHIND = 8


class IdMerges(Chore):
    def is_due(self, written: Written) -> bool:
        return written.head.id_merges > 0

    def lag(self, written: Written) -> float:
        return written.head.id_merges / _MERGES_BEHIND

    def maintain(self, place: Place, progress: Progress | None) -> None:
        def step(txn: Transaction, view: View, pair: idmap.Pair | None) -> idmap.Pair | None:
            head = view.head.copy()
            pair = idmap.merge_some(txn, head, pair)
            head.flushes += 1  # readers keep the id map for as long as this stays
            write_head(txn, head, view.tail.records)
            return pair

        pair = None
        while (pair := place.write(partial(step, pair=pair))) is not None:
            pass


class PatchFolding(Chore):
    def is_due(self, written: Written) -> bool:
        return 4 * self.lag(written) > 1

    def lag(self, written: Written) -> float:
        return written.head.patched / max(_FEWEST_FOLDED, written.head.count * PATCHED_SHARE) / 4

    def maintain(self, place: Place, progress: Progress | None) -> None:
        with place.reading() as (_, view):
            last = view.head.patches
        start: int | None = 0
        while start is not None:
            start = place.write(partial(self._fold, start=start, last=last))

    @staticmethod
    def _fold(txn: Transaction, view: View, start: int, last: int) -> int | None:
        """Bring some blocks up to date, from a slot on. Returns the slot to go on from."""
        if (known := patches.of(txn, view.head)) is None:
            return None
        head, live, rows = view.head.copy(), bits.live(txn, view.head), view.head.records.rows
        slots = known.slots[known.slots.searchsorted(np.int32(start)) :][: _BLOCKS_A_STEP * rows]
        touched = np.unique(slots // rows)[:_BLOCKS_A_STEP].tolist()
        slots = slots[np.isin(slots // rows, [each for each in touched if blocks.has_rows(live, each, rows)])]
        numbers, stored = np.zeros(len(slots), "<i8"), [b""] * len(slots)
        known.lay_over(slots, numbers, stored)
        blocks.write_records(txn, head, live, slots, numbers, stored)
        if not touched:
            patches.drop(txn, head, last)
        write_head(txn, head, view.tail.records)
        return (touched[-1] + 1) * rows if touched else None


ROW_CHORES = IdMerges(), PatchFolding()
