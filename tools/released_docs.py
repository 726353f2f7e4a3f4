"""Run the examples in a release's docs against this tree: `python -m tools.released_docs [COMMIT ...]`.

Without a commit it runs those of every release. It needs the repository's history.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tools.released import ROOT, unpack

RELEASES = ("ebbbcc3", "0871a73")  # 0.1.0 and 0.2.0
TESTS = ("tests/test_docs.py", "tests/test_examples.py")


def run_examples(commit: str) -> bool:
    """Whether they all pass, with that commit's own runner and this tree's package."""
    with tempfile.TemporaryDirectory() as scratch:
        tree = unpack(commit, Path(scratch))
        shutil.rmtree(tree / "pqdb")
        (tree / "pqdb").symlink_to(ROOT / "pqdb")
        shutil.copy(ROOT / "tests" / "conftest.py", tree / "tests")  # it imports the package's internals
        command = [sys.executable, "-m", "pytest", "-q", *TESTS]
        # The example of this page asserts the bytes of that release's format.
        command += ["--deselect", "tests/test_docs.py::test_the_examples_run[format.md]"]
        return subprocess.call(command, cwd=tree) == 0


if __name__ == "__main__":
    outcomes = [run_examples(commit) for commit in sys.argv[1:] or RELEASES]
    sys.exit(0 if all(outcomes) else 1)
