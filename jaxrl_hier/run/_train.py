"""`train`: from a preset and settings to a finished run folder."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxrl_hier._errors import UsageError, require
from jaxrl_hier.core._references import importing, portable
from jaxrl_hier.core._settings import Settings, merge
from jaxrl_hier.run._build import make_agent, make_batch, make_camera
from jaxrl_hier.run._config import RunConfig, check, differences, preset_under
from jaxrl_hier.run._evaluation import Evaluator
from jaxrl_hier.run._folder import RunFolder
from jaxrl_hier.run._loop import Loop
from jaxrl_hier.run._memory import require_fits
from jaxrl_hier.run._pictures import draw_all
from jaxrl_hier.run._trained import Policy
from jaxrl_hier.run._trainer import Trainer
from jaxrl_hier.run._yaml import read_settings


def train(
    preset: str | type,
    out: str | os.PathLike[str],
    *,
    env: str | Callable[..., Any] | None = None,
    seed: int | None = None,
    steps: int | float | None = None,
    config: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Path:
    """Train an agent in the folder `out`, or resume the run that is there. Return the folder.

    Args:
        preset: a preset's name, or an agent class or its reference.
        out: a new or empty folder, or that of a run to resume.
        env: a Gymnasium id, or an environment class or factory, or its reference.
        seed: decides every random draw.
        steps: simulator steps over all copies. More than a stored run has extends it.
        config: a YAML file of settings, laid over the preset's.
        settings: laid over the file's, nested or dotted: `{"agent.low.discount": 0.9}`.
        progress: show a progress bar, and at the end where the pictures are.

    Raises:
        UsageError: for a mistake, or a setting that differs from the stored run's.
        NonFiniteError: for a NaN or an infinity. The last good checkpoint stays.
    """
    require(
        not importing(),
        f"{importing()} calls train() as it is imported, and a run names code in it. "
        'Put that call under `if __name__ == "__main__":`.',
    )
    name = portable(preset)
    named = {"env": env, "seed": seed, "steps": steps}
    explicit = merge(
        read_settings(config) if config else {},
        settings or {},
        {key: value for key, value in named.items() if value is not None},
    )
    folder = RunFolder(out)
    stored = folder.config()
    if stored:
        run = _resumed(folder, name, stored, explicit)
    else:
        run = check(preset_under(name, explicit))

    with contextlib.ExitStack() as stack:
        batch = stack.enter_context(contextlib.closing(make_batch(run.env, run.env.copies)))
        agent = make_agent(run, batch.spec)
        loop = Loop(agent, batch)
        require_fits(loop.shapes())
        evaluator = Evaluator(run, agent, max(run.eval.episodes, 1))
        stack.callback(evaluator.batch.close)
        camera = stack.enter_context(make_camera(run)) if run.video else None

        stack.enter_context(folder.locked())
        require(folder.config() == stored, f"Another process has just written to {folder.path}.")
        if stored:
            folder.warn_of_changed_code(run)
        else:
            folder.create(name, run)
        trainer = Trainer(folder.path, run, loop, evaluator if run.eval.episodes else None)
        if stored and run != stored:
            folder.write_config(run)
        if progress and run.env.action_repeat != 1:
            print(f"Each action is held for {run.env.action_repeat} steps (--env.action_repeat).")
        trainer.finish(progress=progress)

        title = f"{Path(name).name} on {Path(run.env.id).name}, seed {run.seed}"
        policy = Policy(agent, trainer.policy, batch.spec)
        pictures = draw_all(folder.path, title, policy, evaluator, camera)
    for kind, path in pictures.items() if progress else ():
        print(f"{kind}: {path}")
    return folder.path


def _resumed(folder: RunFolder, preset: str, stored: RunConfig, explicit: Settings) -> RunConfig:
    """Return the stored settings, with more steps if asked. Refuse any other change."""
    wanted = check(merge(dataclasses.asdict(stored), explicit))
    changes = differences(stored, wanted)
    if wanted.steps > stored.steps:
        del changes["steps"]
    if (began_as := (folder.record() or {})["preset"]) != preset:
        changes["preset"] = (began_as, preset)
    if changes:
        lines = [f"  {key}: stored {old!r}, given {new!r}" for key, (old, new) in changes.items()]
        raise UsageError(
            "\n".join([f"{folder.path} holds a run with other settings:", *lines])
            + "\nLeave them out to resume it, or name another folder. Only steps may grow."
        )
    return wanted
