"""Scripts for those who work on pqdb."""
