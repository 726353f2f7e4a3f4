"""How far past its end a file is mapped."""

import sys

# LMDB makes a file as long as its map on Windows. The rest is sparse, but a copy of the file would not be.
MAP_SETS_LENGTH = sys.platform == "win32"
_MIB, _GIB = 1 << 20, 1 << 30
RESERVE = 64 * _MIB if MAP_SETS_LENGTH else 256 * _GIB
BLOCK_RESERVE = 16 * _GIB if MAP_SETS_LENGTH else 0  # for writes that cannot be run again in a larger map
