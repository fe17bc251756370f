"""How well a planner's predicted returns agree with the true ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.stats import rankdata
from jax.typing import ArrayLike

from jaxrl_hier.core import PyTree
from jaxrl_hier.planning._scoring import ScoreFn


class Audit(NamedTuple):
    """One decision's search of I iterations and J candidates."""

    audited: jax.Array
    candidates: PyTree
    """`[I, J, H, ...]`."""
    returns: jax.Array
    """`[I, J, scorers]`, or zeros if it was not audited."""


class Agreement(NamedTuple):
    """How well a model's predicted returns agree with the true ones, over a search's candidates."""

    rank_correlation: jax.Array
    """Spearman's correlation, with tied ranks averaged. NaN if either side is constant."""
    elite_overlap: jax.Array
    """The fraction of the predicted elites that are true elites."""
    optimism: jax.Array
    """The mean of the predicted minus the true return, over the predicted elites."""
    regret: jax.Array
    """The best true return, less that of the predicted best."""


def audit(
    key: jax.Array, candidates: PyTree, *score_fns: ScoreFn, probability: ArrayLike = 0.05
) -> Audit:
    """With some probability, score every candidate of a `CEMTrace` under each function.

    The `candidates` are `[iterations, candidates, H, A]`, or a PyTree of such. Give the true
    simulator's function first, then the model's, then any rival's. None affects the search.
    """
    coin_key, score_key = jax.random.split(key)
    iterations, count = jax.tree.leaves(candidates)[0].shape[:2]

    def scored() -> jax.Array:
        flat = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), candidates)
        returns = jnp.stack([jnp.float32(score_fn(score_key, flat)) for score_fn in score_fns], -1)
        return returns.reshape(iterations, count, len(score_fns))

    audited = jax.random.bernoulli(coin_key, jnp.asarray(probability, float))
    blank = jnp.zeros((iterations, count, len(score_fns)), jnp.float32)
    return Audit(
        audited, candidates, jax.lax.cond(audited, scored, lambda: blank) if iterations else blank
    )


def agreement(true: jax.Array, predicted: jax.Array, *, elites: int) -> Agreement:
    """Compare returns `[..., J]`, and give statistics `[...]`. NaN ranks last, as in `cem`."""
    true, predicted = (jnp.where(jnp.isnan(x), -jnp.inf, x) for x in (true, predicted))
    a, b = (rankdata(x, axis=-1) - (x.shape[-1] + 1) / 2 for x in (true, predicted))
    best, _ = jax.lax.top_k(true, elites)
    expected, chosen = jax.lax.top_k(predicted, elites)
    actual = jnp.take_along_axis(true, chosen, -1)
    return Agreement(
        rank_correlation=(a * b).sum(-1) / jnp.sqrt((a**2).sum(-1)) / jnp.sqrt((b**2).sum(-1)),
        elite_overlap=(actual >= best[..., -1:]).mean(-1),
        optimism=(expected - actual).mean(-1),
        regret=best[..., 0] - actual[..., 0],
    )
