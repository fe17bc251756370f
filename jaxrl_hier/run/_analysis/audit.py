"""`audit`: a planner's predicted returns against the true simulator's, and against a rival's."""

import contextlib
import dataclasses
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxrl_hier import planning
from jaxrl_hier._errors import require, require_at_most
from jaxrl_hier.core import PyTree, encode
from jaxrl_hier.core._protocol import ACTION_MASK
from jaxrl_hier.envs._checks import ObservationReader
from jaxrl_hier.envs._masks import with_mask
from jaxrl_hier.run._analysis.load import open_run
from jaxrl_hier.run._config.schema import RunConfig
from jaxrl_hier.run._engine.collector import initial_memory
from jaxrl_hier.run._engine.make_env import make_env
from jaxrl_hier.run._storage.files import make_output_folder, replacing, require_plain

_ELITE_FRACTION = 0.1


class _Model(NamedTuple):
    config: RunConfig
    agent: Any
    policy: PyTree
    masked: bool

    def view(self, obs: PyTree) -> PyTree:
        if self.config.env.simulator:
            return obs
        return (
            with_mask(obs["observation"], obs[ACTION_MASK]) if self.masked else obs["observation"]
        )


def audit(
    run: str | os.PathLike[str],
    *,
    rival: str | os.PathLike[str] | None = None,
    decisions: int = 20,
    probability: float = 0.1,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    trust: bool = False,
) -> dict[str, Any]:
    """Act greedily with a run's planner, and score some decisions' candidates in the simulator.

    A return here is the plain sum of a plan's rewards. The elites are the best tenth.

    Args:
        run: the folder of a run whose agent plans, on an environment that can be simulated.
        rival: another such run. Its model follows the episodes, and scores the same candidates.
        decisions: how many to audit. Episodes follow one another until there are enough.
        probability: with which each decision is audited.
        seed: decides the episodes.
        out: the folder for audit.png and audit.npz, which has the `returns` of the simulator and
            each model as `[decisions, iterations, candidates, scorers]`. None is the run's.
        trust: from now on, run the code that these runs name.

    Returns:
        For the "model" and any "rival", each figure of `planning.Agreement` as a list over
        iterations. It is the mean over the decisions at which it is defined, or None.
    """
    require(decisions > 0, f"decisions must be positive, got {decisions}.")
    require_at_most("decisions", decisions, 100_000)
    require(0 < probability <= 1, f"probability must be above 0 and at most 1, got {probability}.")
    require(0 <= seed < 2**32, f"seed must be in 0..2**32-1, got {seed}.")
    runs = {"model": run} | ({"rival": rival} if rival else {})
    models = {name: _load(folder, trust=trust) for name, folder in runs.items()}
    for name in ("id", "kwargs", "action_repeat", "pixels", "frame_stack", "fast_rendering"):
        values = [getattr(model.config.env, name) for model in models.values()]
        require(values[0] == values[-1], f"The two runs differ in env.{name}: {values}.")
    require(len({x.masked for x in models.values()}) == 1, "Only one of the runs obeys masks.")
    folder = Path(out or run).expanduser()
    make_output_folder(folder, *runs.values())
    if not folder.samefile(Path(run).expanduser()):
        _require_only_an_audit_is_replaced(folder)

    candidates, returns = _collect([*models.values()], decisions, probability, seed)
    require(returns.shape[1], "There is nothing to audit, as planner.iterations is 0.")
    elites = max(round(_ELITE_FRACTION * returns.shape[2]), 1)
    summary: dict[str, Any] = {}
    true, *predictions = jnp.unstack(jnp.asarray(returns), axis=-1)
    for name, predicted in zip(models, predictions, strict=True):
        figures = planning.agreement(true, predicted, elites=elites)._asdict()
        summary[name] = {
            k: np.ma.masked_invalid(np.array(x)).mean(0).tolist() for k, x in figures.items()
        }
    with replacing(folder / "audit.npz") as stream:
        np.savez(stream, candidates=candidates, returns=returns)
    _draw(returns, summary, folder / "audit.png")
    return summary


def _require_only_an_audit_is_replaced(folder: Path) -> None:
    with (
        contextlib.suppress(OSError, ValueError, zipfile.BadZipFile),
        zipfile.ZipFile(require_plain(folder, "audit.npz")) as earlier,
    ):
        if earlier.namelist() == ["candidates.npy", "returns.npy"]:
            return
    for file in (folder / "audit.npz", folder / "audit.png"):
        require(
            not os.path.lexists(file),
            f"{file} is not from an earlier audit. Move it, or name another folder with --out.",
        )


def _load(run: str | os.PathLike[str], *, trust: bool) -> _Model:
    config, spec, agent, restored = open_run(run, trust=trust)
    require(
        hasattr(agent, "search") and hasattr(agent, "foresee"),
        f"The agent of {run} does not plan, so it cannot be audited.",
    )
    return _Model(config, agent, restored.tree, spec.masked)


def _collect(
    models: list[_Model], decisions: int, probability: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the audited decisions' candidates, flat if they have parts, and their returns."""
    config = models[0].config
    env: Any = make_env(dataclasses.replace(config.env, simulator=True), config.eval.max_steps)

    @jax.jit
    def decide(policies: list, memories: list, obs: PyTree, key: jax.Array) -> PyTree:
        key, act_key, audit_key = jax.random.split(key, 3)
        (action, own, _), tried = models[0].agent.search(
            policies[0], memories[0], models[0].view(obs), act_key
        )
        followed = [
            model.agent.foresee(policy, memory, model.view(obs), action, act_key)
            for model, policy, memory in zip(models, policies, memories, strict=True)
        ]
        (_, *others), score_fns = zip(*followed, strict=True)

        def truth(key: jax.Array, plans: PyTree) -> jax.Array:
            return env.get_wrapper_attr("roll_out")(key, obs["state"], plans)[1].sum(1)

        report = planning.audit(audit_key, tried, truth, *score_fns, probability=probability)
        return action, [own, *others], report, key

    reports: list[planning.Audit] = []
    key, read = jax.random.PRNGKey(seed), ObservationReader(env.observation_space)
    policies = [model.policy for model in models]
    with env:
        env.reset(seed=seed)
        while len(reports) < decisions:
            (obs, _), done = env.reset(), False
            memories = [initial_memory(model.agent) for model in models]
            while not done and len(reports) < decisions:
                action, memories, report, key = decide(policies, memories, read(obs), key)
                reports += [report] if report.audited else []
                obs, _, *ends, _ = env.step(jax.tree.map(lambda x: np.array(x)[()], action))
                done = any(ends)
    _, candidates, returns = jax.tree.map(lambda *x: np.array(x), *reports)
    if isinstance(candidates, dict | tuple):
        candidates = np.array(encode(env.action_space, candidates))
    return candidates, returns


def _draw(returns: np.ndarray, summary: dict[str, Any], path: Path) -> None:
    figure = Figure(figsize=(13, 6), layout="constrained")
    grid = figure.subplot_mosaic(
        [["all", "rank_correlation", "elite_overlap"], ["all", "optimism", "regret"]],
        width_ratios=[1.7, 1, 1],
    )
    first = returns[:, 0] - returns[:, 0, :, :1].mean(1, keepdims=True)
    for i, (name, figures) in enumerate(summary.items(), 1):
        grid["all"].scatter(first[..., 0], first[..., i], s=3, alpha=0.3, label=name)
        for title, values in figures.items():
            grid[title].plot(range(1, len(values) + 1), np.array(values, float), ".-")
            grid[title].set(title=title.replace("_", " "), xlabel="iteration")
            grid[title].xaxis.set_major_locator(MaxNLocator(integer=True))
    grid["all"].axline((0, 0), slope=1, color="0.5", linewidth=1)
    grid["all"].set(
        title="first candidates, less their decision's mean true return",
        xlabel="true",
        ylabel="predicted",
    )
    grid["all"].legend(frameon=False, markerscale=4)
    for axes in grid.values():
        axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as stream:
        figure.savefig(stream, format="png", dpi=100)
