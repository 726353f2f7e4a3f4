"""The one seam for the operating system. No other folder makes a call that only some systems have."""
