"""gymnax's environments, without their automatic reset."""

import dataclasses
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._libraries.states import with_fixed_types


class Gymnax(JaxEnv):
    """A gymnax environment and its parameters, as `gymnax.make` returns them.

    Its `max_steps_in_episode` becomes our time limit, so that it never passes for a termination.
    """

    def __init__(self, env: Any, params: Any = None) -> None:
        require(
            hasattr(type(env), "step_env"),
            f"The loop steps the innermost environment, so {type(env).__name__} would be ignored. "
            "Pass the environment without its wrappers.",
        )
        self.env, self.params = env, env.default_params if params is None else params
        self.max_episode_steps = int(self.params.max_steps_in_episode)
        self.observation_space = _space(env.observation_space(self.params))
        self.action_space = _space(env.action_space(self.params))

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        obs, state = self.env.reset_env(key, self.params)
        return with_fixed_types(state), obs

    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        obs, new, reward, terminated, info = self.env.step_env(key, state, action, self.params)
        if not hasattr(self.env, "is_truncated"):  # Before 1.0, the limit also sets that flag.
            later = self.params.replace(max_steps_in_episode=self.params.max_steps_in_episode + 1)
            terminated = self.env.step_env(key, state, action, later)[3]
        return with_fixed_types(new, like=state), Outcome(obs, reward, terminated, info=info)

    def _lengthen(self, limit: int) -> None:
        self.params, self.max_episode_steps = self.params.replace(max_steps_in_episode=limit), limit
        self.observation_space = _space(self.env.observation_space(self.params))


def make_gymnax(library: Any, name: str, kwargs: dict[str, Any]) -> Gymnax:
    """A keyword goes to the parameters if they have such a field, and else to the constructor."""
    fields = {field.name for field in dataclasses.fields(library.make(name)[1])}
    env, params = library.make(name, **{key: x for key, x in kwargs.items() if key not in fields})
    return Gymnax(env, params.replace(**{key: x for key, x in kwargs.items() if key in fields}))


def _space(space: Any) -> gymnasium.Space:
    if isinstance(parts := getattr(space, "spaces", None), dict):
        return spaces.Dict({name: _space(part) for name, part in parts.items()})
    if parts is not None:
        return spaces.Tuple(map(_space, parts))
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    shape = tuple(np.ravel(space.shape).astype(int))
    low, high = (np.broadcast_to(np.float32(x), shape) for x in (space.low, space.high))
    return spaces.Box(low, high)
