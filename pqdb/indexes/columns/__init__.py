"""The filter index: a column for each metadata field."""
