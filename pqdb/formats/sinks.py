"""Where output goes: stdout, a pipe, a terminal, or a file that is no more readable than its database."""

import codecs
import contextlib
import gzip
import io
import os
import re
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from pqdb.errors import AlreadyExists
from pqdb.formats.values import CONTROLS, json_escape
from pqdb.platform import system

_GZIP_LEVEL = 6
_UNSAFE_ON_A_TERMINAL = re.compile(rf"(?![\t\n]|\r\n){CONTROLS.pattern}")


class _Terminal(io.RawIOBase):
    """Spells out control characters, other than tabs and line ends, so that stored text stays text."""

    def __init__(self, terminal: IO[bytes]) -> None:
        self._terminal = terminal
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        data = bytes(data)
        self._terminal.write(_UNSAFE_ON_A_TERMINAL.sub(json_escape, self._decoder.decode(data)).encode())
        return len(data)


@contextlib.contextmanager
def destination(path: str, overwrite: bool, database: Path) -> Iterator[IO[bytes]]:
    """Gzipped if the name says so. A file appears whole or not at all."""
    with contextlib.ExitStack() as stack:
        stream: Any
        if path == "-":
            stream = sys.stdout.buffer
        elif os.path.exists(path) and not os.path.isfile(path):
            stream = stack.enter_context(open(path, "wb"))
        else:
            stream = stack.enter_context(_replacing(path, overwrite, database))
        if stream.isatty():
            stream = _Terminal(stream)
        if path.lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, stream))
        yield stream


@contextlib.contextmanager
def _replacing(path: str, overwrite: bool, database: Path) -> Iterator[IO[bytes]]:
    target = system.spelled_in_full(Path(path).resolve())
    if target.exists() and not overwrite:
        raise AlreadyExists(f"{path} exists already", advice="allow it to be overwritten")
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        originals = [database / "data.mdb", *filter(Path.exists, [target])]
        stream = open(system.create_within(originals, draft, os.O_EXCL), "wb")  # noqa: SIM115
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None
    try:
        with stream:
            yield stream
            stream.flush()
            system.flush(stream.fileno())
        system.rename(draft, target)
    finally:
        draft.unlink(missing_ok=True)
