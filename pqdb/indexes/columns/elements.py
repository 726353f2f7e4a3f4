"""`$elemMatch` on a list of dicts, from the columns of the dicts' fields.

Where each dict of a row has exactly one value in a field, the row is marked ALIGNED there. The n-th elements
of such fields then belong to the same dict. Other rows are left to a condition that reads their metadata.
"""

import numpy as np

from pqdb.indexes.columns.column import Column, Field
from pqdb.indexes.columns.conditions import READING, Condition
from pqdb.indexes.columns.leaves import Context
from pqdb.values.filters import All, AnyOf, Element, Filter, Not, Test, leaves_of, named_fields
from pqdb.values.keys import ALIGNED, CUT_AT


def suits_columns(node: Element) -> bool:
    """Whether it has conditions, and stored keys settle them all."""
    leaves = [leaf for leaf, _ in leaves_of(node.part)]
    return node.of_dicts and bool(leaves) and all(map(_is_on_short_keys, leaves))


def _is_on_short_keys(leaf: Filter) -> bool:
    return (
        isinstance(leaf, Test)
        and leaf.on_values
        and all(len(edge) < CUT_AT for edge in leaf.lows + leaf.highs)
    )


def _dicts_meeting(node: Filter, codes: dict[str, tuple[Column, np.ndarray]], dicts: int) -> np.ndarray:
    """`codes` has each field's column of elements, and the code of each dict in it."""
    if isinstance(node, Not):
        return ~_dicts_meeting(node.part, codes, dicts)
    if isinstance(node, All | AnyOf):
        combine = np.logical_and if isinstance(node, All) else np.logical_or
        found = np.full(dicts, isinstance(node, All))
        for part in node.parts:
            combine(found, _dicts_meeting(part, codes, dicts), out=found)
        return found
    assert isinstance(node, Test)
    column, own = codes[node.field]
    edges = [edge for pair in zip(node.lows, node.highs, strict=True) for edge in pair]
    return column.are_between(edges, own)


class InOneDict(Condition):
    """For rows in which the field is a list."""

    cost = READING

    def __init__(self, context: Context, node: Element, otherwise: Condition) -> None:
        self._txn, _, self.columns = context
        self.size, self._node, self._otherwise = self.columns.count, node, otherwise
        self._names = named_fields(node.part)

    def holds(self, slots: np.ndarray) -> np.ndarray:
        found, is_settled = np.zeros((2, len(slots)), bool)
        for run, positions, rows in self.columns.by_run(slots):
            fields = {name: field for name in self._names if (field := run.field(self._txn, name))}
            if len(fields) < len(self._names):
                continue
            is_aligned = np.logical_and.reduce([_are_aligned(field, rows) for field in fields.values()])
            positions, rows, codes = positions[is_aligned], rows[is_aligned], {}
            if not len(rows):
                continue
            for name, field in fields.items():
                assert field.elements is not None
                owners, own = field.elements.at(rows)  # the owners are the same in each field
                codes[name] = field.elements, own
            found[positions[owners[_dicts_meeting(self._node.part, codes, len(owners))]]] = True
            is_settled[positions] = True
        found[~is_settled] = self._otherwise.holds(slots[~is_settled])
        return found


def _are_aligned(field: Field, rows: np.ndarray) -> np.ndarray:
    found = np.zeros(len(rows), bool)
    if (code := field.values.code_of(ALIGNED)) is not None:
        positions, codes = field.values.at(rows)
        found[positions[codes == code]] = True
    return found
