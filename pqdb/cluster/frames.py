"""Reading a Dask DataFrame with the types that its source had, as an import of that source would."""

from typing import Any

import numpy as np
import pandas
import pyarrow
from dask.dataframe.dask_expr import _expr, new_collection
from dask.dataframe.dask_expr._repartition import Repartition
from dask.dataframe.dask_expr.io import FromPandas, ReadParquet

from pqdb.errors import InvalidInput
from pqdb.formats import arrow

# Steps that give the same rows whatever the columns' types.
_ONLY_CHOOSING = (
    ReadParquet,
    Repartition,
    _expr.Projection,
    _expr.Drop,
    _expr.RenameFrame,
    _expr.ResetIndex,
    _expr.Partitions,
)


def _with_string_dtype(part: Any) -> Any:
    if part.ndim == 2:
        return part.astype({name: "string[pyarrow]" for name, column in part.items() if _is_text(column)})
    return part.astype("string[pyarrow]") if _is_text(part) else part


def _is_text(column: Any) -> bool:
    is_candidate = pandas.api.types.is_string_dtype(column.dtype)
    return is_candidate and pandas.api.types.infer_dtype(column.dropna()) in ("string", "empty")


class _TextConversion(_expr.ArrowStringConversion):
    """Dask makes text of every column of objects: lists, dates, bools with gaps. This converts only text."""

    operation = staticmethod(_with_string_dtype)


class _TextOnReading(_TextConversion):
    """`from_pandas` converts before any filter, and gaps compare differently once converted."""

    _filter_passthrough = False


def _gentler(step: Any) -> Any:
    """What to put in a step's place, or None."""
    if type(step) is _expr.ArrowStringConversion:
        return _TextConversion(step.frame)
    if isinstance(step, FromPandas) and step.pyarrow_strings_enabled:
        return _TextOnReading(step.substitute_parameters({"pyarrow_strings_enabled": False}))
    return None


def _in_arrow_types(read: Any) -> Any:
    """NumPy's types would turn ints with gaps into floats, and maps into lists of pairs."""
    options = read.operand("kwargs") | {"dtype_backend": "pyarrow"}
    return read.substitute_parameters({"kwargs": options, "_dataset_info_cache": None})


def with_own_types(frame: Any) -> Any:
    """The same frame, planned so that no column changes its type on the way."""
    plan = frame.expr
    if all(isinstance(step, _ONLY_CHOOSING) for step in plan.walk()):
        read = next(plan.find_operations(ReadParquet))
        return new_collection(plan.substitute(read, _in_arrow_types(read)))
    while change := next(((old, new) for old in plan.walk() if (new := _gentler(old)) is not None), None):
        plan = plan.substitute(*change)
    return new_collection(plan)


def values(column: Any) -> list[Any]:
    """A partition's column, with None for a gap."""
    if isinstance(column.dtype, pandas.ArrowDtype):
        return arrow.column_values(pyarrow.table({"cells": column})["cells"].combine_chunks())
    return column.astype(object).where(column.notna(), None).tolist()


def metadata(part: Any, names: list[str]) -> list[dict[str, Any]] | None:
    """As in an import, a gap gives no field."""
    rows = zip(*(values(part[name]) for name in names), strict=True)
    return (
        [{name: value for name, value in zip(names, row, strict=True) if value is not None} for row in rows]
        if names
        else None
    )


def vectors(part: Any, columns: str | list[str]) -> Any:
    if not len(part):
        return []
    if not isinstance(columns, str):
        return np.column_stack([part[name].to_numpy() for name in columns])
    if isinstance(part[columns].iloc[0], str):
        raise InvalidInput(
            f"column {columns!r} holds text, not numbers. A persisted frame has its lists as text "
            'unless that was made under dask.config.set({"dataframe.convert-string": False})'
        )
    return part[columns].to_numpy()
