"""The cache of peers' built indexes, with the time, disk and memory that each took."""

import fcntl
import importlib
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

from bench.datasets import Dataset
from bench.peers import CACHE, PEERS, Peer
from bench.process import disk, growth, isolated, memory


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def write(path: Path, value) -> None:
    """Write JSON, so that an interrupted run leaves no half file."""
    part = path.with_suffix(f".{os.getpid()}.part")
    part.parent.mkdir(parents=True, exist_ok=True)
    part.write_text(json.dumps(value))
    part.replace(path)


def cached(path: Path, compute):
    """The JSON in `path`, written from `compute()` if missing."""
    if not path.exists():
        write(path, compute())
    return json.loads(path.read_text())


def describe(variant: dict) -> str:
    return " ".join(value if isinstance(value, str) else f"{key}={value}" for key, value in variant.items())


def locate(name: str, data: Dataset, variant: dict, suffix: str = "") -> Peer:
    slug = re.sub(r"\W+", "-", f"{name} {describe(variant)}{suffix}")
    return PEERS[name](data, CACHE / data.name / slug, variant)


def timed_build(peer: Peer, *args) -> dict:
    importlib.import_module(peer.module)
    _ = peer.data.train
    start, cpu = time.perf_counter(), time.process_time()
    peer.build(*args)
    return {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}


def _build(name: str, source: Path, variant: dict) -> dict:
    peer = locate(name, Dataset(source), variant)
    shutil.rmtree(peer.folder, ignore_errors=True)
    peer.folder.mkdir(parents=True)
    facts = timed_build(peer)
    peer.save()
    return facts


def _footprint(name: str, source: Path, variant: dict) -> dict:
    peer = locate(name, Dataset(source), variant)
    importlib.import_module(peer.module)
    before = memory()
    peer.load()
    search = peer.searcher(10, 32, peer.depths[-1])
    for query in peer.data.test[: None if peer.library else 300]:
        search(query)
    return {**growth(before), "disk": disk(peer.folder)}


def built(name: str, data: Dataset, variant: dict) -> dict:
    """Build the index unless it is cached. Returns its build time, disk, and memory when searched."""

    def compute():
        log(f"{data.name}: building {name} {describe(variant)}")
        return isolated(_build, name, data.path, variant) | isolated(_footprint, name, data.path, variant)

    folder = locate(name, data, variant).folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:  # another run may be building the same index
        fcntl.flock(lock, fcntl.LOCK_EX)
        return cached(folder.with_suffix(".json"), compute)
