"""One query's hits as a single bytes object, in the layout that the search kernel writes."""

import itertools
from collections.abc import Sequence

import numpy as np

from pqdb.storage import records
from pqdb.storage.records import Id

EMPTY = bytes(8)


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


def count(packed: bytes) -> int:
    return int.from_bytes(packed[:8], "little")


def _column(packed: bytes, place: int, dtype: type) -> np.ndarray:
    hits = count(packed)
    return np.frombuffer(packed, dtype, hits, 8 + 8 * hits * place)


def numbers(packed: bytes) -> np.ndarray:
    return _column(packed, 0, np.int64)


def distances(packed: bytes) -> np.ndarray:
    return _column(packed, 1, np.float64)


def slots(packed: bytes) -> np.ndarray:
    return _column(packed, 2, np.int64)


def _records(packed: bytes) -> list[bytes]:
    words = memoryview(packed).cast("q")
    hits = words[0]
    body, ends = packed[8 + 32 * hits :], words[1 + 3 * hits : 1 + 4 * hits].tolist()
    return [body[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def ids(packed: bytes) -> list[Id]:
    words = memoryview(packed).cast("q")
    hits = words[0]
    found: list = words[1 : 1 + hits].tolist()
    # A str id is stored as the number 0, so records need reading only where that appears.
    return list(map(records.id_of, found, _records(packed))) if 0 in found else found


def metadata(packed: bytes) -> list[bytes]:
    return list(map(records.metadata_of, _records(packed)))


def take(packed: bytes, places: Sequence[int]) -> bytes:
    all_ids, all_metadata, chosen = ids(packed), metadata(packed), np.array(places, np.int64)
    some = [all_ids[i] for i in places], [all_metadata[i] for i in places]
    return pack(slots(packed)[chosen], distances(packed)[chosen], *some)


def merge(parts: Sequence[bytes], k: int) -> bytes:
    found = np.concatenate(list(map(distances, parts)))
    best = found.argsort(kind="stable")[:k].tolist()
    all_ids, all_metadata = ([each for part in parts for each in read(part)] for read in (ids, metadata))
    return pack(np.zeros(len(best)), found[best], [all_ids[i] for i in best], [all_metadata[i] for i in best])


def merge_many(batches: Sequence[Sequence[bytes]], k: int) -> list[bytes]:
    """`merge` for each query, so few at a time that the arrays stay in the CPU's cache."""
    starts = range(0, len(batches[0]), 256)
    return [hits for at in starts for hits in _merge_some([batch[at : at + 256] for batch in batches], k)]


def _merge_some(batches: Sequence[Sequence[bytes]], k: int) -> list[bytes]:
    """In one step where every query has k hits and none has a record."""
    every, queries, width = list(itertools.chain(*batches)), len(batches[0]), 1 + 4 * k
    is_regular = set(map(len, every)) == {8 * width}
    words = np.frombuffer(b"".join(every) if is_regular else b"", np.int64)
    if not is_regular or (words[::width] != k).any():
        return [merge(parts, k) for parts in zip(*batches, strict=True)]
    found = words.view(np.float64).reshape(-1, queries, width)[:, :, 1 + k : 1 + 2 * k]
    best = found.transpose(1, 0, 2).reshape(queries, -1).argsort(axis=1, kind="stable")[:, :k]
    places = (best // k * queries + np.arange(queries)[:, None]) * width + best % k
    merged = np.zeros((queries, width), np.int64)
    merged[:, 0] = k
    for column in (1, 1 + k):  # ids and distances; slots mean nothing across collections
        merged[:, column : column + k] = words[column:].take(places)
    return merged.view(f"V{8 * width}").ravel().tolist()
