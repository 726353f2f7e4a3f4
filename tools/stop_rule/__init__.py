"""Fit the stop rule's weights. See docs/guide/recall.md."""
