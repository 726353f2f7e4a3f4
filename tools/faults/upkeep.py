"""Kill -9 a writer while its background upkeep is under way, and see what is left."""

import contextlib
import itertools
import threading
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import pqdb
from pqdb.indexes.columns import index as columns
from pqdb.indexes.ivfpq.training import generation, policy, trainer
from pqdb.indexes.text import index as text
from pqdb.maintenance import upkeep
from pqdb.rows import idmap, index, tail, writer
from pqdb.rows import upkeep as row_upkeep
from tools.faults.kills import check
from tools.faults.processes import Child, shared_numbers
from tools.faults.script import Script, require, set_up

TARGETS = {
    "training": (trainer.Trainer, "train"),
    "switching": (generation.Generation, "switch"),
    "merging cells": (generation.Generation, "merge_cells"),
    "merging ids": (row_upkeep.IdMerges, "maintain"),
    "merging columns": (columns.Columns, "maintain"),
    "merging text": (text.TextIndex, "maintain"),
    "folding patches": (row_upkeep.PatchFolding, "maintain"),
}
_ACKNOWLEDGED = len(TARGETS)  # after a flag for each of those


def shrink_limits() -> None:
    """For the rest of this process, a few thousand rows need every kind of upkeep, and none is brief."""
    policy._FEWEST_UNMERGED, policy.FEWEST_AUTOMATIC_ROWS, tail.MOST_ROWS = 64, 256, 32
    idmap._CHUNK_ENTRIES, columns._SMALL, text._SMALL, index._FEW_ROWS = 32, 16, 64, 0
    writer._FEWEST_PATCHED, row_upkeep._FEWEST_FOLDED, row_upkeep._BLOCKS_A_STEP = 2, 32, 4
    upkeep._PAUSE = 0


def _flag(owner: type, name: str, status: np.ndarray, place: int) -> None:
    original = getattr(owner, name)

    def flagged(*arguments: Any, **options: Any) -> Any:
        status[place] = threading.current_thread() is not threading.main_thread()
        try:
            return original(*arguments, **options)
        finally:
            status[place] = 0

    setattr(owner, name, flagged)


def _victim(path: Path, script: Script, status: np.ndarray) -> None:
    shrink_limits()
    for place, (owner, name) in enumerate(TARGETS.values()):
        _flag(owner, name, status, place)
    db = pqdb.open(path)
    for number in itertools.count(int(status[_ACKNOWLEDGED]) + 1):
        script.perform(db, number)
        status[_ACKNOWLEDGED] = number


def _take_up(path: Path) -> None:
    shrink_limits()
    with pqdb.open(path) as db:
        db["rows"].wait()
    with pqdb.open(path, readonly=True) as db:
        db["rows"].wait()  # which raises if anything is due


def run(folder: Path, kills: int = 200, rows: int = 2000, seed: int = 0) -> dict[str, Any]:
    """Each kill comes soon after a kind of upkeep is seen, other than the one that has had most kills."""
    path, rng = folder / "upkeep.pqdb", np.random.default_rng(seed)
    script, status = Script(seed, 0, rows), shared_numbers(len(TARGETS) + 1)
    with pqdb.open(path) as db:
        set_up(db, [script])
    landed, counted, made = np.zeros(len(TARGETS), int), 0, Counter[str]()
    while counted < kills:
        status[:_ACKNOWLEDGED], wanted = 0, landed <= np.median(landed)
        with pqdb.open(path) if rng.random() < 0.5 else contextlib.nullcontext():
            with Child(_victim, path, script, status) as child:
                while not status[:_ACKNOWLEDGED][wanted].any():
                    if child.has_ended:
                        child.result()
                    time.sleep(0.0002)
                time.sleep(rng.choice([0.002, 0.01, 0.05]) * rng.random())
            landed += status[:_ACKNOWLEDGED]
            counted += bool(status[:_ACKNOWLEDGED].any())
            made["kills"] += 1
        step = check(path, script, int(status[_ACKNOWLEDGED]), int(status[_ACKNOWLEDGED]) + 1, rng)
        status[_ACKNOWLEDGED] = step
        if made["kills"] % 10 == 0 or counted == kills:
            Child(_take_up, path).result(120)
            check(path, script, step, step, rng)
            require(not list(path.glob("train-*")), "a lock file was left behind")
            made["taken up"] += 1
        script.forget_before(step)
    during = dict(zip(TARGETS, landed.tolist(), strict=True))
    return {**made, "during upkeep": counted, "during": during, "steps": int(status[_ACKNOWLEDGED])}
