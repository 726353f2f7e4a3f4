"""Carrying the messages through the pipes of a command, such as ssh, which starts pqdb at the other end.

The command is only ever given the words of `RECEIVER`. ssh hands its arguments to a shell, so the
destination's path travels as data.
"""

import contextlib
import struct
import subprocess
from collections.abc import Iterator, Sequence
from typing import IO
from zlib import crc32

from pqdb import errors
from pqdb.maintenance.replication import messages
from pqdb.maintenance.replication.receiving import Receiver
from pqdb.store.interrupts import contextmanager

RECEIVER = ("pqdb", "receive-backup")
_REQUEST, _ANSWER, _FAILURE = b"pqdb>", b"pqdb<", b"pqdb!"  # a frame starts with one of these
_HEADER, _SUM = struct.Struct("<5sII"), struct.Struct("<I")  # that mark, the message's length and its CRC-32
_EXIT_PATIENCE = 5.0  # seconds that the command gets to end, once its pipes are closed
_LONGEST_PROBLEM = 2000  # characters
_ERRORS = {
    kind.__name__: kind for kind in errors.Error.__subclasses__() if kind.__module__ == errors.__name__
}


class Disconnected(errors.Error):
    """The pipe ended too early. The copy is at a whole commit: its old one, or else the new."""


def _write(stream: IO[bytes], mark: bytes, message: bytes) -> None:
    header = _HEADER.pack(mark, len(message), crc32(message))
    stream.write(header + _SUM.pack(crc32(header)))  # so that a garbled length is not waited for
    stream.write(message)
    stream.flush()


def _read(stream: IO[bytes], *marks: bytes) -> tuple[bytes, bytes]:
    """A frame's mark and message. Raises EOFError if the stream ends first."""
    start = stream.read(_HEADER.size + _SUM.size)
    if len(start) < _HEADER.size + _SUM.size:
        raise EOFError
    mark, length, checksum = _HEADER.unpack_from(start)
    if mark not in marks:
        raise messages.garbled(f"it starts with {start!r}, as when a login script prints something")
    if (
        crc32(start[: _HEADER.size]) != _SUM.unpack_from(start, _HEADER.size)[0]
        or length > messages.MOST_BYTES
    ):
        raise messages.garbled("a message has a damaged header")
    if len(message := stream.read(length)) < length:
        raise EOFError
    if crc32(message) != checksum:
        raise messages.garbled("a message fails its checksum")
    return mark, message


def serve(receiver: Receiver, requests: IO[bytes], answers: IO[bytes]) -> bool:
    """Answer until the requests end. Returns False after a failure, which the sender is told of."""
    try:
        with contextlib.closing(receiver), contextlib.suppress(EOFError):
            while True:
                _write(answers, _ANSWER, receiver.answer(_read(requests, _REQUEST)[1]))
    except errors.Error as error:
        problem = error.problem.encode(errors="backslashreplace").decode()
        _write(answers, _FAILURE, messages.encode(type(error).__name__, problem, error.advice))
        return False
    return True


def ask(requests: IO[bytes], answers: IO[bytes], request: bytes) -> bytes:
    """Returns the answer, or raises the receiver's error. Raises EOFError if neither comes."""
    with contextlib.suppress(OSError):  # if the other end has gone, its last answer may say why
        _write(requests, _REQUEST, request)
    mark, answer = _read(answers, _ANSWER, _FAILURE)
    if mark == _FAILURE:
        raise _failure(answer)
    return answer


def _failure(message: bytes) -> errors.Error:
    match messages.decode(message):
        case [str(kind), str(problem), str() | None as advice]:
            return _ERRORS.get(kind, errors.Error)(problem[:_LONGEST_PROBLEM], advice=advice)
    return messages.garbled()


def _end(process: subprocess.Popen[bytes]) -> int:
    """Returns its exit status."""
    for stream in filter(None, (process.stdin, process.stdout)):
        with contextlib.suppress(OSError):
            stream.close()
    with contextlib.suppress(subprocess.TimeoutExpired):
        return process.wait(_EXIT_PATIENCE)
    process.kill()
    return process.wait()


@contextmanager
def through(command: Sequence[str]) -> Iterator[messages.Exchange]:
    """Start a receiver with a command. The command's own messages and prompts go to this process's stderr."""

    def exchange(request: bytes) -> bytes:
        assert process.stdin is not None and process.stdout is not None
        try:
            return ask(process.stdin, process.stdout, request)
        except EOFError:
            problem = f"{command[0]} ended with status {_end(process)} before it had confirmed the backup"
            raise Disconnected(problem) from None

    try:
        process = subprocess.Popen([*command, *RECEIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    except OSError as error:
        raise errors.InvalidInput(f"{command[0]} cannot be run: {error.strerror}") from None
    try:
        yield exchange
    finally:
        _end(process)
