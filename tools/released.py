"""Running an earlier commit's pqdb beside this one. It needs the repository's history."""

import io
import os
import pickle
import subprocess
import sys
import tarfile
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
RELEASED = "ebbbcc3"  # 0.1.0
BY_FORMAT = {1: RELEASED, 2: "0871a73"}  # the commit of the release that writes each
_SERVE = """
import pickle, sys
names = {}
while sys.stdin.buffer.peek():
    mode, source, values = pickle.load(sys.stdin.buffer)
    names |= values
    try:
        answer = None, eval(compile(source, "<sent>", mode), names)
    except Exception as error:
        answer = f"{type(error).__name__}: {error}", None
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""


class Failed(Exception):
    """What the other process raised, as its class name and message."""


def unpack(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


class Interpreter:
    """A Python process that imports the pqdb of a source tree, and runs what it is sent."""

    def __init__(self, tree: Path) -> None:
        self._process: Any = subprocess.Popen(
            [sys.executable, "-c", _SERVE],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=tree,
            env=os.environ | {"PYTHONPATH": str(tree)},
        )
        self.run("import pqdb")
        assert Path(self.value("pqdb.__file__")).is_relative_to(tree)

    def __enter__(self) -> "Interpreter":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def _send(self, *message: Any) -> Any:
        pickle.dump(message, self._process.stdin)
        self._process.stdin.flush()
        failure, value = pickle.load(self._process.stdout)
        if failure:
            raise Failed(failure)
        return value

    def run(self, source: str, **values: Any) -> None:
        self._send("exec", source, values)

    def value(self, expression: str, **values: Any) -> Any:
        return self._send("eval", expression, values)
