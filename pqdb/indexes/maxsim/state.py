"""The index of a space of matrices, as the head records it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from pqdb.indexes.maxsim.structs import BLOCK_ROWS
from pqdb.rows.head import Blocks, IndexRecord, Shape
from pqdb.store import keys

# Below either number, measuring every row takes about as long as a search of the index.
FEWEST_VECTORS, FEWEST_ROWS = 12_800, 64
MOST_CELLS, MOST_SUBSPACES = 1 << 16, 64  # a cell's number is uint16, and codes' entries add up in int16
_FEWEST_MISFITS, _MISFIT_SHARE = 32, 0.02  # of the rows, from which measuring them all is worth a training


@keys.named
class Kind(IntEnum):
    MATRIX = 48  # by slot and piece
    MATRIX_CODES = 49  # by generation and block
    MATRIX_MODEL = 50  # by generation
    MATRIX_QUERIES = 51


def can_be_indexed(shape: Shape) -> bool:
    """The codes estimate products, so under l2 every search is exact."""
    return shape.measure.is_product


@dataclass(kw_only=True)
class State(IndexRecord, Blocks):
    """As `Blocks`, it logs the blocks of slots in which a matrix was written or removed."""

    rows: int = BLOCK_ROWS
    space: int  # its owner number
    recall: float = 0.95
    subspaces: int | None = None
    bits: int | None = None
    nlist: int | None = None
    auto_train: bool = True
    vectors: int = 0  # in all the stored matrices
    model: int = 0  # the generation in use; 0 for none
    draft: int = 0  # the generation that a training is writing; 0 for none
    figures: dict[str, Any] = field(default_factory=dict)  # of the last training
    training_count: int = 0
    recalls: list[float] = field(default_factory=list)  # at each of `search.TOLERANCES`; empty until measured
    has_queries: bool = False
    squared_error: float = 0.0  # of a compressed vector, on average; under cosine, at unit length
    # Since the last training:
    rewritten: int = 0  # vectors of the rows that were deleted or given another matrix
    misfits: int = 0  # rows that were left without codes

    def in_use(self) -> Iterable[tuple[str, Any]]:
        return ("model", self.model), ("process", 0)

    def is_outgrown(self) -> bool:
        """Whether the model was made for another number of vectors, or for ones that have since gone."""
        trained, now = self.figures["vectors"], self.vectors
        return now >= 2 * trained or 2 * now <= trained or 2 * self.rewritten >= max(trained, now)

    def is_worth_an_index(self, rows: int) -> bool:
        return self.vectors >= FEWEST_VECTORS and rows >= FEWEST_ROWS

    def needs_training(self, shape: Shape, rows: int) -> bool:
        if not (self.auto_train and can_be_indexed(shape)):
            return False
        if not self.model:
            return self.is_worth_an_index(rows)
        return self.is_outgrown() or self.misfits >= max(_FEWEST_MISFITS, _MISFIT_SHARE * rows)

    def forget_addresses(self) -> None:
        """After a change to every block, so that readers keep nothing of what they have checked."""
        self.writes, self.latest = self.writes + 1, b""
