"""`train`: from a preset and settings to a finished run folder."""

import collections
import contextlib
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier._settings.references import portable, require_not_importing, resolve
from jaxrl_hier.run._analysis.plots import draw_all
from jaxrl_hier.run._config.schema import NO_ENV, differences
from jaxrl_hier.run._config.seed_lists import seed_list
from jaxrl_hier.run._engine.build import (
    make_camera,
    open_shared_env,
    with_found_mask,
    with_goal_info,
)
from jaxrl_hier.run._engine.devices import is_first_host, largest_of_all_hosts, on_all_devices
from jaxrl_hier.run._engine.evaluator import Evaluator
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._fitting.verdict import summary, write_verdict
from jaxrl_hier.run._storage.files import writing_to
from jaxrl_hier.run._storage.folder import (
    ARM_FILE,
    RunFolder,
    decides_result,
    seed_folder,
    settings_of_new_seeds,
)
from jaxrl_hier.run._storage.trust.facts import claim
from jaxrl_hier.run._training.run import Callback, Run
from jaxrl_hier.run._training.setup import Explicit, explicit_settings, set_up
from jaxrl_hier.run._training.trainer import Trainer
from jaxrl_hier.run._training.transfer import Start, load_start


def train(
    preset: str | type,
    out: str | os.PathLike[str],
    *,
    env: str | Callable[..., Any] | None = None,
    seed: int | None = None,
    seeds: Sequence[int | str] | None = None,
    steps: int | float | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    callback: str | Callback | None = None,
    init_from: str | os.PathLike[str] | None = None,
    data: Any = None,
    data_parallel: bool = False,
    progress: bool = True,
    trust: bool = False,
) -> Path:
    """Train an agent in the folder `out`, or resume the run that is there. Return the folder.

    Args:
        preset: a preset's name, or an agent class or its reference.
        out: a new or empty folder, or that of a run to resume.
        env: a Gymnasium id, or an environment class or factory, or its reference.
        seed: decides every random draw.
        seeds: train a run for each, in `out/seed-N`. Text such as "0-4" is a range. On a JAX
            environment they train together, under `vmap` and sharded over the devices.
        steps: simulator steps over all environments. A larger number extends a stored run.
        config: a YAML file of settings, laid over the preset's.
        settings: laid over the file's, nested or dotted: `{"agent.low.discount": 0.9}`.
        callback: `(folder, row)`, or its reference. It is called with each row of metrics. If it
            requires a third argument, that is a `LiveRun`, which gives the policy and can stop.
        init_from: another run's folder, from whose networks and statistics this one starts.
        data: demonstrations or another log to learn from as well, in any form that `fit` takes.
        data_parallel: spread each batch of a world model over all devices, on every host.
        progress: show a progress bar, and at the end where the pictures are.
        trust: from now on, run the code that a stored run names: the one in `out`, that of
            `init_from`, or that whose `config.yaml` is the `config`.

    Raises:
        UsageError: for a mistake, or a setting that would change the stored run's result.
        NonFiniteError: for a NaN or an infinity. The last good checkpoint stays.
    """
    require_not_importing("train")
    name = portable(preset)
    claim({"agent.id": name})
    named = {"env": env, "seed": seed, "steps": steps, "init_from": init_from, "data": data}
    explicit = explicit_settings(name, config, settings, trust=trust, **named)
    if os.path.exists(RunFolder(out).path / ARM_FILE):  # The sweep has checked all its arms.
        explicit = explicit._replace(asked={})
    require(
        jax.process_count() == 1 or data_parallel,
        "JAX spans several processes here, so train with data_parallel.",
    )
    runs = {Path(out): explicit.settings}
    if seeds is not None:
        require(not isinstance(seeds, int), f"seeds takes a list, such as range({seeds}).")
        require(seed is None, "Give seed or seeds, but not both.")
        require(not data_parallel, "Seeds share out the devices, so they cannot be data-parallel.")
        require(not RunFolder(out).holds_run(), f"{out} holds one run. Name another folder.")
        runs = {
            seed_folder(Path(out), x): explicit.settings | {"seed": x} for x in seed_list(seeds)
        }
    for run in runs if trust else ():
        RunFolder(run).trust()
    if seeds is not None and (new := [run for run in runs if not RunFolder(run).holds_run()]):
        shared = settings_of_new_seeds(RunFolder(out).path, name, explicit.settings)
        runs |= {run: shared | {"seed": runs[run]["seed"]} for run in new}
    on_row = resolve(callback) if callback else None
    with on_all_devices() if data_parallel else contextlib.nullcontext():
        _train_all(explicit, runs, on_row, progress=progress and is_first_host(), trust=trust)
    return RunFolder(out).path


def _train_all(
    explicit: Explicit,
    runs: Mapping[Path, Settings],
    callback: Callback | None,
    *,
    progress: bool,
    trust: bool,
) -> None:
    """Train runs that differ in their seed: together if the environment is pure, else in turn."""
    preset, stored = explicit.preset, {folder: folder.settings() for folder in map(RunFolder, runs)}
    wanted = {f: f.wanted(preset, own) for f, own in zip(stored, runs.values(), strict=True)}
    if new := [folder for folder in wanted if not stored[folder]]:
        begun = [own for folder, own in wanted.items() if stored[folder]]
        goal_info = (begun[0] if begun else with_goal_info(wanted[new[0]])).env.goal_info
        in_info = begun[0].env.mask_in_info if begun else None
        for folder in new:
            env = dataclasses.replace(wanted[folder].env, goal_info=goal_info, mask_in_info=in_info)
            wanted[folder] = dataclasses.replace(wanted[folder], env=env)
    config = next(iter(wanted.values()))
    for folder, own in wanted.items():
        unlike = set(filter(decides_result, differences(config, own))) - {"seed"}
        require(not unlike, f"{folder.path} differs from the other seeds in {sorted(unlike)}.")
    alike = [differences(config, own).keys() <= {"seed"} for own in wanted.values()]
    if not all(alike):  # seeds that are logged or evaluated differently cannot share a loop
        for side in (True, False):
            part = dict(itertools.compress(runs.items(), (x == side for x in alike)))
            _train_all(explicit, part, callback, progress=progress, trust=trust)
        return

    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(open_shared_env(config))
        asked = explicit if len(new) == len(runs) else None  # What is stored may stay as it is.
        envs, loop, data_digest, fit = set_up(
            config, stack, asked, seeds=len(runs), shared=shared, held=explicit.held
        )
        config = with_found_mask(fit.config if fit else config, envs)
        wanted |= {x: dataclasses.replace(config, seed=wanted[x].seed) for x in new}
        agent, have_begun = loop.agent, all(folder.last_step() for folder in wanted)
        loaded, origin = Start({}, {}) if have_begun else load_start(config, agent, trust=trust)
        evaluator = None
        if config.env.id != NO_ENV and (not config.fit or config.fit.has_policy):
            evaluator = Evaluator(config, agent, max(config.eval.episodes, 1), shared)
            stack.callback(evaluator.envs.close)
        camera = stack.enter_context(make_camera(config, shared)) if config.video else None

        largest_of_all_hosts(0)  # every host has read the folder before the first writes to it
        for folder in wanted if is_first_host() else ():
            stack.enter_context(folder.locked())
            require(
                repr(folder.settings()) == repr(stored[folder]),
                f"Another process has just written to {folder.path}.",
            )
            if stored[folder]:
                folder.require_same_data(config.data, data_digest)
                folder.warn_of_changed_code(wanted[folder])
            else:
                folder.create(preset, wanted[folder], data_digest, origin)
        if progress and not fit and (repeat := config.env.action_repeat) != 1:
            print(f"Each action is held for {repeat} steps (--env.action_repeat).")

        def opened(folder: RunFolder) -> Run:
            run = Run(folder.path, wanted[folder], loop, callback, loaded)
            if stored[folder] and is_first_host():
                folder.update(run.config, origin)
            return run

        for group in _groups(map(opened, wanted), together=loop.pure):
            scorer = evaluator if config.eval.episodes else None
            policies = Trainer(group, loop, scorer).finish(progress=progress)
            for run, params in zip(group, policies, strict=True) if is_first_host() else ():
                task = Path((config.fit and config.data) or config.env.id).name
                title = f"{Path(preset).name} on {task}, seed {run.config.seed}"
                if evaluator and (len(wanted) > 1 or run.is_stopped):
                    evaluator.latest.clear()  # they may be another seed's episodes, or old ones
                with jax.set_mesh(None), writing_to(run.path):
                    policy = Policy(
                        agent, jax.device_get(params), loop.spec, greedy=not config.eval.sample
                    )
                    pictures = draw_all(run.path, title, policy, evaluator, camera)
                    if fit and (report := fit.report(params)):
                        pictures |= write_verdict(run.path, report, title)
                        if progress:
                            print(summary(report))
                for kind, path in pictures.items() if progress else ():
                    print(f"{kind}: {path}")


def _groups(runs: Iterable[Run], *, together: bool) -> Iterable[list[Run]]:
    """Group the runs that stand at one cycle, or else open each alone when its turn comes."""
    if not together:
        return ([run] for run in runs)
    by_cycle = collections.defaultdict(list)
    for run in runs:
        by_cycle[run.cycle].append(run)
    return by_cycle.values()
