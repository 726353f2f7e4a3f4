"""One self-contained HTML page on a collection's health."""
