"""`check_env`: what some random episodes tell of an environment."""

import collections
import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import UsageError, require, require_at_most
from jaxrl_hier.core import Agent, Decision, EnvSpec, PyTree, Step, index
from jaxrl_hier.core._references import require_not_importing
from jaxrl_hier.core._settings import merge
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values
from jaxrl_hier.distributions import for_space
from jaxrl_hier.envs._vector import VectorEnv
from jaxrl_hier.run._analysis.advice import Traits, suitable_presets
from jaxrl_hier.run._config.limits import MAX_EPISODES
from jaxrl_hier.run._config.schema import check
from jaxrl_hier.run._engine.build import make_vector_env
from jaxrl_hier.run._engine.collector import Collector

_ROLLOUT, _MOST_SECONDS, _JUDGED_STEPS = 50, 30, 200


def check_env(
    env: str | Callable[..., Any],
    *,
    episodes: int = 10,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Play random episodes, and return what they show and which presets suit the environment.

    It stops early after 30 seconds. The result has the spaces, `steps_per_second`, the scale of
    the rewards and how often they differ from the usual one, how the episodes ended, any
    `breaches` of the environment's contract, and the `presets` to try, each with its reason.

    Args:
        env: a Gymnasium id, or an environment class or factory, or its reference.
        episodes: how many to play.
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
    envs = make_vector_env(config.env, 1, num_host_envs=1, fallback_limit=config.eval.max_steps)
    with contextlib.closing(envs):
        played = _play(envs, episodes, jax.random.PRNGKey(seed))
        steps, spec = played.steps, envs.spec
        breaches = [*_value_breaches(steps, spec), *_reward_breaches(steps, spec)]
        if not played.is_repeatable:
            breaches.append(
                "The same seed and actions gave other steps, so runs cannot be repeated. Call "
                "super().reset(seed=seed), and draw only from self.np_random."
            )
        ends = np.flatnonzero(steps.done) + 1
        lengths = np.diff(ends, prepend=0) * spec.action_repeat
        if not len(ends):
            breaches.append(
                f"No episode ended in {_MOST_SECONDS} s. If none ever does, set env.time_limit."
            )
        elif lengths.max() == config.eval.max_steps and not config.env.time_limit:
            breaches.append(f"An episode went on for {lengths.max():,} steps. Set env.time_limit.")
        traits = _traits(steps, spec, lengths)
        presets = suitable_presets(traits, spec, own)

    rewards = np.asarray(steps.reward[np.isfinite(steps.reward)], float)
    rewards = rewards if len(rewards) else np.zeros(1)
    returns = [x.sum() for x in np.split(np.nan_to_num(steps.reward).astype(float), ends)[:-1]]
    successes = steps.info["success"][ends - 1]
    has_success = len(ends) and not np.isnan(steps.info["success"]).all()
    return {
        "observation_space": str(spec.observation_space),
        "action_space": str(spec.action_space),
        "compiled": envs.pure,
        "steps": len(steps.reward) * spec.action_repeat,
        "steps_per_second": played.speed * spec.action_repeat,
        "reward_min": rewards.min(),
        "reward_mean": rewards.mean(),
        "reward_max": rewards.max(),
        "reward_unusual": _unusual_share(steps.reward),
        "sparse": traits.is_sparse,
        "episodes": len(ends),
        "terminated": int(steps.terminated.sum()),
        "truncated": int((steps.truncated & ~steps.terminated).sum()),
        "length_mean": float(lengths.mean()) if len(ends) else None,
        "return_mean": float(np.mean(returns)) if len(ends) else None,
        "success": float(np.nan_to_num(successes).mean()) if has_success else None,
        "breaches": breaches,
        "presets": presets,
    }


class _Random(Agent):  # type: ignore[misc]
    """Draws uniformly from a finite box, and otherwise from the space's neutral distribution."""

    def __init__(self, spec: EnvSpec) -> None:
        self._space, self._actions = spec.action_space, for_space(spec.action_space)

    def act(
        self, policy: PyTree, memory: PyTree, obs: PyTree, key: jax.Array, *, greedy: bool
    ) -> Decision:
        space = self._space
        if isinstance(space, spaces.Box) and space.dtype.kind == "f" and space.is_bounded():
            return Decision(
                jax.random.uniform(key, space.shape, minval=space.low, maxval=space.high)
            )
        drawn = self._actions(np.zeros(self._actions.param_size, np.float32)).sample(seed=key)
        return Decision(self._actions.clip(drawn))


class _Played(NamedTuple):
    steps: Step
    """`[N, ...]`: the episodes end to end."""
    speed: float
    is_repeatable: bool


def _play(envs: VectorEnv, episodes: int, key: jax.Array) -> _Played:
    collector = Collector(_Random(envs.spec), envs, _ROLLOUT, greedy=False)  # type: ignore[abstract]

    def roll(state: PyTree, number: int) -> tuple[PyTree, Step]:
        state, steps = collector.roll((), state, jax.random.fold_in(key, number))
        envs.check(state.env)
        return state, index(jax.device_get(steps), (slice(None), 0))

    _, rehearsal = roll(collector.start(key, {}), 0)  # This also compiles.
    rollouts: list[Step] = []
    state, ended, began = collector.start(key, {}), 0, time.perf_counter()
    while ended < episodes and time.perf_counter() - began < _MOST_SECONDS:
        state, steps = roll(state, len(rollouts))
        rollouts.append(steps)
        ended += int(steps.done.sum())
    speed = _ROLLOUT * len(rollouts) * envs.spec.num_envs / (time.perf_counter() - began)
    pairs = zip(jax.tree.leaves(rehearsal), jax.tree.leaves(rollouts[0]), strict=True)
    is_repeatable = all(np.array_equal(*pair, equal_nan=True) for pair in pairs)
    steps = jax.tree.map(lambda *xs: np.concatenate(xs), *rollouts)
    last = np.flatnonzero(steps.done)[episodes - 1] + 1 if ended >= episodes else None
    return _Played(index(steps, slice(last)), speed, is_repeatable)


def _value_breaches(steps: Step, spec: EnvSpec) -> list[str]:
    """Name what is not finite, and the observations that leave their Box."""
    found, space = [], spec.observation_space
    if not np.isfinite(steps.reward).all():
        found.append("A reward was NaN or infinite, which stops training.")
    both = jax.tree.map(lambda *xs: np.concatenate(xs), steps.obs, steps.next_obs)
    names = leaf_values(
        space, jax.tree.map_with_path(lambda path, _: jax.tree_util.keystr(path), both)
    )
    for name, part, x in zip(names, leaf_spaces(space), leaf_values(space, both), strict=True):
        if not np.isfinite(x).all():
            found.append(f"The observation{name} was NaN or infinite, which stops training.")
        elif isinstance(part, spaces.Box):
            dtype = x.dtype if x.dtype.kind == "f" else part.dtype  # Floats round as values did.
            outside = (x < part.low.astype(dtype)) | (x > part.high.astype(dtype))
            if outside.any():
                found.append(
                    f"The observation{name} was {x[outside][0]:g}, outside its space {part}."
                )
    return found


def _reward_breaches(steps: Step, spec: EnvSpec) -> list[str]:
    """Check that a goal task's `compute_reward` gives what its steps paid, as hindsight needs."""
    if not (spec.goal_functions and _is_goal_task(spec)) or spec.action_repeat > 1:
        return []
    unusual_first = np.argsort(steps.reward == _usual(steps.reward), kind="stable")
    some = index(steps, unusual_first[:_JUDGED_STEPS])
    goals = some.next_obs["achieved_goal"], some.obs["desired_goal"]
    try:
        info = {name: some.info[name] for name in spec.signals}
        for i, paid in enumerate(some.reward):
            judged = spec.goal_functions.compute_reward(*index((*goals, info), i))
            if not np.isclose(judged, paid, rtol=1e-3, atol=1e-4):
                return [
                    f"compute_reward gave {judged:g} for a step that paid {paid:g}, "
                    "which misleads hindsight."
                ]
    except UsageError as error:
        return [str(error)]
    return []


def _traits(steps: Step, spec: EnvSpec, lengths: np.ndarray) -> Traits:
    # A task that pays alike at every step, until the agent fails, rewards it densely for lasting.
    is_survival = _usual(steps.reward) > 0 and steps.terminated.sum() > len(lengths) / 2
    travels = False
    if _is_goal_task(spec):
        before, after = (x["achieved_goal"] for x in (steps.obs, steps.next_obs))
        if isinstance(before, np.ndarray) and before[0].size <= 3:
            moves = np.abs(after - before).reshape(len(before), -1).max(1)
            travels = np.mean(moves > 1e-3 * moves.max()) > 0.5
    return Traits(
        is_sparse=bool(_unusual_share(steps.reward) < 0.1 and not is_survival),
        is_goal_task=_is_goal_task(spec),
        is_long=bool(lengths.max(initial=0) >= 200 or not len(lengths)),
        travels=bool(travels),
    )


def _is_goal_task(spec: EnvSpec) -> bool:
    space = spec.observation_space
    return isinstance(space, spaces.Dict) and {"achieved_goal", "desired_goal"} <= set(space.spaces)


def _usual(rewards: np.ndarray | jax.Array) -> float:
    return collections.Counter(rewards.tolist()).most_common(1)[0][0]


def _unusual_share(rewards: np.ndarray | jax.Array) -> float:
    return float(np.mean(rewards != _usual(rewards)))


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
    lines = {
        "Observations": result["observation_space"],
        "Actions": result["action_space"],
        "Speed": f"{result['steps_per_second']:,.0f} steps a second in one copy"
        + result["compiled"] * ", compiled",
        "Rewards": "From {reward_min:.4g} to {reward_max:.4g}, with a mean of {reward_mean:.4g}\n"
        "{0}: {reward_unusual:.1%} of {steps:,} random steps paid other than the usual".format(
            "Sparse" if result["sparse"] else "Dense", **result
        ),
        "Episodes": ended,
        "Contract": "\n".join(result["breaches"]) or "No breach was found",
        "Presets": "\n".join(f"{name}: {reason}" for name, reason in result["presets"].items())
        or "None suits it",
    }
    return "\n".join(
        f"{name:<14}" + text.replace("\n", "\n" + 14 * " ") for name, text in lines.items()
    )
