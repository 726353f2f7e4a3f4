"""Kill -9 a process at random moments of its writes and upkeep, and see what is left."""

import contextlib
import itertools
import shutil
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from tools.faults.processes import Child, shared_numbers
from tools.faults.script import KINDS, Script, check_searches, require, set_up

TARGETS = ("insert", "delete", "train", "compact", "backup")
_ACTIVITIES = ("between calls", *KINDS, "train", "compact", "backup")
_ACKNOWLEDGED, _ACTIVITY = range(2)


def _upkeep(db: pqdb.Database, target: str, copy: Path) -> None:
    {"train": db["rows"].train, "compact": db.compact, "backup": lambda: db.backup(copy)}[target]()


def _victim(path: Path, backups: Path, script: Script, target: str, status: np.ndarray) -> None:
    db = pqdb.open(path)
    for number in itertools.count(int(status[_ACKNOWLEDGED]) + 1):
        status[_ACTIVITY] = _ACTIVITIES.index(script.step(number).kind)
        script.perform(db, number)
        status[_ACKNOWLEDGED], status[_ACTIVITY] = number, 0
        if target not in KINDS and number % 3 == 0:
            status[_ACTIVITY] = _ACTIVITIES.index(target)
            _upkeep(db, target, backups / str(number))
            status[_ACTIVITY] = 0


def check(path: Path, script: Script, first: int, last: int, rng: np.random.Generator) -> int:
    with pqdb.open(path) as db:
        require(not (problems := db.verify()), f"verify found {problems}")
        step = script.step_of(db["rows"].get(script.ids), first, last)
        check_searches(db, [script], [step], rng)
        return step


def _kill_during(child: Child, status: np.ndarray, target: str, delay: float) -> None:
    while status[_ACTIVITY] != _ACTIVITIES.index(target):
        if child.has_ended:
            child.result()
        time.sleep(0.0001)
    time.sleep(delay)
    if child.has_ended:
        child.result()


def run(folder: Path, kills: int = 200, rows: int = 4000, seed: int = 0) -> dict[str, Any]:
    """Goes on until each of the five kinds of call has been under way at its share of the kills."""
    path, backups, rng = folder / "kills.pqdb", folder / "backups", np.random.default_rng(seed)
    script, status, seconds = Script(seed, 0, rows), shared_numbers(2), dict.fromkeys(KINDS, 0.004)
    with pqdb.open(path) as db:
        set_up(db, [script])
        for target in TARGETS[2:]:
            started = time.perf_counter()
            _upkeep(db, target, backups / "0")
            seconds[target] = time.perf_counter() - started
    landed: Counter[str] = Counter()
    unacknowledged = 0
    while due := [target for target in TARGETS if landed[target] < kills // len(TARGETS)]:
        target, status[_ACTIVITY] = due[rng.integers(len(due))], 0
        shutil.rmtree(backups, ignore_errors=True)
        backups.mkdir()
        # With a bystander, LMDB cannot start its lock table afresh, and must recover the dead writer's lock.
        is_watched = target != "compact" and rng.random() < 0.5
        with pqdb.open(path) if is_watched else contextlib.nullcontext() as bystander:
            with Child(_victim, path, backups, script, target, status) as child:
                _kill_during(child, status, target, seconds[target] * rng.random())
            landed[_ACTIVITIES[status[_ACTIVITY]]] += 1
            acknowledged = int(status[_ACKNOWLEDGED])
            if bystander is not None:
                check(path, script, acknowledged, acknowledged + 1, rng)
        # A commit that reached the file just before the kill may show only now.
        status[_ACKNOWLEDGED] = step = check(path, script, acknowledged, acknowledged + 1, rng)
        unacknowledged += step - acknowledged
        for copy in backups.iterdir():
            if copy.suffix != ".partial":
                check(copy, script, int(copy.name), int(copy.name), rng)
        script.forget_before(step)
    return {
        "kills": landed.total(),
        "during": dict(landed),
        "steps": int(status[_ACKNOWLEDGED]),
        "whole but unacknowledged": unacknowledged,
    }
