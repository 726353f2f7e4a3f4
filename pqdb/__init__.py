"""pqdb: an embedded vector database. Start with `pqdb.open(path)`."""

import importlib
from typing import TYPE_CHECKING, Any

from pqdb import types
from pqdb.collection import Collection
from pqdb.database import Database, open, restore
from pqdb.errors import (
    AlreadyExists,
    Busy,
    Corrupt,
    DiskFull,
    Error,
    InvalidInput,
    ModelError,
    NotFound,
    ReadOnly,
    TrainingWarning,
    UnknownFieldWarning,
    UnsupportedFormat,
)
from pqdb.inputs.models import Model
from pqdb.inputs.options import Space
from pqdb.kernels.loader import warm_up
from pqdb.quantize.lloyd import LloydResult, lloyd
from pqdb.quantize.product import ProductQuantizer
from pqdb.results.hit import Hit
from pqdb.results.hits import BatchHits, Hits
from pqdb.results.records import Evaluation, Health, Info, Ingested, Observation, Recalls, Record

__version__ = "0.3.0"
__all__ = [
    "AlreadyExists",
    "AsyncCollection",
    "AsyncDatabase",
    "BatchHits",
    "Busy",
    "Collection",
    "Corrupt",
    "Database",
    "DiskFull",
    "Error",
    "Evaluation",
    "Health",
    "Hit",
    "Hits",
    "Info",
    "Ingested",
    "InvalidInput",
    "LloydResult",
    "Model",
    "ModelError",
    "NotFound",
    "Observation",
    "ProductQuantizer",
    "ReadOnly",
    "Recalls",
    "Record",
    "Space",
    "TrainingWarning",
    "UnknownFieldWarning",
    "UnsupportedFormat",
    "lloyd",
    "open",
    "open_async",
    "restore",
    "types",
    "warm_up",
]

if TYPE_CHECKING:
    from pqdb.aio import AsyncCollection, AsyncDatabase, open_async
else:

    def __getattr__(name: str) -> Any:
        """asyncio is slow to import, and most programs do not need it."""
        if name in ("AsyncCollection", "AsyncDatabase", "open_async"):
            return getattr(importlib.import_module("pqdb.aio"), name)
        raise AttributeError(f"module 'pqdb' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
