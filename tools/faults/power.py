"""Cut the power, in simulation. It needs Linux and a C compiler.

A writer's writes, syncs and renames are recorded. Just before each sync takes effect, the disk holds what was
synced earlier and any subset of the other sectors. It must open to the last acknowledged step or later.
"""

import os
import shutil
import struct
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import pqdb
from tools.faults.kills import check
from tools.faults.script import Script, require, set_up
from tools.faults.upkeep import shrink_limits

WRITE, SYNCED_WRITE, SYNC, SYNC_FOLDER, RENAME, ACKNOWLEDGED = range(6)
_HEADER = struct.Struct("4q")
_SECTOR = 512
_COMPACT_EVERY = 50  # steps


class Event(NamedTuple):
    kind: int
    inode: int
    offset: int  # or the step that is acknowledged
    data: bytes


def _write(path: str, seed: str, rows: str, steps: str, sync: str) -> None:
    shrink_limits()
    script = Script(int(seed), 0, int(rows))
    with pqdb.open(path, sync=sync == "True") as db, open(os.environ["POWER_LOG"], "ab", 0) as log:
        for number in range(1, int(steps) + 1):
            script.perform(db, number)
            log.write(_HEADER.pack(ACKNOWLEDGED, 0, number, 0))
            if number % _COMPACT_EVERY == _COMPACT_EVERY // 2:
                db.compact()


def record(path: Path, *arguments: Any) -> list[Event]:
    library, log = path.with_name("power.so"), path.with_name("power.log")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_suffix(".c")], check=True)
    log.write_bytes(b"")
    command = [sys.executable, "-m", "tools.faults.power", path, *map(str, arguments)]
    variables = os.environ | {"LD_PRELOAD": str(library), "POWER_LOG": str(log)}
    subprocess.run(command, check=True, env=variables, cwd=Path(__file__).parents[2])
    events = []
    with log.open("rb") as file:
        while header := file.read(_HEADER.size):
            kind, inode, offset, size = _HEADER.unpack(header)
            events.append(Event(kind, inode, offset, file.read(size)))
    return events


def _put(contents: bytearray, offset: int, data: bytes) -> None:
    contents.extend(bytes(max(0, offset - len(contents))))
    contents[offset : offset + len(data)] = data


class Disk:
    """One database folder: what is surely stored, and what may be."""

    def __init__(self, path: Path) -> None:
        self._data, self._folder = path / "data.mdb", path.stat().st_ino
        self._named = [self._data.stat().st_ino]  # the files that data.mdb may be, the synced one first
        self._synced = defaultdict(bytearray, {self._named[0]: bytearray(self._data.read_bytes())})
        self._pending: dict[int, list[Event]] = defaultdict(list)
        self.acknowledged = 0

    def moments(self, events: list[Event]) -> Iterator[None]:
        """Follow the events, and stop before each that makes something sure."""
        for event in events:
            kind, inode = event.kind, event.inode
            if kind in (WRITE, SYNCED_WRITE):
                self._pending[inode].append(event)
            elif kind == RENAME and event.data == bytes(self._data):
                self._named.append(inode)
            elif kind == ACKNOWLEDGED:
                self.acknowledged = event.offset
            if kind in (SYNC, SYNCED_WRITE):
                if inode in self._named:
                    yield
                for done in self._pending.pop(inode, []) if kind == SYNC else [self._pending[inode].pop()]:
                    _put(self._synced[inode], done.offset, done.data)
            elif kind == SYNC_FOLDER and inode == self._folder:
                yield
                while len(self._named) > 1:  # a later file may get its number
                    self._pending.pop(gone := self._named.pop(0), None)
                    del self._synced[gone]
        yield

    def after_a_cut(self, share: float, piece: int, rng: np.random.Generator) -> bytearray:
        """With that share of the unsynced pieces."""
        inode = self._named[-1 if rng.random() < share else 0]
        contents = self._synced[inode].copy()
        for _, _, offset, data in self._pending[inode]:
            for start in range(offset - offset % piece, offset + len(data), piece):
                if rng.random() < share:
                    _put(contents, max(start, offset), data[max(start - offset, 0) : start - offset + piece])
        return contents


def cut(
    disk: Disk, events: list[Event], path: Path, script: Script, may_lose: int, cuts: int, seed: int
) -> Counter[str]:
    """Make about so many cuts, and one wherever a renaming is not yet synced."""
    rng, found = np.random.default_rng(seed), Counter[str]()
    chance = cuts / max(1, sum(event.kind in (SYNC, SYNCED_WRITE) for event in events))
    for _ in disk.moments(events):
        found["moments"] += 1
        if rng.random() < chance or len(disk._named) > 1:
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
            share, piece = rng.choice([0, 0.1, 0.5, 0.9, 0.99, 1]), int(rng.choice([_SECTOR, 4096, 1 << 20]))
            (path / "data.mdb").write_bytes(disk.after_a_cut(share, piece, rng))
            step = check(path, script, max(0, disk.acknowledged - may_lose), disk.acknowledged + 1, rng)
            with pqdb.open(path, sync=False) as db:
                script.perform(db, step + 1)
            lost = (script.state(step) != script.state(disk.acknowledged)).any() and step < disk.acknowledged
            found.update({"cuts": 1, "lost the last step": int(lost)})
    return found


def prepare(folder: Path, script: Script) -> tuple[Path, Disk]:
    with pqdb.open(path := folder.resolve() / "power.pqdb") as db:
        set_up(db, [script])
    return path, Disk(path)


def run(folder: Path, steps: int = 120, cuts: int = 150, rows: int = 1200, seed: int = 0) -> dict[str, Any]:
    figures = {}
    for sync in (True, False):
        script, rng = Script(seed, 0, rows), np.random.default_rng(seed)
        path, disk = prepare(folder / str(sync), script)
        events = record(path, seed, rows, steps, sync)
        figures[f"sync={sync}"] = dict(
            cut(disk, events, path.with_name("cut.pqdb"), script, not sync, cuts, seed)
        )
        is_whole = disk.after_a_cut(1, _SECTOR, rng) == (path / "data.mdb").read_bytes()
        require(is_whole and disk.acknowledged == steps, "some of the writes were not recorded")
    return figures


if __name__ == "__main__":
    _write(*sys.argv[1:])
