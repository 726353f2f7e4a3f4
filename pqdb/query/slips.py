"""Slips: the parts of a call that no row can meet, because no row has the field or a value of that type.

A read warns of them. A write must not depend on them: it is refused if an operand has the wrong type, or if
some row matches only because a field is unknown.
"""

import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from pqdb.errors import InvalidInput, UnknownFieldWarning
from pqdb.indexes.columns import survey
from pqdb.indexes.columns.survey import ANY_KIND, Among
from pqdb.query import scope
from pqdb.query.source import Source
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values import boosts, filters, keys
from pqdb.values.filters import ID, All, AnyOf, Element, Filter, Ids, Leaf, Not, Test, Within, Words
from pqdb.values.metadata import Id

_TYPE_NAMES = {
    keys.BOOL: "bools",
    keys.NUMBER: "numbers",
    keys.TEXT: "strs",
    keys.BYTES: "bytes",
    keys.INSTANT: "datetimes with a time zone",
    keys.LOCAL_TIME: "datetimes without a time zone",
    keys.DATE: "dates",
    keys.ZONED_CLOCK: "times with a UTC offset",
    keys.CLOCK: "times without a UTC offset",
    keys.DURATION: "timedeltas",
}
_SCALARS = b"".join(_TYPE_NAMES)
_ID_TYPE_NAMES = {keys.NUMBER: "ints", keys.TEXT: "strs"}
_OPERAND_NAMES = {
    _SCALARS: "single values",
    keys.MOMENTS: "dates or datetimes",
    keys.OTHER: "dicts",
    keys.NULL: "None",
}
_LIKELY_MISSPELT = 0.75  # the likeness of two names from which one is probably meant as the other
_MOST_CONFIRMED = 4096
_TEXT = "text fields"  # among the confirmed, for all of them

# What a part of a call asks of the rows: a field; for each type of operand, the kinds of key that it can
# meet; which values count; and whether the part is negated. A plain tuple is quickest to make.
Use = tuple[str, tuple[bytes, ...], Among, bool]


class Slip(NamedTuple):
    field: str
    wrong_type: str | None  # a message, or None if no row has the field


def _add_uses(node: Filter, is_negated: bool, uses: list[Use]) -> None:
    """Those of all the conditions in a filter. Every search runs this, so it is one plain recursion."""
    if type(node) is Test:
        is_on_lists = not node.on_values and node.substring is None
        among = Among.IDS if node.field == ID else Among.ELEMENTS if is_on_lists else Among.ALL
        uses.append((node.field, node.operands, among, is_negated))
    elif type(node) is All or type(node) is AnyOf:
        for part in node.parts:
            _add_uses(part, is_negated, uses)
    elif type(node) is Not:
        _add_uses(node.part, not is_negated, uses)
    elif type(node) is Ids:
        uses.append((ID, node.operands, Among.IDS, is_negated))
    elif type(node) is Words:
        uses.append((node.field, (keys.TEXT,), Among.ALL, is_negated))
    elif type(node) is Within:
        uses += _uses_of_place(node.field, is_negated)
    elif type(node) is Element:
        uses.append((node.field, (keys.OTHER if node.of_dicts else _SCALARS,), Among.ELEMENTS, is_negated))
        _add_uses(node.part, is_negated, uses)


def _uses_of_place(field: str, is_negated: bool) -> list[Use]:
    degrees = [(f"{field}.{axis}", (keys.NUMBER,), Among.SINGLES, is_negated) for axis in ("lat", "lon")]
    return [(field, (keys.OTHER,), Among.ALL, is_negated), *degrees]


def _add_uses_of_boost(term: boosts.Term, uses: list[Use]) -> None:
    if term.where is not None:
        _add_uses(term.where, False, uses)
    elif term.reading == boosts.PLACE:
        uses += _uses_of_place(term.field, False)
    else:
        kinds = keys.MOMENTS if term.reading == boosts.MOMENT else keys.NUMBER
        uses.append((term.field, (kinds,), Among.SINGLES, False))


def _row_count(txn: Transaction, view: View) -> int:
    return view.count


def _text_fields(txn: Transaction, view: View) -> list[str]:
    return [name for index in view.head.indexes for name in index.prose_fields()]


def _are_met(source: Source, needs: list[survey.Need]) -> list[bool]:
    return list(map(any, zip(*source.ask(partial(survey.are_met, needs=needs)), strict=True)))


def _types_held(source: Source, field: str) -> list[str]:
    """In words. None and empty lists say nothing of a field's type, so they are left out."""
    singles = _are_met(source, [(field, kind, Among.SINGLES) for kind in _TYPE_NAMES])
    *listed, has_nested = _are_met(
        source, [(field, kind, Among.ELEMENTS) for kind in (*_TYPE_NAMES, keys.OTHER)]
    )
    held = [
        name if is_single else f"lists of {name}"
        for name, is_single, is_listed in zip(_TYPE_NAMES.values(), singles, listed, strict=True)
        if is_single or is_listed
    ]
    if any(source.ask(partial(survey.has_inner_fields, name=field))):
        held.append("lists of dicts" if has_nested else "dicts")
    elif has_nested:
        held.append("nested lists")
    return held


def _id_types_held(source: Source) -> list[str]:
    are_met = _are_met(source, [(ID, kind, Among.IDS) for kind in _ID_TYPE_NAMES])
    return list(itertools.compress(_ID_TYPE_NAMES.values(), are_met))


def _type_wanted(kinds: bytes, among: Among) -> str:
    name = _OPERAND_NAMES.get(kinds) or _TYPE_NAMES[kinds[:1]]
    return f"lists of {name}" if among == Among.ELEMENTS else name


def _slip_in(source: Source, use: Use, for_write: bool) -> Slip | None:
    field, operands, among, is_negated = use
    are_met = _are_met(source, [(field, kinds, among) for kinds in operands]) if operands else []
    # Under a negation, each operand that meets nothing lets more rows through. Otherwise any one will do.
    if are_met and (all(are_met) if is_negated else any(are_met)):
        return None
    if among != Among.IDS and not _are_met(source, [(field, ANY_KIND, Among.ALL)])[0]:
        return Slip(field, None)
    if not operands:
        return None
    kinds = operands[are_met.index(False)]
    # Any field may hold None, but `$ne: None` matches every row if none does, even those without the field.
    if kinds == keys.NULL and not (for_write and is_negated):
        return None
    if among == Among.IDS:
        subject, held = "the ids are", _id_types_held(source)
    else:
        subject, held = f"the field {field!r} holds", _types_held(source, field)
    return Slip(field, f"{subject} {' and '.join(held)}, not {_type_wanted(kinds, among)}") if held else None


def _closest(source: Source, field: str) -> survey.Hint | None:
    answers = source.ask(partial(survey.closest_field, name=field))
    return max((hint for hints in answers for hint in hints), default=None)


def _with_hint(message: str, hint: survey.Hint | None) -> str:
    return message if hint is None else f"{message}; the closest is {hint.name!r}"


def warn_caller(message: str) -> None:
    """The warning points at the nearest line outside pqdb."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals["__name__"].startswith("pqdb."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UnknownFieldWarning, stacklevel=level)


def _warn_of_first(source: Source, uses: list[Use], noun: str) -> bool:
    """Says whether every use has passed."""
    confirmed = source.confirmed
    for use in uses:
        if use in confirmed:
            continue
        # Without operands it is `$exists`, which may well ask about a field that no row has.
        slip = _slip_in(source, use, for_write=False) if use[1] else None
        if slip is not None:
            if slip.wrong_type:
                warn_caller(slip.wrong_type)
            elif any(source.ask(_row_count)):
                warn_caller(_with_hint(f"no row has the {noun} {slip.field!r}", _closest(source, slip.field)))
            return False
        if len(confirmed) > _MOST_CONFIRMED:
            confirmed.clear()
        confirmed.add(use)
    return True


def warn_of_text_fields(source: Source, fields: Iterable[str]) -> bool:
    """Says whether each of them holds text in some row."""
    return _warn_of_first(source, [(name, (keys.TEXT,), Among.ALL, False) for name in fields], "text field")


def warn(
    source: Source,
    where: Filter | None,
    *fields: str | None,
    order: Sequence[str] = (),
    boost: Sequence[boosts.Term] = (),
    text: bool = False,
) -> bool:
    """Warn of the first part of a read that cannot apply to any row. Says whether every part can.

    It groups or counts by `fields`, and sorts by those in `order`. `text` says that it searches by words.
    Call it on every read: for parts that have passed before, it is one look-up in a set each.
    """
    uses: list[Use] = []
    if where is not None:
        _add_uses(where, False, uses)
    for field in fields:
        if field is not None:
            uses.append((field, (_SCALARS,), Among.ALL, False))
    for field in order:
        uses.append((field, (_SCALARS,), Among.SINGLES, False))
    for term in boost:
        _add_uses_of_boost(term, uses)
    has_passed = not uses or source.confirmed.issuperset(uses) or _warn_of_first(source, uses, "field")
    if text and _TEXT not in source.confirmed:
        if not warn_of_text_fields(source, source.ask(_text_fields)[0]):
            return False
        source.confirmed.add(_TEXT)
    return has_passed


def _slips_of_write(source: Source, where: Filter) -> Iterator[tuple[Slip, Leaf, bool]]:
    known: dict[Use, Slip | None] = {}
    for leaf, is_negated in filters.leaves_of(where):
        uses: list[Use] = []
        # The conditions inside an `Element` come as leaves of their own.
        _add_uses(leaf._replace(part=All([])) if isinstance(leaf, Element) else leaf, is_negated, uses)
        for use in uses:
            if use not in known:
                known[use] = _slip_in(source, use, for_write=True)
            if slip := known[use]:
                yield slip, leaf, is_negated
                break


def _assuming_met(node: Filter, leaves: set[int], is_negated: bool = False) -> Filter:
    """The filter, as if every row met those of its negated conditions whose `id` is given."""
    if is_negated and id(node) in leaves:
        return All([])
    if isinstance(node, Not):
        return Not(_assuming_met(node.part, leaves, not is_negated))
    if isinstance(node, All | AnyOf):
        return type(node)([_assuming_met(part, leaves, is_negated) for part in node.parts])
    if isinstance(node, Element):
        return node._replace(part=_assuming_met(node.part, leaves, is_negated))
    return node


def _any_row_meets(txn: Transaction, view: View, where: Filter, ids: Sequence[Id] | None) -> bool:
    rows = scope.allowed_rows(txn, view, where, ids)
    return rows is not None and rows.count > 0


def for_write(source: Source, ids: Sequence[Id] | None, where: Filter | None, verb: str) -> Filter | None:
    """The filter that a write may use. Raises InvalidInput, saying that nothing was `verb`, for a slip."""
    if where is None:
        return None
    slips = list(_slips_of_write(source, where))
    for slip, _, _ in slips:
        if slip.wrong_type:
            raise InvalidInput(f"{slip.wrong_type}; nothing was {verb}")
    safe = where
    if negated := [(slip, leaf) for slip, leaf, is_negated in slips if is_negated]:
        # These rows match whatever field was meant. Shards get this filter, as rows may come in meanwhile.
        safe = _assuming_met(where, {id(leaf) for _, leaf in negated})
        if any(source.ask(partial(_any_row_meets, where=All([where, Not(safe)]), ids=ids))):
            field = negated[0][0].field
            problem = _with_hint(f"no row has ever had the field {field!r}", _closest(source, field))
            raise InvalidInput(f"{problem}; nothing was {verb}")
    if slips:
        field = slips[0][0].field
        if (hint := _closest(source, field)) and hint.likeness >= _LIKELY_MISSPELT:
            warn_caller(_with_hint(f"no row has the field {field!r}", hint))
    return safe
