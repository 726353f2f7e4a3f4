"""Parsing `boost` into terms, each of which adds weight x value to a score or multiplies it by 1 + that."""

import datetime
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from pqdb.errors import InvalidInput
from pqdb.values import filters
from pqdb.values.arrays import describe, real_number
from pqdb.values.keys import MICROSECOND
from pqdb.values.metadata import plain_scalar
from pqdb.values.places import checked_place, plain_number
from pqdb.values.repeated import Repeated

MOST_TERMS = 256
MOST_WEIGHT, MOST_VALUE = 1e100, 1e200  # so that no score overflows
MOST_SCORE = 1e300  # at which a product is cut off
LEAST_DIVISOR = 1e-9  # stands for a factor of 0 or less where a distance is divided
NUMBER, LOG, MOMENT, PLACE = "number", "log", "moment", "place"  # how a term reads its field
_EPOCH, _UTC_EPOCH = (datetime.datetime(1970, 1, 1, tzinfo=zone) for zone in (None, datetime.UTC))
_FORMS = {"field"}, {"field", "log"}, {"field", "near", "half"}, {"where"}
_KEYS = {
    frozenset(form | weight)
    for form in _FORMS
    for weight in (set[str](), {"weight"}, {"times"}, {"weight", "times"})
}
_PLAIN = {datetime.datetime, datetime.timedelta, dict, float, int}  # types that need no converting


class Term(NamedTuple):
    weight: float
    field: str = ""
    reading: str = NUMBER
    origin: tuple[float, ...] = ()  # a number, microseconds since 1970, or degrees of latitude and longitude
    half: float = 0.0  # in the same unit, or metres
    where: filters.Filter | None = None
    multiplies: bool = False

    def shape(self) -> tuple[str, str | None]:
        """What a plan may depend on: the field, and how it is read or None for a filter."""
        return self.field, self.reading if self.where is None else None

    @property
    def columns(self) -> list[str]:
        """The fields that it reads."""
        if self.where is not None:
            return filters.named_fields(self.where)
        return [f"{self.field}.lat", f"{self.field}.lon"] if self.reading == PLACE else [self.field]


def gains_by_factor(scores: np.ndarray, shares: np.ndarray, divides: bool) -> np.ndarray:
    """What factors of 1 + `shares` add to some scores. A score of minus infinity gains nothing.

    Under l2 a score is minus a distance, so a factor over 1 would lower it. There the search `divides` the
    scores below 0 instead.
    """
    scores = np.where(scores > -np.inf, scores, 0)
    if divides:
        factors = np.maximum(1 + shares, LEAST_DIVISOR)
        shares = np.where(scores < 0, 1 / factors, factors) - 1
    with np.errstate(over="ignore"):
        return np.clip(scores * shares, -MOST_SCORE, MOST_SCORE)


def _number(value: Any, path: str, most: float = MOST_VALUE) -> float:
    if type(value) in (float, int) and -most <= value <= most:
        return float(value)
    return real_number(plain_number(value), path, -most, most)


def weight_of(value: Any, path: str) -> float:
    return _number(value, path, MOST_WEIGHT)


def _microseconds(moment: datetime.date) -> float:
    """A date stands for its midnight, and a time without a zone for UTC."""
    if not isinstance(moment, datetime.datetime):
        moment = datetime.datetime.combine(moment, datetime.time())
    return (moment - (_EPOCH if moment.utcoffset() is None else _UTC_EPOCH)) / MICROSECOND


def _nearness(near: Any, half: Any, path: str) -> tuple[str, tuple[float, ...], float]:
    near = near if type(near) in _PLAIN else plain_scalar(near)
    gap = half if type(half) in _PLAIN else plain_scalar(half)
    if isinstance(near, datetime.date):
        if type(gap) is not datetime.timedelta:
            raise InvalidInput(f"{path}['half'] must be a timedelta beside a date, got {describe(half)}")
        reading, origin, gap = MOMENT, [_microseconds(near)], gap / MICROSECOND
    elif type(near) in (int, float, Decimal):
        reading, origin = NUMBER, [_number(near, f"{path}['near']")]
    elif isinstance(near, dict | Mapping):
        reading, origin = PLACE, list(checked_place(near, f"{path}['near']"))
    else:
        expected = 'a number, a date, a datetime or {"lat": ..., "lon": ...}'
        raise InvalidInput(f"{path}['near'] must be {expected}, got {describe(near)}")
    gap = _number(gap, f"{path}['half']")
    if gap <= 0 or math.isinf(1 / gap):
        raise InvalidInput(f"{path}['half'] must be above 0, got {describe(half)}")
    return reading, tuple(origin), gap


def _flag(given: Mapping[str, Any], key: str, path: str) -> bool:
    value = given.get(key, False)
    if type(value) is not bool and type(value := plain_scalar(value)) is not bool:
        raise InvalidInput(f"{path}[{key!r}] must be True or False, got {describe(value)}")
    return value


def _term(given: Any, path: str) -> Term:
    if not isinstance(given, dict | Mapping) or frozenset(given) not in _KEYS:
        expected = "'where'; or 'field', alone, with 'log', or with 'near' and 'half'"
        expected += "; and perhaps 'weight' and 'times'"
        got = f"the keys {list(given)[:8]!r:.200}" if isinstance(given, Mapping) else describe(given)
        raise InvalidInput(f"{path} must be a dict with {expected}; got {got}")
    weight = weight_of(given.get("weight", 1.0), f"{path}['weight']")
    multiplies = _flag(given, "times", path)
    if "where" in given:
        return Term(
            weight, where=filters.parse(given["where"], name=f"{path}['where']"), multiplies=multiplies
        )
    if not isinstance(field := given["field"], str):
        raise InvalidInput(f"{path}['field'] must be a field's name, got {describe(field)}")
    if "near" in given:
        return Term(weight, str(field), *_nearness(given["near"], given["half"], path), None, multiplies)
    return Term(weight, str(field), LOG if _flag(given, "log", path) else NUMBER, multiplies=multiplies)


def _terms(boost: Any) -> list[Term]:
    if not isinstance(boost, list | tuple):
        if isinstance(boost, Mapping):
            return [_term(boost, "boost")]
        raise InvalidInput(f"boost must be a list of dicts, got {describe(boost)}")
    if len(boost) > MOST_TERMS:
        raise InvalidInput(f"boost has {len(boost):,} terms, and the limit is {MOST_TERMS}")
    return [_term(term, f"boost[{i}]") for i, term in enumerate(boost)]


_REPEATED = Repeated(_terms)


def parse(boost: Any) -> list[Term]:
    """Not to be changed. A term with "near" tends to differ from call to call, so it is not remembered."""
    for term in boost if type(boost) is list else [boost]:
        if type(term) is not dict or "near" in term:
            return _terms(boost)
    return _REPEATED.checked(boost)
