"""The one seam for the operating system. No other folder makes a call that only some systems have."""

import sys

if sys.platform == "win32":
    from pqdb.platform import windows as system
else:
    from pqdb.platform import posix as system

__all__ = ["system"]
