"""XLand-MiniGrid's environments."""

from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._interface import JaxEnv, Outcome
from jaxrl_hier.envs._libraries.states import with_fixed_types
from jaxrl_hier.envs._libraries.wrappers import require_no_training_wrapper

_TILES, _COLOURS = 13, 12


class XLand(JaxEnv):
    """An environment and its parameters, as `xminigrid.make` returns them. It is seen as codes.

    A win's reward falls as it nears `max_steps`, so no time limit lets an episode pass that.
    """

    def __init__(self, env: Any, params: Any) -> None:
        require_no_training_wrapper(env, "_env")
        self.env, self.params, self.max_episode_steps = env, params, int(params.max_steps)
        shape = env.observation_shape(params)
        require(
            isinstance(shape, tuple) and shape[-1] == 2,
            f"XLand must be seen as its grid of tiles and colours, not as {shape}. Unwrap it.",
        )
        codes = np.broadcast_to((_TILES, _COLOURS), shape)
        self.observation_space = spaces.MultiDiscrete(codes, np.uint8)
        self.action_space = spaces.Discrete(env.num_actions(params))

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        timestep = self.env.reset(self.params, key)
        return with_fixed_types(timestep), timestep.observation

    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        new = self.env.step(self.params, state, action)
        terminated = new.last() & (new.discount == 0)
        truncated = new.state.step_num >= self.params.max_steps
        info = {
            "success": terminated & (new.reward > 0)
        }  # A memory task also ends when it is lost.
        outcome = Outcome(new.observation, new.reward, terminated, truncated, info)
        return with_fixed_types(new, like=state), outcome

    def render(self, state: PyTree, extras: PyTree = ()) -> np.ndarray:
        return self.env.render(self.params, state)


def make_xland(library: Any, name: str, kwargs: dict[str, Any]) -> XLand:
    return XLand(*library.make(name, **kwargs))
