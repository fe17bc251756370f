"""The order of plans, by their constraints and then by their scores."""

import jax
import jax.numpy as jnp

from jaxrl_hier.core import PyTree
from jaxrl_hier.core._shapes import Shapes


def constraint_violation(constraints: PyTree) -> jax.Array:
    r"""Return the scalar by which the `constraints`, an array or a PyTree, exceed 0.

    $$v = \sum_i \max(0, c_i)$$
    """
    return sum((jnp.maximum(c, 0.0).sum() for c in jax.tree.leaves(constraints)), jnp.zeros(()))


def rank_plans(scores: jax.Array, violations: jax.Array | None, count: int) -> jax.Array:
    """Return the indices `[count]` of the best plans, in order, given `scores [J]`.

    Plans with the least `violations [J]` come first, by their scores, and the others follow by
    their violations. So a constraint needs no weight (Deb 2000), and one that no plan can keep does
    not hide the scores. A NaN in either ranks last, and equal plans keep their order.
    """
    shapes = Shapes()
    shapes.check("scores", scores, "J")
    merit, is_unknown = jnp.nan_to_num(scores), jnp.isnan(scores)
    if violations is not None:
        shapes.check("violations", violations, "J")
        is_unknown |= jnp.isnan(violations)
        least = jnp.maximum(violations.min(where=~is_unknown, initial=jnp.inf), 0)
        leads = (violations <= least) & ~is_unknown
        # This is positive, keeps the order of the scores, and is most precise among the best.
        closeness = 1 / jnp.abs(merit.max(where=leads, initial=-jnp.inf) - merit)
        merit = jnp.where(leads, closeness, -jnp.nan_to_num(violations))
    return jax.lax.top_k(jnp.where(is_unknown, -jnp.inf, merit), count)[1]
