"""A filter on metadata itself, for the conditions that no column can settle."""

import bisect
from collections.abc import Callable
from typing import Any

import numpy as np

from pqdb.values.filters import All, AnyOf, Element, Filter, Not, Test, Within, Words
from pqdb.values.keys import GATHERED, value_key
from pqdb.values.paths import MISSING, dicts_in, texts_of, value_at
from pqdb.values.places import metres_between, places_in

HaveWords = Callable[[Words, list[Any]], np.ndarray]  # whether each of some values has the words


def meets(test: Test, value: Any) -> bool:
    """Whether a field's value passes a test."""
    if value is MISSING:
        return False
    if test.substring is not None and any(test.substring in value_key(text)[1:] for text in texts_of(value)):
        return True
    if not isinstance(value, list):
        return test.on_values and _is_inside(test, value_key(value))
    if test.is_two_sided:
        return all(meets(side, value) for side in test.sides())
    if test.on_values and _is_inside(test, GATHERED):  # only `$exists` takes a list as a whole
        return True
    return test.on_elements and any(_is_inside(test, value_key(item)) for item in value)


def _is_inside(test: Test, key: bytes) -> bool:
    place = bisect.bisect_right(test.lows, key) - 1
    return place >= 0 and key < test.highs[place]


def _any_of_each(verdicts: np.ndarray, owners: list[int], rows: int) -> np.ndarray:
    """For each row, whether any of the verdicts that it owns is true."""
    found = np.zeros(rows, bool)
    found[np.array(owners, np.int64)[verdicts]] = True
    return found


def _within(circle: Within, values: list[Any]) -> np.ndarray:
    places = [(row, *place) for row, value in enumerate(values) for place in places_in(value)]
    _, lats, lons = np.array(places, np.float64).reshape(-1, 3).T
    is_inside = metres_between(circle.lat, circle.lon, lats, lons) <= circle.metres
    return _any_of_each(is_inside, [place[0] for place in places], len(values))


def _with_element(node: Element, values: list[Any], have_words: HaveWords) -> np.ndarray:
    owners, elements = [], []
    for row, value in enumerate(values):
        if isinstance(value, list):
            items = dicts_in(value) if node.of_dicts else (x for x in value if not isinstance(x, list | dict))
            for item in items:
                owners.append(row)
                elements.append({node.field: item})
    return _any_of_each(rows_meeting(node.part, elements, have_words), owners, len(values))


def rows_meeting(node: Filter, rows: list[dict[str, Any]], have_words: HaveWords) -> np.ndarray:
    """Whether each row's metadata meets a filter, which must not be on ids."""
    if isinstance(node, Not):
        return ~rows_meeting(node.part, rows, have_words)
    if isinstance(node, All | AnyOf):
        # Each part sees only the rows that are still undecided.
        decisive = isinstance(node, AnyOf)
        found = np.full(len(rows), not decisive)
        for part in node.parts:
            undecided = np.flatnonzero(found != decisive)
            found[undecided] = rows_meeting(part, [rows[row] for row in undecided.tolist()], have_words)
        return found
    assert isinstance(node, Test | Words | Within | Element)
    values = [value_at(row, node.field) for row in rows]
    if isinstance(node, Test):
        return np.array([meets(node, value) for value in values], bool)
    if isinstance(node, Words):
        return have_words(node, values)
    return _within(node, values) if isinstance(node, Within) else _with_element(node, values, have_words)
