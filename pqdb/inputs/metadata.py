"""Checking and packing the rows' metadata."""

from collections.abc import Mapping
from typing import Any

from pqdb.errors import InvalidInput
from pqdb.inputs.arguments import is_one_id
from pqdb.values.arrays import describe, python_list
from pqdb.values.metadata import pack_metadata


def metadata_list(metadata: Any, count: int) -> list[Any]:
    if isinstance(metadata, Mapping):
        if count != 1:
            raise InvalidInput(f"expected a list with metadata for each of {count} ids, got one dict")
        return [metadata]
    if is_one_id(metadata):
        raise InvalidInput(f"metadata must be a dict for each id, got {describe(metadata)}")
    rows = python_list(metadata, "metadata")
    if len(rows) != count:
        raise InvalidInput(f"expected metadata for each of {count} ids, got {len(rows)}")
    return rows


def packed_row(metadata: Any, row: int) -> bytes:
    try:
        return pack_metadata(metadata)
    except InvalidInput as error:
        raise error.at("metadata", row) from None


def packed_metadata(metadata: Any, count: int) -> list[bytes | None]:
    if metadata is None:
        return [None] * count
    return [
        None if each is None else packed_row(each, row)
        for row, each in enumerate(metadata_list(metadata, count))
    ]
