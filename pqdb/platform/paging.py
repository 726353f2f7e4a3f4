"""Asking for mapped pages before they are touched. Where a system cannot, this does nothing."""

import ctypes
import mmap

from pqdb.platform import system

PAGE = mmap.PAGESIZE
_MOST_BYTES = 128 * 1024  # Linux cuts a request off at the device's readahead, of which this is the default
_FUNCTION, _ADVICE = system.page_requests()
_request = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)(_FUNCTION)
FOR_KERNELS = _FUNCTION, _ADVICE, -PAGE  # the last makes an address into that of its page
disk_reads = system.disk_reads


def request(address: int, size: int) -> None:
    """Start reading these bytes, and no others, without waiting for them."""
    if not _FUNCTION:
        return
    end = address + size
    for start in range(address - address % PAGE, end, _MOST_BYTES):
        _request(start, min(end - start, _MOST_BYTES), _ADVICE)
