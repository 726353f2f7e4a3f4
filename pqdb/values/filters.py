"""Parsing `where` into a tree of tests on value keys, with errors that point at the bad part."""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import Any, NamedTuple

from pqdb.arrays import describe, is_column, python_list, real_number
from pqdb.errors import InvalidInput
from pqdb.values import keys as value_keys
from pqdb.values.places import checked_place, plain_number
from pqdb.values.scalars import SIMPLE, plain_scalar

MOST_DEPTH, MOST_CONDITIONS, MOST_VALUES = 32, 10_000, 1_000_000
MOST_TEXT_CHARACTERS = 100_000  # of a keyword query or a text filter
_MAPPINGS = dict, Mapping  # the first is much quicker to check
_ORDERINGS = ("$gt", "$gte", "$lt", "$lte")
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


def _key_of(value: Any, path: str) -> bytes:
    value = value if type(value) in SIMPLE else plain_scalar(value)
    try:
        if (key := value_keys.value_key(value)) != value_keys.OTHER:
            return key
    except (OverflowError, UnicodeEncodeError):
        pass
    if isinstance(value, Mapping | list | tuple | Set) or is_column(value):
        hint = 'name a nested field as "a.b"' if isinstance(value, Mapping) else "use $in for any of several"
        raise InvalidInput(f"{path}: expected a single value, got {describe(value)}; {hint}")
    raise InvalidInput(f"{path}: {describe(value)} cannot be compared with stored values")


def _ordering(field: str, operator: str, value: Any, path: str) -> Test:
    key = _key_of(value, path)
    if key[:1] in (value_keys.NULL, value_keys.BOOL):
        raise InvalidInput(f"{path}: expected a number, text or date, got {describe(value)}")
    edge = key + b"\0" if operator in ("$gt", "$lte") else key
    low, high = (edge, bytes([key[0] + 1])) if operator in ("$gt", "$gte") else (key[:1], edge)
    return Test(field, [low], [high])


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
        self.fields: list[str] = []

    def _refuse_empty(self, parts: Any, path: str) -> None:
        if self._for_delete and not len(parts):
            raise InvalidInput(f"{path} is empty, which delete refuses in case it is a slip")

    def _count_condition(self, depth: int) -> None:
        self._conditions += 1
        if depth > MOST_DEPTH:
            raise InvalidInput(f"where is nested deeper than the limit of {MOST_DEPTH} levels")
        if self._conditions > MOST_CONDITIONS:
            raise InvalidInput(f"where has more than the limit of {MOST_CONDITIONS:,} conditions; use $in")

    def _negation(self, parse_part: Callable[[], Filter]) -> Not:
        self._is_negated = not self._is_negated
        part = parse_part()
        self._is_negated = not self._is_negated
        return Not(part)

    def clause(self, where: Any, path: str, depth: int) -> Filter:
        if not isinstance(where, _MAPPINGS):
            raise InvalidInput(f"{path}: expected a dict, got {describe(where)}")
        if not where:
            self._refuse_empty(where, path)
            self._count_condition(depth)
        parts = [self._entry(name, value, _under(path, name), depth) for name, value in where.items()]
        return parts[0] if len(parts) == 1 else All(parts)

    def _entry(self, name: str, value: Any, path: str, depth: int) -> Filter:
        if not name.startswith("$"):
            self.fields.append(name)
            return self._conditions_on(name, value, path, depth)
        self._count_condition(depth)
        if name == "$not":
            return self._negation(lambda: self.clause(value, path, depth + 1))
        if name not in ("$and", "$or"):
            raise InvalidInput(
                f"{path}: expected a field, $and, $or or $not; other operators go under a field"
            )
        if not isinstance(value, list | tuple):
            raise InvalidInput(f"{path}: expected a list of filters, got {describe(value)}")
        self._refuse_empty(value, path)
        parts = [self.clause(part, f"{path}[{i}]", depth + 1) for i, part in enumerate(value)]
        return All(parts) if name == "$and" else AnyOf(parts)

    def _conditions_on(self, field: str, value: Any, path: str, depth: int) -> Filter:
        if type(value) in SIMPLE:
            self._count_condition(depth)
            key = _key_of(value, path)
            return Test(field, [key], [key + b"\0"])
        if not isinstance(value, _MAPPINGS):
            return self._operator(field, "$eq", value, path, depth)
        if not value:
            raise InvalidInput(f"{path}: expected a value or an operator, got an empty dict")
        parts = [self._operator(field, name, each, _under(path, name), depth) for name, each in value.items()]
        return parts[0] if len(parts) == 1 else All(parts)

    def _operator(self, field: str, operator: str, value: Any, path: str, depth: int) -> Filter:
        self._count_condition(depth)
        if operator in _ORDERINGS:
            return _ordering(field, operator, value, path)
        if operator in ("$eq", "$ne", "$in", "$nin"):
            keys = [_key_of(value, path)] if operator in ("$eq", "$ne") else self._keys(value, path)
            if operator == "$nin" or self._is_negated:  # an empty list would match every row
                self._refuse_empty(keys, path)
            return Not(one_of(field, keys)) if operator in ("$ne", "$nin") else one_of(field, keys)
        if operator == "$contains":
            key = _key_of(value, path)
            substring = key[1:] if key[:1] == value_keys.TEXT else None
            return one_of(field, [key])._replace(substring=substring, on_values=False)
        if operator in ("$match", "$phrase"):
            text = query_text(value, path)
            if self._is_negated:  # no row has no words
                self._refuse_empty(text.strip(), path)
            return Words(field, text, operator == "$phrase")
        if operator == "$within":
            return _circle(field, value, path)
        if operator == "$exists":
            if type(plain_scalar(value)) is not bool:
                raise InvalidInput(f"{path}: expected True or False, got {describe(value)}")
            present = Test(field, [value_keys.NULL], [b"\xff"], on_elements=False, may_be_unknown=True)
            return present if plain_scalar(value) else Not(present)
        if operator == "$not":
            return self._negation(lambda: self._conditions_on(field, value, path, depth + 1))
        hint = "" if operator.startswith("$") else f'; a nested field is named "{field}.{operator}"'
        raise InvalidInput(f"{path}: unknown operator; expected one of {' '.join(_OPERATORS)}{hint}")

    def _keys(self, values: Any, path: str) -> list[bytes]:
        if isinstance(values, range):
            values = values[: MOST_VALUES + 1]  # len() overflows on a long one
        elif not (isinstance(values, list | tuple | Set) or is_column(values)):
            raise InvalidInput(f"{path}: expected a list, got {describe(values)}")
        self._values += len(values)
        if self._values > MOST_VALUES:
            raise InvalidInput(f"{path}: where has more than the limit of {MOST_VALUES:,} listed values")
        return [_key_of(value, f"{path}[{i}]") for i, value in enumerate(python_list(values, path))]


def _under(path: str, name: Any) -> str:
    if not isinstance(name, str):
        raise InvalidInput(f"{path}: fields and operators are named by str, got {describe(name)}")
    return f"{path}[{name!r}]"


def parse_naming(where: Any) -> tuple[Filter, list[str]]:
    """The filter, and every field that it names."""
    parser = _Parser(False)
    return parser.clause(where, "where", 1), parser.fields


def parse(where: Any, *, for_delete: bool = False, name: str = "where") -> Filter:
    return _Parser(for_delete).clause(where, name, 1)
