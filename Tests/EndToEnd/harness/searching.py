"""Searches a state folder as someone who has taken its disk would."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from harness.usage import open_files


def readable(folder: Path, secrets: Iterable[bytes], pid: int | None = None) -> dict[bytes, list[str]]:
    """The secrets that are in a file's name or contents under `folder`, each with those files.

    With `pid`, the files there that this process has open and unlinked are searched too.
    """
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "reserve"]
    files = {str(path.relative_to(folder)): path for path in paths} | (unlinked_files(folder, pid) if pid else {})
    wanted = list(secrets)
    found: dict[bytes, list[str]] = {}
    for name, path in files.items():
        with contextlib.suppress(FileNotFoundError):
            contents = name.encode() + path.read_bytes()
            for secret in wanted:
                if secret in contents:
                    found.setdefault(secret, []).append(name)
    return found


def unlinked_files(folder: Path, pid: int) -> dict[str, Path]:
    """The files that a process has open and that were under `folder`, by their former names."""
    files = open_files(pid).items()
    return {name: file for name, file in files if name.startswith(f"{folder}/") and name.endswith("(deleted)")}
