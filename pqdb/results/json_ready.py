"""Results as values that JSON can hold, for `to_dicts` and for web frameworks."""

import base64
import datetime
import json
import math
from decimal import Decimal
from typing import Any

import numpy as np


def finite_or_none(number: float) -> float | None:
    """JSON has no infinity and no NaN."""
    return number if math.isfinite(number) else None


def json_value(value: Any) -> Any:
    """Metadata or a vector with only the types of JSON. Times become ISO text, and bytes base64."""
    match value:
        case float():
            return finite_or_none(value)
        case dict():
            return {name: json_value(each) for name, each in value.items()}
        case list():
            return [json_value(each) for each in value]
        case np.ndarray():
            return value.tolist()
        case bytes():
            return base64.b64encode(value).decode()
        case Decimal():
            return str(value) if value.is_finite() else None
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return value.total_seconds()
    return value


def json_object(value: Any) -> Any:
    """`json_value`, for a dict whose keys may be any values. They become text, as `json.dumps` writes it."""
    if not isinstance(value, dict):
        return json_value(value)
    found: dict[str, Any] = {}
    for key, each in value.items():
        name = text if isinstance(text := json_value(key), str) else json.dumps(text)
        found[name] = found[name] + each if name in found else json_value(each)  # counts of 1 and "1" add up
    return found


class JsonReady:
    """`dict(result)` is its JSON form. FastAPI asks for that, or goes through Pydantic's two hooks."""

    __slots__ = ()

    def keys(self) -> tuple[str, ...]:
        """The names in `dict(self)`."""
        raise NotImplementedError

    def _json_field(self, name: str) -> Any:
        if name not in self.keys():
            raise KeyError(name)
        return json_value(getattr(self, name))

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> Any:
        """For a route or a model that names this type."""
        from pydantic_core import core_schema

        return core_schema.any_schema(serialization=core_schema.plain_serializer_function_ser_schema(dict))

    @property
    def __pydantic_serializer__(self) -> Any:
        """For a result that is inside a dict or a list."""
        try:
            from pydantic_core import SchemaSerializer
        except ImportError:
            raise AttributeError("__pydantic_serializer__") from None
        return SchemaSerializer(self.__get_pydantic_core_schema__())
