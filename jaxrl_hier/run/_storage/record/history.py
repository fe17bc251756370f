"""What produced each stretch of a run, when that changed on a resume.

A stretch has its first `step`, and the `code`, `versions`, `device` and `eval` settings from then.
"""

import hashlib
import importlib.metadata
import platform
from typing import Any

import jax

import jaxrl_hier
from jaxrl_hier._settings.nested import Settings, merge
from jaxrl_hier.run._storage.record.user_code import code_hashes, without_folders

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "gymnasium", "numpy")


def conditions(settings: Settings) -> dict[str, Any]:
    """Return the entries of `run.json` for the software and hardware that would train now."""
    return {
        "versions": {"jaxrl_hier": jaxrl_hier.__version__, "python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in _LIBRARIES},
        "device": jax.devices()[0].device_kind,
        "code": code_hashes(settings),
    }


def resumed(record: dict[str, Any], old: Settings, new: Settings, step: int) -> dict[str, Any]:
    """Return the `run.json` of a run that goes on from a step, with `new` settings.

    Its `versions` and `device` stay the first ones. In `code`, a file that had several contents
    gets a hash of them all, so that the run is told from those of the old code and of the new.
    """
    first = {key: record.get(key, {}) for key in ("versions", "device", "code")}
    stored = record.get("history") or [{"step": 0, **first, "eval": old.get("eval")}]
    history = [x for x in stored if x["step"] < step]  # Later steps are trained again.
    now = history[-1] if history and step >= new["steps"] else conditions(new)
    code = {_stored_name(name, x, first["code"]): x for name, x in now["code"].items()}
    now = now | {"code": code, "eval": merge(new)["eval"]}
    if not history or without_folders(history[-1] | now) != without_folders(history[-1]):
        history.append(now | {"step": step})
    record = {key: x for key, x in record.items() if key != "history"}
    record |= {key: history[0].get(key) for key in first} | {"code": _combined(history)}
    return record | ({"history": history} if len(history) > 1 else {})


def _stored_name(reference: str, digest: str, stored: dict[str, str]) -> str:
    """A file keeps its first name in the record, wherever it has moved."""
    names = [x for x in stored if without_folders(x) == without_folders(reference)]
    return max(names, key=lambda x: (x == reference, stored[x] == digest), default=reference)


def _combined(history: list[dict[str, Any]]) -> dict[str, str]:
    combined: dict[str, str] = {}
    last: dict[str, str] = {}
    for stretch in history:
        for name, digest in stretch["code"].items():
            if last.get(name, digest) != digest:
                combined[name] = hashlib.sha256(f"{combined[name]}{digest}".encode()).hexdigest()
            combined.setdefault(name, digest)
            last[name] = digest
    return combined
