"""Noticing that a run's `config.yaml` is no longer what the run wrote."""

import fnmatch
import inspect
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.run._config.schema import agent_parts
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._storage.files import require_plain
from jaxrl_hier.run._storage.upgrade import upgraded
from jaxrl_hier.run._storage.user_code import code_hashes, has_changed, without_folders

_UNSET = "nothing"
_NEEDED = {"seed": int, "steps": int, "env.id": str, "agent.id": str}
_FIRST_RELEASE_SIZES = {
    **{"": 8, "env": 9, "env.kwargs": 0, "eval": 4, "eval.metrics": 0},
    **{"TD3": 35, "UVF": 50, "HIRO": 27, "HIROPlan": 36, "PPO": 32, "PlaNet": 26},
    **{"SimulatorPlanner": 2, "*.curiosity": 16, "*.planner": 11, "HIRO*.low": 26},
    **{"HIRO*.high": 26, "HIRO*.representation": 9, "HIROPlan.model": 5, "PlaNet.model": 15},
    **{"*.heads": 5, "*.heads.*": 7, "*.augment": 5, "*.objectives.*": 1, "*.*.divergence": 2},
    **{"*.*.overshooting": 4, "*.*.latent_prior": 3, "*.*.cpc": 12, "*.*.inverse": 5},
    **{"*.*.ranking": 7, "*.plan_objectives.*": 2, "*.*.command": 4, "*.*.driving": 4},
}
"""How many settings the first release wrote in each section. Its runs have no copy of them."""


def read_stored(file: Path, record: dict[str, Any]) -> Settings:
    """Return the settings in a run's `config.yaml`, if they are those of its `run.json`.

    Settings that a later release has added are in neither file. The user may correct the folder
    of a `file.py:name`, as the file's hash tells whether it is still the same code.
    """
    has_copy = "settings" in record
    remedy = "Restore it" + (', or fill it from the "settings" in run.json.' if has_copy else ".")
    require(require_plain(file.parent, file.name).exists(), f"{file} is missing. {remedy}")
    written = read_settings(file)
    settings = upgraded(written)
    if has_copy:
        copies = [upgraded(record[key]) for key in ("settings", "next_settings") if key in record]
        same = [copy for copy in copies if not _changes(copy, settings)]
        lines = [
            f"  {key}: run.json has {old}, config.yaml has {new}"
            for key, (old, new) in _changes(copies[0], settings).items()
        ]
        lines[6:] = [f"  and {len(lines) - 6} more"] if lines[6:] else []
        require(
            same,
            "\n".join([f"{file} was cut or edited:", *lines, remedy])
            + " To change a setting, give it to train.",
        )
        return merge(same[0], settings)  # this undoes any sorting, as order can decide a result
    if "versions" in record:
        _require_whole(file, written)
    dotted = dict(flatten(settings))
    for key, kind in _NEEDED.items():
        require(isinstance(dotted.get(key), kind), f"{file} has no valid {key}. {remedy}")
    return settings


def notice_lost_agent_settings(
    file: Path, stored: Settings, complete: Settings, hashes: dict[str, str]
) -> None:
    """Notice lost settings of a user's agent, in a run that has no copy of its settings.

    They may also have been added since, to the agent's file or to a class that it builds on. Only
    if neither can be so is the run refused.
    """
    config_class = type(agent_parts(complete)[1])
    changes = _changes(stored, complete)
    if not (lost := [key for key, (old, _) in changes.items() if old == _UNSET]):
        return
    is_ours = config_class.__module__.startswith("jaxrl_hier.")
    is_own_field = not is_ours and lost[0] in inspect.get_annotations(config_class)
    changed = [has_changed(*x, hashes) for x in code_hashes({"id": complete["id"]}).items()]
    message = f"{file} lacks agent.{lost[0]}."
    require(not (is_own_field and changed == [False]), f"{message} Restore it.")
    warnings.warn(f"{message} It takes its default.", stacklevel=2)


def _changes(old: Settings, new: Settings) -> dict[str, tuple[str, str]]:
    """Return both values, as JSON, of each setting that differs as far as JSON can tell."""
    before, after = (
        without_folders(dict(flatten(merge(json.loads(json.dumps(x)))))) for x in (old, new)
    )
    found = {}
    for key in before | after:
        first, second = (json.dumps(x[key]) if key in x else _UNSET for x in (before, after))
        if first != second and before.get(key, ...) != after.get(key, ...):
            found[key] = first, second
    return found


def _require_whole(file: Path, written: Settings) -> None:
    """Refuse a file of the first release that has lost lines."""
    sections = dict(_sections(written, ""))
    reference = str(sections.get("agent.id"))
    agent = reference.removeprefix("jaxrl_hier.agents:")
    is_maze = sections.get("env.id") == "jaxrl_hier/PointMaze-v0"
    if is_maze and agent in ("TD3", "UVF", "HIRO", "HIROPlan"):
        # The earliest runs predate this setting, which has no effect in a compiled environment.
        sections["agent"] = {"overlap": False} | sections["agent"]
    for name, value in sections.items():
        section = name.replace("agent", agent, 1)
        sizes = [
            size
            for pattern, size in _FIRST_RELEASE_SIZES.items()
            if fnmatch.fnmatchcase(section, pattern) and section.count(".") == pattern.count(".")
        ]
        is_users = name.startswith("agent") and agent == reference
        is_off = value is None and name.startswith("agent.")
        if sizes and not (is_users or is_off or name.startswith(("env.kwargs.", "eval.metrics."))):
            is_whole = isinstance(value, dict) and len(value) >= max(sizes)
            require(is_whole, f"{file} has lost lines{name and ' under '}{name}. Restore it.")
    text = file.read_bytes()
    require(not text.rstrip().endswith(b":"), f"{file} has lost its last lines. Restore it.")
    require(
        text.rstrip(b"\0").endswith(b"\n"),
        f"{file} ends within a line, so its last value may be cut. Restore it, or end the line "
        "if the value is whole.",
    )


def _sections(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    yield name, value
    for key, child in value.items() if isinstance(value, dict) else ():
        yield from _sections(child, f"{name}.{key}".removeprefix("."))
