"""An actor and critics on PlaNet's latent states, which start its search and end its plans."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Count,
    Fraction,
    Positive,
    Rate,
    Size,
    Widths,
)
from jaxrl_hier.actor_critic import (
    SACModel,
    SACState,
    SACUpdateConfig,
    reduce_critics,
    sac_init,
    sac_update,
    squashed_policy,
)
from jaxrl_hier.actor_critic._off_policy import Reduction, Tau
from jaxrl_hier.agents._parts.actor_critic import with_paced_optimizers
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.core import Bounds, Metrics, PyTree, Transition, index, merge_time
from jaxrl_hier.core._batches import scan_prefetched
from jaxrl_hier.networks import MLP
from jaxrl_hier.world_model import Batch, Latent, LatentStep, imagine_policy


@dataclasses.dataclass(frozen=True, kw_only=True)
class PriorConfig(SACUpdateConfig):
    """Settings of the actor and the critics, which SAC trains on the replay's latent states."""

    candidates: BatchSize = 16
    """This many of the actor's rollouts join the candidates of each iteration."""
    hidden: Widths = (128, 128)
    """The hidden layers of the actor have these widths."""
    critic_width: Size = 128
    """Each critic has a hidden layer and a residual block of this width."""
    batch_size: BatchSize = 128
    """Each gradient step takes this many transitions."""
    updates_per_step: Rate = 1.0
    """The critics take this many gradient steps for each one of the model."""
    burn_in: Count = 3
    """A chunk's first states are left out, as they have seen too little, unless they begin an
    episode."""
    discount: Fraction | None = None  # type: ignore[assignment]
    """The critics discount rewards by this factor for each decision. None takes the planner's."""
    actor_lr: Positive = 3e-4
    critic_lr: Positive = 5e-4
    tau: Tau = 0.03
    critic_reduction: Reduction = "auto"
    huber_delta: Positive | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.hidden, "hidden needs at least one width")


class Prior:
    """SAC on the means of latent states. No gradient of it reaches the model.

    Values are in the unit of the model's rewards, and are not centred.
    """

    def __init__(
        self,
        config: PriorConfig,
        action_size: int,
        pace: Pace,
        *,
        discount: float,
        model_updates: int,
    ) -> None:
        """Each rollout is followed by so many `model_updates`."""
        discount = discount if config.discount is None else config.discount
        require(discount < 1, "A prior needs a discount below 1. Set prior.discount.")
        self._num_updates = max(round(config.updates_per_step * model_updates / config.delay), 1)
        config = dataclasses.replace(config, discount=discount)
        self._config = with_paced_optimizers(config, pace, self._num_updates)
        self._actor = MLP(2 * action_size, config.hidden, layer_norm=True)
        self._critic = MLP(1, (config.critic_width,), layer_norm=True, blocks=1)
        self._model = SACModel(
            lambda params, x: squashed_policy(jnp.asarray(self._actor.apply(params, x))),
            lambda params, x, action: jnp.asarray(self._critic.apply(params, x, action))[..., 0],
            Bounds(jnp.zeros(action_size), jnp.ones(action_size)),
        )

    def init(self, key: jax.Array, example: Latent) -> SACState:
        actor_key, *critic_keys = jax.random.split(key, 1 + self._config.critics)
        x, action = _features(example), self._model.bounds.center
        critics = [self._critic.init(key, x, action) for key in critic_keys]
        return sac_init(self._actor.init(actor_key, x), critics, self._config)

    def update(
        self,
        state: SACState,
        filtered: Callable[[jax.Array, int], tuple[Batch, Latent]],
        chunk_length: int,
        key: jax.Array,
    ) -> tuple[SACState, Metrics]:
        """Take a rollout's updates, on chunks and their posteriors from `filtered(key, count)`."""
        config = self._config
        shape = (config.critic_steps, config.batch_size)
        chunks = math.ceil(math.prod(shape) / (chunk_length - 1 - config.burn_in))

        def draw(chunk_key: jax.Array, row_key: jax.Array, update_key: jax.Array) -> PyTree:
            transitions, usable = latent_transitions(*filtered(chunk_key, chunks), config.burn_in)
            rows = jax.random.choice(row_key, len(usable), shape, p=usable / usable.sum())
            return index(transitions, rows), update_key

        def step(state: SACState, drawn: PyTree) -> tuple[SACState, Metrics]:
            return sac_update(state, drawn[0], drawn[1], self._model, config)

        return scan_prefetched(step, state, draw, jax.random.split(key, (self._num_updates, 3)))

    def value(self, state: SACState, latent: Latent) -> jax.Array:
        """Return Q(s, π(s)) `[...]` for states `[...]`."""
        x = _features(latent)
        action = self._model.actor(state.actor, x)
        values = jnp.stack([self._model.critic(params, x, action) for params in state.critics])
        return reduce_critics(values, self._config.critic_reduction, state.has_terminated)

    def rollouts(
        self, state: SACState, transition: LatentStep, start: Latent, horizon: int, key: jax.Array
    ) -> jax.Array:
        """Return the actor's plans `[candidates, H, A]`, in the first member of `start`."""

        def step(latent: Latent, action: jax.Array, key: jax.Array) -> tuple[Latent, float, float]:
            return transition(latent, action, jnp.zeros_like(latent.sample)), 0.0, 1.0

        def draw(latent: Latent, key: jax.Array) -> jax.Array:
            return self._model.sample(state.actor, _features(latent)[0], key)[0]

        def one(key: jax.Array) -> jax.Array:
            return imagine_policy(key, step, draw, start, horizon=horizon).action

        return jax.vmap(one)(jax.random.split(key, self._config.candidates))


def acting_part(state: SACState | None) -> PyTree:
    """Return the state without what only training needs."""
    unused = ("target_critics", "actor_optimizer", "critic_optimizer", "temperature_optimizer")
    nothing: dict[str, PyTree] = dict.fromkeys(unused, ())
    return state and state._replace(**nothing)


def latent_transitions(
    batch: Batch, posteriors: Latent, burn_in: int
) -> tuple[Transition, jax.Array]:
    """Return the transitions `[(T - 1) B]` between a batch's states, and which ones to use."""
    x, reward = _features(posteriors), batch.reward + batch.reward_offset
    steps = Transition(x[:-1], batch.action[1:], reward[1:], x[1:], batch.continues[1:])
    has_seen_enough = (jnp.arange(len(x) - 1) >= burn_in)[:, None] | batch.first[0]
    return merge_time((steps, batch.mask[1:] & has_seen_enough))


def _features(latent: Latent) -> jax.Array:
    return jnp.concatenate([latent.mean, latent.belief], -1)
