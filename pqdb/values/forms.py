"""The forms in which a space keeps its rows, which users choose with `keep`."""

from dataclasses import dataclass

import numpy as np

from pqdb.errors import InvalidInput

FLOAT32, FLOAT16, INT8, UINT8, COMPRESSED = range(5)  # how kernels read a stored row
LARGEST_COMPRESSED = 1e30  # of a row's values, so that it can be rotated in float32


@dataclass(frozen=True)
class Form:
    """Rows kept as they were given, in float32."""

    name: str
    dtype: np.dtype  # of a stored value
    code: int
    has_vectors: bool = True  # in blocks; if not, the index's codes stand for them
    is_dropped: bool = False  # by `drop_vectors`, after which some calls are refused
    can_be_chosen: bool = True  # with `keep`

    @property
    def shown_name(self) -> str:
        """For `Info.keep`."""
        return "codes" if self.is_dropped else self.name

    def row_bytes(self, dim: int) -> int:
        """Of a compressed row, the bytes that take as long to measure."""
        return dim * self.dtype.itemsize

    def rounded(self, rows: np.ndarray, argument: str) -> np.ndarray:
        """Finite float32 rows as they will be read back. Refuses a row that the form cannot hold."""
        return rows


class _NarrowFloats(Form):
    def rounded(self, rows: np.ndarray, argument: str) -> np.ndarray:
        limits, sizes = np.finfo(self.dtype), np.maximum(rows.max(axis=1), -rows.min(axis=1))
        misfits = (sizes > limits.max) | ((sizes < limits.smallest_normal) & (sizes > 0))
        if misfits.any():
            raise InvalidInput(
                f"its largest value is {sizes[misfits.argmax()]:g}, and "
                f'keep="{self.name}" holds {limits.smallest_normal:g} to {limits.max:g}',
                advice='use keep="float32"',
                argument=argument,
                row=int(misfits.argmax()),
            )
        with np.errstate(under="ignore"):
            return rows.astype(self.dtype).astype(np.float32)


class _Bytes(Form):
    def rounded(self, rows: np.ndarray, argument: str) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            misfits = rows.astype(self.dtype) != rows
        if misfits.any():
            (row, column), limits = divmod(int(misfits.argmax()), rows.shape[1]), np.iinfo(self.dtype)
            raise InvalidInput(
                f'value {column} is {rows[row, column]:g}, and keep="{self.name}" '
                f"holds whole numbers from {limits.min} to {limits.max}",
                advice='use keep="float32"',
                argument=argument,
                row=row,
            )
        return rows


def refuse_large(rows: np.ndarray, argument: str | None = None) -> None:
    """For rows that are to be compressed. Without `argument`, they are stored ones."""
    if max(rows.max(initial=0), -rows.min(initial=0)) > LARGEST_COMPRESSED:
        sizes = np.abs(rows).max(axis=1)
        problem = f"a value is {sizes.max():g}, and compressed rows hold at most {LARGEST_COMPRESSED:g}"
        raise InvalidInput(problem, argument=argument, row=None if argument is None else int(sizes.argmax()))


FORMS = {
    form.name: form
    for form in (
        Form("float32", np.dtype("<f4"), FLOAT32),
        _NarrowFloats("float16", np.dtype("<f2"), FLOAT16),
        _Bytes("int8", np.dtype("i1"), INT8),
        _Bytes("uint8", np.dtype("u1"), UINT8),
        Form("compressed", np.dtype("<f4"), COMPRESSED, can_be_chosen=False),  # see `rows/compression.py`
        Form("dropped", np.dtype("<f4"), COMPRESSED, is_dropped=True, can_be_chosen=False),
        # What `drop_vectors` left in formats 1 and 2. Such rows are still read and written.
        Form("codes", np.dtype("<f4"), FLOAT32, has_vectors=False, is_dropped=True, can_be_chosen=False),
    )
}
