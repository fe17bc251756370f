"""Using a trained run: its policy, its learner, and its score."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl_hier._errors import require, require_at_most
from jaxrl_hier._settings.nested import Settings, flatten, merge
from jaxrl_hier.core import Agent, EnvSpec, PyTree, zeros
from jaxrl_hier.core._trees import is_under
from jaxrl_hier.envs._masks import WITHOUT_MASKS
from jaxrl_hier.run._analysis.video import film
from jaxrl_hier.run._config.schema import MAX_EPISODES, RunConfig, check
from jaxrl_hier.run._engine.build import make_agent, make_camera, read_spec, with_chosen_parts
from jaxrl_hier.run._engine.evaluator import Evaluator, evaluation_key
from jaxrl_hier.run._engine.loop import LoopState
from jaxrl_hier.run._engine.policy import Policy
from jaxrl_hier.run._storage.checkpoints import Checkpoints, Restored
from jaxrl_hier.run._storage.files import make_output_folder
from jaxrl_hier.run._storage.folder import RunFolder
from jaxrl_hier.run._storage.logs import read_rows

_CHANGEABLE = ("env", "eval.max_steps", "eval.sample")


@dataclasses.dataclass(frozen=True)
class LoadedRun:
    """What `load_run` returns.

    Attributes:
        step: the step at which the state was saved.
        config: the run's settings, such as `config.env.id` and `config.agent["hidden"]`.
        agent: the agent, rebuilt from those settings.
        state: the agent's learner, which `agent.policy` and `agent.update` take.
        spec: the `EnvSpec` for which the agent was built.
    """

    step: int
    config: RunConfig = dataclasses.field(repr=False)
    agent: Any
    state: PyTree = dataclasses.field(repr=False)
    spec: EnvSpec = dataclasses.field(repr=False)

    def policy(self, state: PyTree = None, *, greedy: bool = True, seed: int = 0) -> Policy:
        """Return the callable policy of the run's state, or of another `state` of its agent."""
        params = self.agent.policy(self.state if state is None else state)
        return Policy(self.agent, params, self.spec, greedy=greedy, seed=seed)


def load_run(
    run: str | os.PathLike[str], checkpoint: str | int = "last", *, trust: bool = False
) -> LoadedRun:
    """Load a run's agent with all that it has learned.

    The `checkpoint` is "last", "best" by evaluation, or a step. In the best and in snapshots the
    replay buffers are empty. A run that names code which you have neither trained nor trusted is
    refused, until you give `trust=True` once.
    """
    path, config, spec, agent = _rebuild(run, trust=trust)
    shapes = LoopState.of_learner(jax.eval_shape(agent.init, jax.random.PRNGKey(0)))
    step, _, state = Checkpoints(path).restore("state", shapes, checkpoint)
    return LoadedRun(step, config, agent, state.train.learner, spec)


def load_policy(
    run: str | os.PathLike[str],
    *,
    greedy: bool = True,
    seed: int = 0,
    checkpoint: str | int = "last",
    trust: bool = False,
) -> Policy:
    """Load a run's policy alone. The `checkpoint` and `trust` are those of `load_run`."""
    _, spec, agent, restored = open_run(run, checkpoint, trust=trust)
    return Policy(agent, restored.tree, spec, greedy=greedy, seed=seed)


def evaluate(
    run: str | os.PathLike[str],
    *,
    episodes: int = 10,
    seed: int = 0,
    video: str | os.PathLike[str] | None = None,
    checkpoint: str | int = "last",
    settings: Mapping[str, Any] | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Score a run's policy on fresh episodes. `checkpoint` and `trust` are `load_run`'s.

    Returns `step`, `episodes`, `return_mean` and `return_std`, the run's `eval.metrics`, and
    `success` if the task reports it. An environment that names targets gets `episodes` for each
    of them, and adds `success_by_target`. A `video`, which is a .gif or a .webp, shows one more
    episode for each target. Any `settings` under "env" change the task, whose shapes must stay.

    Actions are greedy, unless the setting `eval.sample` is true, and the result then has `sampled`.
    It has `cut_episodes` if some were cut at `eval.max_steps`. The `settings` may change both.
    """
    require_evaluation(episodes, seed)
    file = Path(video).expanduser() if video else None
    require(not file or file.suffix in (".gif", ".webp"), f"Name a .gif or a .webp, not {file}.")
    config, spec, agent, (step, _, params) = open_run(run, checkpoint, trust=trust)
    if settings:
        config = _on_changed_task(config, spec, merge(settings))
    if file:
        with make_camera(config) as camera:
            make_output_folder(file.parent, run)
            policy = Policy(agent, params, spec, greedy=not config.eval.sample, seed=seed)
            film(camera, policy, file, seed=seed)
    has_success = any("train/success" in row for row in read_rows(RunFolder(run).path))
    evaluator = Evaluator(config, agent, episodes)
    with contextlib.closing(evaluator.envs):
        key = evaluation_key(seed, during_training=False)
        result = evaluator(params, key, step, has_success=has_success)
    return {"step": step, "episodes": evaluator.episodes, **result}


def _on_changed_task(config: RunConfig, spec: EnvSpec, settings: Settings) -> RunConfig:
    others = [key for key, _ in flatten(settings) if not is_under(key, _CHANGEABLE)]
    require(not others, f"An evaluation can change only {', '.join(_CHANGEABLE)}, not {others}.")
    changed = check(merge(dataclasses.asdict(config), settings))
    if changed.env != config.env:
        changed = changed.with_mask_in_info(None)
    new_spec = read_spec(changed)
    require(
        new_spec.masked == spec.masked,
        "The policy was trained with an action mask, but the changed task has none."
        if spec.masked
        else f"The changed task has an action mask, but the policy knows none. {WITHOUT_MASKS}",
    )
    old, new = (
        jax.tree.map(np.shape, (zeros(x.observation_space), zeros(x.action_space)))
        for x in (spec, new_spec)
    )
    require(
        old == new,
        f"The policy's observations and actions have the shapes {old}, but the changed task's "
        f"have {new}.",
    )
    return changed.with_mask_in_info(spec.masked)


def require_evaluation(episodes: int, seed: int) -> None:
    require(episodes > 0, f"episodes must be positive, got {episodes}.")
    require_at_most("episodes", episodes, MAX_EPISODES)
    require(0 <= seed < 2**32, f"seed must be in 0..2**32-1, got {seed}.")


def open_run(
    run: str | os.PathLike[str],
    checkpoint: str | int = "last",
    *,
    trust: bool = False,
    acts: bool = True,
) -> tuple[RunConfig, EnvSpec, Agent, Restored]:
    """Return a run's settings, its environment's description, its agent and its policy."""
    path, config, spec, agent = _rebuild(run, trust=trust)
    require(
        not acts or not config.fit or config.fit.has_policy,
        f"{path} was fitted to data with no rewards, so it has no policy. Use load_model.",
    )
    shapes = jax.eval_shape(lambda key: agent.policy(agent.init(key)), jax.random.PRNGKey(0))
    return config, spec, agent, Checkpoints(path).restore("policy", shapes, checkpoint)


def _rebuild(run: str | os.PathLike[str], *, trust: bool) -> tuple[Path, RunConfig, EnvSpec, Agent]:
    folder = RunFolder(run)
    if trust:
        folder.trust()
    config = folder.config()
    require(config, f"There is no run in {folder.path}. Name the folder that train wrote.")
    assert config is not None
    spec = with_chosen_parts(config, read_spec(config))
    agent = make_agent(config, spec)
    folder.warn_of_changed_code(config)
    return folder.path, config, spec, agent
