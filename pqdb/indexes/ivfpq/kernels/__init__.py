"""The search kernel and its stages."""
