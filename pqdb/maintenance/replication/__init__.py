"""Bringing a backup up to date. It compares stored values, and so knows nothing of rows or indexes.

`sending.py` makes requests, and `receiving.py` answers them: in the same process, or through `pipe.py`.
docs/internals/format.md describes the exchange.
"""
