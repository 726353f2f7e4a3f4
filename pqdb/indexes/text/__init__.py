"""The text index: BM25 over metadata fields, and the filters `$match` and `$phrase`."""
