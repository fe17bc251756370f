"""Fractions that sum to 1: their space and their distribution."""

import math
from collections.abc import Sequence
from typing import Any

import distrax
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, gammaln
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier.distributions._independent import Independent, broadcast_floats

_FLOOR = 1e-7


class Simplex(gymnasium.spaces.Box):
    """Non-negative float32 arrays whose last axis, of 2 or more entries, sums to 1."""

    def __init__(self, shape: int | Sequence[int], seed: int | None = None) -> None:
        shape = tuple(np.atleast_1d(shape).tolist())
        require(shape and shape[-1] >= 2, f"A Simplex needs 2 or more entries, got shape {shape}.")
        super().__init__(0, 1, shape, np.float32, seed)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        """Draw uniformly."""
        return self.np_random.dirichlet(np.ones(self.shape[-1]), self.shape[:-1]).astype(np.float32)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and np.allclose(np.sum(x, -1), 1, atol=1e-4)

    def __repr__(self) -> str:
        return f"Simplex({self.shape})"


class Dirichlet(Independent):
    r"""A distribution over fractions along the last axis, whose log concentrations are $z$.

    $$\alpha = \exp(\operatorname{clip}(z, -5, 8)) + 10^{-7}$$

    Fractions below 1e-7 are raised to it before they are scored, so a zero has a finite density.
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
        fractions = jnp.maximum(jnp.asarray(value), _FLOOR)
        fractions /= fractions.sum(-1, keepdims=True)
        direct = self._parts().log_prob(fractions)
        return self._sum(jnp.where(self._is_peaked, self._log_density(fractions), direct))

    def entropy(self) -> jax.Array:
        direct = self._parts().entropy()
        return self._sum(jnp.where(self._is_peaked, self._cross_entropy(self), direct))

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        self._require_like(other_dist)
        direct = self._parts().kl_divergence(other_dist._parts())
        stable = self._cross_entropy(other_dist) - self._cross_entropy(self)
        return self._sum(jnp.where(self._is_peaked | other_dist._is_peaked, stable, direct))

    def mean(self) -> jax.Array:
        return self._parts().mean()

    def mode(self) -> jax.Array:
        """Return the greedy action: the mean, as a true mode needs every concentration above 1."""
        return self.mean()

    @property
    def _is_peaked(self) -> jax.Array:
        """Whether the usual formulas would subtract large, nearly equal log-gamma terms."""
        return self.concentration.sum(-1) > 100

    def _log_density(self, fractions: jax.Array) -> jax.Array:
        """Return each simplex's log-density, with the large terms cancelled analytically."""
        alpha, ratio = self.concentration, fractions / self.mean()
        terms = alpha * (jnp.log(ratio) - (ratio - 1)) - jnp.log(fractions) - _gammaln_rest(alpha)
        return terms.sum(-1) + _gammaln_rest(alpha.sum(-1))

    def _cross_entropy(self, other: "Dirichlet") -> jax.Array:
        """Return -E log other(x) for each simplex. The log-density is linear in log x."""
        alpha = self.concentration
        jensen_gap = _digamma_rest(alpha) - _digamma_rest(alpha.sum(-1, keepdims=True))
        return -other._log_density(self.mean()) - ((other.concentration - 1) * jensen_gap).sum(-1)


def _gammaln_rest(x: jax.Array) -> jax.Array:
    """Return log Γ(x) - x log x + x, by Stirling's series where x is large."""
    series = jnp.log(2 * math.pi / x) / 2 + 1 / (12 * x) - x**-3 / 360 + x**-5 / 1260
    return jnp.where(x > 8, series, gammaln(x) - x * jnp.log(x) + x)


def _digamma_rest(x: jax.Array) -> jax.Array:
    """Return ψ(x) - log x, by the derivative of that series where x is large."""
    series = -1 / (2 * x) - x**-2 / 12 + x**-4 / 120 - x**-6 / 252
    return jnp.where(x > 8, series, digamma(x) - jnp.log(x))
