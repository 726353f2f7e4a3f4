"""Retrievers: how a search reads each kind of index. `base.py` has the interface."""
