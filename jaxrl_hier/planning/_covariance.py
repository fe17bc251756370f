"""A search distribution that learns its scale and its correlations, as evolution strategies do."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier.core._shapes import Shapes

_REACH = 3.0
_LEAST_SCALE = 1e-6
_RATE = 0.4
_FORGETTING = 0.1


class Covariance(NamedTuple):
    r"""The covariance $s^2 L L^\top$ of a plan's D entries, relative to the first σ."""

    scale: jax.Array
    """This is the scalar s, which is at most 1."""
    factor: jax.Array
    """`[D, D]`: L, whose rows have a mean square length of 1."""

    @classmethod
    def init(cls, size: int) -> Self:
        """Return that of independent entries, for `size` = H A."""
        return cls(jnp.asarray(1 / _REACH, float), jnp.eye(size))


def adapt_covariance(
    covariance: Covariance, noise: jax.Array, scales: jax.Array, weights: jax.Array
) -> Covariance:
    r"""Move a covariance toward the elites, which were drawn as $\mu + \sigma s_i L \epsilon_i$.

    With their `noise [E, D]` ε, their `scales [E]`, and `weights [E]` that sum to 1,

    $$
    s' = \sum_i w_i s_i, \qquad L' \propto L \left( I + \frac{\beta}{2} \left( \sum_i w_i
    \epsilon_i \epsilon_i^\top - I \right) \right)
    $$

    The rate is $\beta = 0.4 \min(1, 1 / (D \sum_i w_i^2))$. The scale adapts as in Beyer and
    Sendhoff's CMSA-ES (2008), and the factor as in their MA-ES (2017), with no decomposition.
    """
    shapes = Shapes()
    shapes.check("covariance.factor", covariance.factor, "D, D")
    shapes.check("noise", noise, "E, D")
    shapes.check_tree("scales and weights", (scales, weights), "E")
    factor, size = covariance.factor, noise.shape[1]
    rate = _RATE / 2 * jnp.minimum(1, 1 / (size * (weights**2).sum()))
    factor = (1 - rate) * factor + rate * (factor @ noise.T * weights) @ noise
    scale = jnp.maximum((weights * scales).sum(), _LEAST_SCALE)
    return Covariance(scale, factor / jnp.sqrt((factor**2).sum() / size))


def relaxed(covariance: Covariance) -> Covariance:
    """Forget a little, so that a direction which an earlier search gave up can come back."""
    identity = np.eye(len(covariance.factor))
    return covariance._replace(
        factor=covariance.factor + _FORGETTING * (identity - covariance.factor)
    )


def candidate_scales(
    covariance: Covariance, count: int, *, is_first: ArrayLike, paired: bool
) -> jax.Array:
    """Return scales `[count]` on both sides of the covariance's. A search's first reach up to 1."""
    largest = jnp.where(is_first, 1, jnp.minimum(_REACH * covariance.scale, 1))
    places = np.resize(np.linspace(0, 1, -(-count // 2) if paired else count), count)
    return largest * jnp.exp(places * jnp.log(covariance.scale / _REACH / largest))
