"""A sweep's file: from its arms, grid and seeds to the settings and the folder of each run."""

import collections
import dataclasses
import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_hier._errors import UsageError, require, require_at_most, suggestion
from jaxrl_hier._settings.bounds import (
    Checked,
    Few,
)
from jaxrl_hier._settings.building import build
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.run._config.schema import RunConfig, describe
from jaxrl_hier.run._config.seed_lists import seed_list

_MAX_ARMS, _MAX_RUNS = 10_000, 100_000
_MAX_CHARACTERS = 200
_MAX_BYTES = 255
"""File systems allow no longer name."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(Checked):
    """How a sweep's runs are carried out. None of this changes their settings."""

    seeds: int | tuple[int, ...] = 1
    """The seeds are a list, or a count that starts from seed 0."""
    workers: Few = 1
    """This many runs train at a time on this machine."""
    together: bool = False
    """Give all the seeds of an arm to one worker, which trains them under `vmap` if it can."""
    callback: str | None = None
    """This function `(folder, row)` gets every row of metrics."""
    slurm: dict[str, Any] | None = None
    """Submit to Slurm, with these parameters of submitit's `SlurmExecutor`."""

    @property
    def seed_list(self) -> list[int]:
        return seed_list(range(self.seeds) if isinstance(self.seeds, int) else self.seeds)


_OPTIONS = [field.name for field in dataclasses.fields(Options)]


class Arm(NamedTuple):
    """One point of the grid in one named arm."""

    name: str
    """A report shows this name. It leaves out the environment, which has its own table."""
    folder: str
    preset: str
    settings: Settings


def parse_sweep(given: Mapping[str, Any]) -> tuple[Options, list[Arm]]:
    """Lay each arm over the shared settings, and each point of the grid over that."""
    known = [*_OPTIONS, "arms", "grid", "preset", "settings"]
    known += [field.name for field in dataclasses.fields(RunConfig) if field.name != "seed"]
    for key in given:
        near = suggestion(str(key), known)
        require(str(key).partition(".")[0] in known, f"A sweep has no entry {key}.{near}")
    options = _options({k: x for k, x in given.items() if k.partition(".")[0] in _OPTIONS})

    shared = {k: x for k, x in given.items() if k.partition(".")[0] not in (*_OPTIONS, "arms")}
    named = _section(given, "arms")
    require_at_most("The number of arms", len(named), _MAX_ARMS)
    layered = {name: _layered(shared, _section(named, name)) for name in named or [""]}
    count = sum(math.prod(map(len, grid.values())) for _, grid in layered.values())
    require_at_most("The number of arms, counting each point of a grid,", count, _MAX_ARMS)
    require_at_most("The number of runs", count * len(options.seed_list), _MAX_RUNS)
    arms = [arm for name, (base, grid) in layered.items() for arm in _expand(name, base, grid)]
    return options, _with_short_folders(arms)


def _options(given: Settings) -> Options:
    seeds = given.get("seeds")
    is_count = isinstance(seeds, str) and seeds.isdecimal()
    if isinstance(seeds, Iterable) and not is_count:
        given = given | {"seeds": seed_list(seeds)}
    return build(Options, given, "")


def _layered(*layers: Mapping[str, Any]) -> tuple[Settings, dict[str, list[Any]]]:
    """Return an arm's settings, and the values of each setting in its grid."""
    base: Settings = {}
    grid: dict[str, Any] = {}
    for layer in layers:
        own = {key: value for key, value in layer.items() if key not in ("grid", "settings")}
        base = merge(base, own, _section(layer, "settings"))
        grid |= dict(flatten(_section(layer, "grid")))
    for key in (*base, *grid):
        require(key != "seed", "A sweep takes its seeds at its top, as `seeds: [0, 1]`.")
        require(key not in _OPTIONS, f"{key} holds for the whole sweep. Put it at the top.")
    for key, values in grid.items():
        require(isinstance(values, list) and values, f"grid.{key} needs a list of values.")
    return base, grid


def _expand(name: object, base: Settings, grid: Mapping[str, list[Any]]) -> Iterator[Arm]:
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        settings = merge(base, point)
        preset = settings.pop("preset", None)
        require(
            isinstance(preset, str),
            "A sweep needs one preset: at its top, in each arm, or as a list in its grid.",
        )
        words = {"": str(name)} if name != "" else {}
        words |= {key: describe(key, value) for key, value in point.items()}
        title = " ".join(word for key, word in words.items() if key not in ("env", "env.id"))
        folder = re.sub(r"[^\w.=+-]+", "_", " ".join(words.values()) or Path(preset).name)
        yield Arm(title or Path(preset).name, folder.strip("._") or "_", preset, settings)


def _with_short_folders(arms: list[Arm]) -> list[Arm]:
    """Cut long names of folders. A digest stands for the rest where the cut alone will not do."""
    whole = collections.Counter(arm.folder.casefold() for arm in arms)
    cut = collections.Counter(arm.folder[:_MAX_CHARACTERS].casefold() for arm in arms)
    shortened = []
    for arm in arms:
        require(
            whole[arm.folder.casefold()] == 1,
            f"Two arms would share the folder {arm.folder}. Rename one, or drop a repeated value.",
        )
        folder, encoded = arm.folder[:_MAX_CHARACTERS], arm.folder.encode()
        if cut[folder.casefold()] > 1 or len(folder.encode()) > _MAX_BYTES:
            start = encoded[:_MAX_CHARACTERS].decode(errors="ignore")
            folder = f"{start}-{hashlib.sha256(encoded).hexdigest()[:8]}"
        shortened.append(arm._replace(folder=folder))
    return shortened


def _section(parent: Mapping[Any, Any], key: object) -> Mapping[Any, Any]:
    section = parent.get(key) or {}
    if not isinstance(section, Mapping):
        raise UsageError(f"In a sweep, {key} holds lines of `name: value`, but is {section!r}.")
    return section
