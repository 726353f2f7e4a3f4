"""Run the examples in the released docs against this tree: `python -m tools.released_docs`."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.released import RELEASED, ROOT, unpack

with tempfile.TemporaryDirectory() as scratch:
    tree = unpack(RELEASED, Path(scratch))
    shutil.rmtree(tree / "pqdb")
    (tree / "pqdb").symlink_to(ROOT / "pqdb")
    (tree / "docs" / "format.md").unlink()  # its example asserts the bytes of format 1
    tests = ["tests/test_docs.py", "tests/test_examples.py"]
    sys.exit(subprocess.call([sys.executable, "-m", "pytest", "-q", *tests], cwd=tree))
