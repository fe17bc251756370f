"""Objectives that tie the posterior to a prior. States are `[T, B]`, as is the mask."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._settings.bounds import (
    Checked,
    Fraction,
    NonNegative,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes, require_broadcasts
from jaxrl_hier.core._trees import select, zero_where
from jaxrl_hier.world_model._latent import Latent
from jaxrl_hier.world_model._objective import Filtered, Objective, masked_mean


def gaussian_kl(q: Latent, p: Latent) -> jax.Array:
    r"""Return the KL divergence `[...]` between the diagonal Gaussians `[..., S]` of two states.

    $$
    \operatorname{KL}(q \| p) = \sum_i \left( \log \frac{\sigma_{p,i}}{\sigma_{q,i}} +
    \frac{\sigma_{q,i}^2 + (\mu_{q,i} - \mu_{p,i})^2}{2 \sigma_{p,i}^2} - \frac{1}{2} \right)
    $$

    One of the two may be shared by leading axes of the other.
    """
    shapes = Shapes()
    shape = max(jnp.shape(q.mean), jnp.shape(p.mean), key=lambda x: (len(x), math.prod(x)))
    for name, state in {"q": q, "p": p}.items():
        shapes.check(f"{name}.mean", state.mean, "*, S")
        require_broadcasts(f"{name}.mean", state.mean, shape)
        require_broadcasts(f"{name}.std", state.std, shape)
    ratio, gap = q.std / p.std, (q.mean - p.mean) / p.std
    return ((ratio**2 + gap**2 - 1) / 2 - jnp.log(ratio)).sum(-1)


def standard_where_padded(state: Latent, mask: jax.Array) -> Latent:
    """Put N(0, 1) in the padding, so that it gives no NaN in a KL or its gradient."""
    return state._replace(mean=zero_where(~mask, state.mean), std=select(~mask, 1.0, state.std))


def kl_loss(
    posteriors: Latent,
    priors: Latent,
    mask: jax.Array,
    *,
    free_nats: float = 3.0,
    balance: float = 0.5,
) -> tuple[jax.Array, jax.Array]:
    r"""Return the KL loss with free nats, and the mean KL, both scalars.

    $$\mathbb{E} \left[ \max(\operatorname{KL}(q \| p) - F, 0) \right]$$

    The `posteriors` $q$, the `priors` $p$ and the `mask` are `[T, B]`, and $F$ is `free_nats`. This
    is the complexity term of PlaNet's equation 3 (Hafner et al. 2019, arXiv:1811.04551).

    KL balancing (DreamerV2, Hafner et al. 2021, arXiv:2010.02193) leaves the value as it is. It
    multiplies the prior's gradient by `2 * balance`, and the posterior's by `2 * (1 - balance)`.
    """
    mask = _checked_mask(mask, posteriors=posteriors, priors=priors)
    q, p = standard_where_padded(posteriors, mask), standard_where_padded(priors, mask)
    if balance != 0.5:
        q, p = optax.scale_gradient(q, 2 * (1 - balance)), optax.scale_gradient(p, 2 * balance)
    kl = gaussian_kl(q, p)
    return masked_mean(jax.nn.relu(kl - free_nats), mask), masked_mean(kl, mask)


def global_prior(posteriors: Latent, mask: jax.Array) -> jax.Array:
    r"""Return the mean KL divergence from `posteriors [T, B]` to a standard Gaussian.

    $$\mathbb{E} \left[ \operatorname{KL}(q \| \mathcal{N}(0, I)) \right]$$

    The mean is over the `mask [T, B]`.
    """
    mask = _checked_mask(mask, posteriors=posteriors)
    standard = standard_where_padded(posteriors, jnp.zeros_like(mask))
    return kl_loss(posteriors, standard, mask)[1]


def mean_matching(posteriors: Latent, priors: Latent, mask: jax.Array) -> jax.Array:
    r"""Return the mean squared distance between the priors' and the posteriors' means.

    $$\mathbb{E} \left[ \| \mu_p - \operatorname{sg}(\mu_q) \|^2 \right]$$

    The `posteriors` $q$, the `priors` $p$ and the `mask` are `[T, B]`, and sg stops the gradient.
    """
    mask = _checked_mask(mask, posteriors=posteriors, priors=priors)
    gap = zero_where(~mask, priors.mean - jax.lax.stop_gradient(posteriors.mean))
    return masked_mean((gap**2).sum(-1), mask)


def _checked_mask(mask: jax.Array, **states: Latent) -> jax.Array:
    shapes = Shapes()
    for name, state in states.items():
        shapes.check(f"{name}.mean", state.mean, "..., S")
        shapes.check_tree(f"{name}.std", state.std, "..., S")
    return shapes.mask("mask", mask, "...")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Divergence(Checked, Objective):
    """`kl_loss` as an objective."""

    free_nats: NonNegative = 3.0
    """A KL below this many nats has no loss, and the prior then does not learn."""
    balance: Fraction = 0.5
    """This fraction of the KL's gradient trains the prior, and the rest the posterior."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        loss, kl = kl_loss(
            filtered.posteriors,
            filtered.priors,
            filtered.batch.mask,
            free_nats=self.free_nats,
            balance=self.balance,
        )
        return loss, {"kl": kl}


@dataclasses.dataclass(frozen=True)
class GlobalPrior(Objective):
    """`global_prior` as an objective."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return global_prior(filtered.posteriors, filtered.batch.mask), {}


@dataclasses.dataclass(frozen=True)
class MeanMatching(Objective):
    """`mean_matching` as an objective. It trains the prior of a model that has no KL."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        return mean_matching(filtered.posteriors, filtered.priors, filtered.batch.mask), {}
