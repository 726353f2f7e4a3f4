"""Tells PyInstaller what it cannot find by following imports. An entry point in pyproject.toml leads here."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
