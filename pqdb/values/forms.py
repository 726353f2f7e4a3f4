"""The forms in which a space keeps its rows, which users choose with `keep`."""

from dataclasses import dataclass

import numpy as np

from pqdb.errors import InvalidInput

FLOAT32, FLOAT16 = range(2)  # how kernels read a stored row


@dataclass(frozen=True)
class Form:
    """Rows kept as they were given, in float32."""

    name: str
    dtype: np.dtype  # of a stored value
    code: int
    has_vectors: bool = True  # if not, the index's codes stand for them, and distances are estimates

    def row_bytes(self, dim: int) -> int:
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


FORMS = {
    form.name: form
    for form in (
        Form("float32", np.dtype("<f4"), FLOAT32),
        _NarrowFloats("float16", np.dtype("<f2"), FLOAT16),
        Form("codes", np.dtype("<f4"), FLOAT32, has_vectors=False),  # after `drop_vectors`
    )
}
