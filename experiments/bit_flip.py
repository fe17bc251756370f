"""The bit-flipping task of hindsight replay (Andrychowicz et al. 2017, arXiv:1707.01495)."""

import jax
import jax.numpy as jnp
from gymnasium import spaces

from jaxrl_hier.core import PyTree
from jaxrl_hier.envs import JaxEnv, Outcome


class BitFlip(JaxEnv):
    """Each action flips one of the `size` bits, and costs 1 unless they then equal the goal.

    An episode ends at the goal, or after `size` steps.
    """

    def __init__(self, size: int = 20) -> None:
        bits = spaces.MultiBinary(size)
        self.observation_space = spaces.Dict(achieved_goal=bits, desired_goal=bits)
        self.action_space, self.max_episode_steps = spaces.Discrete(size), size

    def reset(self, key: jax.Array) -> tuple[PyTree, PyTree]:
        bits, goal = jnp.int8(jax.random.bernoulli(key, shape=(2, self.max_episode_steps)))
        return ({"achieved_goal": bits, "desired_goal": goal},) * 2

    def step(self, state: PyTree, action: jax.Array, key: jax.Array) -> tuple[PyTree, Outcome]:
        bits, goal = state["achieved_goal"], state["desired_goal"]
        bits = bits.at[action].set(1 - bits[action])
        state, won = state | {"achieved_goal": bits}, self.compute_terminated(bits, goal, {})
        return state, Outcome(
            state, self.compute_reward(bits, goal, {}), won, info={"success": won}
        )

    def compute_reward(self, achieved: jax.Array, desired: jax.Array, info: dict) -> jax.Array:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: jax.Array, desired: jax.Array, info: dict) -> jax.Array:
        return (achieved == desired).all(-1)
