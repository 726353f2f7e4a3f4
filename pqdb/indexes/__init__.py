"""One folder for each kind of index."""
