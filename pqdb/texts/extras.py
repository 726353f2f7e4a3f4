"""The libraries of the `text` extra."""

import importlib
from typing import Any

from pqdb.errors import Error


class MissingExtra(Error):
    """A library is not installed."""


def library(module: str, extra: str = "text") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(f"{error}; this needs an extra: pip install 'pqdb[{extra}]'") from error
