"""Ranking by a score of several parts: spaces, a text and boosts. `formula.py` says what the score is."""
