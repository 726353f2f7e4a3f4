"""Update a backup through a pipe while either end is killed, the pipe is cut or a bit in it is flipped.

Another process searches the copy throughout. The ends are forked, so that they inherit the pipes.
"""

import contextlib
import functools
import itertools
import os
import time
from collections import Counter
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

import pqdb
from pqdb.maintenance.replication import pipe, sending
from pqdb.maintenance.replication.receiving import Receiver
from tools.faults import kills as killing
from tools.faults.processes import Child, shared_numbers
from tools.faults.script import DIM, Script, check_searches, require, set_up

KILLS, PIPE_FAULTS = ("sender killed", "receiver killed"), ("cut pipe", "garbled bit")
FAULTS = (*KILLS, *PIPE_FAULTS)
_SENDER, _RECEIVER = range(2)
_FIRST_STEP, _LAST_STEP, _ROUNDS, _STOP, _PROGRESS = range(5)  # places in the shared numbers
_NOT_BEGUN, _BEGUN, _ENDED = range(3)
_TRAIN_EVERY, _COMPACT_EVERY = 7, 11  # rounds
_READER_PAUSE = 0.01  # seconds
_FRAMES = 4  # that each end writes in a small update: begin, compare, changes and commit


class _FaultyStream:
    """In one of its frames, it ends at a random byte or flips a random bit."""

    def __init__(self, stream: IO[bytes], fault: str, frame: int, rng: np.random.Generator) -> None:
        self._stream, self._fault, self._frames_left, self._rng = stream, fault, frame, rng
        self._frame = bytearray()

    def write(self, data: bytes) -> None:
        self._frame += data

    def flush(self) -> None:
        frame, self._frame = self._frame, bytearray()
        self._frames_left -= 1
        if self._frames_left == 0:
            place = int(self._rng.integers(len(frame)))
            if self._fault == "cut pipe":
                self._stream.write(frame[:place])
                self._stream.close()
                return
            frame[place] ^= 1 << int(self._rng.integers(8))
        if self._stream.closed:
            raise BrokenPipeError
        self._stream.write(frame)
        self._stream.flush()


class _Update:
    """One update, by two new processes."""

    def __init__(self, original: Path, copy: Path, status: np.ndarray) -> None:
        self._original, self._copy, self._status = original, copy, status
        self.spoil: dict[int, Any] = {}  # by end, what wraps the stream that it writes to

    def _streams(self, end: int) -> tuple[IO[bytes], IO[bytes]]:
        """Its input and output. It closes the other end's, so that it notices when that has gone."""
        (reading, other_writing), (other_reading, writing) = self._pipes[end], self._pipes[1 - end]
        os.close(other_writing)
        os.close(other_reading)
        output = os.fdopen(writing, "wb")
        return os.fdopen(reading, "rb"), self.spoil[end](output) if end in self.spoil else output

    def _send(self) -> tuple[str, float]:
        answers, requests = self._streams(_SENDER)
        with pqdb.open(self._original, readonly=True) as db:
            self._status[_PROGRESS], started, outcome = _BEGUN, time.perf_counter(), "done"
            try:
                sending.send(
                    db._environment, functools.partial(pipe.ask, requests, answers), str(self._copy), True
                )
            except (EOFError, pqdb.Corrupt) as error:
                outcome = type(error).__name__
            self._status[_PROGRESS] = _ENDED
            return outcome, time.perf_counter() - started

    def _receive(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            pipe.serve(Receiver(Path), *self._streams(_RECEIVER))

    def run(self, victim: int | None = None, delay: float = 0.0) -> tuple[str, float]:
        """How it ended, and the seconds that it took. A kill that came too late gives "done"."""
        self._status[_PROGRESS], self._pipes = _NOT_BEGUN, (os.pipe(), os.pipe())
        with Child(self._send, method="fork") as sender, Child(self._receive, method="fork") as receiver:
            for number in itertools.chain(*self._pipes):
                os.close(number)
            if victim is not None:
                while self._status[_PROGRESS] == _NOT_BEGUN and not sender.has_ended:
                    time.sleep(0.0001)
                time.sleep(delay)
                (sender, receiver)[victim].kill()
            if victim != _RECEIVER:
                receiver.result()
            if victim == _SENDER:
                return "done" if self._status[_PROGRESS] == _ENDED else "killed", delay
            return cast(tuple[str, float], sender.result())


def _read(copy: Path, script: Script, status: np.ndarray) -> None:
    rng = np.random.default_rng(0)
    with pqdb.open(copy, readonly=True) as db:
        while not status[_STOP]:
            first = int(status[_FIRST_STEP])
            for options in ({}, {"where": {"shelf": 3}}, {"text": "shelf3"}):  # outside any snapshot too
                require(len(db["rows"].search(rng.normal(size=DIM), **options)) == 10, "hits are missing")
            with db.snapshot():
                step = script.step_of(db["rows"].get(script.ids), first, int(status[_LAST_STEP]))
                check_searches(db, [script], [step], rng)
            status[_ROUNDS] += 1
            time.sleep(_READER_PAUSE)


def _change(path: Path, script: Script, status: np.ndarray, round: int) -> int:
    """Write to the original, and return its version."""
    with pqdb.open(path, sync=False) as db:
        for _ in range(1 + round % 3):
            status[_LAST_STEP] += 1
            script.perform(db, int(status[_LAST_STEP]))
        if round % _TRAIN_EVERY == 0:
            db["rows"].train()
        if round % _COMPACT_EVERY == 0:
            db.compact()
        db["rows"].wait()
        return db.version


def run(
    folder: Path, kills: int = 200, pipe_faults: int = 100, rows: int = 4000, seed: int = 0
) -> dict[str, Any]:
    """Goes on until each fault has struck its share of updates. Counts at which commit that left the copy."""
    original, copy, rng = folder / "original.pqdb", folder / "copy.pqdb", np.random.default_rng(seed)
    script, status = Script(seed, 0, rows), shared_numbers(5)
    with pqdb.open(original) as db:
        set_up(db, [script])
        db.backup(copy)
        check_searches(db, [script], [0], rng)  # so that the children inherit the kernels
        steps, at = {db.version: 0}, db.version  # the script's step at each version; the copy's version
    wanted = dict.fromkeys(KILLS, kills // 2) | dict.fromkeys(PIPE_FAULTS, pipe_faults // 2)
    left_at: dict[str, Counter[str]] = {fault: Counter() for fault in FAULTS}
    seconds = 0.0  # that the last whole update took

    def check_copy() -> int:
        with pqdb.open(copy, readonly=True) as db:
            require((version := db.version) in steps, "the copy is at no commit that was sent")
        killing.check(copy, script, steps[version], steps[version], rng)
        status[_FIRST_STEP] = steps[version]
        return version

    with Child(_read, copy, script, status) as reader:
        for round in itertools.count(1):
            if not (due := [fault for fault in FAULTS if left_at[fault].total() < wanted[fault]]):
                break
            newest = _change(original, script, status, round)
            steps[newest] = int(status[_LAST_STEP])
            fault, update = due[rng.integers(len(due))], _Update(original, copy, status)
            if fault in KILLS:
                outcome, _ = update.run(KILLS.index(fault), seconds * rng.random())
            else:
                frame = int(rng.integers(1, _FRAMES + 1))
                spoil = functools.partial(_FaultyStream, fault=fault, frame=frame, rng=rng)
                update.spoil[int(rng.integers(2))] = spoil
                outcome, _ = update.run()
            before, at = at, check_copy()
            require(at == newest or (at == before and outcome != "done"), "the copy is at a wrong commit")
            if outcome != "done":
                left_at[fault]["new commit" if at == newest else "old commit"] += 1
            outcome, took = _Update(original, copy, status).run()
            seconds = seconds if at == newest else took
            at = check_copy()
            require(outcome == "done" and at == newest, "the update after a fault failed")
            if reader.has_ended:
                reader.result()
        status[_STOP] = 1
        reader.result()
    return {fault: dict(counts) for fault, counts in left_at.items()} | {
        "reader's rounds": int(status[_ROUNDS])
    }
