"""The environments of Brax and of MuJoCo Playground, without their training wrappers."""

import importlib
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._libraries.states import with_fixed_types


class Brax(JaxEnv):
    """A bare environment of Brax or Playground, with actions in ±1 and a time limit.

    If it observes a dict, the agent gets all of it, privileged entries too. An agent's
    `state_parts` can leave those out.
    """

    def __init__(self, env: Any, *, episode_length: int = 1_000) -> None:
        self.env, self.max_episode_steps = env, episode_length

        def box(x: Any) -> spaces.Box:
            return spaces.Box(-np.inf, np.inf, x.shape)

        obs = jax.eval_shape(env.reset, jax.random.PRNGKey(0)).obs
        parts = jax.tree.map(box, obs)
        self.observation_space = spaces.Dict(parts) if isinstance(parts, dict) else parts
        self.action_space = spaces.Box(-1, 1, (env.action_size,))

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        state = self.env.reset(key)
        return with_fixed_types(state), state.obs

    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        new = self.env.step(with_fixed_types(state), action)
        outcome = Outcome(new.obs, new.reward, new.done > 0, info=dict(new.metrics))
        return with_fixed_types(new, like=state), outcome


def make_brax(library: Any, name: str, kwargs: dict[str, Any]) -> Brax:
    """Its other backends fail on MuJoCo 4.2, so the default here is MJX."""
    envs = importlib.import_module("brax.envs")
    return Brax(envs.get_environment(name, **{"backend": "mjx"} | kwargs))


def make_playground(library: Any, name: str, kwargs: dict[str, Any]) -> Brax:
    """Keywords override the task's config. Its own default, Warp, needs an NVIDIA card."""
    length = kwargs.get("episode_length", library.registry.get_default_config(name).episode_length)
    env = library.registry.load(name, config_overrides={"impl": "jax"} | kwargs)
    return Brax(env, episode_length=length)
