"""What the contrastive objectives share."""

import jax
import jax.numpy as jnp

from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.world_model._objective import masked_mean


def info_nce(scores: jax.Array, mask: jax.Array) -> tuple[jax.Array, jax.Array]:
    r"""Return the InfoNCE loss, and how often the positive's score is strictly the highest.

    $$\mathbb{E} \left[ \log \sum_j \exp s_j - s_0 \right]$$

    `scores` are `[..., 1 + negatives]`, with the positive first, and the mean is over the
    `mask [...]`. Both results are scalars. The source is van den Oord et al. 2018.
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
