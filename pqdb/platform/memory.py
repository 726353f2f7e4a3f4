"""Address space."""

import mmap

FREE_RESERVE = 1 << 38  # how far past its end a file can be mapped at no cost in memory or disk


def can_map(size: int) -> bool:
    """Whether the process has so many adjoining addresses left."""
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except OSError:
        return False
    return True
