"""An environment's complete state as part of its observation, and plans played from that state."""

from collections.abc import Callable
from typing import Any, Protocol

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from jaxrl_hier.core import PyTree
from jaxrl_hier.envs._batch import JaxBatch, JaxState
from jaxrl_hier.envs._interface import JaxEnv


class Simulator(Protocol):
    space: gymnasium.Space

    def snapshot(self, env: Any) -> PyTree:
        """Return the state of a live environment, without its wrappers, as a member of `space`."""

    def rewards(self, key: jax.Array, state: PyTree, actions: PyTree) -> jax.Array:
        """Return `[J, H]` for `actions [J, H, ...]`, with zeros once the task has ended."""


class WithState(gymnasium.ObservationWrapper):
    """Observes a Dict of the "observation" and the "state", from which `simulate` plays plans."""

    def __init__(self, env: gymnasium.Env, simulator: Simulator) -> None:
        super().__init__(env)
        self.observation_space = spaces.Dict(
            observation=env.observation_space, state=simulator.space
        )
        self.simulate: Callable[[jax.Array, PyTree, PyTree], jax.Array] = simulator.rewards
        self._snapshot = simulator.snapshot

    def observation(self, observation: Any) -> Any:
        return {"observation": observation, "state": self._snapshot(self.unwrapped)}


class JaxSimulator(Simulator):
    """Plays plans in a `JaxEnv`, compiled."""

    def __init__(self, env: JaxEnv, repeat: int) -> None:
        self._env, self._repeat = env, repeat
        leaves, self._structure = jax.tree.flatten(
            jax.eval_shape(env.reset, jax.random.PRNGKey(0))[0]
        )
        self.space = spaces.Tuple(_anything(x.shape, x.dtype) for x in leaves)

    def snapshot(self, env: Any) -> PyTree:
        return tuple(map(np.array, jax.tree.leaves(env._state)))

    def rewards(self, key: jax.Array, state: PyTree, actions: PyTree) -> jax.Array:
        count, horizon = actions.shape[:2]
        batch = JaxBatch(self._env, count, None, self._repeat)

        def step(carry: PyTree, inputs: PyTree) -> tuple[PyTree, jax.Array]:
            state, ended = carry
            state, outcome = batch.step(state, *inputs)
            return (state, ended | outcome.terminated), jnp.where(ended, 0, outcome.reward)

        copies = jax.tree.unflatten(
            self._structure, [jnp.broadcast_to(x, (count, *x.shape)) for x in state]
        )
        start = JaxState(copies, jnp.zeros(count, jnp.int32), {}), jnp.zeros(count, bool)
        return jax.lax.scan(step, start, (actions.swapaxes(0, 1), jax.random.split(key, horizon)))[
            1
        ].T


def _anything(shape: tuple[int, ...], dtype: Any) -> spaces.Box:
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype)
