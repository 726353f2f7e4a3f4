"""What the two ends say to each other: msgpack lists of plain data, which are checked on arrival."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgpack

from pqdb.errors import AlreadyExists, Corrupt
from pqdb.store.catalog import FORMAT_VERSION
from pqdb.store.history import Branch, History
from pqdb.store.pages import PAGE_SIZES

VERSIONS = [1, FORMAT_VERSION]  # of these messages, and of the stored values
MOST_BYTES = 32 << 20  # of a message
MOST_ITEMS = 1 << 16  # of a list in one
Exchange = Callable[[bytes], bytes]  # sends a request, and returns the answer


def garbled(problem: str = "it is not a message that pqdb expects here") -> Corrupt:
    return Corrupt(f"what arrived from the other end of the backup is garbled: {problem}")


def encode(*fields: Any) -> bytes:
    return msgpack.packb(fields)


def decode(message: bytes) -> list[Any]:
    try:
        fields = msgpack.unpackb(message, max_array_len=MOST_ITEMS, max_map_len=0, max_ext_len=0)
    except ValueError:
        raise garbled() from None
    if not isinstance(fields, list):
        raise garbled()
    return fields


class Original(NamedTuple):
    """What the receiver is told of the database."""

    history: History
    page_size: int
    folder_mode: int
    file_mode: int


def decode_original(fields: Any) -> Original:
    match fields:
        case [history, int(page_size), int(folder_mode), int(file_mode)] if page_size in PAGE_SIZES:
            return Original(decode_history(history), page_size, folder_mode, file_mode)
    raise garbled()


def decode_history(fields: Any) -> History:
    match fields:
        case [[_, *_] as branches, int(version), bytes(commit_id), bytes(layout_id), bool(is_copy), _, _]:
            if 0 <= version < 2**63:
                return History(list(map(_decode_branch, branches)), version, commit_id, layout_id, is_copy)
    raise garbled()


def _decode_branch(fields: Any) -> Branch:
    match fields:
        case [bytes(id), int(start)]:
            return Branch(id, start)
    raise garbled()


def refusal(place: object, reason: str) -> AlreadyExists:
    return AlreadyExists(f"{place} {reason}, so it was left as it is; back up to a new folder")


def diverged(place: object) -> AlreadyExists:
    return refusal(place, "has commits that this database lacks")


def require_earlier_backup(place: object, copy: History, original: History) -> None:
    """Both ends check this, so that an update never overwrites a commit that only the copy has."""
    if copy.branches[0] != original.branches[0]:
        raise refusal(place, "is another database, or a backup that cannot be traced to this one")
    if not copy.is_copy:
        raise refusal(place, "has been written to or restored, or is the original")
    if not copy.leads_to(original):
        raise diverged(place)
