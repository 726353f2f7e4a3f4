"""Planning and running searches: filters, probing, re-ranking and recommending."""
