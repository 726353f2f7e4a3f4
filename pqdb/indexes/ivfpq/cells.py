"""Coded rows laid out for the scan: each cell a row of 64-row blocks, and stored cells in segments."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from pqdb.indexes.ivfpq.kernels.structs import BLOCK_EXTRA_LINES, BLOCK_ROWS
from pqdb.indexes.ivfpq.state import Kind
from pqdb.kernels.abi import FAR, aligned, aligned_copy, entry_dtype
from pqdb.store import keys
from pqdb.store.transaction import Parts, Transaction

_SEGMENT_BYTES = 128 * 1024
_SEGMENTS_A_TRANSACTION = 32  # other writers wait for one


def block_bytes(code_bytes: int) -> int:
    return BLOCK_ROWS * (code_bytes + BLOCK_EXTRA_LINES)


def first_blocks(sizes: np.ndarray) -> np.ndarray:
    """Each cell's first block, and after the last cell the number of blocks."""
    return np.concatenate([[0], np.cumsum((sizes + BLOCK_ROWS - 1) // BLOCK_ROWS)])


def _places(sizes: np.ndarray) -> np.ndarray:
    """Where entries sorted by cell sit among the blocks' rows."""
    shifts = first_blocks(sizes)[:-1] * BLOCK_ROWS - (np.cumsum(sizes) - sizes)
    return np.repeat(shifts, sizes) + np.arange(sizes.sum())


def _parts(blocks: np.ndarray, code_bytes: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Views into blocks: codes as (block, half, row in half, byte), and the other fields by name.

    A line of codes alternates between the block's two halves, which is how the scan's 16-bit sums part.
    """
    codes = blocks[:, : BLOCK_ROWS * code_bytes].reshape(-1, code_bytes, 32, 2).transpose(0, 3, 2, 1)
    extra = blocks[:, BLOCK_ROWS * code_bytes :]
    fields = {"offset": extra[:, :256].view("<f4"), "gain": extra[:, 256:384].view("<u2")}
    return codes, {**fields, "slot": extra[:, 384:].view("<i4")}


def lay_out(entries: np.ndarray, first_cell: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Blocks (count, block bytes) for entries of a range of cells, and each cell's number of rows."""
    local, code_bytes = entries["cell"] - first_cell, entries.dtype["code"].shape[0]
    sizes = np.bincount(local, minlength=cells)
    count = int(first_blocks(sizes)[-1])
    blocks = aligned(count * block_bytes(code_bytes), np.uint8).reshape(count, block_bytes(code_bytes))
    if count:
        sources = np.full(count * BLOCK_ROWS, -1)
        sources[_places(sizes)] = local.astype(np.min_scalar_type(cells)).argsort(kind="stable")
        rows, unused = entries.take(sources), sources < 0
        rows["offset"][unused], rows["gain"][unused], rows["slot"][unused] = FAR, 0, -1
        codes, fields = _parts(blocks, code_bytes)
        codes[...] = rows["code"].reshape(codes.shape)
        for name, field in fields.items():
            field[...] = rows[name].reshape(field.shape)
    return blocks, sizes


def slots_in(blocks: np.ndarray, code_bytes: int) -> np.ndarray:
    """A view (block, row), with -1 for an unused row."""
    return _parts(blocks, code_bytes)[1]["slot"]


def put_rows(blocks: np.ndarray, places: np.ndarray, entries: np.ndarray) -> None:
    """`places` count the blocks' rows."""
    (codes, fields), (block, row) = (
        _parts(blocks, entries.dtype["code"].shape[0]),
        np.divmod(places, BLOCK_ROWS),
    )
    codes[block, row >> 5, row & 31] = entries["code"]
    for name, field in fields.items():
        field[block, row] = entries[name]


def clear_rows(blocks: np.ndarray, places: np.ndarray, code_bytes: int) -> None:
    fields, where = _parts(blocks, code_bytes)[1], np.divmod(places, BLOCK_ROWS)
    fields["offset"][where], fields["gain"][where], fields["slot"][where] = FAR, 0, -1


def clear_blocks(blocks: np.ndarray, which: np.ndarray, code_bytes: int) -> None:
    empty = np.zeros((1, blocks.shape[1]), np.uint8)
    clear_rows(empty, np.arange(BLOCK_ROWS), code_bytes)
    blocks[which] = empty


def read_back(blocks: np.ndarray, first_cell: int, sizes: np.ndarray, code_bytes: int) -> np.ndarray:
    """The entries that `lay_out` was given, by cell."""
    rows = np.empty(len(blocks) * BLOCK_ROWS, entry_dtype(code_bytes))
    if len(blocks):
        codes, fields = _parts(blocks, code_bytes)
        rows["code"] = codes.reshape(-1, code_bytes)
        for name, field in fields.items():
            rows[name] = field.ravel()
    entries = rows.take(_places(sizes))
    entries["cell"] = np.repeat(np.arange(first_cell, first_cell + len(sizes)), sizes)
    return entries


def addresses(blocks: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """int64 (cells, 2): each cell's address and rows, good while `blocks` stays where it is."""
    return np.stack([blocks.ctypes.data + first_blocks(sizes)[:-1] * blocks.shape[1], sizes], axis=1)


class Directory(NamedTuple):
    """One stored generation of cells."""

    owner: int
    generation: int
    code_bytes: int
    sizes: np.ndarray  # rows in each cell
    starts: list[int]  # each segment's first cell, then the number of cells
    uncoded: np.ndarray  # slots that have no code
    sums: np.ndarray = np.empty(0, "<u4")  # by which each cell can be checked alone; format 1 has none

    @classmethod
    def load(cls, txn: Transaction, owner: int, generation: int) -> "Directory":
        return cls(owner, generation, *txn.load(owner, Kind.CELL_DIRECTORY, generation))

    def save(self, txn: Transaction) -> None:
        txn.save(self.owner, Kind.CELL_DIRECTORY, self.generation, self[2:])

    @property
    def segments(self) -> range:
        return range(len(self.starts) - 1)

    def key(self, segment: int) -> bytes:
        return keys.key(self.owner, Kind.CELLS, self.generation, self.starts[segment])

    def cells(self, segment: int) -> slice:
        return slice(self.starts[segment], self.starts[segment + 1])

    def edges(self, segment: int) -> np.ndarray:
        """In bytes, where each of a segment's cells starts, and where the last ends."""
        return first_blocks(self.sizes[self.cells(segment)]) * block_bytes(self.code_bytes)

    def parts(self, segment: int, places: list[int]) -> Parts:
        sums = self.sums[self.cells(segment)].tolist()
        return Parts(self.key(segment), self.edges(segment).tolist(), sums, places)

    def blocks(self, txn: Transaction, segment: int) -> tuple[np.ndarray, np.ndarray]:
        """A segment's blocks in place, and its cells' sizes."""
        sizes, stored = self.sizes[self.cells(segment)], txn.block(self.key(segment))
        return np.ndarray((first_blocks(sizes)[-1], block_bytes(self.code_bytes)), np.uint8, stored), sizes

    def entries(self, txn: Transaction, segment: int) -> np.ndarray:
        blocks, sizes = self.blocks(txn, segment)
        return read_back(blocks, self.starts[segment], sizes, self.code_bytes)

    def slots(self, txn: Transaction, segment: int) -> np.ndarray:
        blocks, sizes = self.blocks(txn, segment)
        return _parts(blocks, self.code_bytes)[1]["slot"].ravel()[_places(sizes)]


class CellTable:
    """Where the stored cells are in the map, noted as searches come to need them."""

    def __init__(self, directory: Directory) -> None:
        self._directory, self._copies, self._is_complete = directory, list[np.ndarray](), False
        self.spans = np.zeros((len(directory.sizes), 2), np.int64)  # the address, 0 until checked, and rows
        self.spans[:, 1] = directory.sizes

    def resolve(self, txn: Transaction, cells: Iterable[int]) -> None:
        """While cold these cells alone are read, and otherwise their segments."""
        directory, wanted = self._directory, defaultdict(list)
        for cell in cells:
            if not self.spans[cell, 0]:
                segment = bisect.bisect(directory.starts, cell) - 1
                wanted[segment].append(cell - directory.starts[segment])
        if txn.is_cold:
            few = {segment: directory.parts(segment, places) for segment, places in wanted.items()}
            for (segment, parts), address in zip(few.items(), txn.check_parts([*few.values()]), strict=True):
                for place in wanted.pop(segment) if address else ():
                    self.spans[directory.starts[segment] + place, 0] = address + parts.edges[place]
        self._resolve_segments(txn, [*wanted])

    def resolve_all(self, txn: Transaction) -> None:
        if not self._is_complete:
            segments = (
                np.searchsorted(self._directory.starts, np.flatnonzero(self.spans[:, 0] == 0), "right") - 1
            )
            self._resolve_segments(txn, np.unique(segments).tolist())
            self._is_complete = True

    def _resolve_segments(self, txn: Transaction, segments: list[int]) -> None:
        directory = self._directory
        for segment, data in zip(segments, txn.blocks(segments, directory.key), strict=True):
            if txn.written:  # so it may move
                self._copies.append(data := aligned_copy(data))
            self.spans[directory.cells(segment), 0] = data.ctypes.data + directory.edges(segment)[:-1]


class Builder:
    """Stores a generation's cells in order, in transactions that `write` runs."""

    def __init__(self, owner: int, generation: int, write: Callable[[Callable[[Transaction], None]], None]):
        self._owner, self._generation, self._write = owner, generation, write
        self._sizes: list[np.ndarray] = []
        self._sums: list[np.ndarray] = []
        self._starts: list[int] = []
        self.cells = 0

    def add(self, entries: np.ndarray, stop: int) -> None:
        """Store the next cells, up to `stop`."""
        first = self.cells
        blocks, sizes = lay_out(entries, first, stop - first)
        firsts, sums = first_blocks(sizes), np.zeros(len(sizes), "<u4")
        starts = np.flatnonzero(np.diff(firsts[:-1] * blocks.shape[1] // _SEGMENT_BYTES, prepend=-1)).tolist()

        def write(txn: Transaction, bounds: list[int]) -> None:
            for start, end in itertools.pairwise(bounds):
                key = keys.key(self._owner, Kind.CELLS, self._generation, first + start)
                edges = (firsts[start : end + 1] - firsts[start]) * blocks.shape[1]
                sums[start:end] = txn.put_parts(key, blocks[firsts[start] : firsts[end]], edges.tolist())

        for at in range(0, len(starts), _SEGMENTS_A_TRANSACTION):
            self._write(partial(write, bounds=[*starts, len(sizes)][at : at + _SEGMENTS_A_TRANSACTION + 1]))
        self._sizes.append(sizes)
        self._sums.append(sums)
        self._starts += [first + start for start in starts]
        self.cells = stop

    def finish(self, code_bytes: int, uncoded: np.ndarray) -> None:
        layout = code_bytes, np.concatenate(self._sizes), [*self._starts, self.cells], uncoded.astype("<i4")
        self._write(Directory(self._owner, self._generation, *layout, np.concatenate(self._sums)).save)
