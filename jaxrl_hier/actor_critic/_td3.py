"""TD3 (Fujimoto et al. 2018, arXiv:1802.09477), and DDPG as a setting of it."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Fraction,
    NonNegative,
    Positive,
)
from jaxrl_hier.actor_critic._exploration import gaussian_noise
from jaxrl_hier.actor_critic._objectives import (
    ACTOR_OBJECTIVES,
    Actor,
    Critics,
    add_objectives,
    critic_values,
)
from jaxrl_hier.actor_critic._off_policy import (
    ActorCriticConfig,
    Algorithm,
    actor_terms,
    add_critic_terms,
    batch_shapes,
    checked_networks,
    reduce_critics,
    regression_loss,
    step_actor,
    step_critics,
    td_target,
)
from jaxrl_hier.core import Bounds, Metrics, PyTree, Transition, index, make_optimizer
from jaxrl_hier.core._shapes import Shapes, require_broadcasts


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3UpdateConfig(ActorCriticConfig):
    """Settings of TD3's losses and optimisers."""

    ddpg: bool = False
    """Train as DDPG, with one critic, no target noise and no delay."""
    target_noise: NonNegative | tuple[NonNegative, ...] = 0.2
    """TD3's noise on target actions has this standard deviation, in half-widths of the box."""
    target_noise_clip: NonNegative | tuple[NonNegative, ...] = 0.5
    """TD3's noise on target actions is clipped to this many half-widths of the box."""
    residual_weight: Fraction = 0.0
    """This fraction of the loss of TD3's critics is the residual-gradient loss."""
    dqda_clip: Positive | None = None
    """Clip each element of dQ/da, the gradient that trains TD3's actor, to this size."""

    @property
    def critics(self) -> int:
        """How many critics `td3_init` takes."""
        return 1 if self.ddpg else self.num_critics

    @property
    def critic_steps(self) -> int:
        """How many batches one `td3_update` takes."""
        return 1 if self.ddpg else self.delay


class TD3Model(NamedTuple):
    """The networks, as plain functions, and the action box. Observations are any PyTree."""

    actor: Callable[[PyTree, PyTree], jax.Array]
    """`(params, obs) -> action [B, A]`, inside the box."""
    critic: Callable[[PyTree, PyTree, jax.Array], jax.Array]
    """`(params of one critic, obs, action) -> value [B]`."""
    bounds: Bounds


class TD3State(NamedTuple):
    """The parameters, their targets, and the states of the two optimisers."""

    actor: PyTree
    critics: tuple[PyTree, ...]
    target_actor: PyTree
    target_critics: tuple[PyTree, ...]
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState


def td3_init(actor: PyTree, critics: Sequence[PyTree], config: TD3UpdateConfig) -> TD3State:
    """Start from the parameters of an actor and of `config.critics` critics."""
    critics = checked_networks(actor, critics, config)
    return TD3State(
        actor,
        critics,
        jax.tree.map(jnp.copy, actor),
        jax.tree.map(jnp.copy, critics),
        make_optimizer(config.actor_optimizer, config.actor_lr).init(actor),
        make_optimizer(config.critic_optimizer, config.critic_lr).init(critics),
    )


def td3_target(
    actor: PyTree,
    critics: Sequence[PyTree],
    batch: Transition,
    key: jax.Array,
    model: TD3Model,
    config: TD3UpdateConfig,
) -> jax.Array:
    r"""Return the TD targets `[B]` of a `batch [B]`, with target policy smoothing.

    $$y = r + \gamma c \min_i Q_i(s', \mu(s') + \epsilon)$$

    Here $c$ is `continues` and $\epsilon$ is `gaussian_noise`, which DDPG leaves out. The noisy
    action is clipped to the box, and the result to any `target_range`. `critic_reduction` can take
    the mean in place of the minimum. No gradient is stopped here. See algorithm 1 of Fujimoto et
    al. 2018 (arXiv:1802.09477).
    """
    action = _action(actor, batch.next_obs, model, batch_shapes(batch))
    if not config.ddpg:
        std, clip = jnp.asarray(config.target_noise), jnp.asarray(config.target_noise_clip)
        action = gaussian_noise(key, action, model.bounds, std=std, clip=clip)
    values = critic_values(model, critics, batch.next_obs, action)
    return td_target(batch, reduce_critics(values, config.critic_reduction), config)


def td3_critic_loss(
    critics: Sequence[PyTree],
    state: TD3State,
    batch: Transition,
    key: jax.Array,
    model: TD3Model,
    config: TD3UpdateConfig,
) -> tuple[jax.Array, Metrics]:
    r"""Return the critics' loss for a `batch [B]`, a scalar, and its metrics.

    $$\mathbb{E} \left[ \operatorname{huber}(Q_i(s, a) - y) \right]$$

    The mean is over the batch and the critics, and $y$ is the `td3_target` of the target networks
    (Fujimoto et al. 2018, arXiv:1802.09477). Without a `huber_delta` the loss is half the square.

    A `residual_weight` $w$ gives $1 - w$ times that, plus $w$ times the same loss with $y$ from the
    online networks and the gradient flowing through it. Any `critic_objectives` are added.
    """
    batch_shapes(batch)
    values = critic_values(model, critics, batch.obs, batch.action)
    target = td3_target(state.target_actor, state.target_critics, batch, key, model, config)
    target = jax.lax.stop_gradient(target)
    loss = regression_loss(values - target, config)
    if weight := config.residual_weight:
        online_target = td3_target(state.actor, critics, batch, key, model, config)
        loss = (1 - weight) * loss + weight * regression_loss(values - online_target, config)
    trained = Critics(model, critics, values, target, functools.partial(model.actor, state.actor))
    return add_critic_terms(loss, trained, batch, key, config)


def td3_actor_loss(
    actor: PyTree,
    critic: PyTree,
    obs: PyTree,
    model: TD3Model,
    config: TD3UpdateConfig,
    *,
    batch: Transition | None = None,
    key: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    r"""Return the actor's loss for observations `[B, ...]`, a scalar, and its metrics.

    $$-\frac{2}{A} \, \mathbb{E} \left[ Q(s, \mu(s)) \right]$$

    This is the loss of Fujimoto et al. 2018 (arXiv:1802.09477), times HIRO's factor for actions of
    size $A$, so that HIRO's penalty weights carry over. The gradient reaches only the actor,
    through $\partial Q / \partial a$, which `dqda_clip` bounds.

    The penalties on $\mu(s)$ and any `actor_objectives` are added. Only the latter need the `batch`
    that the observations came from, and a `key`.
    """
    require(
        not config.actor_objectives or (batch is not None and key is not None),
        "actor_objectives need the batch and a key. Pass both to td3_actor_loss.",
    )
    action = _action(actor, obs, model, Shapes() if batch is None else batch_shapes(batch))
    batch_size, size = action.shape
    critics = functools.partial(critic_values, model, [critic])
    value_and_dqda = jax.value_and_grad(lambda a: critics(obs, a)[0].sum())
    value, dqda = jax.lax.stop_gradient(value_and_dqda(action))
    if config.dqda_clip is not None:
        dqda = jnp.clip(dqda, -config.dqda_clip, config.dqda_clip)
    value += jnp.sum(dqda * (action - jax.lax.stop_gradient(action)))  # adds 0, with slope dqda
    loss, metrics = add_objectives(
        -2 / size * value / batch_size,
        ACTOR_OBJECTIVES,
        actor_terms(config),
        Actor(model, actor, greedy=action, action=action, critics=critics),
        batch,
        jax.random.key(0) if key is None else key,  # The built-in penalties draw nothing.
    )
    return loss, metrics | {"actor_loss": loss}


def td3_update(
    state: TD3State, batches: Transition, key: jax.Array, model: TD3Model, config: TD3UpdateConfig
) -> tuple[TD3State, Metrics]:
    """Step the critics on each of `batches [config.critic_steps, B, ...]`, then the actor once.

    The actor learns from the first critic on the last batch, and then the targets follow.
    """
    state, critic_metrics = step_critics(td3_critic_loss, state, batches, key, model, config)
    batch, critic = index(batches, -1), state.critics[0]
    state, actor_metrics = step_actor(
        lambda actor: td3_actor_loss(actor, critic, batch.obs, model, config, batch=batch, key=key),
        state,
        config,
    )
    state = state._replace(
        target_actor=optax.incremental_update(state.actor, state.target_actor, config.tau),
        target_critics=optax.incremental_update(state.critics, state.target_critics, config.tau),
    )
    return state, actor_metrics | critic_metrics


def _action(actor: PyTree, obs: PyTree, model: TD3Model, shapes: Shapes) -> jax.Array:
    action = model.actor(actor, obs)
    shapes.check("The actor's output", action, "B, A")
    require_broadcasts("The model's bounds", model.bounds.half_width, action.shape)
    return action


def _model(
    network: Callable[..., jax.Array], critic: Callable[..., jax.Array], bounds: Bounds
) -> TD3Model:
    return TD3Model(lambda *x: bounds.from_unit(jnp.tanh(network(*x))), critic, bounds)


def _sample(params: PyTree, obs: PyTree, key: jax.Array, model: TD3Model) -> jax.Array:
    return model.actor(params, obs)


def td3() -> Algorithm:
    """Return TD3 as an `Algorithm`. Its actor is deterministic, and explores by added noise."""
    return Algorithm("td3", 1, _model, td3_init, _sample, td3_update, TD3UpdateConfig)
