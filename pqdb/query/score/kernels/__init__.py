"""The kernel that finds the rows with the best whole score. `threshold.py` is the place to start."""
