"""What a results page needs besides the best rows: all the matches, their facets, and their order."""
