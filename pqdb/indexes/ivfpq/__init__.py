"""The vector index: product codes in inverted cells, with exact search beside it."""
