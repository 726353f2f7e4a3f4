"""pqdb: an embedded vector database. Start with `pqdb.open(path)`."""

from pqdb.collection import Collection
from pqdb.database import Database, open, restore
from pqdb.errors import (
    AlreadyExists,
    Busy,
    Corrupt,
    DiskFull,
    Error,
    InvalidInput,
    NotFound,
    ReadOnly,
    TrainingWarning,
    UnknownFieldWarning,
    UnsupportedFormat,
)
from pqdb.inputs.options import Space
from pqdb.kernels.loader import warm_up
from pqdb.quantize.lloyd import LloydResult, lloyd
from pqdb.quantize.product import ProductQuantizer
from pqdb.results.hits import BatchHits, Hit, Hits
from pqdb.results.records import Evaluation, Health, Info, Observation, Recalls, Record

__version__ = "0.2.0"
__all__ = [
    "AlreadyExists",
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
    "InvalidInput",
    "LloydResult",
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
    "restore",
    "warm_up",
]
