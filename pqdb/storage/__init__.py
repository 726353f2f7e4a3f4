"""Transactions, rows, cells and checksums. Only this package knows LMDB, msgpack and the stored bytes."""
