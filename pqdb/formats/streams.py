"""What is read: a file, a folder or stdin, gzipped or not."""

import codecs
import contextlib
import gzip
import importlib
import io
import itertools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

import webencodings

from pqdb.errors import Error, InvalidInput

MAX_LINE_CHARACTERS = 1 << 24
_CHUNK_BYTES = 1 << 18
_GZIP_MAGIC = b"\x1f\x8b\x08"


def optional(module: str, extra: str) -> Any:
    """Import a library that comes with one of pqdb's extras."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise Error(f"this needs pqdb's {extra} extra, which is missing: pip install {package}") from None


def pyarrow() -> Any:
    return optional("pyarrow", "arrow")


class Source:
    """A file that can be read more than once. A pipe is first copied to a temporary file.

    `say` is given the notes for the user. A file in a folder passes its notes to that `folder`. A table in
    memory has no `path`.
    """

    can_be_read_again = True

    def __init__(self, path: str | None, say: Callable[[str], None], folder: "Source | None" = None) -> None:
        self.path = path or ""
        self.name = "stdin" if path == "-" else self.path
        self.is_folder = path != "-" and os.path.isdir(self.path)
        self._say, self._folder = say, folder
        self._notes: set[str] = set()
        self._files = contextlib.ExitStack()
        self._raw = io.BytesIO() if path is None or self.is_folder else self._open()
        self._size = self._raw.seek(0, os.SEEK_END)

    def _open(self) -> IO[bytes]:
        if self.path == "-":
            return self.spool(sys.stdin.buffer)
        file = self._files.enter_context(open(self.path, "rb"))  # noqa: SIM115
        return file if file.seekable() else self.spool(file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._files.close()

    def part(self, path: str) -> "Source":
        """A file in this folder."""
        return Source(path, self._say, self)

    def spool(self, stream: IO[bytes]) -> IO[bytes]:
        """The rest of a stream, in a temporary file that lasts as long as this source."""
        copy = self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, copy, _CHUNK_BYTES)
        copy.seek(0)
        return copy

    def stream(self, random_access: bool = False) -> IO[bytes]:
        """The content from its start, unzipped. It ends any earlier stream, and must not be closed."""
        self._raw.seek(0)
        is_zipped = self._raw.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC
        self._raw.seek(0)
        if not is_zipped:
            return self._raw
        unzipped: Any = gzip.GzipFile(fileobj=self._raw, mode="rb")
        return self.spool(unzipped) if random_access else unzipped

    def share_read(self) -> float:
        return self._raw.tell() / max(self._size, 1)

    def text(self, encoding: str) -> Iterator[str]:
        """The text in pieces. Under the default, utf-8, a byte order mark may say that it is UTF-16."""
        stream = self.stream()
        chunks = iter(lambda: stream.read(_CHUNK_BYTES), b"")
        line = 1
        try:
            if encoding == "utf-8":
                pieces, _ = webencodings.iter_decode(chunks, encoding, errors="strict")
            else:
                pieces = codecs.iterdecode(chunks, encoding)
            for piece in pieces:
                line += piece.count("\n")
                yield piece
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            cause = f"this is not {encoding} text; name its encoding, as in --encoding cp1252"
            raise self.error(line, cause) from None

    def lines(self, encoding: str, skip: int = 0) -> Iterator[tuple[int, str]]:
        """Each line below the first `skip`: its number, and its text with the line ending."""
        return itertools.islice(enumerate(self._lines(encoding), 1), skip, None)

    def _lines(self, encoding: str) -> Iterator[str]:
        count, unfinished = 0, ""
        for piece in self.text(encoding):
            *lines, unfinished = io.StringIO(unfinished + piece, newline="").readlines()
            yield from lines
            count += len(lines)
            if len(unfinished) >= MAX_LINE_CHARACTERS:
                cause = f"the line is over the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise self.error(count + 1, cause)
        if unfinished:
            yield unfinished

    def error(self, number: int | None, cause: object, unit: str = "line") -> InvalidInput:
        place = self.name if number is None else f"{self.name}, {unit} {number}"
        return InvalidInput(f"{place}: {cause}")

    def note(self, message: str) -> None:
        """Tell the user of a choice made for them, once however often the file is read."""
        if self._folder is not None:
            self._folder.note(message)
        elif message not in self._notes:
            self._notes.add(message)
            self._say(f"{self.name}: {message}")
