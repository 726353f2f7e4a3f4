"""Telling a misspelt field from one that rows had, without keeping a name past its last row."""

import difflib
import itertools
from collections.abc import Iterable
from zlib import crc32

import numpy as np

from pqdb.indexes.columns.runs import runs_of
from pqdb.rows.view import View
from pqdb.store.transaction import Transaction
from pqdb.values.keys import flatten
from pqdb.values.metadata import unpack_metadata

_MOST_GONE = 256


def _digest(name: str) -> int:
    """16 bits, which countless names share."""
    return crc32(name.encode(errors="surrogatepass")) & 0xFFFF


def names_in(metadata: Iterable[bytes]) -> set[str]:
    return {name for packed in metadata for name in flatten(unpack_metadata(packed))}


def with_gone(gone: bytes, names: Iterable[str]) -> bytes:
    """The uint16 digests of the latest names to go."""
    newest_first = [*map(_digest, sorted(names)), *np.frombuffer(gone, "<u2").tolist()]
    return np.array(list(dict.fromkeys(newest_first))[:_MOST_GONE], "<u2").tobytes()


def unknown_fields(txn: Transaction, view: View, fields: Iterable[str]) -> dict[str, str]:
    """A message for each of the fields that no row has, or has lately had."""
    runs, problems = runs_of(txn, view), {}
    for field in fields:
        if any(field in run.names for run in runs):
            continue
        is_gone = _digest(field) in np.frombuffer(view.head.index("columns").gone, "<u2")
        if not is_gone and field not in view.remember("replaced", lambda: names_in(view.tail.replaced)):
            known = itertools.islice(itertools.chain.from_iterable(run.names for run in runs), 10_000)
            hints = [
                f"; the closest is {each!r}" for each in difflib.get_close_matches(field, set(known), 1, 0)
            ]
            problems[field] = f"no row has ever had the field {field!r}" + "".join(hints)
    return problems
