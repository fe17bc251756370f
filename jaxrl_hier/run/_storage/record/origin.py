"""The run from which another started: what `run.json` notes of it, and how it is known again."""

import contextlib
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxrl_hier.run._storage.files import KINDS, read, saved_steps
from jaxrl_hier.run._storage.logs import checksum, read_rows
from jaxrl_hier.run._storage.record.user_code import moved_with


def origin_entries(
    source: Path, step: int, seed: int, arrays: dict[str, np.ndarray]
) -> dict[str, Any]:
    """Return the entries of `run.json` for the `arrays` that were loaded from a source's step."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(np.ravel(array).view(np.uint8).data)
    return {
        "init_from": digest.hexdigest(),
        "init_from_seed": seed,
        "init_from_checkpoint": _fingerprint(source, step),
    }


def is_same_source(old: Path, new: Path, run: Path, record: dict[str, Any]) -> bool:
    """Tell whether `new` holds the run that a run started from, when that lay in `old`.

    It must have the checkpoint that was loaded, or have trained on from the log of that time. The
    place decides only where no contents are left to compare.
    """
    is_in_place = new in (old, moved_with(old, run, record.get("path")))
    if not ((steps := saved_steps(new)) and (then := record.get("init_from_checkpoint"))):
        return is_in_place
    with contextlib.suppress(LookupError, TypeError):
        if _state_checksums(new, then["step"]) & set(then["checksums"]):
            return True
        has_same_log = checksum(read_rows(new)[: then["rows"]]) == then["log"]
        return steps[-1] >= then["step"] and has_same_log and (then["rows"] > 0 or is_in_place)
    return False


def _fingerprint(source: Path, step: int) -> dict[str, Any]:
    rows = [row for row in read_rows(source) if row["step"] <= step]
    checksums = sorted(_state_checksums(source, step))
    return {"step": step, "checksums": checksums, "rows": len(rows), "log": checksum(rows)}


def _state_checksums(source: Path, step: int) -> set[int]:
    """A step can have a checkpoint of each kind."""
    found = set()
    for kind in KINDS:
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            manifest = json.loads(read(source, kind, str(step), "manifest.json"))
            found.add(int(manifest["checksums"]["state"]))
    return found
