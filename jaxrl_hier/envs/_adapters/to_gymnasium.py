"""A pure-JAX environment behind Gymnasium's interface."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._checks import (
    REWARD,
    TERMINATED,
    TRUNCATED,
    as_flag,
    as_info,
    as_number,
    split_jax_reset,
    split_jax_step,
)
from jaxrl_hier.envs._interface import JaxEnv, Outcome


class ToGymnasium(gymnasium.Env):
    """Holds the state of a `JaxEnv`. It has no time limit of its own.

    Training finds the `JaxEnv` inside again and compiles it, unless a wrapper has been added.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, jax_env: JaxEnv, render_mode: str | None = None) -> None:
        self.jax_env, self.render_mode = jax_env, render_mode
        self.observation_space, self.action_space = jax_env.observation_space, jax_env.action_space
        self.evaluation_targets = jax_env.evaluation_targets
        self._reset, self._step = jax.jit(self._traced_reset), jax.jit(self._traced_step)
        self._state: PyTree = None
        self._extras: PyTree = ()
        if callable(method := getattr(jax_env, "action_masks", None)):
            self._masks, self.action_masks = jax.jit(method), self._action_masks

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[PyTree, dict[str, Any]]:
        super().reset(seed=seed)
        self._state, obs, info = self._reset(self._key(), **(options or {}))
        self._extras = ()
        return _on_host(obs), _on_host(info)

    def step(self, action: PyTree) -> tuple[PyTree, float, bool, bool, dict[str, Any]]:
        self._state, outcome = self._step(self._state, action, self._key())
        obs, reward, terminated, truncated, info = _on_host(outcome)
        flags = as_flag(TERMINATED, terminated), as_flag(TRUNCATED, truncated)
        return obs, float(as_number(REWARD, reward)), *flags, dict(as_info(info))

    def annotate(self, extras: PyTree) -> None:
        """Show an agent's `extras`, such as its waypoint, in the next frames."""
        self._extras = extras

    def render(self) -> Any:
        if self.render_mode != "rgb_array":
            return None
        return self.jax_env.render(jax.device_get(self._state), self._extras)

    def _action_masks(self) -> PyTree:
        return _on_host(self._masks(self._state))

    def _traced_reset(self, key: jax.Array, **options: Any) -> tuple[PyTree, PyTree, PyTree]:
        state, obs, info = split_jax_reset(self.jax_env.reset(key, **options))
        return state, _with_static_text(obs), _with_static_text(dict(info))

    def _traced_step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        state, outcome = split_jax_step(self.jax_env.step(state, action, key))
        return state, _with_static_text(Outcome(*outcome))

    def _key(self) -> np.ndarray:
        return self.np_random.integers(2**32, size=2, dtype=np.uint32)


class GoalEnv(ToGymnasium):
    """A `JaxEnv` that has a `compute_reward`, as Gymnasium-Robotics would have it."""

    def compute_reward(self, achieved_goal: ArrayLike, desired_goal: ArrayLike, info: Any) -> Any:
        """Return the reward of goals `[..., D]`, for hindsight."""
        compute_reward = self.jax_env.compute_reward  # type: ignore[attr-defined]
        return np.array(compute_reward(achieved_goal, desired_goal, info))[()]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Text:
    """Carries a string out of a compiled function."""

    value: str


def _with_static_text(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: _Text(x) if isinstance(x, str) else x, tree)


def _on_host(tree: PyTree) -> PyTree:
    """Return NumPy values. A single integer becomes an int64, as Gymnasium has it."""

    def converted(x: jax.Array | _Text) -> Any:
        value = x.value if isinstance(x, _Text) else np.array(x)[()]
        return np.int64(value) if isinstance(value, np.int32) else value

    return jax.tree.map(converted, tree, is_leaf=lambda x: isinstance(x, _Text))
