"""Telling a spreadsheet's row of totals from a row of data that happens to be called Total."""

import math
import re
import sys
from collections.abc import Iterable, Sequence

import numpy as np

from pqdb.formats.header import Row
from pqdb.formats.numbers import decimal_marks, parse_number, without_currency

_LABEL = re.compile(
    r"((grand|sub)[- ]?)?(totals?|sum)|totale|totaal|total général|(gesamt|zwischen)?summe|gesamt(ergebnis)?",
    re.IGNORECASE,
)
_TOLERANCE = 1e-3  # the cells may have been rounded after they were added up


def has_label(row: Row) -> bool:
    """Whether its first filled cell says Total, or the like."""
    return bool(_LABEL.fullmatch(next(filter(None, row.cells)).rstrip(": ")))


def _amount(cell: str, decimal: str) -> float:
    """NaN if the cell is no number."""
    cell = without_currency(cell)
    marks = decimal_marks(cell)
    if not marks or len(cell) > sys.float_info.max_10_exp:
        return math.nan
    return float(parse_number(cell, decimal if decimal in marks else marks))


def find(rows: Iterable[Row], width: int, vector: Sequence[int], decimal: str) -> Row | None:
    """The first labelled row that adds up those above it, or a last one that is nothing like them.

    A vocabulary may well have the word "total", so the numeric columns of a `vector` must all add up.
    Without such columns, one that adds up is enough.
    """
    sums = np.zeros(width)
    always_filled, ever_words = np.ones(width, bool), np.zeros(width, bool)
    suspect = None  # it counts only if no row follows
    for above, row in enumerate(rows):
        amounts = np.array([_amount(cell, decimal) for cell in row.cells[:width]])
        filled, is_number = np.array([bool(cell) for cell in row.cells[:width]]), np.isfinite(amounts)
        is_word = filled & ~is_number
        suspect = None
        if above and has_label(row):
            adds_up = np.isclose(amounts, sums, rtol=_TOLERANCE)
            is_sum = adds_up[list(vector)].all() if vector else (adds_up & (sums != 0)).any()
            has_no_other_words = is_word.sum() == 1
            if is_sum and has_no_other_words and above > 1:
                return row
            stands_out = (always_filled & ~filled).any() or (is_word & ~ever_words).any()
            if is_sum or (has_no_other_words and stands_out and not vector):
                suspect = row
        sums += np.where(is_number, amounts, 0)
        always_filled &= filled
        ever_words |= is_word
    return suspect
