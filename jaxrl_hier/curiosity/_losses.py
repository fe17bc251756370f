"""Curiosity's equations. Each keeps its inputs' leading axes."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier.core import PyTree, encode
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values


def forward_error(predicted: jax.Array, target: jax.Array) -> jax.Array:
    r"""Return a forward model's mean squared error `[...]`, for features `[..., D]`.

    $$\frac{1}{D} \| \hat{\phi} - \operatorname{sg}(\phi) \|^2$$

    It is both the model's loss and the bonus (Burda et al. 2018, arXiv:1808.04355). No gradient
    reaches the target $\phi$, or the features would collapse.
    """
    chex.assert_equal_shape([predicted, target])
    return ((predicted - jax.lax.stop_gradient(target)) ** 2).mean(-1)


def disagreement(predictions: jax.Array) -> jax.Array:
    r"""Return the variance `[...]` of an ensemble's `predictions [M, ..., D]`.

    $$\frac{1}{M D} \sum_{m=1}^{M} \| \phi_m - \bar{\phi} \|^2$$

    Here $\bar{\phi}$ is the mean of the members' predictions.
    """
    return predictions.var(0).mean(-1)


def standard_kl(mean: jax.Array, std: jax.Array) -> jax.Array:
    r"""Return the KL divergence `[...]` from a diagonal Gaussian `[..., D]` to the standard one.

    $$\sum_i \left( \frac{\mu_i^2 + \sigma_i^2 - 1}{2} - \log \sigma_i \right)$$
    """
    return ((mean**2 + std**2 - 1) / 2 - jnp.log(std)).sum(-1)


def action_code(space: Space, action: PyTree) -> jax.Array:
    """Return any actions as `[..., A]`: choices one-hot, and bounded values rescaled to ±1."""

    def code(part: Space, x: jax.Array) -> jax.Array:
        if not isinstance(part, spaces.Box):
            return encode(part, x)
        low, high = (limit.astype(float).ravel() / 2 for limit in (part.low, part.high))
        bounded = (low < high) & (high - low <= np.finfo(np.float32).max / 2)
        low, high = np.where(bounded, low, -0.5), np.where(bounded, high, 0.5)
        flat = jnp.reshape(x, (*jnp.shape(x)[: jnp.ndim(x) - len(part.shape)], -1))
        return (flat.astype(jnp.float32) - np.float32(high + low)) / np.float32(high - low)

    return jnp.concatenate([*map(code, leaf_spaces(space), leaf_values(space, action))], -1)
