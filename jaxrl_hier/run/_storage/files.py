"""Writes that survive a crash, checked reads, and listings without a system's own files."""

import contextlib
import fnmatch
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError

PARTIAL = ".partial"
_LITTER = (
    *(".ds_store", "._*", ".localized", "icon\r", "__macosx", ".appledouble", ".fseventsd"),
    *(".spotlight-v*", ".temporaryitems", ".trash*", "thumbs.db", "ehthumbs.db", "desktop.ini"),
    *("$recycle.bin", "system volume information", "lost+found", ".directory", ".nfs*"),
    *(".fuse_hidden*", "@eadir", ".ipynb_checkpoints", "__pycache__", ".gitkeep", ".keep"),
    f".jaxrl-hier-*{PARTIAL}",
)


def entries(folder: Path) -> set[str]:
    """Return the names in a folder, without those that a system or a file browser put there."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {x for x in names if not any(fnmatch.fnmatchcase(x.lower(), y) for y in _LITTER)}


def saved_steps(run: Path, kind: str = "checkpoints") -> list[int]:
    """Return the steps of a run's checkpoints, or of those in another folder, oldest first."""
    folder = run / kind
    steps = {int(name) for name in entries(folder) if name.isdecimal()}
    return sorted(step for step in steps if (folder / str(step)).is_dir())


def read_json(file: Path, kinds: dict[str, type], remedy: str) -> dict[str, Any]:
    """Return a file's object, which must have entries of these types. A missing file is empty."""
    if not file.exists():
        return {}
    with contextlib.suppress(ValueError):
        found = json.loads(file.read_bytes())
        if isinstance(found, dict) and all(isinstance(found.get(k), x) for k, x in kinds.items()):
            return found
    raise UsageError(f"{file} is damaged. {remedy}")


@contextlib.contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Add the path to an error that names none, such as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and not error.filename:
            error.filename = str(path)
        raise


def sync(path: Path) -> None:
    """Push a file, or a folder's list of entries, to the disk.

    Windows syncs only files that are open for writing. Neither it nor some network file systems
    can sync a folder.
    """
    is_folder = path.is_dir()
    with contextlib.suppress(OSError) if is_folder else writing_to(path):
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def replace(path: Path, data: bytes) -> None:
    """Write a file whole or not at all. It takes the place of any link, whose target stays."""
    partial = path.with_name(f".jaxrl-hier-{secrets.token_hex(8)}{PARTIAL}")
    try:
        with writing_to(path), partial.open("xb") as stream:
            stream.write(data)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
