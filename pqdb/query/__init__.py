"""From a checked request to hits. `pipeline.py` is the place to start."""
