"""Prioritised sampling (Schaul et al. 2016, arXiv:1511.05952)."""

import chex
import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree, index
from jaxrl_hier.core._batches import row_count


def sample_by_priority(
    key: jax.Array, items: PyTree, count: int, *, log_priorities: jax.Array, exponent: float
) -> PyTree:
    r"""Draw `count` of `items [N, ...]` with replacement, by their priorities.

    $$P(i) = \frac{p_i^\alpha}{\sum_k p_k^\alpha}$$

    `log_priorities [N]` are $\log p_i$, and $\alpha$ is the `exponent`. This is equation 1 of
    Schaul et al. 2016 (arXiv:1511.05952). No importance weights correct for the bias.
    """
    chex.assert_shape(log_priorities, (row_count(items),))
    odds = jnp.exp(exponent * log_priorities)
    return index(items, jax.random.choice(key, len(odds), (count,), p=odds))
