"""A whole table in one JSON object, as vector stores, embedding services and pandas save theirs."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pqdb.formats.batches import Layout
from pqdb.formats.columns import ID_NAMES, PANDAS_INDEX, VECTOR_NAMES, Columns, listing, normalized
from pqdb.formats.streams import Source
from pqdb.formats.values import bare_id
from pqdb.formats.vectors import is_vector
from pqdb.platform import files

Row = dict[str, Any]
_CHROMA = {"documents": "text", "metadatas": "metadata", "uris": "uri"}
_MAX_LISTS_IN_A_ROW = 8  # an object with more is a vocabulary, which may hold the word "vector"


def _holds(values: Any, kind: Any, container: type = list) -> bool:
    """Whether it is such a container, with items that are all of that kind, and at least one."""
    items = values.values() if isinstance(values, dict) else values
    return isinstance(values, container) and bool(values) and all(isinstance(each, kind) for each in items)


def _row(names: Iterable[Any], values: Iterable[Any]) -> Row:
    return {str(name): value for name, value in zip(names, values, strict=True) if value is not None}


def _named(row: Row, *names: str | None) -> Any:
    """The first value under one of those names, in any case."""
    wanted = {normalized(name) for name in names if name}
    return next((value for name, value in row.items() if normalized(name) in wanted), None)


def rows_in(dump: Row, source: Source, layout: Layout) -> list[Any] | None:
    """None if the object is itself a row."""
    ids = _named(dump, *ID_NAMES, layout.id_column)
    vectors = _named(dump, *VECTOR_NAMES, *layout.vector_columns)
    # Beside one id, a list of vectors is the row's matrix, unless it is a service's "embeddings".
    is_matrix = layout.takes_matrices(None, {}) or _named(dump, "vector", "embedding") is not None
    if isinstance(ids, int | float | str) and is_matrix:
        return None
    if _holds(ids, int | str) or (_holds(vectors, list) and len(vectors) > 1):
        return _by_column(dump, len(ids if isinstance(ids, list) else vectors), source, layout)
    if isinstance(ids, int | float | str):
        return None
    if all(map(is_vector, dump.values())) and len(dump) > (_MAX_LISTS_IN_A_ROW if vectors else 1):
        source.note("each key is taken as an id, and its list as the vector")
        return _indexed(dump, [{"vector": vector} for vector in dump.values()])
    if is_vector(vectors):
        return None
    if "embedding_dict" in dump:
        return _llama_index(dump, source)
    if _holds(vectors, dict, dict):  # Pinecone's fetch
        return _indexed(vectors, list(vectors.values()))
    if isinstance(dump.get("result"), dict):  # Qdrant
        return rows_in(dump["result"], source, layout)
    if _holds(dump, dict, dict):
        return _grid(dump, layout)
    if _holds(dump.get("columns"), int | str) and _holds(dump.get("data"), list):  # pandas' "split"
        rows = [_row(dump["columns"], values) for values in dump["data"]]
        return _indexed(dump["index"], rows) if "index" in dump else rows
    tables = [value for value in dump.values() if _holds(value, dict)]
    if len(tables) != 1 or any(map(is_vector, dump.values())):
        return None
    if isinstance(dump.get("schema"), dict):  # pandas' "table"
        rows, index = [_row(row, row.values()) for row in tables[0]], dump["schema"].get("primaryKey", ())
        return _indexed([row.pop(index[0], None) for row in rows], rows) if len(index) == 1 else rows
    return tables[0]


def _by_column(dump: Row, count: int, source: Source, layout: Layout) -> list[Row]:
    if "included" in dump or "metadatas" in dump or "documents" in dump:
        if dump.get("embeddings", ()) is None and layout.wants != "labels":
            raise ValueError('it has no embeddings; pass "embeddings" in the `include` of Chroma\'s get()')
        dump = {_CHROMA.get(name, name): value for name, value in dump.items() if name != "included"}
    columns = {name: value for name, value in dump.items() if isinstance(value, list)}
    for name, column in columns.items():
        if len(column) != count and name not in layout.ignored:
            raise ValueError(f"{name!r} has {len(column):,} items for {count:,} rows; --ignore leaves it out")
    if rest := [name for name, value in dump.items() if value is not None and name not in columns]:
        source.note(f"only lists are columns, so these are left out: {listing(rest)}")
    columns = {name: column if len(column) == count else [None] * count for name, column in columns.items()}
    return [_row(columns, values) for values in zip(*columns.values(), strict=True)]


def _indexed(index: Iterable[Any], rows: list[Row]) -> list[Row]:
    """The rows with their index, unless they have ids which it only numbers or repeats."""
    keys = [bare_id(key) if isinstance(key, str) and isinstance(index, dict) else key for key in index]
    is_numbers = _holds(keys, int)  # JSON has only text for keys
    ids = [_named(row, *ID_NAMES) for row in rows]
    if ids[0] is not None and (is_numbers or ids == list(index)):
        return rows
    name = PANDAS_INDEX if ids[0] is None else "index"
    return [{name: key} | row for key, row in zip(keys if is_numbers else index, rows, strict=True)]


def _grid(dump: dict[str, Row], layout: Layout) -> list[Row]:
    """An object of objects is by column or by row, as pandas' "columns" and "index" are."""

    def likeness_to_a_row(row: Row) -> tuple[bool, bool, bool]:
        """It has a vector, values of several kinds, a known name. The earlier, the more that counts."""
        has_vector, table = False, Columns.of_row(row)
        with contextlib.suppress(ValueError):
            has_vector = layout.wants == "labels" or bool(table.vector(layout, range(len(row))))
        names = (*ID_NAMES, *VECTOR_NAMES, layout.id_column, *layout.vector_columns)
        return has_vector, len(set(table.kinds)) > 1, _named(row, *names) is not None

    first = next(iter(dump.values()))
    across = {name: column[key] for key in list(first)[:1] for name, column in dump.items() if key in column}
    by_row, by_column = (likeness_to_a_row(_row(row, row.values())) for row in (first, across))
    if by_row == by_column and by_row[0]:
        raise ValueError(
            "its outer keys may be rows or columns; pass --vector-column, or save it with orient='records'"
        )
    if by_row > by_column:
        return _indexed(dump, [_row(row, row.values()) for row in dump.values()])
    index = dict.fromkeys(key for column in dump.values() for key in column)
    if len(index) * len(dump) > 2 * sum(map(len, dump.values())) or not index:
        raise ValueError("its objects have different keys, so they are not the columns of a table")
    return _indexed(index, [_row(dump, (column.get(key) for column in dump.values())) for key in index])


def _llama_index(store: Row, source: Source) -> list[Row]:
    """LlamaIndex keeps the nodes' texts in another file of the same folder."""
    path, nodes = Path(source.path).with_name("docstore.json"), {}
    if source.path != "-" and files.exists(path):
        source.note(f"the texts are from {path}")
        nodes = json.loads(path.read_bytes()).get("docstore/data", {})
    else:
        source.note("the rows have no texts, since no docstore.json lies beside it")
    rows, metadata = [], store.get("metadata_dict") or {}
    for id, vector in store["embedding_dict"].items():
        node = nodes.get(id, {}).get("__data__", {})
        text = node.get("text") or (node.get("text_resource") or {}).get("text")
        document = store.get("text_id_to_ref_doc_id", {}).get(id)
        fields = _row(("text", "ref_doc_id"), (text, document)) | metadata.get(id, {})
        rows.append({"id": id, "vector": vector, "metadata": fields})
    return rows
