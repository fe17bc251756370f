"""Writes that survive a crash, checked reads, and listings without a system's own files.

A run's folder may come from anyone, so nothing here reads, writes or deletes through a link.
"""

import contextlib
import io
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from jaxrl_hier._errors import UsageError, require

PARTIAL = ".partial"
KINDS = ("checkpoints", "best", "snapshots")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini", "lost+found")


def entries(folder: Path) -> set[str]:
    """Return the names in a folder, but for hidden ones and those that a system leaves there."""
    names = os.listdir(folder) if os.path.isdir(folder) else []
    return {name for name in names if not name.startswith(".") and name not in _SYSTEM_FILES}


def require_plain(folder: Path, *names: str) -> Path:
    """Return a path within a folder, unless the way there has a link, a pipe or a device."""
    for name in names:
        folder = folder / name
        with contextlib.suppress(OSError):  # What cannot be looked at cannot be opened either.
            mode = folder.lstat().st_mode
            require(
                stat.S_ISREG(mode) or stat.S_ISDIR(mode),
                f"{folder} is a {'link' if stat.S_ISLNK(mode) else 'pipe or a device'}, which "
                "could lead to any of your files. Remove it, or put the real thing in its place.",
            )
    return folder


def require_all_plain(path: Path) -> None:
    """Refuse a folder that another library is about to read, unless all that it holds is plain."""
    if require_plain(path.parent, path.name).is_dir():
        for entry in path.iterdir():
            require_all_plain(entry)


def read(folder: Path, *names: str) -> bytes:
    """Return the contents of a file within a folder. A missing file is empty."""
    file = require_plain(folder, *names)
    return file.read_bytes() if file.exists() else b""


def make_output_folder(folder: Path, *runs: str | os.PathLike[str]) -> None:
    """Make a folder that the user named, unless the way there takes a link inside these runs."""
    insides = [Path(run).expanduser().resolve() for run in runs]
    for path in (folder.absolute(), *folder.absolute().parents):
        if path.name and any(map(path.parent.resolve().is_relative_to, insides)):
            require_plain(path.parent, path.name)
    folder.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    """Delete a folder of ours as far as possible, or whatever stands in its place."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def saved_steps(run: Path, kind: str = "checkpoints") -> list[int]:
    """Return the steps of a run's checkpoints, or of those in another folder, oldest first."""
    folder = require_plain(run, kind)
    steps = {int(name) for name in entries(folder) if name.isdecimal()}
    return sorted(step for step in steps if _is_folder_or_link(folder / str(step)))


def read_json(file: Path, kinds: dict[str, type], remedy: str) -> dict[str, Any]:
    """Return a file's object, which must have entries of these types. A missing file is empty."""
    if not require_plain(file.parent, file.name).exists():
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
        with partial.open("xb") as stream:
            stream.write(data)
        sync(partial)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a stream, whose contents `replace` a file if all goes well."""
    stream = io.BytesIO()
    yield stream
    replace(path, stream.getvalue())


def open_to_append(path: Path) -> BinaryIO:
    """Open a file without a buffer. One with a second name, or hard link, is copied first."""
    if require_plain(path.parent, path.name).exists() and path.stat().st_nlink > 1:
        replace(path, path.read_bytes())
    return path.open("ab", buffering=0)


def _is_folder_or_link(path: Path) -> bool:
    """A link counts as a damaged checkpoint, so that it is named and then set aside."""
    return path.is_symlink() or path.is_dir()
