"""From an Arrow table of rows to a data frame, in which every value keeps its type."""

from typing import Any

import numpy as np

from pqdb.formats import arrow, description
from pqdb.formats.streams import optional, pyarrow


def _objects(values: list[Any]) -> np.ndarray:
    return np.fromiter(values, object, len(values))


def _series(name: str, column: Any) -> Any:
    pa, pandas = pyarrow(), optional("pandas", "pandas")
    holds_vectors = name == "vector" or name.startswith(description.SPACE_PREFIX)
    if column.type == pa.json_() or (pa.types.is_list(column.type) and not holds_vectors):
        return pandas.Series(_objects(arrow.column_values(column)), dtype=object)
    if pa.types.is_list(column.type):  # of a matrix a row
        matrices = [
            each for chunk in column.chunks for each in arrow.vectors_or_gaps(chunk, are_matrices=True)
        ]
        return pandas.Series(_objects(matrices), dtype=object)
    # With a gap, NumPy's types would make floats of ints, and objects of bools.
    with_gaps = {pa.int64(): pandas.Int64Dtype(), pa.bool_(): pandas.BooleanDtype()}
    return column.to_pandas(types_mapper=with_gaps.get if column.null_count else None)


def to_pandas(table: Any) -> Any:
    columns = {name: _series(name, table[name]) for name in table.column_names}
    return optional("pandas", "pandas").DataFrame(columns, copy=True)  # Arrow's memory is read-only


def to_polars(table: Any) -> Any:
    return optional("polars", "polars").from_arrow(table, rechunk=False)
