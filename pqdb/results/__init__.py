"""What calls return, and how it prints."""
