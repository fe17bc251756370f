"""What TD3 and SAC share: their settings, an ensemble of critics, and penalties on actions."""

import dataclasses
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier._errors import require, require_fraction, require_non_negative, require_positive
from jaxrl_hier.core import (
    Bounds,
    Metrics,
    OptimizerConfig,
    PyTree,
    Transition,
    gradient_step,
    make_optimizer,
)

Reduction = Literal["min", "mean", "auto"]
_LARGE_CRITICS = 150_000  # parameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig:
    """Settings of the losses and the optimisers, for TD3 and SAC alike."""

    discount: float = 0.99
    """Future rewards are discounted by this factor for each transition."""
    actor_lr: float = 1e-4
    """The actor is trained with this learning rate."""
    critic_lr: float = 1e-3
    """The critics are trained with this learning rate."""
    actor_optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the actor. A pure update also takes an optax transformation."""
    critic_optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the critics. A pure update also takes an optax transformation."""
    tau: float = 0.005
    """The target networks move this fraction of the way after each actor update."""
    delay: int = 2
    """The critics are updated this many times for each update of the actor."""
    num_critics: int = 2
    """This many critics learn from the same targets."""
    critic_reduction: Reduction = "min"
    """Targets take the minimum or the mean of the critics' values. With `auto`, SAC takes the
    mean until it has seen a termination, and then the minimum. TD3 then takes the minimum."""
    target_range: tuple[float, float] | None = None
    """Clip the TD targets to this interval."""
    huber_delta: float | None = 1.0
    """The critic's loss turns from square to linear at this error. None keeps it square."""
    action_norm_weight: float = 0.0
    """Penalise the Euclidean norm of the whole batch of actions with this weight."""
    saturation_weight: float = 0.0
    """Penalise the square of the actor's output before its tanh, lest it stick at a bound."""
    l1_weight: float = 0.0
    """Penalise the L1 norm of the action, or of HIRO's subgoal, with this weight."""
    l1_from: int = 2
    """The L1 penalty spares this many leading entries of the action."""

    def __post_init__(self) -> None:
        require_fraction(self, "discount", "tau")
        require_positive(self, "actor_lr", "critic_lr", "tau", "delay")
        require_positive(self, "num_critics", "huber_delta")
        require_non_negative(self, "action_norm_weight", "saturation_weight")
        require_non_negative(self, "l1_weight", "l1_from")
        low, high = self.target_range or (0, 1)
        require(low < high, f"target_range must be [low, high], got {[low, high]}")

    @property
    def critics(self) -> int:
        """How many critics the state holds."""
        return self.num_critics

    @property
    def critic_steps(self) -> int:
        """How many batches one update takes."""
        return self.delay


class Algorithm(NamedTuple):
    """An off-policy algorithm as a record of pure functions, which any off-policy agent can take.

    Its state is a PyTree with the fields `actor` and `critics`.
    """

    name: str
    """A flat agent's metrics start with this."""
    outputs_per_action: int
    """The actor's network has this many outputs for each entry of the action."""
    model: Callable[[Callable[..., jax.Array], Callable[..., jax.Array], Bounds], Any]
    """`(actor's network, critic, bounds) -> model`. The network maps `(params, obs)` to its raw
    outputs. The model has `actor(params, obs)`, the greedy action, and `critic` and `bounds`."""
    init: Callable[..., PyTree]
    """`(actor's params, critics' params, config) -> state`."""
    sample: Callable[..., jax.Array]
    """`(actor's params, obs, key, model) -> action` acts in training, before any added noise."""
    update: Callable[..., tuple[PyTree, Metrics]]
    """`(state, batches, key, model, config) -> (state, metrics)`."""


def reduce_critics(
    values: jax.Array, reduction: Reduction, can_terminate: ArrayLike = True
) -> jax.Array:
    """Return the minimum or the mean `[B]` of the critics' `values [critics, B]`.

    The minimum is TD3's clipped double Q-learning (its equation 10). Its pessimism guards against
    a fall, but slows exploration, so "auto" takes it only if the task `can_terminate`.
    """
    if reduction == "auto":
        return jnp.where(can_terminate, values.min(0), values.mean(0))
    return values.min(0) if reduction == "min" else values.mean(0)


def td_target(batch: Transition, next_value: jax.Array, config: ActorCriticConfig) -> jax.Array:
    """Return y = r + γ · continues · `next_value`, `[B]`, clipped to any `target_range`."""
    chex.assert_equal_shape([next_value, batch.reward, batch.continues])
    target = batch.reward + config.discount * batch.continues * next_value
    return jnp.clip(target, *config.target_range) if config.target_range else target


def regression_loss(errors: jax.Array, config: ActorCriticConfig) -> jax.Array:
    """Return the mean of ½ error², or of Huber's loss."""
    if config.huber_delta is None:
        return optax.l2_loss(errors).mean()
    return optax.huber_loss(errors, delta=config.huber_delta).mean()


def value_metrics(loss: jax.Array, values: jax.Array, target: jax.Array) -> Metrics:
    return {
        "critic_loss": loss,
        "value": values.mean(),
        "value_min": values.min(),
        "value_max": values.max(),
        "target_value": target.mean(),
    }


def with_action_penalties(
    loss: jax.Array, action: jax.Array, bounds: Bounds, config: ActorCriticConfig
) -> jax.Array:
    """Add the penalties on an actor's greedy `action [B, A]` to its loss."""
    if config.action_norm_weight:
        loss += config.action_norm_weight * optax.safe_norm(action, 0.0)
    if config.saturation_weight:
        unsquashed = jnp.arctanh((1 - 1e-6) * bounds.to_unit(action).clip(-1, 1))
        loss += config.saturation_weight * jnp.mean(unsquashed**2)
    if config.l1_weight:
        loss += config.l1_weight * jnp.abs(action[:, config.l1_from :]).sum(-1).mean()
    return loss


def step_critics(
    loss_fn: Callable[..., tuple[jax.Array, Metrics]],
    state: PyTree,
    batches: Transition,
    key: jax.Array,
    model: Any,
    config: ActorCriticConfig,
) -> tuple[PyTree, Metrics]:
    """Descend `loss_fn(critics, state, batch, key, model, config)` once on each of the batches."""
    chex.assert_shape(batches.reward, (config.critic_steps, None))

    def step(state: PyTree, x: tuple[Transition, jax.Array]) -> tuple[PyTree, Metrics]:
        critics, opt_state, metrics = gradient_step(
            lambda critics: loss_fn(critics, state, *x, model, config),
            state.critics,
            state.critic_optimizer,
            make_optimizer(config.critic_optimizer, config.critic_lr),
        )
        metrics["critic_gradient_norm"] = metrics.pop("gradient_norm")
        return state._replace(critics=critics, critic_optimizer=opt_state), metrics

    keys = jax.random.split(key, config.critic_steps)
    # Unrolled, one step's optimiser runs beside the next one's targets, but compiling takes longer.
    is_large = sum(jnp.size(x) for x in jax.tree.leaves(state.critics)) > _LARGE_CRITICS
    state, metrics = jax.lax.scan(step, state, (batches, keys), unroll=2 if is_large else 1)
    return state, jax.tree.map(jnp.mean, metrics)


def step_actor(
    loss_fn: Callable[[PyTree], tuple[jax.Array, Metrics]], state: PyTree, config: ActorCriticConfig
) -> tuple[PyTree, Metrics]:
    """Descend `loss_fn(actor)` once."""
    optimizer = make_optimizer(config.actor_optimizer, config.actor_lr)
    actor, opt_state, metrics = gradient_step(
        loss_fn, state.actor, state.actor_optimizer, optimizer
    )
    metrics["actor_gradient_norm"] = metrics.pop("gradient_norm")
    return state._replace(actor=actor, actor_optimizer=opt_state), metrics
