"""Ids, metadata and vectors as they are stored, and the protocol by which indexes follow them."""
