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


class _Normal(distrax.Normal):
    """Distrax's Gaussian, with a KL that stays accurate many standard deviations from zero."""

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        far = jnp.abs(other_dist.loc) > 16 * other_dist.scale
        origin = jax.lax.stop_gradient(jnp.where(far, other_dist.loc, 0))
        own, other = (distrax.Normal(x.loc - origin, x.scale) for x in (self, other_dist))
        return own.kl_divergence(other)


class Gaussian(Independent):
    """A diagonal Gaussian, with the mean `loc` and the standard deviation `scale`."""

    def __init__(self, loc: ArrayLike, scale: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim)
        self.loc, self.scale = broadcast_floats(loc, scale)

    def _parts(self) -> distrax.Normal:
        return _Normal(self.loc, self.scale)

    def mean(self) -> jax.Array:
        return self.loc

    def variance(self) -> jax.Array:
        return self.scale**2


class SquaredError(Gaussian):
    r"""A Gaussian of variance ½ around `loc`, without its normalising constant.

    $$\log p(x) = -\sum_i (x_i - \mu_i)^2$$
    """

    def __init__(self, loc: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(loc, math.sqrt(0.5), event_ndim=event_ndim)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        return -self._sum((value - self.loc) ** 2)


class Bounded(Independent):
    """The base of the distributions that confine N(loc, scale²) to [low, high]."""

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
        return _Normal(self.loc, self.scale)

    def _if_same_box(self, other: "Bounded", kl: jax.Array) -> jax.Array:
        differs = self._sum((self.low != other.low) | (self.high != other.high))
        return jnp.where(differs, jnp.nan, kl)


class SquashedGaussian(Bounded):
    r"""A Gaussian that a tanh squashes into the box $c \pm s$, from `low` to `high`.

    $$a = c + s \tanh u, \qquad u \sim \mathcal{N}(\text{loc}, \text{scale}^2)$$

    `log_prob` recovers $u$ from $a$, to at most about ±7.25, while `sample_and_log_prob` scores the
    $u$ that it drew. They differ once the tanh saturates, so compute both sides of a ratio with the
    same method. A value outside the box is scored as the nearest bound. The KL to a distribution on
    another box is NaN.
    """

    def _sample_n(self, key: jax.Array, n: int) -> jax.Array:
        return self._squash(super()._sample_n(key, n))

    def _sample_n_and_log_prob(self, key: jax.Array, n: int) -> tuple[jax.Array, jax.Array]:
        u, from_noise = self._parts().sample_and_log_prob(seed=key, sample_shape=n)
        log_density = jnp.where(self._is_narrow, from_noise, self._parts().log_prob(u))
        return self._squash(u), self._change_variable(u, log_density)

    def log_prob(self, value: ArrayLike) -> jax.Array:
        # Measuring from the centre keeps the last digits of a value near it.
        from_center = (value - self._center) / self._half_width
        from_low = (value - self.low) / self._half_width - 1
        u = jnp.arctanh(_inside_unit(jnp.where(self._is_narrow, from_center, from_low)))
        return self._change_variable(u, self._parts().log_prob(u))

    def mode(self) -> jax.Array:
        """Return the greedy action: the squashed `loc`, which is the median."""
        return self._squash(self.loc)

    def entropy(self) -> jax.Array:
        r"""Return the entropy of the action, with the expectation by quadrature.

        $$H(u) + \sum_i \left( \mathbb{E}[\log(1 - \tanh^2 u_i)] + \log s_i \right)$$
        """
        taylor = _log_slope(self.loc) - self.scale**2 * (1 - jnp.tanh(self.loc) ** 2)
        slope = jnp.where(self._is_narrow, taylor, _expected_log_slope(self.loc, self.scale))
        return super().entropy() + self._sum(slope + jnp.log(self._half_width))

    def kl_divergence(self, other_dist: Any, **kwargs: Any) -> jax.Array:
        return self._if_same_box(other_dist, super().kl_divergence(other_dist))

    @property
    def _half_width(self) -> jax.Array:
        return self.high / 2 - self.low / 2

    @property
    def _center(self) -> jax.Array:
        return self.low / 2 + self.high / 2

    @property
    def _is_narrow(self) -> jax.Array:
        """Whether the scale is so small that a rounding error in u would change its density."""
        return self.scale < 1e-3 * jnp.maximum(jnp.abs(self.loc), 1)

    def _squash(self, u: jax.Array) -> jax.Array:
        action = self._center + self._half_width * _inside_unit(jnp.tanh(u))
        return jnp.clip(action, self.low, self.high)

    def _change_variable(self, u: jax.Array, log_density: jax.Array) -> jax.Array:
        """Turn the log-density of each u into the log-probability of the action."""
        return self._sum(log_density) - self._sum(_log_slope(u) + jnp.log(self._half_width))


def _inside_unit(x: jax.Array) -> jax.Array:
    """Clip to just inside ±1, where arctanh is finite."""
    edge = 1 - max(1e-6, float(jnp.finfo(x.dtype).eps))
    return jnp.clip(x, -edge, edge)


def _log_slope(u: jax.Array) -> jax.Array:
    """Return log(1 - tanh² u)."""
    return 2 * (math.log(2) - u - jax.nn.softplus(-2 * u))


def _expected_log_slope(loc: jax.Array, scale: jax.Array) -> jax.Array:
    """Return E log(1 - tanh² u) = 2 (log 2 - E|u| - E softplus(-2|u|)) for u ~ N(loc, scale²).

    E|u| has a closed form. The last term is integrated over |u|, up to 12 and within 8 standard
    deviations of |loc|, since it is negligible elsewhere.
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


class Deterministic(Independent):
    """A point mass. Its log-probability is 0 at `loc` and -∞ elsewhere, and its entropy is 0."""

    def __init__(self, loc: ArrayLike, *, event_ndim: int = 1) -> None:
        super().__init__(event_ndim)
        (self.loc,) = broadcast_floats(loc)

    def _parts(self) -> distrax.Deterministic:
        return distrax.Deterministic(self.loc)

    def mean(self) -> jax.Array:
        return self.loc
