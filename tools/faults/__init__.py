"""Long fault runs: `python -m tools.faults`. The tests run the same code at a small size."""
