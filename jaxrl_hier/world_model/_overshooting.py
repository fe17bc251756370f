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
    """Return the mean of max(KL(q_(u+d) ‖ p_(u+d|u)) - free_nats, 0), and the mean KL.

    p_(u+d|u) is the prior after d steps, imagined with the recorded actions from the posterior at
    u = -1 (the zero state) to T - 2. The mean is over 2 ≤ d ≤ `distance`, where no step from u to
    u + d is padding. `stop_gradient` applies to the target q, and never to the starting state.

    `posteriors` and `mask` are `[T, B]`, and `actions [T, B, A]` are those that led to them.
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
    _, (kl, valid) = jax.lax.scan(step, (starts, jnp.roll(mask, 1, 0).at[0].set(True)), inputs)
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
