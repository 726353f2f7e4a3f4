"""How far past its end a file is mapped."""

import sys

# LMDB makes a file as long as its map on Windows. The rest is sparse, but a copy of the file would not be.
MAP_SETS_LENGTH = sys.platform == "win32"
RESERVE = 1 << (26 if MAP_SETS_LENGTH else 38)
BLOCK_RESERVE = 1 << 34 if MAP_SETS_LENGTH else 0  # for writes that cannot be run again in a larger map
