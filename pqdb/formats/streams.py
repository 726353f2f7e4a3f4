"""What is read: a file, a folder or stdin, gzipped or not."""

import contextlib
import gzip
import importlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

from pqdb.errors import Error, InvalidInput

MOST_LINE_CHARACTERS = 1 << 24
_GZIP = b"\x1f\x8b\x08"


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise Error(
            f"this format needs pqdb's {extra} extra, which is missing: pip install {package}"
        ) from None


class Source:
    """A file that can be read more than once. A pipe is first copied to a temporary file."""

    def __init__(self, path: str, say: Callable[[str], None]) -> None:
        self._say = say
        self.path, self.name = path, "stdin" if path == "-" else path
        self._files = contextlib.ExitStack()
        self.is_folder = path != "-" and os.path.isdir(path)
        self._raw: IO[bytes] = io.BytesIO() if self.is_folder else sys.stdin.buffer
        if path != "-" and not self.is_folder:
            self._raw = self._files.enter_context(open(path, "rb"))  # noqa: SIM115
        if path == "-" or not self._raw.seekable():
            self._raw = self.spool(self._raw)
        self._size, self._said = self._raw.seek(0, os.SEEK_END), set[str]()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def part(self, path: str) -> "Source":
        """A file in this folder, whose notes are the folder's."""
        part = Source(path, self._say)
        part.note = self.note  # type: ignore[method-assign]
        return part

    def spool(self, stream: IO[bytes]) -> IO[bytes]:
        """The rest of a stream, in a temporary file that lasts as long as this source."""
        copy = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        return copy

    def stream(self, random_access: bool = False) -> IO[bytes]:
        """The content from its start, unzipped. It ends any earlier stream, and is not for closing."""
        self._raw.seek(0)
        is_zipped = self._raw.read(len(_GZIP)) == _GZIP
        self._raw.seek(0)
        if not is_zipped:
            return self._raw
        unzipped: Any = gzip.GzipFile(fileobj=self._raw, mode="rb")
        return self.spool(unzipped) if random_access else unzipped

    def share_read(self) -> float:
        return self._raw.tell() / max(self._size, 1)

    def text(self, encoding: str, skip: int, size: int, by_line: bool = False) -> Iterator[str]:
        """The text below the first `skip` lines, in pieces of at most `size` characters."""
        codec = "utf-8-sig" if encoding == "utf-8" else encoding
        text = io.TextIOWrapper(_Borrowed(self.stream()), codec, newline="")  # type: ignore[arg-type]
        line = 1
        try:
            while line <= skip and text.readline(MOST_LINE_CHARACTERS):
                line += 1
            while piece := text.readline(size) if by_line else text.read(size):
                line += 1 if by_line else piece.count("\n")
                yield piece
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            cause = f"this is not {encoding} text; name its encoding, as in --encoding cp1252 or utf-16"
            raise self.error(line, cause) from None

    def lines(self, encoding: str, skip: int = 0) -> Iterator[tuple[int, str]]:
        """Each line's number, and the line with its ending."""
        for number, line in enumerate(
            self.text(encoding, skip, MOST_LINE_CHARACTERS, by_line=True), skip + 1
        ):
            if len(line) == MOST_LINE_CHARACTERS:
                raise self.error(number, f"the line is over the limit of {len(line):,} characters")
            yield number, line

    def error(self, number: int | None, cause: object, unit: str = "line") -> InvalidInput:
        return InvalidInput(f"{self.name}{'' if number is None else f', {unit} {number}'}: {cause}")

    def note(self, message: str) -> None:
        """Tell the user of a choice made for them, once however often the file is read."""
        if message not in self._said:
            self._said.add(message)
            self._say(f"{self.name}: {message}")


class _Borrowed(io.BufferedReader):
    """A text wrapper closes its stream when it is collected, and this one must stay open."""

    def close(self) -> None:
        pass
