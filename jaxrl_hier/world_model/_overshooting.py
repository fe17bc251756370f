"""Latent overshooting: the KL of priors that look several steps ahead (PlaNet's section 4)."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Checked,
    Few,
    NonNegative,
)
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._shapes import Shapes, require_same_shapes
from jaxrl_hier.core._tracing import scan
from jaxrl_hier.core._trees import zero_where
from jaxrl_hier.world_model._divergence import gaussian_kl, standard_where_padded
from jaxrl_hier.world_model._latent import Latent, LatentStep, check_states
from jaxrl_hier.world_model._objective import Filtered, Objective, masked_mean


def overshooting(
    key: jax.Array,
    transition: LatentStep,
    posteriors: Latent,
    actions: jax.Array,
    mask: jax.Array,
    *,
    distance: int,
    free_nats: float = 3.0,
    stop_gradient: bool = True,
) -> tuple[jax.Array, jax.Array]:
    r"""Return the latent overshooting loss, and the mean KL, both scalars.

    $$\mathbb{E}_{u,d} \left[ \max(\operatorname{KL}(q_{u+d} \| p_{u+d \mid u}) - F, 0) \right]$$

    Here $q_t$ is the posterior at step $t$, and $p_{u+d \mid u}$ is the prior after $d$ steps,
    imagined with the recorded actions from the posterior at $u$. The mean is over the batch, the
    starts $u$ from $-1$ (the zero state) on, and $2 \leq d \leq D$, where step $u + d$ is in the
    chunk and no step from $u$ to it is padding. One step ahead is `kl_loss`. The source is PlaNet's
    section 4 (Hafner et al. 2019, arXiv:1811.04551).

    Args:
        key: is consumed.
        transition: `(state, action, noise) -> prior`, over any leading axes.
        posteriors: $q$, whose `mean`, `std` and `sample` are `[T, B, S]`, and whose `belief` also
            leads with `[T, B]`.
        actions: `[T, B, A]`, those that led to the posteriors.
        mask: `[T, B]`, false for padding.
        distance: $D$, from 2 to $T$.
        free_nats: $F$.
        stop_gradient: stops the gradient of the target $q_{u+d}$, and never that of the start.
    """
    shapes = Shapes()
    check_states(shapes, "posteriors", posteriors, "T, B")
    shapes.check("actions", actions, "T, B, A")
    mask = shapes.mask("mask", mask, "T, B")
    length = len(mask)
    require(
        2 <= distance <= length,
        f"overshooting's distance must be from 2 to the chunk_length of {length}, got {distance}.",
    )
    posteriors, actions = zero_where(~mask, (posteriors, actions))
    starts = jax.tree.map(lambda x: jnp.roll(x, 1, 0).at[0].set(0), posteriors)
    targets = jax.lax.stop_gradient(posteriors) if stop_gradient else posteriors

    @jax.checkpoint  # memory then holds one state for each term, and no activations
    def step(carry: tuple[Latent, jax.Array], inputs: PyTree) -> tuple[PyTree, PyTree]:
        (states, valid), (shift, key) = carry, inputs
        ahead = jax.tree.map(lambda x: jnp.roll(x, -shift, 0), (actions, targets, mask))
        action, target, real = ahead
        valid &= real & (jnp.arange(length) + shift < length)[:, None]
        states = transition(states, action, jax.random.normal(key, states.sample.shape))
        require_same_shapes("The transition's prior", states, starts)
        kl = gaussian_kl(*(standard_where_padded(x, valid) for x in (target, states)))
        return (states, valid), (kl, valid)

    inputs = jnp.arange(distance), jax.random.split(key, distance)
    _, (kl, valid) = scan(step, (starts, jnp.roll(mask, 1, 0).at[0].set(True)), inputs)
    kl, valid = kl[1:], valid[1:]  # one step ahead is the ordinary KL term
    return masked_mean(jax.nn.relu(kl - free_nats), valid), masked_mean(kl, valid)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Overshooting(Checked, Objective):
    """`overshooting` as an objective."""

    distance: Few = 5
    """The priors look at most this many steps ahead, from 2 to the chunk's length."""
    free_nats: NonNegative = 3.0
    """A KL below this many nats has no loss."""
    stop_gradient: bool = True
    """Pull only the priors toward the posteriors."""

    def loss(self, params: PyTree, filtered: Filtered, key: jax.Array) -> tuple[jax.Array, Metrics]:
        batch, settings = filtered.batch, dataclasses.asdict(self)
        loss, kl = overshooting(
            key, filtered.transition, filtered.posteriors, batch.action, batch.mask, **settings
        )
        return loss, {"kl": kl}
