"""`check_env`: what some random episodes tell of an environment."""

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError, require, require_at_most
from jaxrl_hier._settings.nested import merge
from jaxrl_hier._settings.references import require_not_importing
from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, index
from jaxrl_hier.distributions import for_space
from jaxrl_hier.envs._checks import describe_space
from jaxrl_hier.envs._masks import SOURCE_NAMES
from jaxrl_hier.envs._vector import VectorEnv
from jaxrl_hier.run._checks.advice import describe_presets, suitable_presets
from jaxrl_hier.run._checks.tally import GoalStep, Tally
from jaxrl_hier.run._config.schema import MAX_EPISODES, check
from jaxrl_hier.run._engine.build import make_vector_env, with_found_entries
from jaxrl_hier.run._engine.collector import Collector, simulator_steps

_ROLLOUT, _MOST_SECONDS = 50, 30


def check_env(
    env: str | Callable[..., Any],
    *,
    episodes: int = 10,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Run random episodes, and return what they show and which presets suit the environment.

    The result has the spaces, `steps_per_second`, the scale of the rewards and how often they
    differ from the usual one, how the episodes ended, any `breaches` of the environment's
    contract, and the `presets` to try, each with its reason. It stops after 30 seconds. An episode
    that is then going on counts as `cut`, and enters no mean over episodes. Only legal actions are
    drawn, and `action_mask` says what gives them: "observation", "info", "method" or None.

    Presets made for a task's goals come first, and the others in the order of `preset_seconds`, a
    rough time to train that is None for PPO on images. If the simulator would take most of the
    first one's time, `workers` is a value for `env.workers`, and otherwise 0.

    Args:
        env: a Gymnasium id, or an environment class or factory, or its reference.
        episodes: how many to run.
        seed: decides the episodes.
        settings: those under `env`, as for `train`: `{"env.kwargs.size": 9}`.

    Raises:
        UsageError: for a breach so grave that training would refuse the environment too.
    """
    require_not_importing("check_env")
    require(episodes >= 1, f"episodes must be 1 or more, got {episodes}.")
    require_at_most("episodes", episodes, MAX_EPISODES)
    own = merge(settings or {}, {"env": env})
    require(own.keys() == {"env"}, "A check takes only the settings under env.")
    config = check(merge(own, {"seed": seed, "agent": "jaxrl_hier.agents:PPO"}))
    try:
        task, unfit = with_found_entries(config.env), []
    except UsageError as error:
        task, unfit = config.env, [str(error)]
    envs = make_vector_env(task, 1, num_host_envs=1)
    with contextlib.closing(envs):
        spec = envs.spec
        tally, speed, is_repeatable = _run_episodes(envs, episodes, jax.random.PRNGKey(seed))
        breaches = [*tally.faults.values(), *(unfit or _reward_breaches(tally.goal_steps, spec))]
        if not is_repeatable:
            breaches.append(
                "The same seed and actions gave other steps, so runs cannot be repeated. Call "
                "super().reset(seed=seed), and draw only from self.np_random."
            )
        if tally.running.length > tally.steps / 2 and not config.env.time_limit:
            breaches.append(
                f"An episode was cut after {tally.running.length:,} steps, when the "
                f"{_MOST_SECONDS} s were up. If it would never end, set env.time_limit."
            )
        traits = tally.traits()
        presets = suitable_presets(traits, spec, own, speed, compiled=envs.pure)
    return {
        "observation_space": describe_space(spec.observation_space),
        "action_space": describe_space(spec.action_space),
        "action_mask": envs.masks and envs.masks.source,
        "compiled": envs.pure,
        "steps_per_second": speed,
        **tally.figures(),
        "sparse": traits.is_sparse,
        "breaches": breaches,
        "presets": {name: x.reason for name, x in presets.items()},
        "preset_seconds": {name: x.seconds for name, x in presets.items()},
        "workers": next((x.workers for x in presets.values()), 0),
    }


class _Random(Agent):  # type: ignore[misc]
    """Draws uniformly from a finite box, and otherwise from the space's neutral distribution."""

    def __init__(self, spec: EnvSpec) -> None:
        self._space, self._actions = spec.action_space, for_space(spec.action_space)
        self._action_mask = spec.action_mask

    def act(
        self, policy: PyTree, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        space = self._space
        if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
            return Decision(
                jax.random.uniform(key, space.shape, minval=space.low, maxval=space.high)
            )
        params = np.zeros(self._actions.param_size, np.float32)
        drawn = self._actions(params, action_mask=self._action_mask(obs)).sample(seed=key)
        return Decision(self._actions.clip(drawn))


def _run_episodes(envs: VectorEnv, episodes: int, key: jax.Array) -> tuple[Tally, float, bool]:
    """Return the tally of the episodes, the steps a second, and whether the seed decides them."""
    collector = Collector(_Random(envs.spec), envs, _ROLLOUT, greedy=False)  # type: ignore[abstract]

    def roll(state: PyTree, number: int) -> tuple[PyTree, Step]:
        state, steps = collector.roll((), state, jax.random.fold_in(key, number))
        envs.check(state.env)
        return state, index(jax.device_get(steps), (slice(None), 0))

    _, rehearsal = roll(collector.start(key, {}), 0)  # This also compiles.
    tally, state = Tally(envs.spec), collector.start(key, {})
    taken, seconds, deadline = 0, 0.0, time.perf_counter() + _MOST_SECONDS
    for number in itertools.count():
        began = time.perf_counter()
        state, steps = roll(state, number)
        seconds += time.perf_counter() - began
        taken += int(simulator_steps(steps).sum()) * envs.spec.num_envs
        if number == 0:
            pairs = zip(jax.tree.leaves(rehearsal), jax.tree.leaves(steps), strict=True)
            is_repeatable = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
        for piece in np.split(np.arange(_ROLLOUT), np.flatnonzero(steps.done[:-1]) + 1):
            if len(tally.ended) < episodes:
                tally.add(index(steps, piece))
        if len(tally.ended) == episodes or time.perf_counter() > deadline:
            break
    return tally, taken / seconds, is_repeatable


def _reward_breaches(steps: list[GoalStep], spec: EnvSpec) -> list[str]:
    """Check that a goal task's `compute_reward` gives its steps' rewards, as hindsight needs."""
    if not spec.goal_functions or spec.action_repeat > 1:
        return []
    try:
        for achieved, desired, info, reward in steps:
            judged = spec.goal_functions.compute_reward(achieved, desired, info)
            if not np.isclose(judged, reward, rtol=1e-3, atol=1e-4):
                return [
                    f"compute_reward gave {judged:g} for a step whose reward was {reward:g}, "
                    "which misleads hindsight."
                ]
    except UsageError as error:
        return [str(error)]
    return []


def describe_check(result: Mapping[str, Any]) -> str:
    """Return the result of `check_env` as the command prints it."""
    ended = "{episodes} ended: {terminated} terminated, {truncated} at a time limit".format(
        **result
    )
    if result["episodes"]:
        ended += (
            "\nThey lasted {length_mean:,.0f} steps, with a return of {return_mean:.4g}".format(
                **result
            )
        )
    if result["success"] is not None:
        ended += f" and a success of {result['success']:.2g}"
    if result["cut"]:
        ended += f"\n1 was cut, when the {_MOST_SECONDS} s were up"
    mask, workers = result["action_mask"], result["workers"]
    lines = {
        "Observations": result["observation_space"],
        "Actions": result["action_space"] + (f"\nMasked by {SOURCE_NAMES[mask]}" if mask else ""),
        "Speed": f"{result['steps_per_second']:,.0f} steps a second in one environment"
        + result["compiled"] * ", compiled"
        + (f"\nThe simulator limits training, so give --env.workers {workers}" if workers else ""),
        "Rewards": "From {reward_min:.4g} to {reward_max:.4g}, with a mean of {reward_mean:.4g}\n"
        "{0}: {reward_unusual:.1%} of {steps:,} random steps had an unusual reward".format(
            "Sparse" if result["sparse"] else "Dense", **result
        ),
        "Episodes": ended,
        "Contract": "\n".join(result["breaches"]) or "No breach was found",
        "Presets": describe_presets(result["presets"], result["preset_seconds"]),
    }
    return "\n".join(
        f"{name:<14}" + text.replace("\n", "\n" + 14 * " ") for name, text in lines.items()
    )
