"""Keeping an actor near the behaviour that collected its data."""

import jax
from jax.typing import ArrayLike

from jaxrl_hier.core._shapes import Shapes, require_broadcasts


def policy_constraint(actions: jax.Array, mean: jax.Array, std: ArrayLike) -> jax.Array:
    r"""Return the negative log-density `[...]` of `actions [..., A]` under a behaviour policy.

    $$-\log \mathcal{N}(a; \mu, \sigma^2)$$

    The Gaussian, whose `mean` and `std` broadcast to the actions, is that from which a planner drew
    its action in the same state. It passes no gradient. Added to the actor's loss, this keeps the
    actions that the critics' targets use among those that the critics have seen (TD-M(PC)², Lin et
    al. 2025, arXiv:2502.03550).
    """
    Shapes().check("actions", actions, "..., A")
    require_broadcasts("mean", mean, actions.shape)
    require_broadcasts("std", std, actions.shape)
    return -jax.scipy.stats.norm.logpdf(actions, *jax.lax.stop_gradient((mean, std))).sum(-1)
