"""What `words.py` and its kernel agree on."""

from pqdb.indexes.text.structs import Ranking
from pqdb.kernels.abi import Int32s, Int64s, Struct, UInt8s


class Page(Struct):
    """Working memory of `search_page`, which one thread keeps."""

    total: int  # written by the kernel
    job: Ranking
    marks: Int64s  # as `list_matches` takes them
    slots: Int32s  # of the matches
    order: Int64s  # as `best_hits` takes it
    room: int  # of those two
    hits: UInt8s
    hits_room: int
