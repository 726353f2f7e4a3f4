"""The meaning of a filter in plain Python, and seeded random metadata and filters to try it on."""

import datetime as dt
import operator
import warnings
from collections import Counter

import pqdb

MISSING = object()
_ORDERINGS = {"$gt": operator.gt, "$gte": operator.ge, "$lt": operator.lt, "$lte": operator.le}


def kind_of(value):
    if isinstance(value, dt.datetime):
        return "naive" if value.tzinfo is None else "aware"
    return float if type(value) is int else type(value)


class Several(list):
    """The values that a name finds in the dicts of a list."""


def dicts_in(value):
    if isinstance(value, list):
        return [each for item in value for each in dicts_in(item)]
    return [value] if isinstance(value, dict) else []


def look_up(metadata, name):
    if name in metadata:
        return metadata[name]
    for outer, value in metadata.items():
        if name.startswith(outer + "."):
            found = [look_up(each, name[len(outer) + 1 :]) for each in dicts_in(value)]
            if found := [each for each in found if each is not MISSING]:
                return Several(found) if isinstance(value, list) else found[0]
    return MISSING


def _reached(value):
    """The values as each dict holds them."""
    return [each for item in value for each in _reached(item)] if isinstance(value, Several) else [value]


def items_of(value):
    wholes = [each for each in _reached(value) if each is not MISSING]
    return [item for each in wholes for item in (each if isinstance(each, list) else [each])]


def _midnight(value, beside):
    is_needed = type(value) is dt.date and isinstance(beside, dt.datetime)
    return dt.datetime.combine(value, dt.time(), beside.tzinfo and dt.UTC) if is_needed else value


def _compares(compare, item, other):
    item, other = _midnight(item, other), _midnight(other, item)
    return kind_of(item) == kind_of(other) and compare(item, other)


def _has_element(value, where):
    if not isinstance(value, list):
        return False
    innermost = where
    while innermost.keys() == {"$not"}:
        innermost = innermost["$not"]
    if any(name[0] == "$" and name not in ("$and", "$or", "$not") for name in innermost):
        return any(_meets(item, where) for item in items_of(value) if not isinstance(item, list | dict))
    return any(matches(each, where) for each in dicts_in(value))


def _holds(value, name, operand):
    def some(compare, other):
        return any(_compares(compare, item, other) for item in items_of(value))

    match name:
        case "$eq":
            return some(operator.eq, operand)
        case "$ne":
            return not some(operator.eq, operand)
        case "$in":
            return any(some(operator.eq, each) for each in operand)
        case "$nin":
            return not any(some(operator.eq, each) for each in operand)
        case "$exists":
            return (value is not MISSING) == operand
        case "$contains":
            texts = [each for each in _reached(value) if isinstance(each, str) and isinstance(operand, str)]
            return any(operand in each for each in texts) or (
                isinstance(value, list) and some(operator.eq, operand)
            )
        case "$prefix":
            return some(str.startswith, operand)
        case "$elemMatch":
            return _has_element(value, operand)
        case "$not":
            return not _meets(value, operand)
    return some(_ORDERINGS[name], operand)


def _meets(value, condition):
    tests = condition if isinstance(condition, dict) else {"$eq": condition}
    return all(_holds(value, name, operand) for name, operand in tests.items())


def matches(metadata, where, id=MISSING):
    def entry(name, value):
        if name == "$not":
            return not matches(metadata, value, id)
        if name in ("$and", "$or"):
            return (all if name == "$and" else any)(matches(metadata, part, id) for part in value)
        return _meets(id if name == "$id" else look_up(metadata, name), value)

    return all(entry(name, value) for name, value in where.items())


_NOON, _EAST = dt.datetime(2024, 2, 29, 12), dt.timezone(dt.timedelta(hours=5, minutes=30))
NUMBERS = [0, -0.0, 1, 1.0, -1, 2, 2.5, 256, 5e-324, -1e300, float("inf"), float("-inf"), 2.0**53, 2.0**64]
NUMBERS += [2**53 - 1, 2**53, 2**53 + 1, -(2**53) - 1, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 1 - 2**63]
TEXTS = ["", "1", "a", "a\0", "a\0b", "ab", "b", "B", "é", "\uffff", "😀", "x" * 300 + "ab", "x" * 300 + "b"]
TEXTS += [
    stem * n + end for stem, ns in [("x", (61, 62, 63, 64)), ("é", (31, 32))] for n in ns for end in ("", "a")
]
BYTES = [b"", b"\0", b"1", b"a", b"a\0", b"\xff", b"y" * 31, b"y" * 32, b"y" * 40 + b"a", b"y" * 40 + b"b"]
TIMES = [
    _NOON,
    _NOON + dt.timedelta(microseconds=1),
    dt.datetime.min,
    dt.datetime.max,
    dt.datetime(2024, 2, 29),
]
TIMES += [
    _NOON.replace(tzinfo=dt.UTC),
    _NOON.replace(tzinfo=dt.UTC).astimezone(_EAST),
    _NOON.replace(tzinfo=_EAST),
]
TIMES += [
    dt.datetime.min.replace(tzinfo=_EAST),
    dt.datetime(2024, 2, 29, tzinfo=dt.UTC),
    _NOON.date(),
    dt.date.min,
    dt.date.fromordinal(256),
]
ORDERED = NUMBERS + TEXTS + BYTES + TIMES
SCALARS = [*ORDERED, None, None, True, True, False, False]
FIELDS = ["mixed", "mixed", "number", "text", "serial", "tags", "rare", "a", "a.b", "a.b", "a.c.d", "a.c"]


def _scalar(rng, field, anything=SCALARS):
    if field == "serial":  # enough distinct values for codes of more than a byte
        return rng.randrange(2000)
    return rng.choice({"number": NUMBERS, "text": TEXTS, "tags": TEXTS[:8]}.get(field, anything))


def _value(rng, field):
    if field == "tags" or (field == "mixed" and rng.random() < 0.3):
        items = [_scalar(rng, field) for _ in range(rng.randrange(4))]
        return [*items, *rng.choice([[], [], [], [[1, "a"]], [{"b": 1}]])]
    if field == "a" and rng.random() < 0.8:
        inner = {"b": _value(rng, "mixed"), "c": {"d": _scalar(rng, "mixed")}}
        if rng.random() < 0.3:
            if rng.random() < 0.5:  # dicts that are alike
                return [{"b": _scalar(rng, "mixed"), "c": {"d": _scalar(rng, "number")}} for _ in range(3)]
            others = [_value(rng, "a") for _ in range(rng.randrange(3))]
            return [inner, *others, *rng.choice([[], [{"c": [{"d": _scalar(rng, "text")}]}]])]
        return rng.choice([inner, inner, {"c.d": _scalar(rng, "number")}, inner | {"c.d": 1}, {}])
    return _scalar(rng, field)


def random_metadata(rng):
    shares = {"mixed": 0.9, "number": 0.8, "text": 0.8, "serial": 0.9, "tags": 0.5, "a": 0.6, "a.b": 0.2}
    if rng.random() < 0.05:
        return {}
    return {
        name: _value(rng, name) for name, share in (shares | {"rare": 0.03}).items() if rng.random() < share
    }


def _condition(rng, field):
    name = rng.choice([*_ORDERINGS, "$eq", "$ne", "$in", "$nin", "$exists", "$contains", "$contains", "$not"])
    own = field if rng.random() < 0.9 else "mixed"
    if rng.random() < 0.1:
        return {"$prefix": rng.choice(TEXTS[1:])}
    if field in ("a", "tags", "mixed") and rng.random() < 0.25:
        if field != "a":
            return {"$elemMatch": _condition(rng, "text") | _condition(rng, "text")}
        inner = {each: _condition(rng, each) for each in rng.sample(["b", "c.d"], rng.choice([1, 2]))}
        return {"$elemMatch": rng.choice([inner, inner, {"$not": inner}])}
    if name == "$not":
        return {name: _condition(rng, field)}
    if name == "$exists":
        return {name: rng.random() < 0.5}
    if name in ("$in", "$nin"):
        return {name: [_scalar(rng, own) for _ in range(rng.choice([1, 2, 3, 20]))]}
    return {name: _scalar(rng, own, ORDERED if name in _ORDERINGS else SCALARS)}


def random_filter(rng, depth=0):
    """Never with an empty list, so that `delete` takes it too."""
    where = {}
    for _ in range(rng.choice([1, 1, 1, 2])):
        field, roll = rng.choice(FIELDS), rng.random() if depth < 3 else 1
        if roll < 0.1:
            where["$not"] = random_filter(rng, depth + 1)
        elif roll < 0.3:
            parts = [random_filter(rng, depth + 1) for _ in range(rng.randrange(1, 4))]
            where[rng.choice(["$and", "$or", "$or"])] = parts
        elif roll < 0.4:
            where[field] = _scalar(rng, field)
        else:
            where[field] = _condition(rng, field) | (_condition(rng, field) if roll < 0.5 else {})
    return where


_KINDS = [type(None), bool, float, str, bytes, "aware", "naive", dt.date]


def _rank(value, descending):
    """Values sort by type, and then as Python has them. None for what has no place."""
    if isinstance(value, Several):
        ranks = filter(None, (_rank(item, descending) for item in items_of(value)))
        return (max if descending else min)(ranks, default=None)
    if value is MISSING or value is None or isinstance(value, list | dict):
        return None
    return _KINDS.index(kind_of(value)), value


def in_order(model, order_by):
    ids = sorted(model, key=lambda id: (isinstance(id, str), id))
    for name in reversed(order_by):
        ranks = {id: _rank(look_up(model[id], name.removeprefix("-")), name[0] == "-") for id in ids}
        having = sorted((id for id in ids if ranks[id]), key=ranks.get, reverse=name.startswith("-"))
        ids = having + [id for id in ids if not ranks[id]]
    return ids


def counted(model, field):
    counts = Counter()
    for metadata in model.values():
        items = items_of(look_up(metadata, field))
        distinct = {(kind_of(item), item) for item in items if not isinstance(item, list | dict)}
        counts.update(item for _, item in distinct)
    return counts


def assert_browses_alike(collection, model, rng):
    """One random page, and one random call of `facets`. A random field or operand may well fit no row."""
    with warnings.catch_warnings(action="ignore", category=pqdb.UnknownFieldWarning):
        _assert_browses_alike(collection, model, rng)


def _assert_browses_alike(collection, model, rng):
    where = rng.choice([None, None, random_filter(rng), random_filter(rng), {"serial": {"$lt": 30}}])
    matching = {id: metadata for id, metadata in model.items() if matches(metadata, where or {})}
    order_by = [rng.choice(["", "-"]) + rng.choice(FIELDS) for _ in range(rng.choice([0, 1, 1, 1, 2, 3]))]
    offset, limit = rng.choice([0, 0, 0, 7, 150]), rng.choice([1, 5, 20, 20, 200, None])
    page = collection.scan(where=where, order_by=order_by, offset=offset, limit=limit, vectors=False)
    expected = [(id, None, model[id]) for id in in_order(matching, order_by)[offset:][:limit]]
    assert list(page) == expected, (where, order_by, offset, limit)

    field = rng.choice(FIELDS)
    facets, counts = collection.facets(field, where=where, limit=limit), counted(matching, field)
    assert facets.items() <= counts.items(), (where, field)
    assert list(facets.values()) == sorted(counts.values(), reverse=True)[:limit]
