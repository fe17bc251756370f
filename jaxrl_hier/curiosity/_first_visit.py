"""Telling an episode's first visit to an observation, by hashes."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values
from jaxrl_hier.curiosity._config import CuriosityConfig
from jaxrl_hier.curiosity._learned import DEFAULTS


def observation_hash(space: Space, obs: PyTree) -> jax.Array:
    """Return a uint32 for one member of a space. Two members share one with a chance of 2⁻³²."""

    def words(x: jax.Array) -> jax.Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return jnp.where(x == 0, 0, x).astype(jnp.float32).view(jnp.uint32)  # -0 equals 0
        return x.astype(jnp.uint32)

    def mixed(x: jax.Array) -> jax.Array:
        for factor in (0x85EBCA6B, 0xC2B2AE35):
            x = (x ^ (x >> 16)) * np.uint32(factor)
        return x ^ (x >> 16)

    flat = jnp.concatenate([words(jnp.asarray(x)).ravel() for x in leaf_values(space, obs)])
    places = mixed(jnp.arange(1, len(flat) + 1, dtype=jnp.uint32))
    return mixed(mixed(flat) + places).sum(dtype=jnp.uint32)


class Visited(NamedTuple):
    """The `hashes [size]` of the latest distinct observations, and how many there have been."""

    hashes: jax.Array
    added: jax.Array

    @classmethod
    def init(cls, first_hash: jax.Array, *, size: int) -> Self:
        """Begin with an episode's first observation."""
        return cls(jnp.full(size, first_hash, jnp.uint32), jnp.ones((), jnp.int32))

    def add(self, new_hash: jax.Array) -> tuple["Visited", jax.Array]:
        """Remember an observation, and tell whether this is the first visit to it."""
        is_new, slot = (self.hashes != new_hash).all(), self.added % len(self.hashes)
        hashes = self.hashes.at[slot].set(jnp.where(is_new, new_hash, self.hashes[slot]))
        return Visited(hashes, self.added + is_new), is_new


class FirstVisit:
    """An episodic `Bonus` of 1 for an episode's first visit to an observation. It learns nothing.

    Observations count as the same only if they are equal. So with continuous or noisy ones every
    visit is a first, and `E3B` suits them better.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, config: CuriosityConfig = DEFAULTS
    ) -> None:
        self._space, self._remembered = observation_space, config.remembered

    def init(self, key: jax.Array) -> PyTree:
        return ()

    def reward(self, state: PyTree, obs: PyTree, action: PyTree, next_obs: PyTree) -> jax.Array:
        space, x = leaf_spaces(self._space)[0], leaf_values(self._space, obs)[0]
        return jnp.ones(jnp.shape(x)[: jnp.ndim(x) - len(space.shape or ())])

    def update(
        self, state: PyTree, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[PyTree, Metrics]:
        return state, {}

    def begin(self, state: PyTree, obs: PyTree) -> Visited:
        return Visited.init(observation_hash(self._space, obs), size=self._remembered)

    def visit(
        self, state: PyTree, memory: Visited, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> tuple[Visited, jax.Array]:
        return memory.add(observation_hash(self._space, next_obs))
