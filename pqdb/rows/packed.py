"""One query's hits as a single bytes object, which kernels write.

It is int64 n, then n each of int64 id numbers, float64 distances, int64 slots and int64 record ends, then the
records, padded to eight bytes.

Where the score has several parts, the distances are minus the scores, and *details* follow: for each hit, as
float64, its vector's own distance and then each part's share of the score.
"""

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pqdb.rows import records
from pqdb.values.metadata import Id

EMPTY = bytes(8)
# By their first byte, the size and the reader of few hits that have int ids and no metadata.
_ID_READERS = [(8 + 32 * hits, struct.Struct(f"8x{hits}q").unpack_from) for hits in range(256)]


def pack(slots: np.ndarray, distances: np.ndarray, ids: Sequence[Id], metadata: Sequence[bytes]) -> bytes:
    stored = list(map(records.make_record, ids, metadata))
    ends = np.fromiter(itertools.accumulate(map(len, stored)), np.int64, len(stored))
    columns = (
        np.int64(len(ids)),
        records.id_numbers(ids),
        distances.astype(np.float64),
        slots.astype(np.int64),
        ends,
    )
    body = b"".join([*(column.tobytes() for column in columns), *stored])
    return body + bytes(-len(body) % 8)


def id_order(id: Id) -> tuple[bool, Id]:
    """The order of ties: ints by value, then strs by their code points, as their UTF-8 sorts."""
    return type(id) is str, id


def best_first(found: np.ndarray, k: int, ids_at: Callable[[np.ndarray], Sequence[Id]]) -> np.ndarray:
    """The positions of the k smallest distances, ties going by id. Only tied positions' ids are asked for."""
    order = found.argsort(kind="stable")
    ranked = found[order]
    if len(order) > k:
        ranked = ranked[: ranked.searchsorted(ranked[k - 1], "right")]
    if len(pairs := np.flatnonzero(ranked[1:] == ranked[:-1])):
        tied = np.union1d(pairs, pairs + 1)
        ranks = list(zip(ranked[tied].tolist(), map(id_order, ids_at(order[tied])), strict=True))
        order[tied] = order[tied][sorted(range(len(tied)), key=ranks.__getitem__)]
    return order[:k]


def count(packed: bytes) -> int:
    return int.from_bytes(packed[:8], "little")


def _column(packed: bytes, place: int, dtype: type) -> np.ndarray:
    hits = count(packed)
    return np.frombuffer(packed, dtype, hits, 8 + 8 * hits * place)


def numbers(packed: bytes) -> np.ndarray:
    return _column(packed, 0, np.int64)


def distances(packed: bytes) -> np.ndarray:
    return _column(packed, 1, np.float64)


def distance_list(packed: bytes) -> Sequence[float]:
    """`distances`, quicker to make and to read a few of."""
    hits = count(packed)
    return memoryview(packed).cast("d")[1 + hits : 1 + 2 * hits]


def slot_list(packed: bytes) -> memoryview:
    """`slots`, likewise."""
    words = memoryview(packed).cast("q")
    return words[1 + 2 * words[0] : 1 + 3 * words[0]]


def slots(packed: bytes) -> np.ndarray:
    return _column(packed, 2, np.int64)


def details(packed: bytes) -> np.ndarray:
    """A row for each hit, with no columns if there are no details."""
    words = memoryview(packed).cast("q")
    hits = words[0]
    start = 1 + 4 * hits + (words[4 * hits] + 7) // 8
    return np.frombuffer(packed, np.float64, offset=8 * start).reshape(hits, -1 if hits else 0)


def scores(packed: bytes, best_score: float) -> np.ndarray:
    """`best_score` is that at distance 0, of hits without details."""
    return (0.0 if details(packed).size else best_score) - distances(packed)


def _records(packed: bytes) -> list[bytes]:
    words = memoryview(packed).cast("q")
    hits = words[0]
    body, ends = packed[8 + 32 * hits :], words[1 + 3 * hits : 1 + 4 * hits].tolist()
    return [body[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def ids(packed: bytes) -> list[Id]:
    size, read = _ID_READERS[packed[0]]
    if len(packed) == size:
        return [*read(packed)]
    words = memoryview(packed).cast("q")
    hits = words[0]
    found: list = words[1 : 1 + hits].tolist()
    # A str id is stored as the number 0, so records need reading only where that appears.
    return list(map(records.id_of, found, _records(packed))) if 0 in found else found


def as_table(batch: Sequence[bytes]) -> np.ndarray | None:
    """int64 (queries, 4 columns, hits), if all queries have as many hits and none has a record."""
    hits = count(batch[0]) if batch else 0
    if set(map(len, batch)) != {8 + 32 * hits}:
        return None
    words = np.frombuffer(b"".join(batch), np.int64).reshape(len(batch), -1)
    return words[:, 1:].reshape(len(batch), 4, hits) if (words[:, 0] == hits).all() else None


def ids_of_each(batch: Sequence[bytes]) -> list[list[Id]]:
    table = as_table(batch)
    return list(map(ids, batch)) if table is None else table[:, 0].tolist()


def metadata(packed: bytes) -> list[bytes]:
    return list(map(records.metadata_of, _records(packed)))


def between(packed: bytes, start: int, stop: int) -> bytes:
    """The hits from one place up to another, in time that does not grow with the others."""
    words = memoryview(packed).cast("q")
    hits = words[0]
    stop = min(stop, hits)
    if stop - start in (0, hits):
        return packed if stop > start else EMPTY
    column, low, high = 8 * hits, 8 + 8 * start, 8 + 8 * stop
    body = 8 + 4 * column
    skipped, used = words[3 * hits + start] if start else 0, words[3 * hits + stop]  # bytes of records
    ends = packed[3 * column + low : 3 * column + high]
    if skipped:
        ends = (np.frombuffer(ends, np.int64) - skipped).tobytes()
    details_at = body + (words[4 * hits] + 7) // 8 * 8
    detail_bytes = (len(packed) - details_at) // hits
    pieces = (
        (stop - start).to_bytes(8, "little"),
        packed[low:high],
        packed[column + low : column + high],
        packed[2 * column + low : 2 * column + high],
        ends,
        packed[body + skipped : body + used],
        bytes((skipped - used) % 8),
        packed[details_at + detail_bytes * start : details_at + detail_bytes * stop],
    )
    return b"".join(pieces)


def first(packed: bytes, k: int) -> bytes:
    return between(packed, 0, k)


def gather(parts: Sequence[bytes], places: Sequence[int]) -> bytes:
    """The hits at some places, counted through all the parts."""
    if not places:
        return EMPTY
    parts = [part for part in parts if count(part)]
    all_records = [record for part in parts for record in _records(part)]
    tables = [np.frombuffer(part, np.int64, 4 * count(part), 8).reshape(4, -1) for part in parts]
    table, stored = np.concatenate(tables, axis=1).take(places, 1), [all_records[i] for i in places]
    table[3], body = list(itertools.accumulate(map(len, stored))), b"".join(stored)
    more = np.concatenate(list(map(details, parts))).take(places, 0).tobytes()
    return b"".join([len(places).to_bytes(8, "little"), table.tobytes(), body, bytes(-len(body) % 8), more])


def rows(packed: bytes) -> Iterator[tuple[Id, bytes]]:
    """Ids and metadata, read only as far as they are asked for."""
    for number, record in zip(memoryview(packed).cast("q")[1:], _records(packed), strict=False):
        yield records.id_of(number, record), records.metadata_of(record)


def take(packed: bytes, places: Sequence[int]) -> bytes:
    return gather([packed], places)


def merge(parts: Sequence[bytes], k: int) -> bytes:
    def ids_at(places: np.ndarray) -> list[Id]:
        all_ids = [id for part in parts for id in ids(part)]
        return [all_ids[i] for i in places]

    return gather(parts, best_first(np.concatenate(list(map(distances, parts))), k, ids_at).tolist())


def merge_many(batches: Sequence[Sequence[bytes]], k: int) -> list[bytes]:
    """`merge` for each query, so few at a time that the arrays stay in the CPU's cache."""
    starts = range(0, len(batches[0]), 256)
    return [hits for at in starts for hits in _merge_some([batch[at : at + 256] for batch in batches], k)]


def _merge_some(batches: Sequence[Sequence[bytes]], k: int) -> list[bytes]:
    """In one step where every query has k hits and none has a record."""
    tables = [table for table in map(as_table, batches) if table is not None and table.shape[2] == k]
    if len(tables) < len(batches):
        return [merge(parts, k) for parts in zip(*batches, strict=True)]
    numbers, found = (np.concatenate([table[:, column] for table in tables], axis=1) for column in (0, 1))
    queries, width = len(found), 1 + 4 * k
    starts, reals = np.arange(queries)[:, None] * found.shape[1], found.view(np.float64)
    places = reals.argsort(axis=1, kind="stable")[:, : k + 1] + starts
    if not np.diff(reals.take(places)).all():
        places = np.lexsort((numbers, reals))[:, :k] + starts
    places = places[:, :k]
    merged = np.zeros((queries, width), np.int64)
    merged[:, 0] = k
    merged[:, 1 : 1 + k], merged[:, 1 + k : 1 + 2 * k] = numbers.take(places), found.take(places)  # no slots
    return merged.view(f"V{8 * width}").ravel().tolist()
