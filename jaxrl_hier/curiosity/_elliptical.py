"""How rarely a position has been visited: the elliptical bonus of linear bandits.

It is the bonus of E3B (Henaff et al. 2022, arXiv:2210.05805), over the replay and not an episode.
"""

from typing import NamedTuple, Self

import chex
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.networks import fourier_features, fourier_frequencies

_FREQUENCIES, _RIDGE, _DECAY = 48, 1e-4, 0.7


class FeatureCovariance(NamedTuple):
    """The second moment $C$ of features, and the precision $(C + 10^{-4} I)^{-1}$.

    Both are `[F, F]`.
    """

    moment: jax.Array
    precision: jax.Array

    @classmethod
    def init(cls, size: int) -> Self:
        """Return the covariance of no features."""
        return cls(jnp.zeros((size, size)), jnp.eye(size) / _RIDGE)

    def update(self, features: jax.Array) -> "FeatureCovariance":
        r"""Blend `features [B, F]` into the second moment, and invert it anew.

        $$C' = 0.7 \, C + 0.3 \, \mathbb{E}[\phi \phi^\top]$$
        """
        chex.assert_shape(features, (None, len(self.moment)))
        products = jnp.matmul(features.T, features, precision="highest")
        moment = _DECAY * self.moment + (1 - _DECAY) * products / len(features)
        return FeatureCovariance(moment, jnp.linalg.inv(moment + _RIDGE * jnp.eye(len(moment))))


def elliptical_bonus(covariance: FeatureCovariance, features: jax.Array) -> jax.Array:
    r"""Return the novelty `[...]` of unit vectors `features [..., F]`.

    $$\log \max \left( \phi^\top (C + 10^{-4} I)^{-1} \phi, 1 \right)$$

    The quadratic form is the posterior variance of a linear model on the features $\phi$, as in E3B
    (Henaff et al. 2022, arXiv:2210.05805). It is about one over the fraction of visits whose
    features are like $\phi$.
    """
    chex.assert_axis_dimension(features, -1, len(covariance.precision))
    # The terms reach 1e4 and nearly cancel, which an accelerator's default rounding would spoil.
    direction = jnp.matmul(features, covariance.precision, precision="highest")
    return jnp.log(jnp.maximum((direction * features).sum(-1), 1))


class EllipticalBonus(NamedTuple):
    """The `elliptical_bonus` of positions `[..., D]`, whose features are random sinusoids."""

    frequencies: jax.Array
    covariance: FeatureCovariance

    @classmethod
    def init(cls, size: int, *, scale: float) -> Self:
        """Start with no visits. The frequencies are as long as 2-D draws of deviation `scale`."""
        scale *= np.sqrt(2 / size)
        frequencies = fourier_frequencies(size, _FREQUENCIES, scale=scale, seed=1)
        return cls(frequencies, FeatureCovariance.init(2 * _FREQUENCIES))

    def update(self, positions: jax.Array) -> "EllipticalBonus":
        """Blend in `positions [B, D]`, drawn uniformly from all that have been visited."""
        return self._replace(covariance=self.covariance.update(self._features(positions)))

    def __call__(self, positions: jax.Array) -> jax.Array:
        return elliptical_bonus(self.covariance, self._features(positions))

    def _features(self, positions: jax.Array) -> jax.Array:
        return fourier_features(positions, self.frequencies) / np.sqrt(_FREQUENCIES)


class Rarity:
    """The `EllipticalBonus` of the next position, as a `Bonus`. It is `hiro-plan`'s novelty.

    Observations are positions `[..., size]`, and an update's should be drawn from all so far.
    """

    def __init__(self, size: int, *, scale: float) -> None:
        self._size, self._scale = size, scale

    def init(self, key: jax.Array) -> EllipticalBonus:
        return EllipticalBonus.init(self._size, scale=self._scale)

    def reward(
        self, state: EllipticalBonus, obs: jax.Array, action: PyTree, next_obs: jax.Array
    ) -> jax.Array:
        return state(next_obs)

    def update(
        self,
        state: EllipticalBonus,
        obs: jax.Array,
        action: PyTree,
        next_obs: jax.Array,
        key: jax.Array,
    ) -> tuple[EllipticalBonus, Metrics]:
        return state.update(next_obs.reshape(-1, self._size)), {}
