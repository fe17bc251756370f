"""`sweep`: many runs from one file."""

import dataclasses
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier._settings.references import require_not_importing, resolve
from jaxrl_hier._settings.untyped import holds_word
from jaxrl_hier.run._config.schema import RunConfig, check, preset_under
from jaxrl_hier.run._config.yaml_io import read_settings
from jaxrl_hier.run._job import Job
from jaxrl_hier.run._storage import older_runs
from jaxrl_hier.run._storage.files import replace
from jaxrl_hier.run._storage.folder import ARM_FILE, RunFolder, seed_folder, settings_of_new_seeds
from jaxrl_hier.run._storage.trust.facts import claim, remember
from jaxrl_hier.run._storage.upgrade import upgraded
from jaxrl_hier.run._sweeps.local import run_locally
from jaxrl_hier.run._sweeps.slurm import Slurm
from jaxrl_hier.run._sweeps.spec import Arm, Options, parse_sweep
from jaxrl_hier.run._sweeps.suitability import require_suitable
from jaxrl_hier.run._sweeps.vouching import Voucher


def sweep(
    file: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    progress: bool = True,
    trust: bool = False,
) -> dict[Path, str | None]:
    """Train every arm and seed of a sweep in `out/ARM/seed-N`, skipping the finished runs.

    Args:
        file: a YAML file, or its contents.
        out: a new or empty folder, or that of a sweep to go on with.
        workers: how many runs train at a time on this machine, in place of the file's.
        progress: print a line as each run ends.
        trust: from now on, run the code that the runs in `out` name, and those of any `init_from`.

    Returns:
        For each run's folder, None if it is finished, and otherwise why it failed.

    Raises:
        UsageError: for a mistake in any arm's settings, an agent that does not suit its
            environment, or a stored run that is not trusted, before anything has started.
    """
    require_not_importing("sweep")
    given = dict(file if isinstance(file, Mapping) else read_settings(file))
    options, arms = parse_sweep(given | ({} if workers is None else {"workers": workers}))
    if not isinstance(file, Mapping):
        arms = [x._replace(settings=upgraded(x.settings, x.preset, trusted=True)) for x in arms]
    root = RunFolder(out)
    root.require_sweep_or_empty()
    if options.callback:
        resolve(options.callback)
    seeds, arms = options.seed_list, list(_in_existing_folders(arms, root.path))
    configs = {run: x for arm in arms for run, x in _checked(arm, options, root.path, trust=trust)}
    sources = _sources(configs, trust=trust)

    def is_finished(run: Path) -> bool:
        return RunFolder(run).is_finished(configs[run].steps)

    carry_out: Any = functools.partial(run_locally, out=root.path, workers=options.workers)
    if options.slurm is not None and not all(map(is_finished, configs)):
        carry_out = Slurm(root.path, options.slurm).run

    firsts = [(arm, seed_folder(root.path / arm.folder, seeds[0])) for arm in arms]
    if new := [(arm, configs[run]) for arm, run in firsts if not RunFolder(run).holds_run()]:
        require_suitable(
            [(arm.name, arm.preset, _without_words(arm.settings, x)) for arm, x in new],
            len(new) == len(arms),
        )

    with root.locked():
        jobs, done, vouch = [], 0, Voucher()
        for place, arm in enumerate(arms):
            folder = root.path / arm.folder
            config = configs[seed_folder(folder, seeds[0])]
            about = {"name": arm.name, "place": place, "env": config.env.id, "seeds": seeds}
            remember(dataclasses.asdict(config))  # The node that trains it may have another home.
            folder.mkdir(exist_ok=True)
            replace(folder / ARM_FILE, json.dumps(about).encode())
            for seed in seeds:
                RunFolder(seed_folder(folder, seed)).check_log()
            left = [seed for seed in seeds if not is_finished(seed_folder(folder, seed))]
            done += len(seeds) - len(left)
            settings = _without_words(arm.settings, config)
            for group in [left] if options.together and left else [[seed] for seed in left]:
                job = Job(str(folder), group, arm.preset, settings, options.callback, trust)
                if options.slurm is not None:
                    job = vouch(job, _opened_by(job, configs, sources))
                jobs.append(job)
        turns = {seed: turn for turn, seed in enumerate(seeds)}
        jobs.sort(key=lambda job: turns[job.seeds[0]])  # so that every arm starts early

        outcome: dict[Path, str | None] = dict.fromkeys(configs)
        say = functools.partial(print, flush=True) if progress else lambda _: None
        say(f"{len(configs)} runs in {root.path}, of which {done} are finished.")
        for job, log, is_well in carry_out(jobs):
            runs = [seed_folder(Path(job.folder), seed) for seed in job.seeds]
            unfinished = [run for run in runs if not is_finished(run)]
            stopped = [run for run in unfinished if RunFolder(run).was_stopped()]
            failed = [run for run in unfinished if run not in stopped] or ([] if is_well else runs)
            outcome |= dict.fromkeys(failed, f"{_last_line(log)} (see {log})")
            for run in runs:
                ending = "stopped by the callback" if run in stopped else "finished"
                done, state = done + 1, f"failed: {outcome[run]}" if outcome[run] else ending
                say(f"[{done}/{len(configs)}] {run.relative_to(root.path)} {state}")
    return outcome


def _in_existing_folders(arms: list[Arm], out: Path) -> Iterator[Arm]:
    """Let an arm go on in the folder that an earlier release gave it."""
    taken = {arm.folder for arm in arms}
    for arm in arms:
        old = older_runs.arm_folder(arm.folder)
        is_old = old not in taken and (out / old / ARM_FILE).exists()
        yield arm._replace(folder=old) if is_old and not (out / arm.folder).exists() else arm


def _checked(
    arm: Arm, options: Options, out: Path, *, trust: bool
) -> Iterator[tuple[Path, RunConfig]]:
    """Yield the folder and the settings of each run, or say what is wrong with the arm."""
    require(
        "__main__:" not in json.dumps([arm.preset, arm.settings, options.callback]),
        f"Arm {arm.name} names code in a notebook, which workers cannot import. Put it in a file.",
    )
    claim(merge({"agent.id": arm.preset}))
    claim(arm.settings)

    @functools.cache
    def fresh() -> RunConfig:
        settings = settings_of_new_seeds(out / arm.folder, arm.preset, arm.settings)
        return check(preset_under(arm.preset, settings))

    for seed in options.seed_list:
        run = seed_folder(out / arm.folder, seed)
        try:
            if run.exists():
                if trust:
                    RunFolder(run).trust()
                yield run, RunFolder(run).wanted(arm.preset, arm.settings | {"seed": seed})
            else:
                yield run, dataclasses.replace(fresh(), seed=seed)
        except UsageError as error:
            raise UsageError(f"In arm {arm.name}: {error}") from None


def _sources(configs: Mapping[Path, RunConfig], *, trust: bool) -> dict[Path, RunConfig]:
    """Return the settings of the run from which each run is yet to start, or refuse its code.

    A starting run that is not there is left to the worker, since another arm may yet train it.
    """
    sources = {}
    for run, config in configs.items():
        if config.init_from and not RunFolder(run).last_step():
            source = RunFolder(config.init_from.run)
            if source.holds_run():
                remember(dataclasses.asdict(config))  # It may name the same code as this run.
                if trust:
                    source.trust()
                sources[run] = source.config()
    return {run: config for run, config in sources.items() if config}


def _opened_by(
    job: Job, configs: Mapping[Path, RunConfig], sources: Mapping[Path, RunConfig]
) -> Iterator[RunConfig]:
    """Yield the settings that a job will open or store, all of which are trusted here."""
    for run in (seed_folder(Path(job.folder), seed) for seed in job.seeds):
        yield from filter(None, (RunFolder(run).config(), configs[run], sources.get(run)))


def _without_words(settings: Settings, config: RunConfig) -> Settings:
    """Replace words such as `no` by their meaning, since a worker could not tell them from text."""
    checked = dict(flatten(dataclasses.asdict(config)))
    return merge({k: checked.get(k, x) if holds_word(x) else x for k, x in flatten(settings)})


def _last_line(log: Path) -> str:
    """Return the last complaint in a log. A process that was killed leaves none."""
    is_own = log.is_file() and not log.is_symlink()
    lines = log.read_text("utf-8", "replace").splitlines() if is_own else []
    complaints = (x for x in reversed(lines) if re.match(r"error: |[\w.]*(Error|Exception)\b", x))
    return next(complaints, "it was stopped").removeprefix("error: ")[:300]
