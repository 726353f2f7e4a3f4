"""Dates in a table's cells: in ISO 8601, with the month's name, or as a spreadsheet writes them."""

import datetime
import re
from typing import Literal

Order = Literal["dmy", "mdy"]  # of the day, month and year in a date such as 01/02/2024
ORDERS: tuple[Order, ...] = ("dmy", "mdy")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_FIRST_TWO_DIGIT_YEAR = 1969  # as in POSIX
_CLOCK = (
    r"(?:(?:T|,? +)(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|GMT|[-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_YEAR, _DAY, _NAME = r"(?P<year>[0-9]{4})", r"(?P<day>[0-9]{1,2})", r"(?P<month>[a-z]{3,9})\.?"
_FORMS = [
    re.compile(form + _CLOCK, re.IGNORECASE)
    for form in (
        rf"{_YEAR}([-/.])(?P<month>[0-9]{{1,2}})\2{_DAY}",
        rf"(?P<first>[0-9]{{1,2}})(?P<mark>[-/.])(?P<other>[0-9]{{1,2}})(?P=mark){_YEAR}",
        r"(?P<first>[0-9]{1,2})(?P<mark>/)(?P<other>[0-9]{1,2})/(?P<year>[0-9]{2})",
        rf"{_DAY}\.?[- ]{_NAME}[- ](?P<year>[0-9]{{4}}|[0-9]{{2}})",
        rf"{_NAME} {_DAY},? {_YEAR}",
    )
]
_PLAIN_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?P<time>[T ][0-9]{2}:[0-9]{2}[-+:.0-9]*Z?)?")
_SERIAL = re.compile(r"[0-9]{5}(\.[0-9]+)?")  # days, as a spreadsheet shows a date that lost its format
_SERIAL_ZERO, _SECONDS_PER_DAY = datetime.datetime(1899, 12, 30), 86_400
_HAS_A_YEAR = re.compile("[0-9]{2}").search  # which spares most text the forms
_SHORTEST, _LONGEST = len("1/2/24"), len("September 30, 2024, 12:00:00.123456789 PM +01:00")


def _parts(cell: str) -> dict[str, str] | None:
    if _SHORTEST <= len(cell) <= _LONGEST and _HAS_A_YEAR(cell):
        for form in _FORMS:
            if match := form.fullmatch(cell):
                return match.groupdict("")
    return None


def _iso(cell: str) -> datetime.date | None:
    """The commonest forms, which Python reads several times as fast as `_value` does."""
    match = _PLAIN_ISO.fullmatch(cell)
    try:
        return match and (datetime.datetime if match["time"] else datetime.date).fromisoformat(cell)
    except ValueError:
        return None


def _time(parts: dict[str, str]) -> datetime.time:
    hour = int(parts["hour"])
    if parts["half"] and hour <= 12:
        hour = hour % 12 + (12 if parts["half"].upper() == "PM" else 0)
    zone = "Z" if parts["zone"].isalpha() else parts["zone"]
    return datetime.time.fromisoformat(f"{hour:02}:{parts['minute']}:{parts['second'] or '00'}{zone}")


def _value(parts: dict[str, str], order: Order) -> datetime.date:
    if "first" not in parts:
        day, month = parts["day"], parts["month"]
    elif order == "dmy" or parts["mark"] == ".":  # wherever dots are used, the day comes first
        day, month = parts["first"], parts["other"]
    else:
        day, month = parts["other"], parts["first"]
    year = int(parts["year"])
    if len(parts["year"]) == 2:
        year = _FIRST_TWO_DIGIT_YEAR + (year - _FIRST_TWO_DIGIT_YEAR) % 100
    date = datetime.date(year, _MONTHS.get(month.lower()) or int(month), int(day))
    return datetime.datetime.combine(date, _time(parts)) if parts["hour"] else date


def parse(cell: str, order: Order) -> datetime.date:
    """A date, or a datetime if the cell has a time of day. A ValueError if it is neither."""
    if (moment := _iso(cell)) is not None:
        return moment
    if (parts := _parts(cell)) is not None:
        return _value(parts, order)
    if _SERIAL.fullmatch(cell):
        serial = _SERIAL_ZERO + datetime.timedelta(seconds=round(float(cell) * _SECONDS_PER_DAY))
        return serial.date() if cell.isdigit() else serial
    try:
        return datetime.date.fromisoformat(cell)  # the compact forms, such as 20240131
    except ValueError:
        return datetime.datetime.fromisoformat(cell)


def traits(cell: str) -> set[str]:
    """What the cell tells of its column. It is empty unless the cell is a date.

    - "date" or "datetime"
    - "dmy" or "mdy" if only that order gives a date, or "either order" if the two give different ones
    - "no century" for a year of two digits
    """
    if (moment := _iso(cell)) is not None:
        return {type(moment).__name__}
    if (parts := _parts(cell)) is None:
        return set()
    readings = {}
    for order in ORDERS if parts.get("mark") in ("/", "-") else ORDERS[:1]:
        try:
            readings[order] = _value(parts, order)
        except ValueError:
            continue
    if not readings:
        return set()
    found = {"datetime" if parts["hour"] else "date"}
    if len(set(readings.values())) > 1:
        found.add("either order")
    elif len(readings) == 1 and parts.get("mark") in ("/", "-"):
        found.update(readings)
    if len(parts["year"]) == 2:
        found.add("no century")
    return found
