"""Listing the files of a folder that are to be ingested, and why the others are not."""

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import webencodings

from pqdb.errors import InvalidInput, NotFound
from pqdb.texts.extras import library
from pqdb.values.arrays import describe

_IGNORE_FILES = ".gitignore", ".ignore", ".pqdbignore"  # a later one overrides an earlier one
Rules = list[tuple[str, Any]]  # from the outermost folder in: its path with a final separator, and patterns


class File(NamedTuple):
    path: str
    source: str
    size: int
    changed: tuple[int, int]  # the times of its last change of content and of status, in nanoseconds
    inode: int


def inside(folder: str | Path) -> str:
    """What the paths in a folder start with."""
    return os.path.join(folder, "")


def _patterns(lines: Sequence[str]) -> Any:
    return library("pathspec").GitIgnoreSpec.from_lines(lines)


def _rules_in(folder: Path) -> Rules:
    lines = []
    for name in _IGNORE_FILES:
        if (folder / name).is_file():
            lines += webencodings.decode((folder / name).read_bytes(), "utf-8")[0].splitlines()
    return [(inside(folder), _patterns(lines))] if lines else []


def _is_ignored(rules: Rules, path: str, is_folder: bool) -> bool:
    for start, patterns in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(start) + ("/" if is_folder else "")).include
        if verdict is not None:
            return verdict
    return False


def _rules_above(root: Path) -> Rules:
    """Those of the git repository around the folder, unless they ignore the folder that was asked for."""
    rules: Rules = []
    for folder in (root, *root.parents):
        rules = rules if folder == root else _rules_in(folder) + rules
        if (folder / ".git").exists():
            return [rule for rule in rules if not _is_ignored([rule], str(root), True)]
    return []


def _file(path: str, source: str, status: os.stat_result) -> File:
    return File(path, source, status.st_size, (status.st_mtime_ns, status.st_ctime_ns), status.st_ino)


def unreadable(error: Exception) -> str:
    return f"unreadable: {getattr(error, 'strerror', None) or error}"


class Walk:
    """One listing of a file or folder. It raises at once if that is missing or unreadable."""

    def __init__(self, root: Path, glob: Any, database: Path) -> None:
        globs = [glob] if isinstance(glob, str) else glob
        if globs is not None and not (
            isinstance(globs, list | tuple)
            and globs
            and all(isinstance(each, str) and each for each in globs)
        ):
            raise InvalidInput(
                f"glob must be a pattern such as '*.md', or a list of them, got {describe(glob)}"
            )
        self.root, self._database = root, str(database)
        self.files: list[File] = []
        self.folders = [root, *root.parents]  # and those inside it
        self.skipped: dict[str, str] = {}
        self.unknown: list[str] = []  # folders and files of which it cannot be told what they hold
        try:
            self._wanted = globs and _patterns(globs)
            status = root.stat()
            if stat.S_ISDIR(status.st_mode):
                self._walk()
            elif not stat.S_ISREG(status.st_mode):
                raise InvalidInput(f"{root} is neither a file nor a folder")
            elif self.is_wanted(str(root)):
                self.files.append(_file(str(root), root.name, status))
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"there is no file or folder {root}; nothing was changed") from None
        except InvalidInput:
            raise
        except (OSError, ValueError) as error:  # a ValueError is of a pattern
            raise InvalidInput(f"{root} is {unreadable(error)}; nothing was changed") from error

    def source_of(self, path: str) -> str:
        name = path.removeprefix(inside(self.root)) if path != str(self.root) else self.root.name
        return name.replace(os.sep, "/")

    def is_wanted(self, path: str) -> bool:
        return not self._wanted or self._wanted.match_file(self.source_of(path))

    def _skip(self, path: str, reason: str) -> None:
        self.skipped[self.source_of(path).encode(errors="backslashreplace").decode()] = reason

    def _reason_against(self, entry: os.DirEntry[str], rules: Rules) -> str | None:
        is_folder, attributes = (
            entry.is_dir(),
            getattr(entry.stat(follow_symlinks=False), "st_file_attributes", 0),
        )
        if entry.name.startswith(".") or attributes & stat.FILE_ATTRIBUTE_HIDDEN:
            return "hidden"
        if _is_ignored(rules, entry.path, is_folder):
            return "ignored"
        # A junction of Windows is a folder that is no symbolic link.
        if (is_folder or entry.is_symlink()) and (target := os.path.realpath(entry.path)) != entry.path:
            if inside(target).startswith(inside(self.root)):
                return f"a link to {self.source_of(target)}"
            return "a link that leaves the folder"
        if entry.path == self._database:
            return "the database itself"
        if entry.name != entry.name.encode(errors="replace").decode():
            return "its name is not UTF-8"
        return None if is_folder or entry.is_file() else "not a regular file"

    def _list(self, folder: Path, rules: Rules) -> Iterator[tuple[Path, Rules]]:
        """Note its files, and give its folders."""
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        rules = rules + _rules_in(folder)
        for entry in entries:
            try:
                if not entry.is_dir() and not self.is_wanted(entry.path):
                    continue
                if reason := self._reason_against(entry, rules):
                    self._skip(entry.path, reason)
                elif entry.is_dir():
                    self.folders.append(Path(entry.path))
                    yield Path(entry.path), rules
                else:
                    status = os.stat(entry.path)  # on Windows, the entry's own has no inode
                    self.files.append(_file(entry.path, self.source_of(entry.path), status))
            except OSError as error:
                self._skip(entry.path, unreadable(error))
                self.unknown.append(entry.path)

    def _walk(self) -> None:
        waiting = list(self._list(self.root, _rules_above(self.root)))
        while waiting:
            folder, rules = waiting.pop()
            try:
                waiting += self._list(folder, rules)
            except (OSError, ValueError) as error:
                self._skip(str(folder), unreadable(error))
                self.unknown.append(str(folder))
        self.files.sort()
