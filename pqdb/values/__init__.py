"""Ids and metadata values: which are accepted, how they are packed and how they compare."""
