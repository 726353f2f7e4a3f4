"""Checking what users pass, once. A refusal names the row and the cause."""

from pqdb.inputs.arguments import (
    callback,
    collection_name,
    field_name,
    field_names,
    flag,
    is_one_id,
    wanted_fields,
    where_filter,
)
from pqdb.inputs.ids import checked_id, examples, id_list, paired_ids, refuse_repeats
from pqdb.inputs.matrices import query, vectors, vectors_to_keep
from pqdb.inputs.metadata import metadata_list, packed_metadata, packed_row

__all__ = [
    "callback",
    "checked_id",
    "collection_name",
    "examples",
    "field_name",
    "field_names",
    "flag",
    "id_list",
    "is_one_id",
    "metadata_list",
    "packed_metadata",
    "packed_row",
    "paired_ids",
    "query",
    "refuse_repeats",
    "vectors",
    "vectors_to_keep",
    "wanted_fields",
    "where_filter",
]
