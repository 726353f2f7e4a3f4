"""pqdb's own files, whether it is installed in a folder, in a zip file or in a frozen program."""

import sys
from collections.abc import Iterator
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

LOCATION = Path(__file__).parents[1]  # which may lie inside a zip file


def read(path: str) -> bytes:
    """A file by its path in the package, such as "indexes/ivfpq/search/stop_rule.npy"."""
    return resources.files("pqdb").joinpath(path).read_bytes()


def has(path: str) -> bool:
    return resources.files("pqdb").joinpath(path).is_file()


def _version_file() -> bytes:
    return read("__init__.py") if has("__init__.py") else b""


_IMPORTED_VERSION_FILE = _version_file()


def is_replaced() -> bool:
    """Whether the files are now another version's than the one that this process imported."""
    return _version_file() != _IMPORTED_VERSION_FILE


def paths() -> list[str]:
    """Of all files but Python's caches, in order."""
    return sorted(_paths_in(resources.files("pqdb"), ""))


def _paths_in(folder: Traversable, prefix: str) -> Iterator[str]:
    for entry in folder.iterdir():
        if entry.is_file():
            yield prefix + entry.name
        elif entry.name != "__pycache__":
            yield from _paths_in(entry, f"{prefix}{entry.name}/")


def is_frozen() -> bool:
    """Whether a tool such as PyInstaller has made a program of it."""
    return hasattr(sys, "frozen")


def is_lasting_folder() -> bool:
    """Whether files that are put in it stay. A frozen program may unpack itself anew for each run."""
    return LOCATION.is_dir() and not is_frozen()
