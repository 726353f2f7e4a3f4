"""A space of matrices as one transaction sees it. The tail holds no matrices, so it can only hide some."""

from collections.abc import Iterator, Sequence

import numpy as np

from pqdb.indexes.maxsim import codes, matrices
from pqdb.indexes.maxsim.model import Model
from pqdb.indexes.maxsim.state import Kind, State
from pqdb.indexes.maxsim.structs import BLOCK_ROWS
from pqdb.kernels.abi import aligned_copy
from pqdb.rows.tables import live_blocks
from pqdb.rows.view import SpaceView, View
from pqdb.store import keys
from pqdb.store.transaction import Transaction

_VALUES_A_PAGE = 1 << 23


class Checked:
    """What has passed its checksum, at one version of the head. It takes over what has not changed since."""

    def __init__(self, state: State, slots: int, older: "Checked | None") -> None:
        blocks = -(-slots // BLOCK_ROWS)
        self.state = state
        self.matrices = np.zeros((blocks, BLOCK_ROWS), bool)
        self.addresses = np.zeros(blocks, np.int64)  # of the blocks of codes; 0 until checked
        self.copies: list[np.ndarray] = []  # of blocks that may be uncommitted, and so may move
        self.has_all_addresses = False
        changed = None if older is None else state.written_since(older.state)
        if older is not None and changed is not None:
            shared = min(blocks, len(older.addresses))
            self.matrices[:shared], self.addresses[:shared] = (
                older.matrices[:shared],
                older.addresses[:shared],
            )
            self.matrices[changed[changed < blocks]] = self.addresses[changed[changed < blocks]] = 0


class _Latest:
    """The newest `Checked` of committed values, which all versions of the head share."""

    checked: Checked | None = None


class MatrixView:
    def __init__(self, space: SpaceView) -> None:
        self.space, self.view, self.shape = space, space.view, space.blocks
        self.state: State = space.view.head.vector_index(space.blocks.owner)

    @classmethod
    def of(cls, view: View, space: int) -> "MatrixView":
        return cls(SpaceView(view, view.head.space(space)))

    @property
    def mean_length(self) -> float:
        """The vectors in a row."""
        return max(1.0, self.state.vectors / max(self.shape.count, 1))

    def _checked(self) -> Checked:
        state, stored = self.state, self.view.stored

        def make() -> Checked:
            latest = stored.remember((state.owner, "process", 0), _Latest)
            older = latest.checked
            is_newer = older is None or older.state.writes <= state.writes
            checked = Checked(state, stored.head.slots, older if is_newer else None)
            if is_newer and not stored.private:
                latest.checked = checked
            return checked

        return stored.remember((state.owner, "checked", state.writes), make)

    def model(self, txn: Transaction) -> Model:
        owner, generation = self.state.owner, self.state.model
        return self.view.stored.remember(
            (owner, "model", generation), lambda: Model(**txn.load(owner, Kind.MATRIX_MODEL, generation))
        )

    def slots(self, txn: Transaction) -> np.ndarray:
        """Those that have a matrix. Not to be changed."""
        return self.view.remember(
            (self.state.owner, "slots"), lambda: np.flatnonzero(self.space.present(txn))
        )

    def blocks_in_use(self, txn: Transaction) -> np.ndarray:
        return np.flatnonzero(live_blocks(self.space.stored_present(txn), BLOCK_ROWS))

    def code_addresses(self, txn: Transaction) -> np.ndarray:
        """Of each block of codes."""
        checked, state = self._checked(), self.state
        if not checked.has_all_addresses:
            needed = self.blocks_in_use(txn)
            missing = needed[checked.addresses[needed] == 0].tolist()
            found = txn.blocks(missing, lambda block: codes.key(state.owner, state.model, block))
            for block, data in zip(missing, found, strict=True):
                if self.view.stored.private:
                    checked.copies.append(data := aligned_copy(data))
                checked.addresses[block] = data.ctypes.data
            checked.has_all_addresses = True
        return checked.addresses

    def coded_rows(self, txn: Transaction) -> Iterator[tuple[int, codes.Coded]]:
        """The stored slots that have codes."""
        for block in self.blocks_in_use(txn).tolist():
            rows = enumerate(codes.read(txn, self.state.owner, self.state.model, block), block * BLOCK_ROWS)
            yield from ((slot, row) for slot, row in rows if row != codes.NO_CODES)

    def pieces(self, txn: Transaction, slots: np.ndarray) -> list[list[memoryview]]:
        """`matrices.pieces` for each stored slot. A matrix is checked only the first time."""
        owner, row_bytes, is_checked = (
            self.state.owner,
            self.shape.row_bytes,
            self._checked().matrices.ravel(),
        )
        if txn.is_cold:
            txn.request([keys.key(owner, Kind.MATRIX, slot) for slot in slots.tolist()])
        rows = zip(slots.tolist(), is_checked[slots].tolist(), strict=True)
        found = [matrices.pieces(txn, owner, slot, row_bytes, not was_checked) for slot, was_checked in rows]
        is_checked[slots] = True
        return found

    def kept(self, txn: Transaction, slots: np.ndarray) -> list[np.ndarray]:
        """Copies of stored matrices, in the form in which they are stored."""
        return [matrices.joined(each, self.shape) for each in self.pieces(txn, slots)]

    def decoded(self, txn: Transaction, kept: Sequence[np.ndarray]) -> list[np.ndarray]:
        """As float32."""
        if not (self.shape.is_compressed and kept):
            return [each.astype(np.float32, copy=False) for each in kept]
        return matrices.split_like(self.space.codec(txn).decode(np.concatenate(kept)), kept)

    def read(self, txn: Transaction, slots: np.ndarray) -> list[np.ndarray]:
        return self.decoded(txn, self.kept(txn, slots))

    def pages(self, slots: np.ndarray) -> list[np.ndarray]:
        """Sorted slots in runs that hold a bounded number of values, and that share no block."""
        blocks_a_page = max(1, int(_VALUES_A_PAGE / (self.shape.dim * self.mean_length * BLOCK_ROWS)))
        starts = np.flatnonzero(np.diff(slots // BLOCK_ROWS, prepend=-1))
        return np.split(slots, starts[::blocks_a_page])[1:]
