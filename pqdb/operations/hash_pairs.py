"""All pairs of hashes that differ in few bits, by multi-index hashing.

Cut into one more piece than the bits that may differ, two such hashes are equal in at least one piece. So
for each piece, only the hashes that share it are compared.
"""

from collections.abc import Iterator

import numpy as np

from pqdb.kernels.loader import kernel

_LONGEST_PIECE = 32  # bits; more would part no more rows
_COMPARISONS_A_CALL = 1 << 26  # a few hundredths of a second, so that Ctrl-C is prompt
_PAIRS_A_CALL = 1 << 16


def _piece(hashes: np.ndarray, bits: np.ndarray) -> np.ndarray:
    keys: np.ndarray = np.zeros(len(hashes), np.uint16 if len(bits) <= 16 else np.uint32)
    for bit in bits.tolist():
        keys = keys << 1 | (hashes[:, bit >> 3] >> 7 - (bit & 7)) & 1
    return keys


def _pieces(bit_count: int, most: int) -> list[np.ndarray]:
    """Each one's bits. They are dealt in turn, since neighbouring bits of an image's hash are alike."""
    count = most + 1
    if 2 ** (bit_count // count) <= 2 * count:  # comparing every pair once is quicker
        return [np.empty(0, np.int64)]
    return [np.arange(first, bit_count, count)[:_LONGEST_PIECE] for first in range(count)]


def _in_buckets(hashes: np.ndarray, keys: np.ndarray, most: int) -> Iterator[np.ndarray]:
    """(pairs, 2): the positions of close hashes with the same key, lower first."""
    order = keys.argsort(kind="stable")
    hashes, keys = hashes[order], keys[order]
    ends = keys.searchsorted(keys, "right")
    sizes = ends - np.arange(len(ends))
    work, room, row = sizes.cumsum(), _PAIRS_A_CALL + int(sizes.max()), 0
    pairs, find = np.empty(1 + 2 * room, np.int64), kernel("kernels.popcount.pairs_in_buckets")
    while row < len(hashes):
        last = int(work.searchsorted(work[row] + _COMPARISONS_A_CALL))
        found = find(hashes, hashes.shape[1], ends, row, last, most, pairs, room)
        row = int(pairs[0])
        yield order[pairs[1 : 1 + 2 * found].reshape(-1, 2)]


def close_pairs(hashes: np.ndarray, bit_count: int, most: int) -> Iterator[tuple[int, int, float]]:
    """Each pair of uint8 rows that differ in at most so many bits, once: their positions and distance."""
    earlier: list[np.ndarray] = []
    for bits in _pieces(bit_count, most) if most >= 0 and len(hashes) else ():
        keys = _piece(hashes, bits)
        for pairs in _in_buckets(hashes, keys, most):
            for seen in earlier:
                pairs = pairs[seen[pairs[:, 0]] != seen[pairs[:, 1]]]
            distances = np.unpackbits(hashes[pairs[:, 0]] ^ hashes[pairs[:, 1]], axis=1).sum(1, np.float64)
            yield from zip(*pairs.T.tolist(), distances.tolist(), strict=True)
        earlier.append(keys)
