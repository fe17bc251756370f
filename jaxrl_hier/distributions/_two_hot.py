"""Rewards and values as weights on bins, whose loss has a gradient of the same size at any scale.

The source is DreamerV3 (Hafner et al. 2023, arXiv:2301.04104). TD-MPC2 averages the bins before
the symexp, which underrates a large reward that is uncertain. Here the average comes after it.
"""

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier._errors import require


def symlog(x: ArrayLike) -> jax.Array:
    r"""Return the symmetric logarithm of an array of any shape.

    $$\operatorname{sign}(x) \log(1 + |x|)$$

    The source is DreamerV3 (Hafner et al. 2023, arXiv:2301.04104).
    """
    sign = jnp.where(jnp.asarray(x) < 0, -1, 1)  # jnp.sign would give no slope at 0.
    return sign * jnp.log1p(sign * x)


def symexp(x: ArrayLike) -> jax.Array:
    r"""Return the inverse of `symlog`, for an array of any shape.

    $$\operatorname{sign}(x) (\exp |x| - 1)$$
    """
    sign = jnp.where(jnp.asarray(x) < 0, -1, 1)
    return sign * jnp.expm1(sign * x)


def two_hot(values: ArrayLike, *, bins: int, limit: float) -> jax.Array:
    r"""Return the two-hot weights `[..., bins]` of `values [...]`.

    The bins $b_k$ are the `symexp` of evenly spaced points within ±`limit`. Only the two bins next
    to a value $x$ get weights, such that

    $$\sum_k w_k = 1, \qquad \sum_k w_k b_k = x$$

    A value beyond the outermost bin gives all its weight to that. The source is DreamerV3 (Hafner
    et al. 2023, arXiv:2301.04104).
    """
    position = jnp.interp(jnp.asarray(values, float), _centers(bins, limit), jnp.arange(bins))
    return jnp.maximum(1 - jnp.abs(position[..., None] - jnp.arange(bins)), 0)


def two_hot_loss(logits: jax.Array, values: ArrayLike, *, limit: float) -> jax.Array:
    r"""Return the cross-entropy `[...]` of `logits [..., bins]` against `values [...]`.

    $$-\sum_k w_k \log \operatorname{softmax}(\text{logits})_k$$

    The weights $w$ are the values' `two_hot`, and pass no gradient.
    """
    target = two_hot(values, bins=logits.shape[-1], limit=limit)
    return optax.softmax_cross_entropy(logits, jax.lax.stop_gradient(target))


def two_hot_value(logits: jax.Array, *, limit: float) -> jax.Array:
    r"""Return the mean value `[...]` that `logits [..., bins]` predict.

    $$\sum_k \operatorname{softmax}(\text{logits})_k \, b_k$$

    Here $b$ are the bins of `two_hot`. TD-MPC2 averages the bins before the `symexp`, which
    underrates a large reward that is uncertain. Here the average comes after it.
    """
    return jax.nn.softmax(logits) @ _centers(logits.shape[-1], limit)


def _centers(bins: int, limit: float) -> jax.Array:
    require(bins >= 2, f"Two-hot values need 2 bins or more, got {bins}.")
    require(limit > 0, f"limit must be positive, got {limit}.")
    return symexp(jnp.linspace(-limit, limit, bins))
