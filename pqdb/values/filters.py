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
_BOUNDS = "$gt", "$gte", "$lt", "$lte"
_OPERATORS = (
    *("$eq", "$ne", *_BOUNDS, "$in", "$nin", "$exists", "$contains", "$prefix"),
    *("$match", "$phrase", "$within", "$elemMatch", "$not"),
)
_ID_OPERATORS = "$eq", "$ne", *_BOUNDS, "$in", "$nin", "$contains", "$prefix", "$not"
_LOGIC = "$and", "$or", "$not"
ID = "$id"  # the field of a test on the row's id
Path = Any  # the argument's name, or a path and a key under it; it is spelled out only for an error


class Test(NamedTuple):
    """Whether a field has a key in one of some ranges, or a text with a substring."""

    field: str
    lows: list[bytes]  # ranges of keys, sorted, each from its low up to but not including its high
    highs: list[bytes]
    operands: tuple[bytes, ...] = ()  # for each type among the user's operands, the kinds that it can meet
    substring: bytes | None = None
    on_values: bool = True
    on_elements: bool = True
    is_two_sided: bool = False  # its range is two comparisons, which different elements of a list may meet

    def sides(self) -> tuple["Test", "Test"]:
        """The two comparisons of a two-sided test."""
        return _above(self.field, self.lows), _below(self.field, self.highs)


class Ids(NamedTuple):
    """Whether the row's id is one of these."""

    ids: list[int | str]
    operands: tuple[bytes, ...]


class Words(NamedTuple):
    """Whether a field of the text index has all of some words."""

    field: str
    text: str
    in_a_row: bool


class Within(NamedTuple):
    """Whether a field is a place inside a circle."""

    field: str
    lat: float
    lon: float
    metres: float


class Element(NamedTuple):
    """Whether a field is a list in which one element meets a whole filter."""

    field: str
    part: "Filter"  # names its fields in full, as if the element stood in place of the list
    of_dicts: bool  # only dicts count; otherwise only the elements that are no list or dict


class All(NamedTuple):
    parts: list["Filter"]


class AnyOf(NamedTuple):
    parts: list["Filter"]


class Not(NamedTuple):
    part: "Filter"


Leaf = Test | Ids | Words | Within | Element
Filter = Leaf | All | AnyOf | Not


def one_of(field: str, keys: list[bytes], operands: tuple[bytes, ...] = ()) -> Test:
    keys = sorted(set(keys))
    return Test(field, keys, [key + b"\0" for key in keys], operands)


def leaves_of(node: Filter, is_negated: bool = False) -> Iterator[tuple[Leaf, bool]]:
    """Each condition, also those inside an `Element`, and whether it is under an odd number of `Not`."""
    if isinstance(node, Not):
        yield from leaves_of(node.part, not is_negated)
    elif isinstance(node, All | AnyOf):
        for part in node.parts:
            yield from leaves_of(part, is_negated)
    else:
        yield node, is_negated
        if isinstance(node, Element):
            yield from leaves_of(node.part, is_negated)


def named_fields(node: Filter) -> list[str]:
    """The metadata fields that a filter reads."""
    fields = (leaf.field for leaf, _ in leaves_of(node) if not isinstance(leaf, Ids))
    return [field for field in dict.fromkeys(fields) if field != ID]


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


def _edges(operator: str, value: Any, path: Path) -> list[bytes]:
    """Where a comparison's range begins or ends, for each kind that its operand can meet."""
    key = _key_of(value, path)
    if key < value_keys.NUMBER:
        raise _refusal(path, f"expected a number, text or date, got {describe(value)}")
    return value_keys.edges_at(key, operator == "$gt" or operator == "$lte")


def _kinds(edges: list[bytes]) -> bytes:
    return edges[0][:1] if len(edges) == 1 else bytes([edge[0] for edge in edges])


def _above(field: str, lows: list[bytes]) -> Test:
    return Test(field, lows, list(map(value_keys.next_kind, lows)), (_kinds(lows),))


def _below(field: str, highs: list[bytes]) -> Test:
    return Test(field, [high[:1] for high in highs], highs, (_kinds(highs),))


def _ranges(field: str, all_lows: list[list[bytes]], all_highs: list[list[bytes]]) -> list[Test]:
    if len(all_lows) == 1 == len(all_highs) and (kinds := _kinds(all_lows[0])) == _kinds(all_highs[0]):
        return [Test(field, all_lows[0], all_highs[0], (kinds,), is_two_sided=True)]
    return [_above(field, lows) for lows in all_lows] + [_below(field, highs) for highs in all_highs]


def _equal_to(field: str, key: bytes) -> Test:
    if key[0] in value_keys.MOMENTS:
        return one_of(field, value_keys.equal_keys(key), (value_keys.KINDS_MET[key[0]],))
    return Test(field, [key], [key + b"\0"], (key[:1],))


def _equal_to_any(field: str, keys: list[bytes], may_be_none: bool) -> Test:
    """None beside other values, or if `may_be_none`, is no slip even where no row holds it."""
    if len(keys) == 1 and not may_be_none:
        return _equal_to(field, keys[0])
    kinds = {key[0] for key in keys}
    if may_be_none or len(kinds) > 1:
        kinds.discard(value_keys.NULL[0])
    if not kinds.isdisjoint(value_keys.MOMENTS):
        keys = [each for key in keys for each in value_keys.equal_keys(key)]
    return one_of(field, keys, tuple(map(value_keys.KINDS_MET.__getitem__, kinds)))


def _checked_id(value: Any, path: Path) -> int | str:
    id = plain_scalar(value)
    if type(id) is not int and type(id) is not str:
        raise _refusal(path, f"an id is an int or a str, got {describe(value)}")
    _key_of(id, path)
    return id


def _with_ids(ids: list[int | str]) -> Ids:
    kinds = {value_keys.TEXT if type(id) is str else value_keys.NUMBER for id in ids}
    possible = [id for id in dict.fromkeys(ids) if isinstance(id, str) or -(2**63) <= id < 2**63]
    return Ids(possible, tuple(sorted(kinds)))


def _is_on_element_itself(where: Any) -> bool:
    """Whether an `$elemMatch` holds operators, such as `{"$gt": 2, "$lt": 3}`, and not fields."""
    for _ in range(MOST_DEPTH):
        if isinstance(where, _MAPPINGS) and where.keys() == {"$not"}:
            where = where["$not"]
    if not isinstance(where, _MAPPINGS):
        return False
    return any(name in _OPERATORS and name not in _LOGIC for name in where)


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
        self._prefix = ""  # inside `$elemMatch`, the name of the list and a dot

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
            if name[:1] != "$" or (name == ID and not self._prefix):
                parts.append(self._conditions_on(self._prefix + name, value, (path, name), depth))
            else:
                parts.append(self._logic(name, value, (path, name), depth))
        return parts[0] if len(parts) == 1 else All(parts)

    def _logic(self, name: str, value: Any, path: Path, depth: int) -> Filter:
        self._count(1, depth)
        if name == "$not":
            return self._negation(self.clause, value, path, depth + 1)
        if name not in ("$and", "$or"):
            expected = "a field, $and, $or or $not" if self._prefix else "a field, $id, $and, $or or $not"
            raise _refusal(path, f"expected {expected}; other operators go under a field")
        if not isinstance(value, list | tuple):
            raise _refusal(path, f"expected a list of filters, got {describe(value)}")
        self._refuse_empty(value, path)
        parts = [self.clause(part, (path, i), depth + 1) for i, part in enumerate(value)]
        return All(parts) if name == "$and" else AnyOf(parts)

    def _conditions_on(self, field: str, value: Any, path: Path, depth: int) -> Filter:
        if type(value) in SIMPLE or not isinstance(value, _MAPPINGS):
            self._count(1, depth)
            if field == ID:
                return _with_ids([_checked_id(value, path)])
            return _equal_to(field, _key_of(value, path))
        if not value:
            raise _refusal(path, "expected a value or an operator, got an empty dict")
        self._count(len(value), depth)
        parts: list[Filter] = []
        all_lows: list[list[bytes]] = []
        all_highs: list[list[bytes]] = []
        for name, each in value.items():
            if not isinstance(name, str):
                raise _not_a_name(path, name)
            if field == ID and name not in _ID_OPERATORS:
                raise _refusal((path, name), f"$id takes one of {' '.join(_ID_OPERATORS)}")
            if name in _BOUNDS:
                (all_lows if name in ("$gt", "$gte") else all_highs).append(_edges(name, each, (path, name)))
            elif name in ("$eq", "$ne", "$in", "$nin"):
                parts.append(self._equality(field, name, each, (path, name), "$exists" in value))
            else:
                parts.append(self._operator(field, name, each, (path, name), depth))
        if all_lows or all_highs:
            parts += _ranges(field, all_lows, all_highs)
        return parts[0] if len(parts) == 1 else All(parts)

    def _equality(self, field: str, operator: str, value: Any, path: Path, may_be_none: bool) -> Filter:
        check: Callable[[Any, Path], Any] = _checked_id if field == ID else _key_of
        if operator in ("$eq", "$ne"):
            operands = [check(value, path)]
        else:
            operands = [check(each, (path, i)) for i, each in enumerate(self._listed(value, path))]
        if operator == "$nin" or self._is_negated:  # an empty list would match every row
            self._refuse_empty(operands, path)
        equal = _with_ids(operands) if field == ID else _equal_to_any(field, operands, may_be_none)
        return Not(equal) if operator in ("$ne", "$nin") else equal

    def _operator(self, field: str, operator: str, value: Any, path: Path, depth: int) -> Filter:
        if operator == "$contains":
            key = _key_of(value, path)
            substring = key[1:] if key[:1] == value_keys.TEXT else None
            return _equal_to(field, key)._replace(substring=substring, on_values=False)
        if operator == "$prefix":
            if (key := _key_of(value, path))[:1] != value_keys.TEXT:
                raise _refusal(path, f"expected a str, got {describe(value)}")
            self._refuse_empty(key[1:], path)
            return Test(field, [key], [key + value_keys.PAST_ALL], (value_keys.TEXT,))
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
            present = Test(field, [value_keys.NULL], [value_keys.PAST_ALL], on_elements=False)
            return present if plain_scalar(value) else Not(present)
        if operator == "$elemMatch":
            return self._element(field, value, path, depth + 1)
        if operator == "$not":
            return self._negation(self._conditions_on, field, value, path, depth + 1)
        hint = "" if operator.startswith("$") else f'; a nested field is named "{field}.{operator}"'
        raise _refusal(path, f"unknown operator; expected one of {' '.join(_OPERATORS)}{hint}")

    def _element(self, field: str, where: Any, path: Path, depth: int) -> Element:
        if _is_on_element_itself(where):
            return Element(field, self._conditions_on(field, where, path, depth), of_dicts=False)
        outer, self._prefix = self._prefix, f"{field}."
        part = self.clause(where, path, depth)
        self._prefix = outer
        return Element(field, part, of_dicts=True)

    def _listed(self, values: Any, path: Path) -> list[Any]:
        if isinstance(values, range):
            values = values[: MOST_VALUES + 1]  # len() overflows on a long one
        elif not (isinstance(values, list | tuple | Set) or is_column(values)):
            raise _refusal(path, f"expected a list, got {describe(values)}")
        self._values += len(values)
        if self._values > MOST_VALUES:
            raise _refusal(path, f"where has more than the limit of {MOST_VALUES:,} listed values")
        return python_list(values, _spelled(path))


def _not_a_name(path: Path, name: Any) -> InvalidInput:
    return _refusal(path, f"fields and operators are named by str, got {describe(name)}")


def parse(where: Any, *, for_delete: bool = False, name: str = "where") -> Filter:
    return _Parser(for_delete).clause(where, name, 1)
