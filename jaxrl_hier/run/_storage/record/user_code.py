"""The user's files that a run names: whether they have changed, and where they have moved."""

import contextlib
import hashlib
import json
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxrl_hier._settings.nested import Settings, flatten
from jaxrl_hier._settings.references import source_file, split_file_reference


def code_hashes(settings: Settings) -> dict[str, str]:
    """Return the SHA-256 of the file behind each reference to code that is not ours."""
    return {
        value: file_digest(file)
        for _, value in flatten(settings)
        if isinstance(value, str)
        and not value.startswith(("jaxrl_hier.", "jaxrl_hier:"))
        and (file := source_file(value))
    }


def file_digest(file: Path) -> str:
    """Return a file's SHA-256, or no text for anything but a readable file."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return ""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def last_hashes(record: dict[str, Any]) -> dict[str, str]:
    """Return the hashes of the files with which a run last trained."""
    return record.get("code", {}) | (record.get("history") or [{}])[-1].get("code", {})


def has_changed(reference: str, digest: str, stored: dict[str, str]) -> bool | None:
    """Tell whether a file has changed since a run stored its hash, or None if it stored none."""
    known = _digests(reference, stored)
    return digest not in known if known else None


def without_folders(value: Any) -> Any:
    """Return settings, or one value, with only the file's name in each `file.py:name`."""
    return _map_files(value, lambda file, _: _names(file)[-1])


def comparable(value: Any) -> Any:
    """Return settings as JSON holds them, without the files' folders, and with 1 for 1.0."""

    def number(text: str) -> float:
        return int(x) if (x := float(text)).is_integer() else x

    return without_folders(json.loads(json.dumps(value), parse_float=number))


def relocated(value: Any, run: Path, record: dict[str, Any]) -> Any:
    """Return settings, or one value, with each `file.py:name` pointing to where the file is now."""

    def find(file: str, reference: str) -> Path:
        digests = _digests(reference, last_hashes(record))
        return _find(Path(file), digests, run, record.get("path")).resolve()

    return _map_files(value, find)


def moved_with(path: Path, run: Path, origin: str | None) -> Path | None:
    """Return where a path would be if it had moved with a run, whose folder was `origin`."""
    with contextlib.suppress(ValueError):  # Windows has no relative path between two drives
        return Path(os.path.normpath(run / os.path.relpath(path, origin))) if origin else None
    return None


def _map_files(value: Any, function: Callable[[str, str], object]) -> Any:
    """Replace the file in each `file.py:name` by `function(file, reference)`."""
    if isinstance(value, dict):
        return {key: _map_files(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_files(item, function) for item in value]
    parts = split_file_reference(value)
    return f"{function(parts[0], value)}:{parts[1]}" if parts else value


def _digests(reference: str, stored: dict[str, str]) -> set[str]:
    return {x for name, x in stored.items() if without_folders(name) == without_folders(reference)}


def _names(file: object) -> list[str]:
    """Split a path that any system may have written."""
    return re.split(r"[/\\]", str(file))


def _find(file: Path, digests: set[str], run: Path, origin: str | None) -> Path:
    """Find the file that a run named while its folder was `origin`.

    The first choice lies in the same place relative to the run. The next is the stored path.
    Failing those, it is the nearest file of that name and content in a folder above the run.
    """
    for place in (moved_with(file, run, origin), file) if origin else ():
        if place and os.path.isfile(place):
            return place
    names = _names(file)[1:]
    roots = (run, *run.parents, Path.cwd())
    places = (root.joinpath(*names[i:]) for root in roots for i in range(len(names)))
    near = [place for place in places if os.path.isfile(place)]
    unchanged = [place for place in near if file_digest(place) in digests]
    found = next(filter(os.path.isfile, [*unchanged, file, *near]), file)
    if near and found == file != near[0]:
        warnings.warn(f"The run in {run} uses {file}, and not {near[0]}.", stacklevel=2)
    return found
