"""Keyword and hybrid search: quality on judged collections, and speed beside other engines."""
