"""What TD3 and SAC share: their settings, an ensemble of critics, and the steps of an update."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Bound,
    Checked,
    Fraction,
    NonNegative,
    Positive,
    Steps,
    StepsOrZero,
)
from jaxrl_hier._settings.nested import Settings
from jaxrl_hier.actor_critic._objectives import (
    ACTOR_OBJECTIVES,
    CRITIC_OBJECTIVES,
    ActionL1,
    ActionNorm,
    ActionSaturation,
    Cloning,
    Critics,
    add_objectives,
)
from jaxrl_hier.actor_critic._parameters import require_trainable
from jaxrl_hier.core import (
    Bounds,
    Metrics,
    OptimizerConfig,
    PyTree,
    Transition,
    gradient_step,
    make_optimizer,
)
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._tracing import scan

Reduction = Literal["min", "mean", "auto"]
Tau = Annotated[float, Bound(0, 1, above=True)]
_PENALTIES = ("action_norm", "saturation", "l1", "constraint")
_LARGE_CRITICS = 150_000  # parameters


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(Checked):
    """Settings of the losses and the optimisers, for TD3 and SAC alike."""

    discount: Fraction = 0.99
    """Future rewards are discounted by this factor for each transition."""
    actor_lr: Positive = 1e-4
    """The actor is trained with this learning rate."""
    critic_lr: Positive = 1e-3
    """The critics are trained with this learning rate."""
    actor_optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the actor. A pure update also takes an optax transformation."""
    critic_optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the critics. A pure update also takes an optax transformation."""
    tau: Tau = 0.005
    """The target networks move this fraction of the way after each actor update."""
    delay: Steps = 2
    """The critics are updated this many times for each update of the actor."""
    num_critics: Annotated[int, Bound(1, 100)] = 2
    """This many critics learn from the same targets."""
    critic_reduction: Reduction = "min"
    """Targets take the minimum or the mean of the critics' values. With `auto`, SAC takes the
    mean until it has seen a termination, and then the minimum. TD3 then takes the minimum."""
    target_range: tuple[float, float] | None = None
    """Clip the TD targets to this interval."""
    huber_delta: Positive | None = 1.0
    """The critic's loss turns from square to linear at this error. None keeps it square."""
    action_norm_weight: NonNegative = 0.0
    """Penalise the Euclidean norm of the whole batch of actions with this weight."""
    saturation_weight: NonNegative = 0.0
    """Penalise the square of the actor's output before its tanh, to keep that from saturating."""
    l1_weight: NonNegative = 0.0
    """Penalise the L1 norm of the action, or of HIRO's subgoal, with this weight."""
    l1_from: StepsOrZero = 2
    """The L1 penalty leaves out this many leading entries of the action."""
    cloning_weight: NonNegative = 0.0
    """The actor clones the batch's actions with this weight, as in TD3+BC, whose own is 0.4."""
    actor_objectives: dict[str, dict[str, Any]] = dataclasses.field(
        default_factory=dict, hash=False
    )
    """These further terms join the actor's loss. Each name has an `id` such as mine.py:Smooth, a
    `scale`, and that class's settings. Its method is `loss(actor, batch, key)`."""
    critic_objectives: dict[str, dict[str, Any]] = dataclasses.field(
        default_factory=dict, hash=False
    )
    """These further terms join the critics' loss, and are written like `actor_objectives`. Their
    method is `loss(critics, batch, key)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        low, high = self.target_range or (0, 1)
        require(low < high, f"target_range must be [low, high], got {[low, high]}")
        for name in _PENALTIES + ("cloning",) * bool(self.cloning_weight):
            require(
                name not in self.actor_objectives,
                f"actor_objectives.{name} is built in, and {name}_weight is its scale. "
                "Set that, or give your term another name",
            )
        for terms in (ACTOR_OBJECTIVES, CRITIC_OBJECTIVES):
            object.__setattr__(self, terms.section, terms.completed(getattr(self, terms.section)))

    def with_built_terms(self) -> Self:
        """Return the settings with each term built, so that no edit to its file can change it."""
        return dataclasses.replace(
            self,
            actor_objectives=ACTOR_OBJECTIVES.built(self.actor_objectives),
            critic_objectives=CRITIC_OBJECTIVES.built(self.critic_objectives),
        )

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
    Config: type[ActorCriticConfig] = ActorCriticConfig
    """`init` and `update` read the settings of this class. Any that an agent lacks keep their
    defaults."""


def reduce_critics(
    values: jax.Array, reduction: Reduction, can_terminate: ArrayLike = True
) -> jax.Array:
    """Return the minimum or the mean `[B]` of the critics' `values [critics, B]`.

    The minimum is TD3's clipped double Q-learning (its equation 10). Its pessimism guards against
    early terminations, but slows exploration, so "auto" takes it only if the task `can_terminate`.
    """
    # The gradient of `min` seeks an equal value, and is lost where XLA recomputes and rounds that.
    least = jnp.where(jax.nn.one_hot(values.argmin(0), len(values), axis=0), values, 0).sum(0)
    if reduction == "auto":
        return jnp.where(can_terminate, least, values.mean(0))
    return least if reduction == "min" else values.mean(0)


def checked_networks(
    actor: PyTree, critics: Sequence[PyTree], config: ActorCriticConfig
) -> tuple[PyTree, ...]:
    """Refuse parameters that cannot be trained, and return those of the critics as a tuple."""
    critics = tuple(critics)
    require(len(critics) == config.critics, f"Need {config.critics} critics, got {len(critics)}.")
    require_trainable("actor", actor)
    require_trainable("critics", critics)
    return critics


def batch_shapes(batch: Transition) -> Shapes:
    """Check a batch, and return the sizes of its axes B and A."""
    shapes = Shapes()
    shapes.check("batch.reward", batch.reward, "B")
    shapes.check("batch.continues", batch.continues, "B")
    shapes.check_tree("batch.action", batch.action, "B, A")
    return shapes


def td_target(batch: Transition, next_value: jax.Array, config: ActorCriticConfig) -> jax.Array:
    """Return y = r + γ · continues · `next_value`, `[B]`, clipped to any `target_range`."""
    target = batch.reward + config.discount * batch.continues * next_value
    return jnp.clip(target, *config.target_range) if config.target_range else target


def regression_loss(errors: jax.Array, config: ActorCriticConfig) -> jax.Array:
    """Return the mean of ½ error², or of Huber's loss."""
    if config.huber_delta is None:
        return optax.l2_loss(errors).mean()
    return optax.huber_loss(errors, delta=config.huber_delta).mean()


def actor_terms(config: ActorCriticConfig) -> dict[str, Settings]:
    """Return the entries of the built-in penalties, and then those of `actor_objectives`."""
    return {
        "action_norm": {"id": ActionNorm(), "scale": config.action_norm_weight},
        "saturation": {"id": ActionSaturation(), "scale": config.saturation_weight},
        "l1": {"id": ActionL1(start=config.l1_from), "scale": config.l1_weight},
        "cloning": {"id": Cloning(), "scale": config.cloning_weight},
        **config.actor_objectives,
    }


def add_critic_terms(
    loss: jax.Array, critics: Critics, batch: Transition, key: jax.Array, config: ActorCriticConfig
) -> tuple[jax.Array, Metrics]:
    """Add the `critic_objectives` to the critics' regression, and report on the values."""
    entries = config.critic_objectives
    loss, metrics = add_objectives(loss, CRITIC_OBJECTIVES, entries, critics, batch, key)
    return loss, metrics | {
        "critic_loss": loss,
        "value": critics.values.mean(),
        "value_min": critics.values.min(),
        "value_max": critics.values.max(),
        "target_value": critics.target.mean(),
    }


def step_critics(
    loss_fn: Callable[..., tuple[jax.Array, Metrics]],
    state: PyTree,
    batches: Transition,
    key: jax.Array,
    model: Any,
    config: ActorCriticConfig,
) -> tuple[PyTree, Metrics]:
    """Descend `loss_fn(critics, state, batch, key, model, config)` once on each of the batches."""
    shapes = Shapes()
    shapes.fix("steps", config.critic_steps, "config.critic_steps")
    shapes.check("batches.reward", batches.reward, "steps, B")
    shapes.check("batches.continues", batches.continues, "steps, B")
    shapes.check("batches.action", batches.action, "steps, B, A")
    shapes.check_tree("batches", batches, "steps, *")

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
    state, metrics = scan(step, state, (batches, keys), unroll=2 if is_large else 1)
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
