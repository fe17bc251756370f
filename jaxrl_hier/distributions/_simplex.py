"""Shares that sum to 1: their space and their distribution."""

from collections.abc import Sequence
from typing import Any

import distrax
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.distributions._independent import Independent, broadcast_floats

_FLOOR = 1e-7


class Simplex(gymnasium.spaces.Box):
    """Non-negative float32 arrays whose last axis, of 2 or more entries, sums to 1."""

    def __init__(self, shape: int | Sequence[int], seed: int | None = None) -> None:
        shape = tuple(np.atleast_1d(shape).tolist())
        require(shape and shape[-1] >= 2, f"A Simplex needs 2 or more shares, got shape {shape}.")
        super().__init__(0, 1, shape, np.float32, seed)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """Draw uniformly."""
        return self.np_random.dirichlet(np.ones(self.shape[-1]), self.shape[:-1]).astype(np.float32)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and np.allclose(np.sum(x, -1), 1, atol=1e-4)

    def __repr__(self) -> str:
        return f"Simplex({self.shape})"


class Dirichlet(Independent):
    """Shares along the last axis, with concentrations exp(clip(z, -5, 8)) + 1e-7.

    The clip keeps float32 entropies accurate. Shares are raised to 1e-7 before they are scored.
    With `event_ndim` above 1, an event is several simplices.
    """

    def __init__(self, log_concentration: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim - 1)
        (self.log_concentration,) = broadcast_floats(log_concentration)

    @property
    def concentration(self) -> jax.Array:
        return jnp.exp(jnp.clip(self.log_concentration, -5, 8)) + _FLOOR

    def _parts(self) -> distrax.Dirichlet:
        return distrax.Dirichlet(self.concentration)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        shares = jnp.maximum(value, _FLOOR)
        return super().log_prob(shares / shares.sum(-1, keepdims=True))

    def mean(self) -> jax.Array:
        return self._parts().mean()

    def mode(self) -> jax.Array:
        """Return the greedy action: the mean, as a true mode needs every concentration above 1."""
        return self.mean()
