"""Planning a search of one space, and running it."""
