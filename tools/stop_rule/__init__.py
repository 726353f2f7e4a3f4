"""Fit the stop rule's weights. See docs/recall.md."""
