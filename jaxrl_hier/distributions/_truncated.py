"""The truncated Gaussian, with arithmetic that holds far into the tails.

The closed forms divide by the mass Φ(b) - Φ(a). They lose all precision when the box lies far in a
tail, or is much narrower than the scale. There we measure x from the mode, as
z = (x - mode) / scale. The density of z is proportional to exp(-z² / 2 - slope · z), where
slope = (mode - loc) / scale, and quadrature integrates that with no cancellation.
"""

import math
from typing import Any, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrl_hier.core._axes import any_over_batch
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.distributions._continuous import Bounded

_NEGLIGIBLE = 30.0
"""Quadrature stops where the log-density has fallen this far below its peak."""


class _Standardized(NamedTuple):
    """The distribution of z = (x - origin) / scale, whose density is φ(z) exp(-slope · z) / mass.

    Where the closed forms hold, the origin is `loc` and the slope is 0.
    """

    origin: jax.Array
    slope: jax.Array
    log_mass: jax.Array
    mean: jax.Array
    mean_square: jax.Array


class TruncatedGaussian(Bounded):
    """A Gaussian, given that it lies between `low` and `high`. Either bound may be infinite.

    Samples are differentiable in the parameters. The KL to a distribution on another box is NaN.
    """

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        shape, dtype = (n, *self.loc.shape), self.loc.dtype
        lower, upper = (jax.lax.erf(end / math.sqrt(2)) for end in self._ends())
        edge = 1 - jnp.finfo(dtype).epsneg  # erf_inv is infinite at ±1
        erf = jnp.clip(jax.random.uniform(key, shape, dtype, lower, upper), -edge, edge)
        searched = _quantile(jax.random.uniform(key, shape, dtype), *self._window(), self._extreme)
        z = jnp.where(self._extreme, searched, math.sqrt(2) * jax.lax.erf_inv(erf))
        x = self._origin + self.scale * z
        # `clip` would halve the gradient of a sample that rounds to a bound.
        return jnp.select([x < self.low, x > self.high], [self.low, self.high], x)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        own = self._standardized()
        inside = (self.low <= value) & (value <= self.high) & jnp.isfinite(value)
        x = jnp.where(inside, value, own.origin)
        tilt = own.slope * ((x - own.origin) / self.scale)
        log_density = distrax.Normal(own.origin, self.scale).log_prob(x) - own.log_mass - tilt
        return self._sum(jnp.where(inside, log_density, -jnp.inf))

    def mode(self) -> jax.Array:
        return jnp.clip(self.loc, self.low, self.high)

    def mean(self) -> jax.Array:
        return self._origin + self.scale * self._standardized().mean

    def entropy(self) -> jax.Array:
        return self._cross_entropy(self)

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        self._require_like(other_dist)
        return self._if_same_box(other_dist, self._cross_entropy(other_dist) - self.entropy())

    def _cross_entropy(self, other_dist: "TruncatedGaussian") -> jax.Array:
        own, other, scale = self._standardized(), other_dist._standardized(), other_dist.scale
        gap = own.origin - other.origin
        square = self.scale**2 * own.mean_square + 2 * self.scale * gap * own.mean + gap**2
        tilt = other.slope * ((gap + self.scale * own.mean) / scale)
        log_normalizer = jnp.log(math.sqrt(2 * math.pi) * scale) + other.log_mass
        return self._sum(square / (2 * scale**2) + log_normalizer + tilt)

    @property
    def _extreme(self) -> jax.Array:
        """Where quadrature replaces the closed forms."""
        in_tail = jnp.abs(self.mode() - self.loc) > 2 * self.scale
        return in_tail | (self.high - self.low < self.scale / 2)

    @property
    def _origin(self) -> jax.Array:
        return jnp.where(self._extreme, stop_gradient(self.mode()), self.loc)

    def _bounds_within(self, reach: ArrayLike) -> list[jax.Array]:
        """Return the bounds of z, clipped to ±reach so that infinite ones are finite."""
        limit = stop_gradient(reach * self.scale)
        gaps = self.low - self._origin, self.high - self._origin
        return [jnp.clip(gap, -limit, limit) / self.scale for gap in gaps]

    def _ends(self) -> tuple[jax.Array, jax.Array]:
        """Return the bounds of z for the closed forms, and ±1 where those are not used."""
        a, b = self._bounds_within(40)
        return jnp.where(self._extreme, -1, a), jnp.where(self._extreme, 1, b)

    def _window(self) -> tuple[jax.Array, ...]:
        """Return the slope, and the bounds of z for quadrature."""
        slope = (self._origin - self.loc) / self.scale
        reach = 2 * _NEGLIGIBLE / (jnp.abs(slope) + jnp.hypot(slope, math.sqrt(2 * _NEGLIGIBLE)))
        return jnp.where(self._extreme, slope, 0), *self._bounds_within(reach)

    def _standardized(self) -> _Standardized:
        slope, start, end = self._window()
        height, first, second = _averages(slope, start, end)
        log_mass = jnp.log((end - start) * height / math.sqrt(2 * math.pi))
        integrated = log_mass, first / height, second / height
        pairs = zip(integrated, _closed_forms(*self._ends()), strict=True)
        return _Standardized(self._origin, slope, *(jnp.where(self._extreme, *x) for x in pairs))


def _closed_forms(a: jax.Array, b: jax.Array) -> tuple[jax.Array, ...]:
    """Return the log mass, mean and mean square of a standard Gaussian on [a, b]."""
    # Φ is more precise in the left tail, so mirror the interval into it.
    left, right = jnp.where(a + b > 0, jnp.stack([-b, -a]), jnp.stack([a, b]))
    log_mass = norm.logcdf(right) + jnp.log(-jnp.expm1(norm.logcdf(left) - norm.logcdf(right)))
    at_a, at_b = (jnp.exp(norm.logpdf(end) - log_mass) for end in (a, b))
    return log_mass, at_a - at_b, 1 + a * at_a - b * at_b


def _height(slope: jax.Array, z: jax.Array) -> jax.Array:
    return jnp.exp(-z * (z / 2 + slope))


@jax.jit
def _averages(slope: jax.Array, start: jax.Array, end: jax.Array) -> list[jax.Array]:
    """Average the height times 1, z and z² over [start, end], by Gauss-Legendre quadrature."""

    @jax.checkpoint  # The gradient would otherwise store an array for each node.
    def add(sums: list[jax.Array], point: jax.Array) -> tuple[list[jax.Array], None]:
        node, weight = point
        z = start + (end - start) * (node + 1) / 2
        term = weight / 2 * _height(slope, z)
        return [total + term * z**power for power, total in enumerate(sums)], None

    points = jnp.asarray(np.transpose(np.polynomial.legendre.leggauss(16)), slope.dtype)
    return scan(add, [jnp.zeros_like(end - start)] * 3, points)[0]


@jax.jit
def _quantile(
    level: jax.Array, slope: jax.Array, start: jax.Array, end: jax.Array, needed: jax.Array
) -> jax.Array:
    """Invert the CDF of z where `needed`. Bisection finds z, and a Newton step its gradient."""
    # Mass is counted from the thin end, which keeps the rarest samples accurate.
    thin = jnp.where(slope > 0, end, start)
    level = jnp.maximum(level, jnp.finfo(level.dtype).eps / 2)
    target = (level - (slope > 0)) * (end - start) * _averages(slope, start, end)[0]

    def excess(z: jax.Array) -> jax.Array:
        return (z - thin) * _averages(slope, thin, z)[0] - target

    def halve(step: jax.Array, z: jax.Array) -> jax.Array:
        return stop_gradient(z - jnp.sign(excess(z)) * (end - start) / (4 << step))

    middle = stop_gradient(jnp.broadcast_to((start + end) / 2, level.shape))
    z = jax.lax.fori_loop(0, jnp.where(any_over_batch(needed.any()), 20, 0), halve, middle)
    return z - excess(z) / stop_gradient(_height(slope, z))
