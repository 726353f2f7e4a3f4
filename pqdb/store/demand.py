"""Whether anybody searches a database that is being loaded, in any process.

A load that nobody searches need not code rows that the training at its end will code again. Searchers tell it
by touching a file that is otherwise only locked.
"""

import contextlib
import math
import os
import time
from pathlib import Path

_RECENT = 60.0  # seconds for which a search counts
_TOUCH_EVERY = 1.0  # seconds


class Demand:
    def __init__(self, file: Path) -> None:
        self._file, self._searched = file, -math.inf
        self._stamp: int | None = None

    def note(self) -> None:
        """Called by each search."""
        if (now := time.monotonic()) > self._searched + _TOUCH_EVERY:
            self._searched = now
            with contextlib.suppress(OSError):
                os.utime(self._file)

    @property
    def is_recent(self) -> bool:
        with contextlib.suppress(OSError):
            seen, self._stamp = self._stamp, self._file.stat().st_mtime_ns
            if seen not in (None, self._stamp):
                self._searched = time.monotonic()
        return time.monotonic() < self._searched + _RECENT
