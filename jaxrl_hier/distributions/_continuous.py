"""Distributions over real arrays. The last `event_ndim` axes make one event."""

import math
from typing import Any

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrl_hier.distributions._independent import Independent, broadcast_floats

_EDGE = 1 - 1e-6


class Gaussian(Independent):
    """A diagonal Gaussian, N(loc, scale²)."""

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim)
        self.loc, self.scale = broadcast_floats(loc, scale)

    def _parts(self) -> distrax.Normal:
        return distrax.Normal(self.loc, self.scale)

    def mean(self) -> jax.Array:
        return self.loc

    def variance(self) -> jax.Array:
        return self.scale**2


class SquaredError(Gaussian):
    """Scores x as -Σ (x - loc)²: a Gaussian of variance ½, without its normalising constant."""

    def __init__(self, loc: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(loc, math.sqrt(0.5), event_ndim=event_ndim)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return -self._sum((value - self.loc) ** 2)


class _Bounded(Independent):
    """Made from N(loc, scale²), and confined to [low, high]."""

    def __init__(
        self,
        loc: ArrayLike,
        scale: ArrayLike,
        low: ArrayLike = -1.0,
        high: ArrayLike = 1.0,
        *,
        event_ndim: int = 1,
    ) -> None:
        super().__init__(event_ndim)
        self.loc, self.scale, self.low, self.high = broadcast_floats(loc, scale, low, high)

    def _parts(self) -> distrax.Normal:
        return distrax.Normal(self.loc, self.scale)

    def _if_same_box(self, other: "_Bounded", kl: jax.Array) -> jax.Array:
        differs = self._sum((self.low != other.low) | (self.high != other.high))
        return jnp.where(differs, jnp.nan, kl)


class SquashedGaussian(_Bounded):
    """a = c + s · tanh u, for u ~ N(loc, scale²) and the box c ± s from `low` to `high`.

    `log_prob` recovers u from a, to at most about ±7.25, while `sample_and_log_prob` scores the u
    that it drew. They differ once the tanh saturates, so take both sides of a ratio by one route.
    The KL to a distribution on another box is NaN.
    """

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        return self._squash(super()._sample_n(key, n))

    def _sample_n_and_log_prob(self, key: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
        u = super()._sample_n(key, n)
        return self._squash(u), self._score(u)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        unit = (value - self.low) / self._half_width - 1
        return self._score(jnp.arctanh(jnp.clip(unit, -_EDGE, _EDGE)))

    def mode(self) -> jax.Array:
        """Return the greedy action c + s · tanh loc, which is the median."""
        return self._squash(self.loc)

    def entropy(self) -> jax.Array:
        """Return H(u) + Σ (E log(1 - tanh² u) + log s), with the expectation by quadrature."""
        slope = _expected_log_slope(self.loc, self.scale)
        return super().entropy() + self._sum(slope + jnp.log(self._half_width))

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        return self._if_same_box(other_dist, super().kl_divergence(other_dist))

    @property
    def _half_width(self) -> jax.Array:
        return self.high / 2 - self.low / 2

    def _squash(self, u: jax.Array) -> jax.Array:
        unit = jnp.clip(jnp.tanh(u), -_EDGE, _EDGE)
        return jnp.clip(self.low / 2 + self.high / 2 + self._half_width * unit, self.low, self.high)

    def _score(self, u: jax.Array) -> jax.Array:
        log_slope = 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))
        return super().log_prob(u) - self._sum(log_slope + jnp.log(self._half_width))


def _expected_log_slope(loc: jax.Array, scale: jax.Array) -> jax.Array:
    """Return E log(1 - tanh² u) = 2 (log 2 - E|u| - E softplus(-2|u|)) for u ~ N(loc, scale²).

    E|u| has a closed form. The rest is smooth in |u|, and nil past 12 or beyond 8 deviations.
    """
    loc = jnp.abs(loc)
    ratio = jnp.minimum(loc, 8 * scale) / scale
    absolute = loc + 2 * scale * (norm.pdf(ratio) - ratio * norm.cdf(-ratio))

    nodes, weights = (x.astype(loc.dtype) for x in np.polynomial.legendre.leggauss(48))
    half_span = (jnp.clip(12 - loc, -ratio * scale, 8 * scale) / scale + ratio) / 2
    loc, scale, ratio = loc[..., None], scale[..., None], ratio[..., None]
    z = half_span[..., None] * (nodes + 1) - ratio
    folded = norm.pdf(z) + norm.pdf(z + 2 * ratio)
    rest = half_span * (weights * folded * jax.nn.softplus(-2 * (loc + scale * z))).sum(-1)
    return 2 * (math.log(2) - absolute - rest)


class TruncatedGaussian(_Bounded):
    """N(loc, scale²) given that it lies in [low, high]. The KL to another box's is NaN."""

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        z = jax.random.truncated_normal(key, *self._ends, (n, *self.loc.shape), self.loc.dtype)
        return jnp.clip(self.loc + self.scale * z, self.low, self.high)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        inside = self._parts().log_prob(value) - self._log_mass
        return self._sum(jnp.where((self.low <= value) & (value <= self.high), inside, -jnp.inf))

    def mode(self) -> jax.Array:
        return jnp.clip(self.loc, self.low, self.high)

    def mean(self) -> jax.Array:
        return jnp.clip(self.loc + self.scale * self._moments()[0], self.low, self.high)

    def entropy(self) -> jax.Array:
        return self._cross_entropy(self)

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        self._require_like(other_dist)
        return self._if_same_box(other_dist, self._cross_entropy(other_dist) - self.entropy())

    @property
    def _ends(self) -> tuple[jax.Array, jax.Array]:
        return (self.low - self.loc) / self.scale, (self.high - self.loc) / self.scale

    @property
    def _log_mass(self) -> jax.Array:
        """log(Φ(b) - Φ(a)), mirrored into the left tail, where Φ keeps its precision."""
        a, b = self._ends
        a, b = jnp.where(a + b > 0, jnp.stack([-b, -a]), jnp.stack([a, b]))
        return norm.logcdf(b) + jnp.log(-jnp.expm1(norm.logcdf(a) - norm.logcdf(b)))

    def _moments(self) -> tuple[jax.Array, jax.Array]:
        """Return E z and E z², for z = (x - loc) / scale."""
        a, b = self._ends
        at_a, at_b = (jnp.exp(norm.logpdf(end) - self._log_mass) for end in (a, b))
        return at_a - at_b, 1 + a * at_a - b * at_b

    def _cross_entropy(self, other: "TruncatedGaussian") -> jax.Array:
        first, second = self._moments()
        gap = self.loc - other.loc
        square = self.scale**2 * second + 2 * self.scale * gap * first + gap**2
        normaliser = jnp.log(math.sqrt(2 * math.pi) * other.scale) + other._log_mass
        return self._sum(square / (2 * other.scale**2) + normaliser)


class Deterministic(Independent):
    """A point mass. Its log-probability is 0 at `loc` and -∞ elsewhere, and its entropy is 0."""

    def __init__(self, loc: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim)
        (self.loc,) = broadcast_floats(loc)

    def _parts(self) -> distrax.Deterministic:
        return distrax.Deterministic(self.loc)

    def mean(self) -> jax.Array:
        return self.loc
