"""Sorting runs into arms, whose runs differ only in their seed, and naming those."""

import collections
import contextlib
import hashlib
import itertools
import math
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError
from jaxrl_hier.run._reports.reading.runs import (
    SOURCE,
    Result,
    Value,
    describe_source,
    read_description,
)
from jaxrl_hier.run._storage.logs import Row

_OVERSHOOT = 0.05
"""The seeds of one arm end up to a rollout after their `steps`, so they differ by about this."""


def in_arms(results: Sequence[Result]) -> list[Result]:
    """Return the runs, each once and with the name of its arm."""
    alike = _grouped(_without_copies(results), lambda x: (x.env, x.name, _settings(x)))
    arms = [arm for group in alike for arm in _with_distinct_seeds(group)]
    return [x._replace(arm=name) for arm, name in zip(arms, _names(arms), strict=True) for x in arm]


def with_siblings_identity(results: Sequence[Result]) -> list[Result]:
    """Count a run that has not begun with those beside it that have."""
    known = {x.path.parent: x for x in results if x.identity}
    siblings = ((x, x if x.identity else known.get(x.path.parent, x)) for x in results)
    return [x._replace(settings=like.settings, identity=like.identity) for x, like in siblings]


def with_paired_sources(results: Sequence[Result]) -> list[Result]:
    """Give runs one origin where each seed started from the same seed of one pretrained arm.

    A run whose start is shared with another seed stays with that one, unless the runs in its own
    folder are paired.
    """
    paired: dict[Path, Result] = {}
    started = [x for x in results if SOURCE in x.identity]
    shared_anywhere = _shared_starts(started)
    for group in _grouped(started, lambda x: (x.env, x.name, _settings(x, but=SOURCE))):
        shared = _shared_starts(group) if len(_seeds(group)) > 1 else shared_anywhere
        own = []
        for siblings in _grouped(group, lambda x: x.path.parent):
            has_pairs = any(x.identity[SOURCE] not in shared for x in siblings)
            taken = _shared_starts(siblings) if has_pairs else shared
            own += [x for x in siblings if x.identity[SOURCE] not in taken]
        for origin, family in _by_source_arm(own).items():
            # If the pretraining was redone between two experiments, their folders tell them apart.
            is_redone = _has_two_starts(family)
            for part in _grouped(family, lambda x: x.path.parent) if is_redone else [family]:
                key = (origin, part[0].path.parent if is_redone else "")
                if not _has_two_starts(part):
                    paired |= {x.path: x for x in _with_one_source(part, key)}
    return [paired.get(x.path, x) for x in results]


def _shared_starts(results: Sequence[Result]) -> set[Value]:
    return {x.identity[SOURCE] for x in results if x.source_seed != x.seed}


def _seeds(results: Sequence[Result]) -> set[int]:
    return {x.seed for x in results}


def _by_source_arm(results: Sequence[Result]) -> dict[Hashable, list[Result]]:
    """Group runs by the settings of their starting runs, and by how far those had trained.

    Where a starting run is gone, its path stands for its settings.
    """
    sources = [(x, _read_source(x)) for x in results]
    known = [(x, _arm_of(source)) for x, source in sources if source]
    by_path = {_source_path(x): arm for x, arm in known}
    by_content = {x.identity[SOURCE]: arm for x, arm in known}
    families: dict[Hashable, list[Result]] = collections.defaultdict(list)
    stages: dict[Hashable, list[int]] = collections.defaultdict(list)
    for x, source in sources:
        guess = by_path.get(_source_path(x), _source_path(x))
        arm = _arm_of(source) if source else by_content.setdefault(x.identity[SOURCE], guess)
        seen, stage = stages[arm, _checkpoint(x)], 0
        if step := _training_of(source, x):
            seen.append(step)
            stage = next(i for i, y in enumerate(seen) if math.isclose(y, step, rel_tol=_OVERSHOOT))
        families[arm, _checkpoint(x), stage].append(x)
    return families


def _read_source(result: Result) -> Result | None:
    with (
        contextlib.suppress(UsageError, OSError, ValueError),
        warnings.catch_warnings(action="ignore"),
    ):
        source = read_description(Path(str(result.settings[SOURCE])), None)
        return source if source.seed == result.seed else None
    return None


def _arm_of(source: Result) -> str:
    values = {key: (x.text, x.digest) for key, x in source.identity.items() if key != "steps"}
    if SOURCE in values and source.source_seed == source.seed:
        values[SOURCE] = _source_path(source), _checkpoint(source)
    return repr(sorted(values.items()))


def _training_of(source: Result | None, result: Result) -> int | None:
    """Return how long a starting run had trained. One that had ended counts at its `steps`."""
    step = result.source_step if _checkpoint(result) == "last" else None
    if source and (step is None or step >= (source.stopped_at or source.settings["steps"])):
        return source.settings["steps"]
    return step


def _source_path(result: Result) -> str:
    """Return the path of a run's starting run, with a star in place of the seed."""
    return re.sub(
        rf"(?s)(.*\D)0*{result.seed}(?!\d)", r"\1*", str(result.settings[SOURCE]), count=1
    )


def _checkpoint(result: Result) -> str:
    return str(result.settings.get("init_from.checkpoint", "last"))


def _has_two_starts(results: Sequence[Result]) -> bool:
    return len({(x.seed, x.identity[SOURCE]) for x in results}) > len(_seeds(results))


def _with_one_source(results: Sequence[Result], key: object) -> Iterator[Result]:
    first, has_several = results[0], len(_seeds(results)) > 1
    path = _source_path(first) if has_several else str(first.settings[SOURCE])
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()
    value = Value("", digest, describe_source(path, _checkpoint(first)))
    for x in results:
        yield x._replace(
            settings=x.settings | {SOURCE: path}, identity=x.identity | {SOURCE: value}
        )


def _settings(result: Result, but: str = "") -> Hashable:
    return frozenset(item for item in result.identity.items() if item[0] != but)


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def _without_copies(results: Sequence[Result]) -> list[Result]:
    """Leave out a run if another with its settings and seed has logged the same, or has ended."""
    dropped = set()
    for twins in _grouped(results, lambda x: (x.env, x.seed, _settings(x))):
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
    for everywhere in _grouped((arm[0] for arm in arms), lambda x: x.name):
        for namesakes in _grouped(everywhere, lambda x: x.env):
            presets = {x.settings["preset"] for x in namesakes if x.settings}
            for alike in _grouped(namesakes, lambda x: x.settings.get("preset")):
                for x in alike:
                    shown = [x.settings["preset"]] if x.settings and len(presets) > 1 else []
                    names[x.path] = " ".join([x.name, *shown, *_differences(x, alike, everywhere)])

    for same in _grouped(arms, lambda arm: (arm[0].env, names[arm[0].path])):
        folders = [Path(os.path.commonpath([x.path for x in arm])) for arm in same]
        above = Path(os.path.commonpath([folder.parent for folder in folders]))
        for i, (arm, folder) in enumerate(zip(same, folders, strict=True) if same[1:] else ()):
            number = f" #{i + 1}" if folders.count(folder) > 1 else ""
            names[arm[0].path] += f" ({folder.relative_to(above).as_posix()}{number})"
    return [names[arm[0].path] for arm in arms]


def _differences(
    result: Result, alike: Sequence[Result], everywhere: Sequence[Result]
) -> Iterator[str]:
    """Describe the settings that set a run apart from its namesakes on one task.

    An agent's settings may be tuned to each task, but its code must be the same `everywhere`.
    """
    for key, value in result.identity.items():
        is_agent_s_code = value.digest and key.startswith("agent.")
        shown = distinct(key, result, everywhere if is_agent_s_code else alike)
        if shown != value.shown or any(x.identity.get(key) != value for x in alike):
            yield shown


def distinct(key: str, result: Result, others: Iterable[Result]) -> str:
    """Describe a run's setting, with a digest if another run has other contents by that name."""
    own = result.identity[key]
    values = (x.identity.get(key, own) for x in others)
    is_ambiguous = own.digest and any(x.shown == own.shown and x != own for x in values)
    return own.shown + (f"@{own.digest[:8]}" if is_ambiguous else "")
