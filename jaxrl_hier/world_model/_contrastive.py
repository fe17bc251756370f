"""What the contrastive objectives share."""

import jax
import jax.numpy as jnp

from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.world_model._objective import masked_mean


def info_nce(scores: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the mean of logsumexp(scores) - score_0, and how often score 0 is strictly best.

    `scores` are `[..., 1 + negatives]` and the mask is `[...]`.
    """
    shapes = Shapes()
    shapes.check("scores", scores, "..., 1 + negatives")
    mask = shapes.mask("mask", mask, "...")
    scores = jnp.where(mask[..., None], scores, 0)
    wins = scores[..., 0] > scores[..., 1:].max(-1)
    return masked_mean(jax.nn.logsumexp(scores, -1) - scores[..., 0], mask), masked_mean(wins, mask)


def draw_rows(key: jax.Array, mask: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Draw indices into `mask.ravel()`, uniformly and with replacement among its true entries."""
    return jnp.flatnonzero(mask, size=mask.size)[jax.random.randint(key, shape, 0, mask.sum())]
