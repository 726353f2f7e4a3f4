"""Product quantization: cut a vector into subvectors, and code each with its own small codebook."""

from typing import Any, Self

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.kernels.loader import kernel
from pqdb.kernels.threads import in_chunks
from pqdb.quantize.linear import nearest_in_subspaces
from pqdb.quantize.lloyd import refine, scaled, spread_start, standardise
from pqdb.values.arrays import describe, float_rows, numeric_array, whole_number

_MOST_SAMPLES = 65536  # 256 for each of 256 codewords; more no longer lower the distortion


def checked_bits(bits: Any) -> int:
    if isinstance(bits, bool) or not isinstance(bits, int | np.integer) or bits not in (4, 8):
        raise InvalidInput(f"bits must be 4 or 8, got {describe(bits)}")
    return int(bits)


def split_columns(dim: int, subspaces: int) -> np.ndarray:
    """int32 (subspaces, depth): consecutive dimensions, as evenly as they go, then -1 as padding."""
    widths = dim // subspaces + (np.arange(subspaces) < dim % subspaces)
    used = np.arange(widths[0]) < widths[:, None]
    columns = np.full(used.shape, -1, np.int32)
    columns[used] = np.arange(dim)
    return columns


def fit_codebooks(
    samples: np.ndarray,
    subspaces: int,
    codewords: int,
    seed: int,
    max_iterations: int,
    initial: np.ndarray | None = None,
) -> tuple[np.ndarray, list[float]]:
    """Codebooks for standardised samples, and the whole vector's distortion by iteration."""
    columns = split_columns(samples.shape[1], subspaces)
    codebooks = np.zeros((subspaces, codewords, columns.shape[1]), np.float32)

    def fit(subspace: int, _: int) -> list[float]:
        own = columns[subspace][columns[subspace] >= 0]
        part = np.ascontiguousarray(samples[:, own[0] : own[-1] + 1])
        rng = np.random.default_rng([seed, subspace])
        # Seeding by squared distance would spend codewords on the sample's own outliers.
        start = spread_start(part, codewords, rng, 1) if initial is None else initial[subspace, :, : len(own)]
        result = refine(part, start, rng, 1e-3 if codewords == 16 else 3e-4, max_iterations)
        codebooks[subspace, :, : len(own)] = result.codebook
        return result.distortions

    # Small fits spend their time in Python, where a second thread only contends.
    histories = in_chunks(fit, subspaces, 1, None if samples.size * codewords > subspaces << 21 else 1)
    longest = max(map(len, histories))
    return codebooks, [sum(each[min(i, len(each) - 1)] for each in histories) for i in range(longest)]


def random_start(samples: np.ndarray, subspaces: int, codewords: int) -> np.ndarray:
    """Codebooks from the first of some samples in random order; enough for shapes, which have no clusters."""
    return np.resize(samples, (codewords, samples.shape[1]))[
        :, split_columns(samples.shape[1], subspaces)
    ].transpose(1, 0, 2)


def decode_codes(codes: np.ndarray, columns: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    (_, size, depth), dim = codebooks.shape, columns.max() + 1
    spacious, out = (
        np.append(codebooks, np.zeros(16, np.float32)),
        np.empty(len(codes) * dim + 16, np.float32),
    )
    kernel("kernels.dense.decode")(codes, *codes.shape, columns, depth, spacious, size, dim, out)
    return out[:-16].reshape(-1, dim)


def encode_rows(rows: np.ndarray, columns: np.ndarray, codebooks: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(nearest_in_subspaces(rows, columns, codebooks).astype(np.uint8).T)


class ProductQuantizer:
    """Cuts vectors into parts, and codes each part as its nearest codeword. It needs no database.

    Make one with `train`, or rebuild one from its attributes. The examples of its calls start from this one.

    Args:
        codebooks: The `codebooks` of another.
        dim: Its `dim`, if the subspaces do not divide that.

    Attributes:
        codebooks: A float32 array of shape (subspaces, 2 ** bits, depth). If the subspaces do not divide
            `dim`, the later ones are one dimension narrower, and their last column is zero.
        dim: The length of a vector.
        subspaces: How many parts a vector is cut into.
        bits: The size of each part's code.

    Example:
        >>> vectors = np.random.default_rng(0).normal(size=(100, 8))
        >>> pq = pqdb.ProductQuantizer.train(vectors, subspaces=4, bits=4)
        >>> pqdb.ProductQuantizer(pq.codebooks, pq.dim).subspaces
        4
    """

    def __init__(self, codebooks: Any, dim: int | None = None) -> None:
        books = numeric_array(codebooks, None, "codebooks")
        if books.ndim != 3 or books.shape[1] not in (16, 256) or not books.size:
            raise InvalidInput(f"codebooks must have shape (subspaces, 16 or 256, depth), got {books.shape}")
        self.codebooks = float_rows(books.reshape(len(books), -1), None, "codebooks").reshape(books.shape)
        self.subspaces, codewords, depth = books.shape
        self.bits = 4 if codewords == 16 else 8
        most = self.subspaces * depth
        least = max(most - self.subspaces + 1, self.subspaces)
        self.dim = most if dim is None else whole_number(dim, "dim", least, most)
        self._columns = split_columns(self.dim, self.subspaces)

    @classmethod
    def train(cls, samples: Any, subspaces: int = 16, bits: int = 8, seed: int = 0) -> Self:
        """Fit a quantizer, by Lloyd's algorithm in each subspace.

        Args:
            samples: Vectors like those to be coded. At most 65,536 of them are used.
            subspaces: How many parts to cut a vector into. It need not divide the vectors' length.
            bits: 8 for 256 codewords in each part, or 4 for 16.
            seed: The same seed gives the same result.

        Returns:
            The quantizer.

        Raises:
            InvalidInput: There are fewer samples than codewords, or an argument is wrong.

        Example:
            >>> pqdb.ProductQuantizer.train(vectors, subspaces=2, bits=4).codebooks.shape
            (2, 16, 4)
        """
        samples = float_rows(samples, None, "samples")
        subspaces = whole_number(subspaces, "subspaces", 1, samples.shape[1])
        codewords, seed = 1 << checked_bits(bits), whole_number(seed, "seed", 0)
        if len(samples) < codewords:
            raise InvalidInput(f"{codewords} codewords need at least {codewords} samples, got {len(samples)}")
        if len(samples) > _MOST_SAMPLES:
            samples = samples[np.random.default_rng(seed).choice(len(samples), _MOST_SAMPLES, replace=False)]
        centre, scale = standardise(samples)
        codebooks, _ = fit_codebooks(scaled(samples, centre, scale), subspaces, codewords, seed, 50)
        shifts = np.append(centre, 0)[split_columns(len(centre), subspaces)]
        return cls(codebooks.astype(np.float64) / scale + shifts[:, None], len(centre))

    def encode(self, vectors: Any) -> np.ndarray:
        """Code vectors.

        Args:
            vectors: An array of shape (count, dim).

        Returns:
            A uint8 array of shape (count, subspaces).

        Example:
            >>> pq.encode(vectors).shape
            (100, 4)
        """
        rows = float_rows(vectors, self.dim, "vectors")
        _, scale = standardise(self.codebooks.transpose(1, 0, 2).reshape(1 << self.bits, -1))
        with np.errstate(over="ignore"):  # a row that far out is as far from every codeword
            factor = np.float32(
                np.clip(scale, 2.0**-126, 2.0 ** (126 - max(np.frexp(np.abs(self.codebooks).max())[1], 0)))
            )
            return encode_rows(rows * factor, self._columns, self.codebooks * factor)

    def decode(self, codes: Any) -> np.ndarray:
        """Give the vectors that codes stand for.

        Args:
            codes: What `encode` returned.

        Returns:
            A float32 array of shape (count, dim).

        Example:
            >>> pq.decode(pq.encode(vectors)).shape
            (100, 8)
        """
        return decode_codes(self._checked(codes), self._columns, self.codebooks)

    def distance_table(self, query: Any) -> np.ndarray:
        """Measure the squared distance from each part of a query to each codeword.

        Args:
            query: One vector.

        Returns:
            A float64 array of shape (subspaces, 2 ** bits).

        Example:
            >>> pq.distance_table(vectors[7]).shape
            (4, 16)
        """
        rows = float_rows(query, self.dim, "query")
        if len(rows) != 1:
            raise InvalidInput(f"query must be one vector, got {len(rows)}")
        parts = np.append(rows[0].astype(np.float64), 0)[self._columns]
        return np.square(self.codebooks - parts[:, None]).sum(axis=2)

    def distances(self, query: Any, codes: Any) -> np.ndarray:
        """Measure the squared distance from a query to the vector that each code stands for.

        Args:
            query: One vector.
            codes: What `encode` returned.

        Returns:
            A float64 array with a number for each code.

        Example:
            >>> int(pq.distances(vectors[7], pq.encode(vectors)).argmin())
            7
        """
        table, codes = self.distance_table(query), self._checked(codes)
        result = np.zeros(len(codes))
        for entries, column in zip(table, codes.T, strict=True):
            result += entries[column]
        return result

    def _checked(self, codes: Any) -> np.ndarray:
        codes = np.atleast_2d(numeric_array(codes, self.subspaces, "codes"))
        if codes.dtype.kind not in "iu" or codes.shape[1:] != (self.subspaces,):
            raise InvalidInput(
                f"codes must be integers (n, {self.subspaces}), got {codes.dtype} {codes.shape}"
            )
        if codes.size and not 0 <= codes.min() <= codes.max() < 1 << self.bits:
            row = np.flatnonzero(((codes < 0) | (codes >= 1 << self.bits)).any(axis=1))[0]
            raise InvalidInput(f"codes, row {row}: expected 0 to {(1 << self.bits) - 1}, got {codes[row]}")
        return np.ascontiguousarray(codes, np.uint8)
