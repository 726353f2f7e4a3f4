"""Parsing `where` into a tree of tests on value keys, with errors that point at the bad part."""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from pqdb.errors import InvalidInput
from pqdb.values import keys as value_keys
from pqdb.values.arrays import describe, is_column, python_list, real_number
from pqdb.values.places import checked_place, plain_number
from pqdb.values.scalars import SIMPLE, plain_scalar

MOST_DEPTH, MOST_CONDITIONS, MOST_VALUES = 32, 10_000, 1_000_000
MOST_TEXT_CHARACTERS = 100_000  # of a keyword query or a text filter
_MAPPINGS = dict, Mapping  # the first is much quicker to check
_ORDERINGS = {"$gt": b"\0", "$gte": b"", "$lt": b"", "$lte": b"\0"}  # what follows the key in the edge
_ORDERED = {bytes([tag]): bytes([tag + 1]) for tag in range(value_keys.NUMBER[0], 255)}  # each type's next
_OPERATORS = (
    "$eq",
    "$ne",
    *_ORDERINGS,
    "$in",
    "$nin",
    "$exists",
    "$contains",
    "$match",
    "$phrase",
    "$within",
    "$not",
)


class Test(NamedTuple):
    """Whether a field has a key in one of some ranges, or a text with a substring."""

    field: str
    lows: list[bytes]  # ranges of keys, sorted, each from its low up to but not including its high
    highs: list[bytes]
    substring: bytes | None = None
    on_values: bool = True
    on_elements: bool = True
    may_be_unknown: bool = False  # asking about a field that no row has is no slip
    is_two_sided: bool = False  # its range is two comparisons, which different elements of a list may meet

    def sides(self) -> tuple["Test", "Test"]:
        kind = self.lows[0][:1]
        return Test(self.field, self.lows, [_ORDERED[kind]]), Test(self.field, [kind], self.highs)


class Words(NamedTuple):
    """Whether a field of the text index has all of some words."""

    field: str
    text: str
    in_a_row: bool
    may_be_unknown: bool = False


class Within(NamedTuple):
    """Whether a field is a place inside a circle."""

    field: str
    lat: float
    lon: float
    metres: float
    may_be_unknown: bool = False


class All(NamedTuple):
    parts: list["Filter"]


class AnyOf(NamedTuple):
    parts: list["Filter"]


class Not(NamedTuple):
    part: "Filter"


Filter = Test | Words | Within | All | AnyOf | Not
Path = Any  # the argument's name, or a path and a key under it; it is spelled out only for an error


def one_of(field: str, keys: list[bytes]) -> Test:
    keys = sorted(set(keys))
    return Test(field, keys, [key + b"\0" for key in keys])


def tests_in(node: Filter) -> Iterator[Test | Words | Within]:
    if isinstance(node, Test | Words | Within):
        yield node
    else:
        for part in [node.part] if isinstance(node, Not) else node.parts:
            yield from tests_in(part)


def named_fields(node: Filter, *, even_under_exists: bool = False) -> list[str]:
    return list(dict.fromkeys(t.field for t in tests_in(node) if even_under_exists or not t.may_be_unknown))


def query_text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise InvalidInput(f"{name} must be a str, got {describe(value)}")
    if len(value) > MOST_TEXT_CHARACTERS:
        raise InvalidInput(
            f"{name} has {len(value):,} characters, over the limit of {MOST_TEXT_CHARACTERS:,}"
        )
    return str.__str__(value)


def _spelled(path: Path) -> str:
    return path if type(path) is str else f"{_spelled(path[0])}[{path[1]!r}]"


def _refusal(path: Path, problem: str) -> InvalidInput:
    return InvalidInput(f"{_spelled(path)}: {problem}")


def _key_of(value: Any, path: Path) -> bytes:
    value = value if type(value) in SIMPLE else plain_scalar(value)
    try:
        if (key := value_keys.value_key(value)) != value_keys.OTHER:
            return key
    except (OverflowError, UnicodeEncodeError):
        pass
    if isinstance(value, Mapping | list | tuple | Set) or is_column(value):
        hint = 'name a nested field as "a.b"' if isinstance(value, Mapping) else "use $in for any of several"
        raise _refusal(path, f"expected a single value, got {describe(value)}; {hint}")
    raise _refusal(path, f"{describe(value)} cannot be compared with stored values")


def _edge(operator: str, value: Any, path: Path) -> bytes:
    key = _key_of(value, path)
    if key[:1] not in _ORDERED:
        raise _refusal(path, f"expected a number, text or date, got {describe(value)}")
    return key + _ORDERINGS[operator]


def _ranges(field: str, lows: list[bytes], highs: list[bytes]) -> list[Test]:
    if len(lows) == 1 == len(highs) and lows[0][0] == highs[0][0]:
        return [Test(field, lows, highs, None, True, True, False, True)]
    above = [Test(field, [low], [_ORDERED[low[:1]]]) for low in lows]
    return above + [Test(field, [high[:1]], [high]) for high in highs]


def _circle(field: str, value: Any, path: str) -> Within:
    if not isinstance(value, Mapping) or value.keys() != {"lat", "lon", "metres"}:
        got = f"the keys {list(value)}"[:100] if isinstance(value, Mapping) else describe(value)
        raise InvalidInput(f'{path}: expected a dict of "lat", "lon" and "metres", got {got}')
    metres = real_number(plain_number(value["metres"]), f"{path}['metres']", 0)
    return Within(field, *checked_place(value, path), metres)


class _Parser:
    def __init__(self, for_delete: bool) -> None:
        self._for_delete, self._conditions, self._values = for_delete, 0, 0
        self._is_negated = False

    def _refuse_empty(self, parts: Any, path: Path) -> None:
        if self._for_delete and not len(parts):
            raise InvalidInput(f"{_spelled(path)} is empty, which delete refuses in case it is a slip")

    def _count(self, conditions: int, depth: int) -> None:
        self._conditions += conditions
        if depth > MOST_DEPTH:
            raise InvalidInput(f"where is nested deeper than the limit of {MOST_DEPTH} levels")
        if self._conditions > MOST_CONDITIONS:
            raise InvalidInput(f"where has more than the limit of {MOST_CONDITIONS:,} conditions; use $in")

    def _negation(self, parse_part: Callable[..., Filter], *arguments: Any) -> Not:
        self._is_negated = not self._is_negated
        part = parse_part(*arguments)
        self._is_negated = not self._is_negated
        return Not(part)

    def clause(self, where: Any, path: Path, depth: int) -> Filter:
        if not isinstance(where, _MAPPINGS):
            raise _refusal(path, f"expected a dict, got {describe(where)}")
        if not where:
            self._refuse_empty(where, path)
            self._count(1, depth)
        parts = []
        for name, value in where.items():
            if not isinstance(name, str):
                raise _not_a_name(path, name)
            if name[:1] == "$":
                parts.append(self._logic(name, value, (path, name), depth))
            else:
                parts.append(self._conditions_on(name, value, (path, name), depth))
        return parts[0] if len(parts) == 1 else All(parts)

    def _logic(self, name: str, value: Any, path: Path, depth: int) -> Filter:
        self._count(1, depth)
        if name == "$not":
            return self._negation(self.clause, value, path, depth + 1)
        if name not in ("$and", "$or"):
            raise _refusal(path, "expected a field, $and, $or or $not; other operators go under a field")
        if not isinstance(value, list | tuple):
            raise _refusal(path, f"expected a list of filters, got {describe(value)}")
        self._refuse_empty(value, path)
        parts = [self.clause(part, (path, i), depth + 1) for i, part in enumerate(value)]
        return All(parts) if name == "$and" else AnyOf(parts)

    def _conditions_on(self, field: str, value: Any, path: Path, depth: int) -> Filter:
        if type(value) in SIMPLE or not isinstance(value, _MAPPINGS):
            self._count(1, depth)
            key = _key_of(value, path)
            return Test(field, [key], [key + b"\0"])
        if not value:
            raise _refusal(path, "expected a value or an operator, got an empty dict")
        self._count(len(value), depth)
        parts: list[Filter] = []
        lows: list[bytes] = []
        highs: list[bytes] = []
        for name, each in value.items():
            if name in _ORDERINGS:
                (lows if name[1] == "g" else highs).append(_edge(name, each, (path, name)))
            elif isinstance(name, str):
                parts.append(self._operator(field, name, each, (path, name), depth))
            else:
                raise _not_a_name(path, name)
        parts += _ranges(field, lows, highs)
        return parts[0] if len(parts) == 1 else All(parts)

    def _operator(self, field: str, operator: str, value: Any, path: Path, depth: int) -> Filter:
        if operator in ("$eq", "$ne", "$in", "$nin"):
            keys = [_key_of(value, path)] if operator in ("$eq", "$ne") else self._keys(value, path)
            if operator == "$nin" or self._is_negated:  # an empty list would match every row
                self._refuse_empty(keys, path)
            return Not(one_of(field, keys)) if operator in ("$ne", "$nin") else one_of(field, keys)
        if operator == "$contains":
            key = _key_of(value, path)
            substring = key[1:] if key[:1] == value_keys.TEXT else None
            return Test(field, [key], [key + b"\0"], substring, on_values=False)
        if operator in ("$match", "$phrase"):
            text = query_text(value, _spelled(path))
            if self._is_negated:  # no row has no words
                self._refuse_empty(text.strip(), path)
            return Words(field, text, operator == "$phrase")
        if operator == "$within":
            return _circle(field, value, _spelled(path))
        if operator == "$exists":
            if type(plain_scalar(value)) is not bool:
                raise _refusal(path, f"expected True or False, got {describe(value)}")
            present = Test(field, [value_keys.NULL], [b"\xff"], on_elements=False, may_be_unknown=True)
            return present if plain_scalar(value) else Not(present)
        if operator == "$not":
            return self._negation(self._conditions_on, field, value, path, depth + 1)
        hint = "" if operator.startswith("$") else f'; a nested field is named "{field}.{operator}"'
        raise _refusal(path, f"unknown operator; expected one of {' '.join(_OPERATORS)}{hint}")

    def _keys(self, values: Any, path: Path) -> list[bytes]:
        if isinstance(values, range):
            values = values[: MOST_VALUES + 1]  # len() overflows on a long one
        elif not (isinstance(values, list | tuple | Set) or is_column(values)):
            raise _refusal(path, f"expected a list, got {describe(values)}")
        self._values += len(values)
        if self._values > MOST_VALUES:
            raise _refusal(path, f"where has more than the limit of {MOST_VALUES:,} listed values")
        return [_key_of(value, (path, i)) for i, value in enumerate(python_list(values, _spelled(path)))]


def _not_a_name(path: Path, name: Any) -> InvalidInput:
    return _refusal(path, f"fields and operators are named by str, got {describe(name)}")


def parse(where: Any, *, for_delete: bool = False, name: str = "where") -> Filter:
    return _Parser(for_delete).clause(where, name, 1)
