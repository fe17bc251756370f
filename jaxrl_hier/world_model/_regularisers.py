"""Objectives that keep latent states and embeddings small or steady."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier._settings.bounds import (
    Checked,
    Size,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._trees import zero_where
from jaxrl_hier.world_model._divergence import gaussian_kl, standard_where_padded
from jaxrl_hier.world_model._latent import Latent, LatentStep, check_states
from jaxrl_hier.world_model._objective import Filtered, Objective, masked_mean


def latent_prior(
    key: jax.Array,
    transition: LatentStep,
    posteriors: Latent,
    actions: jax.Array,
    mask: jax.Array,
    *,
    marginal: bool = True,
) -> jax.Array:
    r"""Return a scalar penalty on how far each posterior lies from its successors.

    The `posteriors` $q$ and the `mask` are `[T, B]`. The successors $p_j$ are the priors after each
    of `actions [n, T, B, A]`. If `marginal`, their samples $s_j$ are compared with the posterior's
    sample $s$, whose gradient is stopped:

    $$\mathbb{E} \left[ \left\| \frac{1}{n} \sum_j s_j - \operatorname{sg}(s) \right\|^2 \right]$$

    Otherwise the gradient reaches both sides of

    $$\mathbb{E} \left[ \frac{1}{n} \sum_j \operatorname{KL}(q \| p_j) \right]$$
    """
    shapes = Shapes()
    check_states(shapes, "posteriors", posteriors, "T, B")
    shapes.check("actions", actions, "n, T, B, A")
    mask = shapes.mask("mask", mask, "T, B")
    posteriors = standard_where_padded(zero_where(~mask, posteriors), mask)
    noise = jax.random.normal(key, (len(actions), *posteriors.sample.shape))
    successors = jax.vmap(transition, (None, 0, 0))(posteriors, actions, noise)
    check_states(shapes, "The transition's prior", successors, "n, T, B")
    if not marginal:
        return masked_mean(gaussian_kl(posteriors, successors).mean(0), mask)
    gap = successors.sample.mean(0) - jax.lax.stop_gradient(posteriors.sample)
    return masked_mean((gap**2).sum(-1), mask)


def embedding_l2(embeddings: jax.Array, mask: jax.Array) -> jax.Array:
    """Return the mean squared norm of `embeddings [T, B, E]`, over the `mask [T, B]`."""
    shapes = Shapes()
    mask = shapes.mask("mask", mask, "...")
    shapes.check("embeddings", embeddings, "..., E")
    return masked_mean(jnp.square(zero_where(~mask, embeddings)).sum(-1), mask)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LatentPrior(Checked, Objective):
    """`latent_prior` under random actions, as an objective."""

    marginal: bool = True
    """Compare a state with its successors' mean. Otherwise take the KL to each successor."""
    draws: Size = 10
    """This many actions are tried from each state."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        (action_key, key), mask = jax.random.split(key), filtered.batch.mask
        actions = filtered.random_actions(action_key, (self.draws, *mask.shape))
        step, states = filtered.transition, filtered.posteriors
        return latent_prior(key, step, states, actions, mask, marginal=self.marginal), {}


@dataclasses.dataclass(frozen=True)
class EmbeddingL2(Objective):
    """`embedding_l2` as an objective."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return embedding_l2(filtered.embeddings, filtered.batch.mask), {}
