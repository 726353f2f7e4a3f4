"""Edges between near rows, which a search walks where scanning cells would take long."""
