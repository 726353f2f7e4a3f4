"""Run a function in a new process, and measure memory and disk."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest.mock import patch


def isolated(function: Callable, *args, env: dict[str, str] | None = None):
    """`function(*args)` in a new interpreter, with `env` added to its environment."""
    context = multiprocessing.get_context("spawn")
    with patch.dict(os.environ, env or {}), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *args).result()


def memory() -> dict[str, int]:
    """This process's resident bytes (Linux): all of them, and those that no file backs."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    names = {"resident": "VmRSS", "private": "RssAnon"}
    return {name: int(fields[field].split()[0]) * 1024 for name, field in names.items()}


def growth(before: dict[str, int]) -> dict[str, int]:
    return {name: size - before[name] for name, size in memory().items()}


def disk(folder: Path) -> int:
    """Bytes in the folder's files, less any holes."""
    stats = [path.stat() for path in folder.rglob("*") if path.is_file()]
    return sum(min(stat.st_size, stat.st_blocks * 512) for stat in stats)
