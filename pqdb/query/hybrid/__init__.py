"""Hybrid search: the sum of two retrievers' scores."""
