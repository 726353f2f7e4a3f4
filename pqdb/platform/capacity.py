"""How much memory this process may fill."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def memory_bytes() -> int:
    """The machine's, or its container's if that is less."""
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX: its size, and then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # it is absent, or says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
