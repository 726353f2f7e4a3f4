"""What the public classes do, as plain functions."""
