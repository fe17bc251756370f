"""A report's folder, in which only an earlier report's unedited files are replaced or removed."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from jaxrl_hier._errors import require
from jaxrl_hier.run._reports.reading.runs import is_plain_file
from jaxrl_hier.run._storage.files import read_json, sync, writing_to
from jaxrl_hier.run._storage.folder import RunFolder

_LIST = ".jaxrl-hier-report.json"
"""This file gives the SHA-256 of each file that the last report wrote."""
_NAMES = re.compile(
    r"report\.html|table\.tex|(summary|runs|curves|aggregate|ranges)\.csv"
    r"|(aggregate|curves-[0-9]+(-steps|-seconds)?)\.(png|pdf|svg)"
)
"""The list may have come from elsewhere, so it is believed only of these names."""


def require_usable(folder: Path) -> None:
    """Refuse a path that is no folder, or that leads through a link inside a run."""
    for path in (folder.absolute(), *folder.absolute().parents):
        require(path.is_dir() or not os.path.lexists(path), f"{path} is a file. Name a folder.")
        require(
            not (path.is_symlink() and any(RunFolder(x).holds_run() for x in path.parents)),
            f"{path} is a link inside a run's folder. Name another folder.",
        )


def write_report(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put the files in the place of the earlier report's, or leave the folder as it was."""
    old = _replaceable(folder, files)
    digests = {name: _digest(data) for name, data in files.items()}
    # The list goes last and comes first, so it covers what is there even after a power cut.
    new = {_LIST: json.dumps(digests, indent=2).encode(), **files}
    folder.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=".report-", dir=folder))
    moves = [(folder / name, staging / f"old-{name}") for name in old]
    moves += [(staging / name, folder / name) for name in new]
    with contextlib.ExitStack() as undo:
        undo.callback(staging.rmdir)  # This keeps any old file that could not be put back.
        for name, data in new.items():
            undo.callback((staging / name).unlink, missing_ok=True)
            with writing_to(folder / name):
                (staging / name).write_bytes(data)
                sync(staging / name)
        for source, target in moves:
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
    shutil.rmtree(staging)


def _replaceable(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Return the names of the earlier report's files, or refuse if any other is in the way."""
    record, remedy = folder / _LIST, "Delete it, or name another folder."
    has_list = os.path.lexists(record)
    require(is_plain_file(record) or not has_list, f"{record} is not a plain file. {remedy}")
    listed = {k: x for k, x in read_json(record, {}, remedy).items() if _NAMES.fullmatch(k)}
    present = [name for name in {**listed, **files} if os.path.lexists(folder / name)]
    reasons = {}
    for name in present:
        if not is_plain_file(folder / name):
            reasons[name] = "is a link or a folder"
        elif listed.get(name) != _digest((folder / name).read_bytes()):
            reasons[name] = "has been edited" if name in listed else "is not known to be a report's"
    lines = [f"  {name} {reason}" for name, reason in reasons.items()]
    require(
        not reasons,
        "\n".join(
            [f"A report in {folder} would replace or remove files that may be yours:", *lines]
        )
        + "\nMove them away, or name another folder. Nothing was written.",
    )
    return present + [_LIST] * has_list


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
