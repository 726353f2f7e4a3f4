"""The rows' own upkeep: merging the id map's long runs, folding patches, and cutting the records anew."""

import itertools
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from pqdb.rows import bits, blocks, idmap, patches, records
from pqdb.rows.access import Place
from pqdb.rows.head import Blocks, Head, Kind, write_head
from pqdb.rows.index import Progress, UpkeepTask, Written
from pqdb.rows.tables import live_blocks
from pqdb.rows.view import View
from pqdb.store import catalog, keys
from pqdb.store.transaction import Transaction

PATCHED_SHARE = 1 / 16  # of the rows, beyond which rewriting their blocks costs little more for each
_FEWEST_FOLDED = 1024
_BLOCKS_A_STEP = 64
_MERGES_BEHIND, _FOLDS_BEHIND = 8, 4  # how much work may pile up before writers are slowed


class IdMerges(UpkeepTask):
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


class PatchFolding(UpkeepTask):
    def is_due(self, written: Written) -> bool:
        return self.lag(written) > 1 / _FOLDS_BEHIND

    def lag(self, written: Written) -> float:
        return written.head.patched / max(_FEWEST_FOLDED, written.head.count * PATCHED_SHARE) / _FOLDS_BEHIND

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


class _Cut(NamedTuple):
    """Record blocks of another size, as far as they are made."""

    draft: Head  # only its records count
    followed: Blocks  # the blocks in use, when it last looked
    is_stale: np.ndarray  # for each new block
    exists: np.ndarray


class Recutting(UpkeepTask):
    """Copies the records to a spare owner, copies again what writers change meanwhile, and then switches."""

    def is_due(self, written: Written) -> bool:
        return bool(written.head.recut_rows or written.head.spare_records)

    def maintain(self, place: Place, progress: Progress | None) -> None:
        while place.write(self._drop_spare):
            pass
        cut = place.write(self._begin)
        while cut is not None:
            cut = place.write(partial(self._go_on, cut=cut))

    @staticmethod
    def _drop_spare(txn: Transaction, view: View) -> bool:
        if owner := view.head.spare_records:
            stored = txn.keys_between(keys.key(owner, Kind.RECORDS), keys.key(owner, Kind.RECORDS + 1))
            for key in (some := list(itertools.islice(stored, 16 * _BLOCKS_A_STEP))):
                txn.delete(key)
            if not some:
                catalog.drop_part(txn, view.head.number, owner, ())
                write_head(txn, replace(view.head, spare_records=0), view.tail.records)
        return bool(owner)

    @staticmethod
    def _begin(txn: Transaction, view: View) -> _Cut | None:
        if not (rows := view.head.recut_rows):
            return None
        head = replace(view.head, spare_records=catalog.add_part(txn, view.head.number))
        write_head(txn, head, view.tail.records)
        draft = Head(head.number, Blocks(owner=head.spare_records, rows=rows))
        return _Cut(draft, head.records, np.empty(0, bool), np.empty(0, bool))

    @staticmethod
    def _go_on(txn: Transaction, view: View, cut: _Cut) -> _Cut | None:
        head, draft, live = view.head, cut.draft.copy(), view.stored.live(txn)
        if (changed := head.records.written_since(cut.followed)) is None:
            return None  # a large write came between, so it starts again if it is still due
        rows, old_rows, needed = draft.records.rows, head.records.rows, live_blocks(live, draft.records.rows)
        is_stale, exists = np.zeros((2, len(needed)), bool)
        is_stale[: len(cut.exists)], exists[: len(cut.exists)] = cut.is_stale, cut.exists
        for block in changed.tolist():
            is_stale[block * old_rows // rows : ((block + 1) * old_rows - 1) // rows + 1] = True
        is_stale = needed & is_stale | needed ^ exists
        some = np.flatnonzero(is_stale)[: _BLOCKS_A_STEP + 2 * len(changed)]
        for key in (
            keys.key(draft.records.owner, Kind.RECORDS, block) for block in some[exists[some]].tolist()
        ):
            draft.record_bytes -= records.bytes_in_block(txn.block(key), rows)
            txn.delete(key)
        slots = (some[:, None] * rows + np.arange(rows)).ravel()
        slots = slots[slots < len(live)]
        slots = slots[live[slots]]
        blocks.write_records(txn, draft, live[:0], slots, *blocks.read_records(txn, head, slots))
        is_stale[some], exists[some] = False, needed[some]
        if is_stale.any():
            return _Cut(draft, head.records, is_stale, exists)
        new = head.records.successor(draft.records.owner, rows)
        head = replace(
            head, records=new, record_bytes=draft.record_bytes, recut_rows=0, spare_records=head.records.owner
        )
        write_head(txn, head, view.tail.records)
        return None


ROW_TASKS = IdMerges(), PatchFolding(), Recutting()
