"""Places on the Earth. A place is a dict with the numbers `lat` and `lon`, in degrees."""

import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import numpy as np

from pqdb.values.arrays import real_number
from pqdb.values.paths import dicts_in, items_of
from pqdb.values.scalars import plain_scalar

RADIUS = 6_371_008.8  # the mean, in metres
MOST_LATITUDE, MOST_LONGITUDE = 90, 360  # longitudes come from -180 to 180, and from 0 to 360
_SLACK = 1e-6  # degrees, for rounding
Span = tuple[float, float]


def plain_number(value: Any) -> Any:
    value = plain_scalar(value)
    return float(value) if isinstance(value, Decimal) and value.is_finite() else value


def checked_place(place: Mapping[str, Any], path: str) -> tuple[float, float]:
    lat, lon = place.get("lat"), place.get("lon")
    if type(lat) is type(lon) is float and abs(lat) <= MOST_LATITUDE and abs(lon) <= MOST_LONGITUDE:
        return lat, lon
    lat, lon = plain_number(lat), plain_number(lon)
    return (
        real_number(lat, f"{path}['lat']", -MOST_LATITUDE, MOST_LATITUDE),
        real_number(lon, f"{path}['lon']", -MOST_LONGITUDE, MOST_LONGITUDE),
    )


def places_in(value: Any) -> Iterator[tuple[float, float]]:
    """The degrees of a stored place, or of each one in a list."""
    for each in dicts_in(items_of(value)):
        lat, lon = plain_number(each.get("lat")), plain_number(each.get("lon"))
        are_numbers = {type(lat), type(lon)} <= {int, float}
        if are_numbers and abs(lat) <= MOST_LATITUDE and abs(lon) <= MOST_LONGITUDE:
            yield lat, lon


def metres_between(lat: float, lon: float, lats: np.ndarray, lons: np.ndarray) -> np.ndarray:
    """Along great circles of a sphere. NaN where the numbers are no place."""
    is_place = (abs(lats) <= MOST_LATITUDE) & (abs(lons) <= MOST_LONGITUDE)
    lats, lons = np.radians(np.where(is_place, [lats, lons], np.nan))
    lat, lon = math.radians(lat), math.radians(lon)
    square = np.sin((lats - lat) / 2) ** 2 + math.cos(lat) * np.cos(lats) * np.sin((lons - lon) / 2) ** 2
    return 2 * RADIUS * np.arcsin(np.sqrt(np.minimum(square, 1)))


def box_around(lat: float, lon: float, metres: float) -> tuple[list[Span], list[Span]]:
    """Sorted spans of latitude, and of longitude, outside which no place is that near."""
    reach = math.degrees(metres / RADIUS) + _SLACK
    lats = [(lat - reach, lat + reach)]
    if abs(lat) + reach >= MOST_LATITUDE:
        return lats, [(-MOST_LONGITUDE, MOST_LONGITUDE)]
    width = math.degrees(math.asin(min(math.sin(math.radians(reach)) / math.cos(math.radians(lat)), 1)))
    centres = (lon % 360 + turn for turn in (-720, -360, 0, 360))
    return lats, [(centre - width, centre + width) for centre in centres]
