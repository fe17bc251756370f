"""A run's `config.yaml`, checked against the checksum in its `run.json`."""

import hashlib
import json
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._storage import older_runs
from jaxrl_hier.run._storage.files import require_plain
from jaxrl_hier.run._storage.record.user_code import comparable

CHECKSUMS = "config_checksums"
"""This entry of `run.json` holds one checksum, and two while `config.yaml` is being replaced."""
_NEEDED = {"seed": int, "steps": int, "env.id": str, "agent.id": str}


def read_stored(file: Path, record: dict[str, Any]) -> Settings:
    """Return the settings in a run's `config.yaml` as they were written, or refuse the file."""
    require(require_plain(file.parent, file.name).exists(), f"{file} is missing. Restore it.")
    written = read_settings(file)
    copies = [record[key] for key in older_runs.COPIES if key in record]
    same = [copy for copy in copies if comparable(merge(copy)) == comparable(merge(written))]
    require(
        not has_checksum(record) or same or settings_checksum(written) in record.get(CHECKSUMS, ()),
        f"{file} was cut or edited, as it does not match run.json. Restore it. To change a "
        "setting, give it to train.",
    )
    dotted = dict(flatten(merge(written)))
    for key, kind in _NEEDED.items():
        require(isinstance(dotted.get(key), kind), f"{file} has no valid {key}. Restore it.")
    if not has_checksum(record):
        older_runs.require_uncut(file, written, record)
    return merge(*same[:1], written)  # A copy has the first order.


def has_checksum(record: dict[str, Any]) -> bool:
    """Tell whether `run.json` has anything against which to check the settings."""
    return not record.keys().isdisjoint((CHECKSUMS, *older_runs.COPIES))


def settings_checksum(settings: Settings) -> str:
    """Return a SHA-256 of the values and of their order, which can decide a result.

    It leaves out the folder of each `file.py:name`, so that the user may correct that.
    """
    return hashlib.sha256(json.dumps(comparable(settings)).encode()).hexdigest()
