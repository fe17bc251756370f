"""Reading many runs, and sorting them into arms. No code of the user's is imported."""

import collections
import functools
import itertools
import json
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxrl_hier._errors import require, suggestion
from jaxrl_hier.core._references import resolve
from jaxrl_hier.core._settings import flatten, merge
from jaxrl_hier.run._config.schema import EnvConfig, RunConfig, describe
from jaxrl_hier.run._storage.files import read_json
from jaxrl_hier.run._storage.folder import ARM_FILE, RunFolder, decides_result, seed_folder
from jaxrl_hier.run._storage.logs import Row
from jaxrl_hier.run._storage.user_code import without_folders

_OPTIONAL_SECTION = re.compile(r"agent\.(curiosity|heads\.[^.]+)(?=\.)")


class Result(NamedTuple):
    """One run. If it belongs to a sweep and has not begun, it has no rows."""

    path: Path
    env: str
    name: str
    """The name that a sweep or `by` gives the run, or else its preset."""
    seed: int
    settings: dict[str, Any]
    """The dotted settings, with the "preset". They are empty if no run of the arm has begun."""
    identity: dict[str, tuple[str, str]]
    """Pooled runs share these settings. Each is its JSON, and the digest of any code it names."""
    rows: list[Row]
    is_in_sweep: bool
    arm: str = ""
    """The name, with whatever tells this run's arm from others of that name."""

    @property
    def finished(self) -> bool:
        return bool(self.rows) and self.rows[-1]["step"] >= self.settings["steps"]

    def last(self, metric: str) -> float | None:
        """Return a metric's last value. A finished run is not judged by an early evaluation."""
        rows = self.rows[-1:] if self.finished and metric.startswith("eval/") else self.rows
        return next((row[metric] for row in reversed(rows) if metric in row), None)


def read_results(
    folders: Sequence[str | os.PathLike[str]], by: str | None, metric: str | None
) -> list[Result]:
    """Return the runs in or under the folders, each in an arm whose runs differ only in seed."""
    found: dict[Path, Result] = {}
    for folder in (RunFolder(folder).path for folder in folders):
        runs = list(_under(folder, metric))
        require(runs, f"There is no run in {folder}. Name folders that train or sweep wrote.")
        found |= {x.path: x for x in runs if x.is_in_sweep or x.path not in found}
    results = list(found.values())
    if by:
        names = {name for result in results for name in result.settings}
        ((key, _),) = flatten(merge({by: 0}))
        require(key in names, f"No run has the setting {by}.{suggestion(by, names)}")
        begun = (result for result in results if result.settings)
        results = [x._replace(name=describe(key, x.settings.get(key, "unset"))) for x in begun]

    results = _without_copies(_with_siblings_identity(results))
    alike = _grouped(results, lambda x: (x.env, x.name, frozenset(x.identity.items())))
    arms = [arm for group in alike for arm in _with_distinct_seeds(group)]
    return [x._replace(arm=name) for arm, name in zip(arms, _names(arms), strict=True) for x in arm]


def _under(root: Path, metric: str | None) -> Iterator[Result]:
    """Yield each run once. Links are followed last, so that they do not change the order."""
    visited, links = set(), [root]

    def walk(folder: Path) -> Iterator[Result]:
        if folder.resolve() in visited:
            return
        visited.add(folder.resolve())
        if RunFolder(folder).holds_run():
            yield _read(folder, metric)
            return
        for child in sorted(folder.glob("[!.]*/"), key=_order):
            if child.is_symlink():
                links.append(child)
            else:
                yield from walk(child)
        arm = _arm(folder)
        for seed in arm.get("seeds", ()):
            if not (run := RunFolder(seed_folder(folder, seed))).holds_run():
                env = describe("env", arm["env"])
                yield Result(run.path, env, arm["name"], seed, {}, {}, [], is_in_sweep=True)

    for link in links:  # the list grows on the way
        yield from walk(link)


def _order(folder: Path) -> tuple[int, str]:
    """Sort arms as their sweep names them, and seed 2 before seed 10."""
    return _arm(folder).get("place", 0), re.sub(r"\d+", lambda x: x[0].zfill(12), folder.name)


def _arm(folder: Path) -> dict[str, Any]:
    kinds = {"name": str, "place": int, "env": str, "seeds": list}
    return read_json(folder / ARM_FILE, kinds, "Delete it, or run the sweep again to rewrite it.")


def _read(path: Path, metric: str | None) -> Result:
    folder = RunFolder(path)
    record, stored = folder.record() or {}, dict(flatten(merge(folder.settings() or {})))
    settings = {"preset": without_folders(record["preset"])} | stored
    optional = frozenset(match[0] for key in stored if (match := _OPTIONAL_SECTION.match(key)))
    defaults = _defaults(stored["agent.id"], optional)
    settings |= {key: value for key, value in defaults.items() if key not in stored}
    hashes = record.get("code", {})
    hashes = {without_folders(name): digest for name, digest in hashes.items()} | hashes

    def comparable(key: str, value: Any) -> tuple[str, str]:
        """Code is known by its contents, wherever it lies. 1.0 is the same as 1."""
        is_text = isinstance(value, str) and key != "preset"
        digest = hashes.get(value, hashes.get(without_folders(value), "")) if is_text else ""
        text = json.dumps(without_folders(value) if digest else value)
        return json.dumps(json.loads(text, parse_float=_float_or_int), sort_keys=True), digest

    scoring = ("eval.max_steps", (metric or "").replace("eval/", "eval.metrics."))
    deciding = [
        key for key in settings if key in scoring or (decides_result(key) and key != "seed")
    ]
    arm = _arm(folder.path.parent) or _arm(path.parent)
    return Result(
        path=folder.path,
        env=describe("env", without_folders(settings["env.id"])),
        name=arm.get("name", settings["preset"]),
        seed=settings["seed"],
        settings=settings,
        identity={key: comparable(key, settings[key]) for key in deciding},
        rows=folder.rows(),
        is_in_sweep=bool(arm),
    )


def _float_or_int(text: str) -> float:
    return int(number) if (number := float(text)).is_integer() else number


@functools.cache
def _defaults(agent: str, optional: frozenset[str]) -> dict[str, Any]:
    """Return the built-in defaults, which stand in for settings that are newer than a run."""
    own = resolve(agent).Config() if agent.startswith("jaxrl_hier.agents:") else {}
    sections = vars(RunConfig(env=EnvConfig(id=""), agent={})) | {"agent": own}
    for name in optional if own else ():
        kind = "BonusConfig" if name == "agent.curiosity" else "HeadConfig"
        sections = {name: resolve(f"jaxrl_hier.agents:{kind}")()} | sections
    return dict(flatten(sections))


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _with_siblings_identity(results: Sequence[Result]) -> list[Result]:
    """Count a run that has not begun with those beside it that have."""
    known = {x.path.parent: x for x in results if x.identity}
    siblings = ((x, x if x.identity else known.get(x.path.parent, x)) for x in results)
    return [x._replace(settings=like.settings, identity=like.identity) for x, like in siblings]


def _without_copies(results: Sequence[Result]) -> list[Result]:
    """Leave out a run if another with its settings and seed has logged the same, or has ended."""
    dropped = set()
    for twins in _grouped(results, lambda x: (x.env, x.seed, frozenset(x.identity.items()))):
        twins.sort(key=lambda x: (not x.finished, -len(x.rows), not x.is_in_sweep))
        for first, later in itertools.combinations(twins, 2):
            is_same_arm = first.name == later.name or not (first.is_in_sweep and later.is_in_sweep)
            is_copy = _without_time(first.rows[: len(later.rows)]) == _without_time(later.rows)
            is_overtaken = first.name == later.name and not later.finished
            if (is_overtaken or (is_copy and is_same_arm)) and later.path not in dropped:
                dropped.add(later.path)
                if later.rows:
                    message = f"{later.path} is left out, since it repeats {first.path}."
                    warnings.warn(message, stacklevel=1)
    return [result for result in results if result.path not in dropped]


def _without_time(rows: Sequence[Row]) -> list[Row]:
    return [row | {"seconds": 0} for row in rows]


def _with_distinct_seeds(group: list[Result]) -> list[list[Result]]:
    """Divide runs among which one seed has several results, first of all by their folder."""
    twice = next((x for x in _grouped(group, lambda x: x.seed) if len(x) > 1), None)
    if not twice:
        return [group]
    warnings.warn(
        f"{twice[0].path} and {twice[1].path} have the same settings and seed, but other results. "
        "They are reported apart.",
        stacklevel=1,
    )
    counters: Any = collections.defaultdict(itertools.count)
    return _grouped(group, lambda x: (x.path.parent, next(counters[x.path.parent, x.seed])))


def _names(arms: Sequence[list[Result]]) -> list[str]:
    """Name the arms. Namesakes get the settings in which they differ, or else their folder."""
    names = {}
    for namesakes in _grouped((arm[0] for arm in arms), lambda x: (x.env, x.name)):
        presets = {x.settings["preset"] for x in namesakes if x.settings}
        for alike in _grouped(namesakes, lambda x: x.settings.get("preset")):
            keys = {key for x in alike for key in x.identity}
            values = {key: {x.identity.get(key) for x in alike} for key in keys}
            for x in alike:
                shown = [x.settings["preset"]] if x.settings and len(presets) > 1 else []
                names[x.path] = " ".join([x.name, *shown, *_differences(x, values)])

    for same in _grouped(arms, lambda arm: (arm[0].env, names[arm[0].path])):
        folders = [Path(os.path.commonpath([x.path for x in arm])) for arm in same]
        above = Path(os.path.commonpath([folder.parent for folder in folders]))
        for i, (arm, folder) in enumerate(zip(same, folders, strict=True) if same[1:] else ()):
            number = f" #{i + 1}" if folders.count(folder) > 1 else ""
            names[arm[0].path] += f" ({folder.relative_to(above).as_posix()}{number})"
    return [names[arm[0].path] for arm in arms]


def _differences(result: Result, values: dict[str, set[Any]]) -> Iterator[str]:
    """Describe the settings that have several values. A digest tells versions of a file apart."""
    for key, (text, digest) in result.identity.items():
        if len(values[key]) > 1:
            versions = sum(other[0] == text for other in values[key] if other)
            yield describe(key, result.settings[key]) + (f"@{digest[:8]}" if versions > 1 else "")
