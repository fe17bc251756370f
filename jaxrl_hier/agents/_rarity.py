"""How rarely a position has been visited: the disagreement of an infinite linear ensemble."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_WAVES, _RIDGE, _MEMORY = 48, 1e-4, 0.7


class Visits(NamedTuple):
    moment: jax.Array
    """The mean of φφᵀ over recent draws from the replay."""
    precision: jax.Array
    """(moment + ridge · I)⁻¹."""


class Rarity:
    """log φᵀ(E[φφᵀ] + ridge · I)⁻¹φ, where φ is a unit vector of random sinusoids of a position.

    The argument of the log is the posterior variance of a linear model on φ. It is about one over
    the share of visits that lie within a wave's length, and at most 1 / ridge.
    """

    def __init__(self, size: int, wave_scale: float) -> None:
        draws = np.random.default_rng(1).normal(size=(size, _WAVES))
        self._frequencies = wave_scale * np.sqrt(2 / size) * draws  # as long as in the plane

    def init(self) -> Visits:
        return Visits(jnp.zeros((2 * _WAVES,) * 2), jnp.eye(2 * _WAVES) / _RIDGE)

    def update(self, visits: Visits, positions: jax.Array) -> Visits:
        """Blend in `positions [B, D]`, drawn evenly from all that have been visited."""
        waves = self._waves(positions)
        moment = _MEMORY * visits.moment + (1 - _MEMORY) * waves.T @ waves / len(waves)
        return Visits(moment, jnp.linalg.inv(moment + _RIDGE * jnp.eye(len(moment))))

    def __call__(self, visits: Visits, positions: jax.Array) -> jax.Array:
        waves = self._waves(positions)
        return jnp.log(jnp.maximum((waves @ visits.precision * waves).sum(-1), 1))

    def _waves(self, positions: jax.Array) -> jax.Array:
        phase = positions @ self._frequencies
        return jnp.concatenate([jnp.sin(phase), jnp.cos(phase)], -1) / np.sqrt(_WAVES)
