"""From ids to slots: a few sorted runs, newest last, each cut into chunks that are searched in place.

A write adds a small run, and runs are merged as they grow, so scattered ids cost no scattered writes.
A write merges only runs of about one chunk, or of its own size, and upkeep merges the others in steps.
A slot of -1 marks a deleted id. Int and str ids have runs of their own.
"""

import bisect
import hashlib
import itertools
from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pqdb.rows.head import Head, Kind
from pqdb.store import keys
from pqdb.store.transaction import Transaction
from pqdb.values.metadata import Id

_CHUNK_ENTRIES, _CHUNKS_AT_ONCE = 32768, 8
_GROWTH = 4  # each run is at least this many times the next newer one
_CHUNKS_A_STEP = 3
_DTYPES = (np.dtype("<i8"), np.dtype("S16"))
Entries = tuple[np.ndarray, np.ndarray]  # sorted keys, and their int32 slots
Pair = tuple[int, int]  # a family, and the older of two adjacent runs


class Chunk(NamedTuple):
    first: Any  # its smallest key
    number: int
    entries: int
    slot: int = -1  # the first key's, if keys and slots both go up by one; nothing is then stored


def _text_key(id: str) -> bytes:
    """A short id is its own key, and a longer one a 120-bit digest. No UTF-8 holds the byte 255."""
    text = id.encode()
    if len(text) < 16:
        return text + b"\1"
    return (b"\xff" + hashlib.blake2b(text, digest_size=15).digest()).rstrip(b"\0")


def _keys(ids: Sequence[Id]) -> Iterator[tuple[int, np.ndarray, np.ndarray | None]]:
    """For the int ids and the str ids: the family, their keys, and their positions unless it has all."""
    if type(ids) is array:  # of int64
        yield 0, np.frombuffer(ids, np.int64), None
        return
    kinds = set(map(type, ids))
    for family, kind in enumerate((int, str)):
        if kind in kinds:
            places = None if len(kinds) == 1 else [i for i, id in enumerate(ids) if type(id) is kind]
            own: Any = ids if places is None else [ids[i] for i in places]
            found = np.fromiter(map(_text_key, own) if family else own, _DTYPES[family], len(own))
            yield family, found, None if places is None else np.array(places)


def _families(ids: Sequence[Id]) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """The same with the keys sorted, and always with positions."""
    for family, found, places in _keys(ids):
        order = found.argsort()
        yield family, found[order], order if places is None else places[order]


def _joined(run: list[Chunk]) -> list[Chunk]:
    """For searching: chunks whose keys and slots go on counting from one to the next, as one."""
    joined = run[:1]
    for chunk in run[1:]:
        last = joined[-1]
        if last.slot >= 0 and (chunk.first, chunk.slot) == (
            last.first + last.entries,
            last.slot + last.entries,
        ):
            joined[-1] = last._replace(entries=last.entries + chunk.entries)
        else:
            joined.append(chunk)
    return joined


def _read_chunk(txn: Transaction, collection: int, family: int, chunk: Chunk) -> Entries:
    if chunk.slot >= 0:
        return chunk.first + np.arange(chunk.entries), chunk.slot + np.arange(chunk.entries, dtype="<i4")
    block, dtype = txn.block(keys.key(collection, Kind.ID_CHUNK, chunk.number)), _DTYPES[family]
    return (
        np.ndarray(chunk.entries, dtype, block),
        np.ndarray(chunk.entries, "<i4", block, chunk.entries * dtype.itemsize),
    )


def _read_runs(txn: Transaction, head: Head) -> list[list[list[Chunk]]]:
    stored = txn.load(head.number, Kind.ID_RUNS) if head.flushes else [[], []]
    return [[[Chunk(*chunk) for chunk in run] for run in runs] for runs in stored]


def _shares(run: list[Chunk], wanted: np.ndarray) -> Iterator[tuple[Chunk, slice]]:
    """Each chunk, with the part of the sorted keys that belongs in it."""
    edges = [0, *wanted.searchsorted(np.array([chunk.first for chunk in run[1:]], wanted.dtype)).tolist()]
    return zip(run, map(slice, edges, [*edges[1:], len(wanted)]), strict=True)


def _places(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where among the sorted keys each wanted one is, if it is there."""
    if found.dtype.kind == "i" and int(found[-1]) - int(found[0]) == len(found) - 1:  # consecutive ids
        return np.minimum(np.maximum(wanted, found[0]), found[-1]) - found[0]
    return found[:-1].searchsorted(wanted)


class IdMap:
    """Reads the runs at one version of the head."""

    def __init__(self, txn: Transaction, head: Head, private: bool, older: "IdMap | None") -> None:
        self._collection, self._private = head.number, private
        self._runs = _read_runs(txn, head)
        self._firsts = [[[chunk.first for chunk in run] for run in runs] for runs in self._runs]
        self._newest_first = [
            list(zip(runs, firsts, strict=True))[::-1]
            for runs, firsts in zip(self._runs, self._firsts, strict=True)
        ]
        self._chunks: dict[int, Entries] = {}  # checked; in the map unless private
        if older is not None:
            current = (chunk.number for runs in self._runs for run in runs for chunk in run)
            self._chunks = {number: older._chunks[number] for number in current if number in older._chunks}

    def _entries(self, txn: Transaction, family: int, chunk: Chunk) -> Entries:
        entries = self._chunks.get(chunk.number)
        if entries is None:
            found, slots = _read_chunk(txn, self._collection, family, chunk)
            entries = self._chunks[chunk.number] = (
                (found.copy(), slots.copy()) if self._private else (found, slots)
            )
        return entries

    def find_one(self, txn: Transaction, id: Id) -> int:
        key: Any
        family, key = (1, _text_key(id)) if isinstance(id, str) else (0, id)
        for run, firsts in self._newest_first[family]:
            if key < firsts[0]:
                continue
            if (chunk := run[bisect.bisect_right(firsts, key) - 1]).slot < 0:
                found, slots = self._entries(txn, family, chunk)
                place = found.searchsorted(key)
                if place < len(found) and found[place] == key:
                    return int(slots[place])
            elif key < chunk.first + chunk.entries:
                return chunk.slot + key - chunk.first
        return -1

    def find(self, txn: Transaction, ids: Sequence[Id]) -> np.ndarray:
        """int64 slots, -1 for an unknown id."""
        if len(ids) <= 8:
            return np.array([self.find_one(txn, id) for id in ids], np.int64)
        result = np.empty(len(ids), np.int64)
        for family, wanted, places in _keys(ids):
            if places is None:
                return self._find_keys(txn, family, wanted)
            result[places] = self._find_keys(txn, family, wanted)
        return result

    @cached_property
    def _joined_runs(self) -> list[list[list[Chunk]]]:
        return [list(map(_joined, runs)) for runs in self._runs]

    def _find_keys(self, txn: Transaction, family: int, wanted: np.ndarray) -> np.ndarray:
        result, order = np.full(len(wanted), -1), None
        for run in self._joined_runs[family]:
            first = run[0]
            if len(run) == 1 and first.slot >= 0:  # ids that count up, which need no sorting
                places = wanted - first.first
                np.add(places, first.slot, out=result, where=places.view(np.uint64) < first.entries)
                continue
            if order is None:
                order = wanted.argsort()
                in_order = wanted[order]
            for chunk, share in _shares(run, in_order):
                if share.start < share.stop:
                    hit, slots = self._find_in(txn, family, chunk, in_order[share])
                    result[order[share][hit]] = slots
        return result

    def _find_in(self, txn: Transaction, family: int, chunk: Chunk, wanted: np.ndarray) -> Entries:
        """Which of the keys are there, and the slots of those."""
        if chunk.slot >= 0:
            hit = (wanted >= chunk.first) & (wanted <= chunk.first + chunk.entries - 1)
            return hit, wanted[hit] - chunk.first + chunk.slot
        found, slots = self._entries(txn, family, chunk)
        places = _places(found, wanted)
        hit = found[places] == wanted
        return hit, slots[places[hit]]

    def everything(self, txn: Transaction, family: int) -> Iterator[Entries]:
        """The current entries of the int ids (0) or the str ids (1), in order, a few chunks at a time."""
        runs = list(zip(self._runs[family], self._firsts[family], strict=True))
        edges: list[Any] = sorted(first for _, firsts in runs for first in firsts)[::_CHUNKS_AT_ONCE]
        for low, high in itertools.zip_longest(edges, edges[1:]):
            parts = []
            for run, firsts in runs:
                stop = len(run) if high is None else bisect.bisect_left(firsts, high)
                for chunk in run[max(bisect.bisect_right(firsts, low) - 1, 0) : stop]:
                    found, slots = _read_chunk(txn, self._collection, family, chunk)
                    inside = slice(
                        found.searchsorted(low), None if high is None else found.searchsorted(high)
                    )
                    parts.append((found[inside], slots[inside]))
            if any(len(found) for found, _ in parts):
                found, slots = _newest(parts)
                yield found[slots >= 0], slots[slots >= 0]


def _newest(parts: list[Entries]) -> Entries:
    """The union of entries, where a later part wins."""
    found, slots = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = found.argsort(kind="stable")
    found, slots = found[order], slots[order]
    last = np.append(found[1:] != found[:-1], True)
    return found[last], slots[last]


def _counts(numbers: np.ndarray) -> bool:
    return int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1 and bool((np.diff(numbers) == 1).all())


def _write_chunks(txn: Transaction, head: Head, found: np.ndarray, slots: np.ndarray) -> Iterator[Chunk]:
    for start in range(0, len(found), _CHUNK_ENTRIES):
        part = slice(start, start + _CHUNK_ENTRIES)
        chunk = Chunk(found[start].item(), head.next_serial(), len(found[part]))
        if found.dtype.kind == "i" and slots[start] >= 0 and _counts(found[part]) and _counts(slots[part]):
            yield chunk._replace(slot=int(slots[start]))
            continue
        txn.put_block(keys.key(head.number, Kind.ID_CHUNK, chunk.number), found[part].tobytes(), slots[part])
        yield chunk


def copy(
    source: Transaction, ids: IdMap, moved_to: np.ndarray, head: Head, write: Callable[[Any], Any]
) -> None:
    """Store the ids as one run a family, with their new slots. `write` runs work in the copy."""
    runs: list[list[Chunk]] = [[], []]

    def add(txn: Transaction, found: np.ndarray, slots: np.ndarray) -> list[Chunk]:
        return list(_write_chunks(txn, head, found[slots >= 0], slots[slots >= 0]))

    for family, run in enumerate(runs):
        for found, slots in ids.everything(source, family):
            run += write(partial(add, found=found, slots=moved_to[slots]))
    write(lambda txn: txn.save(head.number, Kind.ID_RUNS, 0, [[run] if run else [] for run in runs]))


def _take(txn: Transaction, head: Head, family: int, chunk: Chunk) -> Entries:
    found, slots = (column.copy() for column in _read_chunk(txn, head.number, family, chunk))
    txn.delete(keys.key(head.number, Kind.ID_CHUNK, chunk.number))
    return found, slots


def _size(run: list[Chunk]) -> int:
    return sum(chunk.entries for chunk in run)


def _unmerged(all_runs: list[list[list[Chunk]]]) -> list[Pair]:
    return [
        (family, place)
        for family, runs in enumerate(all_runs)
        for place in range(len(runs) - 1)
        if _size(runs[place]) < _GROWTH * _size(runs[place + 1])
    ]


def _save_runs(txn: Transaction, head: Head, all_runs: list[list[list[Chunk]]]) -> None:
    head.id_merges = len(_unmerged(all_runs))
    txn.save(head.number, Kind.ID_RUNS, 0, all_runs)


def merge_some(txn: Transaction, head: Head, pair: Pair | None) -> Pair | None:
    """Move a run's first entries into the run before it. Returns the pair to go on with, if any is left."""
    all_runs = _read_runs(txn, head)
    if pair is None:
        pair = min(_unmerged(all_runs), key=lambda pair: _size(all_runs[pair[0]][pair[1]]), default=None)
    if pair is not None and len(runs := all_runs[pair[0]]) > (place := pair[1]) + 1:
        take, (older, newer) = partial(_take, txn, head, pair[0]), runs[place : place + 2]
        found, slots = take(newer[0])
        cut = [share.stop for _, share in _shares(older, found) if share.start < share.stop][:_CHUNKS_A_STEP][
            -1
        ]
        older = _merge(txn, head, older, (found[:cut], slots[:cut]), take, is_oldest=not place)
        newer[:1] = _write_chunks(txn, head, found[cut:], slots[cut:])
        runs[place : place + 2] = filter(None, (older, newer))
        pair = pair if older and newer else None
    else:
        pair = None
    _save_runs(txn, head, all_runs)
    return pair


def update(txn: Transaction, head: Head, ids: Sequence[Id], slots: np.ndarray) -> None:
    """Map distinct ids to slots, or to -1 to forget them."""
    all_runs, most = _read_runs(txn, head), max(_CHUNK_ENTRIES, _GROWTH * len(ids))
    for family, new_keys, positions in _families(ids):
        runs, new = all_runs[family], (new_keys, slots[positions].astype("<i4"))
        take = partial(_take, txn, head, family)

        def is_small(place: int, size: int, runs: list[list[Chunk]] = runs) -> bool:
            return len(runs) >= -place and _size(runs[place]) < min(most, _GROWTH * size)

        # Gather the runs that will not stay, so that only the oldest of them is rewritten.
        target: list[Chunk] = []
        while is_small(-1, len(new[0])):
            target = runs.pop()
            if not is_small(-1, len(new[0]) + _size(target)):
                break
            new, target = _newest([*map(take, target), new]), []
        merged = _merge(txn, head, target, new, take, is_oldest=not runs)
        runs.extend([merged] if merged else [])
    _save_runs(txn, head, all_runs)


def _merge(
    txn: Transaction,
    head: Head,
    run: list[Chunk],
    new: Entries,
    take: Callable[[Chunk], Entries],
    is_oldest: bool,
) -> list[Chunk]:
    """Merge chunk by chunk, leaving alone those that get nothing."""

    def write(found: np.ndarray, slots: np.ndarray) -> Iterator[Chunk]:
        kept = slots >= 0 if is_oldest else slice(None)
        return _write_chunks(txn, head, found[kept], slots[kept])

    if not run:
        return list(write(*new))
    merged: list[Chunk] = []
    waiting: list[Entries] = []  # the end of a rewritten chunk, carried on so that chunks stay full
    for chunk, share in _shares(run, new[0]):
        if share.start == share.stop:
            merged.extend(write(*waiting.pop()) if waiting else [])
            merged.append(chunk)
            continue
        found, slots = _newest([*waiting, take(chunk), (new[0][share], new[1][share])])
        whole = len(found) - len(found) % _CHUNK_ENTRIES
        merged.extend(write(found[:whole], slots[:whole]))
        waiting = [(found[whole:], slots[whole:])]
    merged.extend(write(*waiting.pop()) if waiting else [])
    return merged
