"""What a pure-JAX environment provides."""

import abc
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import gymnasium
import jax
import numpy as np

from jaxrl_hier.core import PyTree


class Outcome(NamedTuple):
    """The result of a step, in Gymnasium's order. No reset has happened yet."""

    obs: PyTree
    reward: Any
    terminated: Any = False
    truncated: Any = False
    info: Mapping[str, Any] | None = None


class JaxEnv(abc.ABC):
    """One environment as pure functions. The loop batches it, resets it and limits its time.

    For hindsight, a goal task adds `compute_reward(achieved_goal, desired_goal, info)`, and
    `compute_terminated` if reaching a goal ends the episode. They judge one step, in `jax.numpy`.

    An action mask is an entry "action_mask" of the observation, the result of a method
    `action_masks(state)`, or an entry of each `Outcome.info` and of an info that `reset` returns
    as a third value.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    evaluation_targets: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    """Names of the cases to evaluate, each with its arrays of options for `reset`."""

    @abc.abstractmethod
    def reset(self, key: jax.Array) -> tuple[PyTree, ...]:
        """Return a state and its observation. Options, if there are any, come as keywords."""

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, key: jax.Array) -> tuple[PyTree, Outcome]:
        """Return the next state and what came of the action."""

    def render(self, state: PyTree, extras: PyTree = ()) -> np.ndarray | None:
        """Draw a state as uint8 `[H, W, 3]` on the host, with the agent's `extras` if it likes."""
        return None
