"""Collectors: they make a page of hits out of one or more rankings. `pipeline.py` chains them."""
