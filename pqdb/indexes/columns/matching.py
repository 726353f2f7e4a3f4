"""From a filter to the condition that evaluates it on the columns."""

from collections.abc import Callable

from pqdb.indexes.columns.conditions import Condition, Every, Given, Opposite, Some
from pqdb.indexes.columns.leaves import Context, Near, Read, Substring, between
from pqdb.rows.selection import Selection
from pqdb.values.filters import All, AnyOf, Filter, Not, Test, Within, Words
from pqdb.values.keys import CUT_AT, stored_key, value_key
from pqdb.values.places import box_around

ForWords = Callable[[Context, Words], Selection]
_PAST_DIGESTS = b"\xff" * 17


def _in_ranges(context: Context, test: Test) -> Condition:
    lows, highs, columns = test.lows, test.highs, context.columns
    if test.is_two_sided and columns.contents(context.txn, test.field).has_lists:
        return Every(columns, [_in_ranges(context, side) for side in test.sides()])
    if not lows:
        return Some(columns, [])
    if len(lows) == 1 and len(lows[0]) < CUT_AT > len(highs[0]):
        return between(context, test, lows + highs)
    if highs[0] == lows[0] + b"\0":  # single values, whose digests tell them apart
        return between(
            context, test, [key + end for key in sorted(map(stored_key, lows)) for end in (b"", b"\0")]
        )
    if len(lows) > 1:
        return between(context, test, [edge for pair in zip(lows, highs, strict=True) for edge in pair])
    # Cut keys are in the order of their digests, so those that start like a long edge are in doubt.
    (low, sure_low), (sure_high, high) = (
        (edge[:CUT_AT], edge[:CUT_AT] + _PAST_DIGESTS if len(edge) >= CUT_AT else edge)
        for edge in lows + highs
    )
    settled = Some(columns, [between(context, test, [sure_low, sure_high]), Read(context, test)])
    return Every(columns, [between(context, test, [low, high]), settled])


def _contains(context: Context, test: Test) -> Condition:
    contents = context.columns.contents(context.txn, test.field)
    if not contents.has_texts:
        return _in_ranges(context, test)
    substring = Substring(context, test)
    return Some(context.columns, [_in_ranges(context, test), substring]) if contents.has_lists else substring


def _within(context: Context, circle: Within) -> Condition:
    parts: list[Condition] = [Near(context, circle)]
    for axis, spans in zip(("lat", "lon"), box_around(circle.lat, circle.lon, circle.metres), strict=True):
        lows, highs = [value_key(low) for low, _ in spans], [value_key(high) + b"\1" for _, high in spans]
        parts.append(_in_ranges(context, Test(f"{circle.field}.{axis}", lows, highs, on_elements=False)))
    return Every(context.columns, parts)


def _joined(context: Context, node: Filter) -> list[Filter]:
    """The parts of a conjunction, with those of its own conjunctions, and a field's ranges as one.

    Each range looks at a list's elements by itself, so a field with lists keeps them apart.
    """
    ranges: dict[str, Test] = {}
    others: list[Filter] = []
    waiting = [node]
    while waiting:
        part = waiting.pop()
        if type(part) is All:
            waiting += part.parts
        elif type(part) is not Test or not part.on_values or len(part.lows) != 1:
            others.append(part)
        elif (first := ranges.setdefault(part.field, part)) is part:
            continue
        elif context.columns.contents(context.txn, part.field).has_lists:
            others.append(part)
        else:
            ranges[part.field] = Test(part.field, max(first.lows, part.lows), min(first.highs, part.highs))
    return [*ranges.values(), *others]


def condition(
    context: Context, node: Filter, for_words: ForWords, among: Selection | None = None
) -> Condition:
    """`for_words` answers what the text index knows."""
    columns = context.columns
    if among is None and type(node) is Test:
        return _in_ranges(context, node) if node.substring is None else _contains(context, node)
    if among is not None or type(node) is All:
        parts = [condition(context, part, for_words) for part in _joined(context, node)]
        if among is not None:
            parts.append(Given(columns, among))
        return parts[0] if len(parts) == 1 else Every(columns, parts)
    if type(node) is Not:
        return Opposite(condition(context, node.part, for_words))
    if type(node) is AnyOf:
        return Some(columns, [condition(context, part, for_words) for part in node.parts])
    if type(node) is Within:
        return _within(context, node)
    assert type(node) is Words
    return Given(columns, for_words(context, node))
