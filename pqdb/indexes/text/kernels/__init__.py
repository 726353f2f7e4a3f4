"""The text index's Numba code. Only the kernel compiler imports these modules."""
