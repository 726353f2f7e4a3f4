"""Refusing other databases' update operators, which would otherwise replace a field with a dict."""

from collections.abc import Iterable
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.values.metadata import unpack_metadata

# Only these: data holds other names with a dollar, such as JSON Schema's $ref.
_ADVICE = {
    operator: advice
    for operators, advice in {
        "$inc $incr $increment $dec $decr $decrement": "pass increment={{{field!r}: amount}}",
        "$set $setOnInsert $currentDate": "pass the value itself, as in {{{field!r}: value}}",
        "$unset $delete": "pass unset=[{field!r}]",
        "$push $pushAll $pull $pullAll $pop $addToSet $append $add $remove $mul $min $max $bit $rename": (
            "get the row and pass the new value of {field!r}, both inside one transaction()"
        ),
    }.items()
    for operator in operators.split()
}


def _refuse_in(fields: dict[str, Any], path: tuple[str, ...], row: int) -> None:
    for name, value in fields.items():
        if name in _ADVICE:
            # At the top, the operator's own dict names the field.
            field = ".".join(path) or next(iter(value if type(value) is dict else ()), "field")
            problem = f"{name} is not an operator here; {_ADVICE[name].format(field=field)}"
            raise InvalidInput(problem, argument="metadata", row=row, field=field)
        if type(value) is dict:
            _refuse_in(value, (*path, name), row)


def refuse_operators(updates: Iterable[bytes | None]) -> None:
    """`updates` are the packed fields that `update_metadata` was given, one for each row."""
    previous = None
    for row, packed in enumerate(updates):
        if packed and packed is not previous and b"$" in packed:
            _refuse_in(unpack_metadata(packed), (), row)
        previous = packed
