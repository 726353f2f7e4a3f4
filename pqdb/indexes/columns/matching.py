"""From a filter to the condition that evaluates it on the columns."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pqdb.indexes.columns import elements, ids
from pqdb.indexes.columns.conditions import Condition, Every, Given, Opposite, Some
from pqdb.indexes.columns.leaves import Context, Near, OnMetadata, Read, Substring, between
from pqdb.rows.selection import Selection
from pqdb.values.filters import ID, All, AnyOf, Element, Filter, Ids, Not, Test, Within, Words
from pqdb.values.keys import (
    CUT_AT,
    GATHERED,
    NULL,
    PAST_ALL,
    PAST_DIGESTS,
    PAST_GATHERED,
    stored_key,
    value_key,
)
from pqdb.values.places import box_around

_NOT_GATHERED = (NULL, GATHERED), (PAST_GATHERED, PAST_ALL)  # ranges of keys


class TextIndex(NamedTuple):
    """The answers that only the text index has."""

    rows_with: Callable[[Context, Words], Selection]
    values_with: Callable[[Context, Words, list[Any]], np.ndarray]


def _in_ranges(context: Context, test: Test) -> Condition:
    lows, highs, columns = test.lows, test.highs, context.columns
    if test.is_two_sided and columns.contents(context.txn, test.field).has_lists:
        return Every(columns, [_in_ranges(context, side) for side in test.sides()])
    if len(lows) == 1 and len(lows[0]) < CUT_AT > len(highs[0]):
        return between(context, test, lows + highs)
    if max(map(len, lows + highs), default=0) < CUT_AT:
        # A date has a range for each kind that it can meet, and one range alone is quicker to test.
        kinds = columns.contents(context.txn, test.field).kinds
        edges = [edge for pair in zip(lows, highs, strict=True) if pair[0][0] in kinds for edge in pair]
        return between(context, test, edges) if edges else Some(columns, [])
    if highs[0] == lows[0] + b"\0":  # single values, whose digests tell them apart
        edges = [key + end for key in sorted(map(stored_key, lows)) for end in (b"", b"\0")]
        return between(context, test, edges)
    return _in_long_range(context, test)


def _in_long_range(context: Context, test: Test) -> Condition:
    """Cut keys are in the order of their digests, so the rows that start like a long edge are read."""

    def around(edge: bytes) -> tuple[bytes, bytes]:
        return (edge, edge) if len(edge) < CUT_AT else (edge[:CUT_AT], edge[:CUT_AT] + PAST_DIGESTS)

    (low, sure_low), (sure_high, high) = around(test.lows[0]), around(test.highs[0])
    settled = Some(context.columns, [between(context, test, [sure_low, sure_high]), Read(context, test)])
    return Every(context.columns, [between(context, test, [low, high]), settled])


def _gathered_rows(context: Context, field: str) -> Condition:
    """Those in which the field lies inside a list of dicts."""
    return _in_ranges(context, Test(field, [GATHERED], [PAST_GATHERED]))


def _contains(context: Context, test: Test) -> Condition:
    columns, contents = context.columns, context.columns.contents(context.txn, test.field)
    parts: list[Condition] = [Substring(context, test)] if contents.has_texts else []
    if contents.has_lists:
        parts.append(_in_ranges(context, test))
    if contents.has_gathered:
        parts.append(Every(columns, [_gathered_rows(context, test.field), Read(context, test)]))
    return parts[0] if len(parts) == 1 else Some(columns, parts)


def _box(circle: Within) -> list[Test]:
    tests = []
    for axis, spans in zip(("lat", "lon"), box_around(circle.lat, circle.lon, circle.metres), strict=True):
        lows, highs = [value_key(low) for low, _ in spans], [value_key(high) + b"\1" for _, high in spans]
        tests.append(Test(f"{circle.field}.{axis}", lows, highs))
    return tests


def _within(context: Context, circle: Within, text: TextIndex) -> Condition:
    columns, latitude = context.columns, f"{circle.field}.lat"
    exact: Condition = Near(context, circle)
    if columns.contents(context.txn, latitude).has_gathered:
        listed = Every(columns, [_gathered_rows(context, latitude), _on_metadata(context, circle, text)])
        exact = Some(columns, [exact, listed])
    return Every(columns, [exact, *(_in_ranges(context, test) for test in _box(circle))])


def _on_metadata(context: Context, node: Filter, text: TextIndex) -> Condition:
    return OnMetadata(context, node, partial(text.values_with, context))


def _on_any_element(node: Filter) -> Filter:
    """`_implied` for operators on the elements themselves."""
    if isinstance(node, All):
        return All([_on_any_element(part) for part in node.parts])
    return node if isinstance(node, Test) and node.substring is None else All([])


def _implied(node: Filter) -> Filter:
    """A filter that a row meets whenever one of its elements meets this one, and that columns can answer."""
    if isinstance(node, All | AnyOf):
        return type(node)([_implied(part) for part in node.parts])
    if isinstance(node, Element):
        return _implied(node.part) if node.of_dicts else _on_any_element(node.part)
    if isinstance(node, Within):
        return _implied(All(list(_box(node))))
    if isinstance(node, Words) or (isinstance(node, Test) and node.substring is None):
        # A row's own field named "a.b" hides from the columns what its list "a" has under "b".
        is_own = [Test(node.field, [low], [high], on_elements=False) for low, high in _NOT_GATHERED]
        return AnyOf([node, *is_own])
    return All([])


def _with_element(context: Context, node: Element, text: TextIndex) -> Condition:
    """The columns narrow the rows down, and each that remains is tested dict by dict."""
    has_elements = Test(node.field, [NULL], [PAST_ALL], on_values=False)
    candidates = condition(context, All([has_elements, _implied(node)]), text)
    exact = _on_metadata(context, node, text)
    if elements.suits_columns(node):
        exact = elements.InOneDict(context, node, otherwise=exact)
    return Every(context.columns, [candidates, exact])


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


def condition(context: Context, node: Filter, text: TextIndex, among: Selection | None = None) -> Condition:
    txn, view, columns = context
    if among is None and type(node) is Test and node.field != ID:
        return _in_ranges(context, node) if node.substring is None else _contains(context, node)
    if among is not None or type(node) is All:
        parts = [condition(context, part, text) for part in _joined(context, node)]
        if among is not None:
            parts.append(Given(columns, among))
        return parts[0] if len(parts) == 1 else Every(columns, parts)
    if type(node) is Not:
        return Opposite(condition(context, node.part, text))
    if type(node) is AnyOf:
        return Some(columns, [condition(context, part, text) for part in node.parts])
    if type(node) is Within:
        return _within(context, node, text)
    if type(node) is Words:
        return Given(columns, text.rows_with(context, node))
    if type(node) is Element:
        return _with_element(context, node, text)
    assert isinstance(node, Ids | Test)
    return Given(columns, Selection(view, slots=ids.slots_with(txn, view, node)))
