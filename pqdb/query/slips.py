"""Slips: the parts of a call that cannot apply to any row, such as a misspelt field.

A read warns of them with `warn`. A write passes its filter through `for_write`.
"""

import sys
import warnings
from collections.abc import Sequence
from functools import partial

from pqdb.errors import InvalidInput, UnknownFieldWarning
from pqdb.indexes.columns import names
from pqdb.query.source import Source
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.boosts import Term
from pqdb.values.filters import Filter, named_fields
from pqdb.values.metadata import Id


def _unknown(source: Source, fields: Sequence[str]) -> list[str]:
    answers = source.ask(partial(names.unknown_fields, fields=fields))
    unknown = [field for field in fields if all(field in problems for problems in answers)]
    return [max((problems[field] for problems in answers), key=len) for field in unknown]


def _count(txn: Transaction, view: View) -> int:
    return view.count


def warn(
    source: Source, where: Filter | None, *fields: str | None, boost: Sequence[Term] = (), text: bool = False
) -> None:
    """Warn, at the caller's line outside pqdb, of the first part of a read that cannot apply to any row.

    `fields` are those that it groups, orders or counts by, and `text` says that it searches by words.
    Call it on every read: for parts that have passed before, it is one look-up in a set each.
    """
    named = [] if where is None else named_fields(where)
    named += [field for field in fields if field is not None]
    named += [field for term in boost for field in term.columns]
    if source.confirmed.issuperset(named):
        return
    if not (problems := _unknown(source, named)):
        source.confirmed.update(named)
    elif any(source.ask(_count)):
        frame, level = sys._getframe(), 1
        while frame.f_back and frame.f_globals["__name__"].startswith("pqdb."):
            frame, level = frame.f_back, level + 1
        warnings.warn(problems[0], UnknownFieldWarning, stacklevel=level)


def for_write(source: Source, ids: Sequence[Id] | None, where: Filter | None, verb: str) -> Filter | None:
    """The filter that a write may use. Raises InvalidInput, saying that nothing was `verb`, for a slip."""
    if where is not None:
        for problem in _unknown(source, named_fields(where, even_under_exists=True)):
            raise InvalidInput(f"{problem}; nothing was {verb}")
    return where
