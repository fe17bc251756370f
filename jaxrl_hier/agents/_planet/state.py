"""What PlaNet learns, what it acts with, and what it remembers in an episode."""

from typing import NamedTuple

import jax
import optax

from jaxrl_hier.actor_critic import SACState
from jaxrl_hier.agents._parts.planner import PlanMemory
from jaxrl_hier.agents._planet.preprocessing import SequenceStats
from jaxrl_hier.core import PyTree
from jaxrl_hier.replay import SequenceBuffer
from jaxrl_hier.world_model import Latent, WorldModelParams

_OF_TRAINING = ("target_critics", "actor_optimizer", "critic_optimizer", "temperature_optimizer")


class Support(NamedTuple):
    """How far an ensemble disagrees on real steps."""

    change: jax.Array
    """`[D]`: each entry of the standardised vector usually changes by this much in a step."""
    most_spread: jax.Array
    """In that unit, this is the quantile `planner.support` of the `ensemble_spread`."""


class PlaNetPolicyParams(NamedTuple):
    params: WorldModelParams
    stats: SequenceStats
    prior: SACState | None = None
    support: Support | None = None


class PlaNetState(NamedTuple):
    params: WorldModelParams
    optimizer: optax.OptState
    stats: SequenceStats
    replay: SequenceBuffer
    prior: SACState | None = None
    support: Support | None = None

    def acting_part(self) -> PlaNetPolicyParams:
        """Return the state without what only training needs."""
        nothing: dict[str, PyTree] = dict.fromkeys(_OF_TRAINING, ())
        prior = self.prior and self.prior._replace(**nothing)
        return PlaNetPolicyParams(self.params, self.stats, prior, self.support)


class PlaNetCarry(NamedTuple):
    """Each member's last posterior, the executed action, and what is left of its plan."""

    state: Latent
    action: jax.Array
    plan: PlanMemory
    was_random: jax.Array | bool = False
