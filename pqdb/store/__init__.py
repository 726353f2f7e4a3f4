"""LMDB, transactions, checksums and the catalog. Nothing here knows of rows or vectors."""
