"""Soft actor-critic with automatic temperature (Haarnoja et al. 2018, arXiv:1812.05905)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    Bound,
    NonNegative,
    Positive,
)
from jaxrl_hier.actor_critic._discrete import MixedPolicy, SoftmaxActor, choice_loss
from jaxrl_hier.actor_critic._objectives import (
    ACTOR_OBJECTIVES,
    Actor,
    Critics,
    PolicyConstraint,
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
from jaxrl_hier.core import (
    Bounds,
    Metrics,
    PyTree,
    Transition,
    gradient_step,
    index,
    make_optimizer,
)
from jaxrl_hier.core._shapes import Shapes, require_broadcasts, require_scalar
from jaxrl_hier.distributions import SquashedGaussian

Entropy = Annotated[float, Bound(high=0.693)]
"""No action within ±1 has more entropy than a uniform one, whose is log 2."""
_LOG_STD_RANGE = (-5.0, 2.0)
_LEAST_TEMPERATURE = 1e-4
"""An actor's own doubt often keeps the entropy of choices above its target. Their temperature then
stops here, from where it can soon rise again."""
_ENTROPY_ROWS = 16


@dataclasses.dataclass(frozen=True, kw_only=True)
class SACUpdateConfig(ActorCriticConfig):
    """Settings of SAC's losses and optimisers."""

    temperature: Positive = 0.1
    """SAC's temperature α, the weight of the policy's entropy, starts at this value."""
    temperature_lr: NonNegative = 1e-3
    """The logarithm of SAC's temperature is trained with this learning rate. 0 keeps it fixed."""
    target_entropy: Entropy = -0.5
    """SAC's temperature steers the entropy to this many nats for each continuous entry of the
    action, which is measured within ±1. The paper has -1."""
    discrete_entropy: Annotated[float, Bound(0, 1, above=True, below=True)] = 0.3
    """A second temperature keeps the entropy of the discrete entries at or above this fraction of
    that of a uniform choice among the legal values."""
    discrete_temperature_lr: NonNegative = 1e-2
    """The logarithm of that second temperature is trained with this learning rate."""
    constraint_weight: NonNegative = 0.0
    """SAC's actor is drawn toward the replay's actions with this weight, by `policy_constraint`
    with a standard deviation of one half-width of the action box."""


class SACModel(NamedTuple):
    """The networks, as plain functions, and the action box. Observations are any PyTree."""

    policy: Callable[[PyTree, PyTree], distrax.Distribution | MixedPolicy]
    """`(params, obs) -> distribution` of actions `[B, A]` within ±1, as `squashed_policy` gives, or
    for discrete entries `mixed_policy`. The box is then ±1 for their one-hot codes."""
    critic: Callable[[PyTree, PyTree, jax.Array], jax.Array]
    """`(params of one critic, obs, action in the box) -> value [B]`."""
    bounds: Bounds

    def actor(self, params: PyTree, obs: PyTree) -> jax.Array:
        """Return the greedy action, inside the box."""
        return self.bounds.from_unit(self.policy(params, obs).mode())

    def sample(self, params: PyTree, obs: PyTree, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Draw an action inside the box, with its log-density within ±1. Both have gradients."""
        action, log_prob = self.policy(params, obs).sample_and_log_prob(seed=key)
        shapes = Shapes()
        shapes.check("the policy's action", action, "..., A")
        shapes.check("The policy's log-density", log_prob, "...")
        require_broadcasts("The model's bounds", self.bounds.half_width, action.shape)
        return self.bounds.from_unit(action), log_prob

    def expectation(
        self, params: PyTree, obs: PyTree, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """Return what the losses value: a `sample`, or a `MixedPolicy`'s `expectation`."""
        policy = self.policy(params, obs)
        if not isinstance(policy, MixedPolicy):
            return self._replace(policy=lambda *_: policy).sample(params, obs, key)
        action, log_probs = policy.expectation(key)
        return self.bounds.from_unit(action), log_probs


class SACState(NamedTuple):
    """The parameters, the critics' targets, log α, and the states of the three optimisers."""

    actor: PyTree
    critics: tuple[PyTree, ...]
    target_critics: tuple[PyTree, ...]
    log_temperature: jax.Array
    """With discrete entries this is `[2]`: the continuous entries', and then theirs."""
    actor_optimizer: optax.OptState
    critic_optimizer: optax.OptState
    temperature_optimizer: optax.OptState
    has_terminated: jax.Array
    """Some batch has held a termination."""


def squashed_policy(outputs: jax.Array) -> SquashedGaussian:
    r"""Turn a network's `outputs [..., 2 A]` into a policy over actions `[..., A]` within ±1.

    $$a = \tanh(\mu + \sigma \epsilon), \qquad \epsilon \sim \mathcal{N}(0, I)$$

    The first half of the outputs is $\mu$. The second half gives $\log \sigma$, which a tanh keeps
    between -5 and 2. See appendix C of Haarnoja et al. 2018 (arXiv:1812.05905).
    """
    require(
        outputs.ndim and outputs.shape[-1] % 2 == 0,
        f"The policy's outputs must have shape [..., 2 A], got {list(outputs.shape)}.",
    )
    loc, x = jnp.split(outputs, 2, -1)
    low, high = _LOG_STD_RANGE
    return SquashedGaussian(loc, jnp.exp(low + (high - low) / 2 * (1 + jnp.tanh(x))))


def sac_init(
    actor: PyTree, critics: Sequence[PyTree], config: SACUpdateConfig, *, discrete: bool = False
) -> SACState:
    """Start from the parameters of an actor and of `config.critics` critics.

    A policy with `discrete` entries, which is a `MixedPolicy`, needs a second temperature. If the
    `actor` is None, the state's is a `SoftmaxActor`, from which the model must make the policy.
    """
    critics = checked_networks(critics if actor is None else actor, critics, config)
    log_temperature = jnp.full((2,) * discrete, math.log(config.temperature), jnp.float32)
    softmax_actor = SoftmaxActor(critics, jnp.float32(config.temperature))
    return SACState(
        jax.tree.map(jnp.copy, softmax_actor) if actor is None else actor,
        critics,
        jax.tree.map(jnp.copy, critics),
        log_temperature,
        make_optimizer(config.actor_optimizer, config.actor_lr).init(actor),
        make_optimizer(config.critic_optimizer, config.critic_lr).init(critics),
        _temperature_adam(config, log_temperature).init(log_temperature),
        jnp.array(False),
    )


def sac_target(
    state: SACState, batch: Transition, key: jax.Array, model: SACModel, config: SACUpdateConfig
) -> jax.Array:
    r"""Return the soft TD targets `[B]` of a `batch [B]`.

    $$y = r + \gamma c \left( \bar{Q}(s', a') - \alpha \log \pi(a' \mid s') \right)$$

    Here $c$ is `continues`, $a'$ is drawn from the policy, and $\bar{Q}$ is the minimum or the mean
    of the target critics. The result is clipped to any `target_range`. These are equations 3 and 5
    of Haarnoja et al. 2018 (arXiv:1812.05905). Over any discrete entries the expectation is exact,
    and they have a temperature of their own.
    """
    action, log_prob = model.expectation(_actor(state), batch.next_obs, key)
    batch_shapes(batch).check("The policy's action", action, "B, A")
    values = critic_values(model, state.target_critics, batch.next_obs, action)
    value = reduce_critics(values, config.critic_reduction, state.has_terminated)
    return td_target(batch, value - _tempered(state, log_prob), config)


def sac_critic_loss(
    critics: Sequence[PyTree],
    state: SACState,
    batch: Transition,
    key: jax.Array,
    model: SACModel,
    config: SACUpdateConfig,
) -> tuple[jax.Array, Metrics]:
    r"""Return the critics' loss for a `batch [B]`, a scalar, and its metrics.

    $$\mathbb{E} \left[ \frac{1}{2} (Q_i(s, a) - y)^2 \right]$$

    The mean is over the batch and the critics, and $y$ is the `sac_target`, which passes no
    gradient. This is equation 5 of Haarnoja et al. 2018 (arXiv:1812.05905). With a `huber_delta`,
    as by default, Huber's loss replaces the square. Any `critic_objectives` are added.
    """
    batch_shapes(batch)
    values = critic_values(model, critics, batch.obs, batch.action)
    target = jax.lax.stop_gradient(sac_target(state, batch, key, model, config))
    loss = regression_loss(values - target, config)
    trained = Critics(model, critics, values, target, functools.partial(model.actor, state.actor))
    return add_critic_terms(loss, trained, batch, key, config)


def sac_actor_loss(
    actor: PyTree,
    state: SACState,
    obs: PyTree,
    key: jax.Array,
    model: SACModel,
    config: SACUpdateConfig,
    behaviour_action: jax.Array | None = None,
    *,
    batch: Transition | None = None,
) -> tuple[jax.Array, Metrics]:
    r"""Return the actor's loss for observations `[B, ...]`, a scalar, and its metrics.

    $$
    \mathbb{E} \left[ \alpha \log \pi(a \mid s) - Q(s, a) \right], \qquad a \sim \pi(\cdot \mid s)
    $$

    Here $Q$ is the minimum or the mean of the critics. This is equation 9 of Haarnoja et al. 2018
    (arXiv:1812.05905). The metric `entropy` is the mean of $-\log \pi$, for each continuous
    entry of the action. Over any discrete entries the expectation is exact, and they learn by
    `choice_loss`. The metric `discrete_entropy` is their entropy, as a fraction of the most that is
    legal.

    The penalties and any `actor_objectives` are added. The latter need the `batch` that the
    observations came from. The constraint needs either that, or the `behaviour_action [B, A]` that
    was taken in each state.
    """
    if batch is None:
        require(not config.actor_objectives, "actor_objectives need the batch. Pass it as batch.")
        require(
            behaviour_action is not None or not config.constraint_weight,
            "constraint_weight needs the behaviour actions. Pass behaviour_action or batch.",
        )
        unknown: PyTree = None
        batch = Transition(
            obs,
            unknown if behaviour_action is None else behaviour_action,
            unknown,
            unknown,
            unknown,
        )
    policy = model.policy(actor, obs)
    action, log_prob = model._replace(policy=lambda *_: policy).expectation(actor, obs, key)
    shapes = Shapes()
    shapes.check("The policy's action", action, "B, A")
    shapes.check_tree("The behaviour actions", batch.action, "B, A")
    critics = functools.partial(critic_values, model, state.critics)

    def value(action: jax.Array) -> jax.Array:
        return reduce_critics(critics(obs, action), config.critic_reduction, state.has_terminated)

    if isinstance(policy, MixedPolicy):
        codes = np.s_[:, -sum(policy.choices) :]
        fixed = action.at[codes].set(jax.lax.stop_gradient(action[codes]))
        # A critic is linear in each entry's code, so this is the expected value of each choice.
        of_choices = jax.grad(lambda x: value(x).sum())(jax.lax.stop_gradient(action))[codes]
        losses = _tempered(state, log_prob.at[:, 1].set(0)) - value(fixed)
        losses += choice_loss(policy, of_choices, jnp.exp(state.log_temperature[1]))
    else:
        losses = _tempered(state, log_prob) - value(action)
    constraint = {"id": PolicyConstraint(), "scale": config.constraint_weight}
    loss, metrics = add_objectives(
        losses.mean(),
        ACTOR_OBJECTIVES,
        {"constraint": constraint} | actor_terms(config),
        Actor(model, actor, greedy=model.actor(actor, obs), action=action, critics=critics),
        batch,
        key,
    )
    metrics["actor_loss"] = loss
    if not isinstance(policy, MixedPolicy):
        return loss, metrics | {"entropy": -log_prob.mean() / action.shape[-1]}
    if policy.continuous:
        metrics["entropy"] = -log_prob[:, 0].mean() / (action.shape[-1] - sum(policy.choices))
    return loss, metrics | _discrete_entropy(policy, config)


def sac_temperature_loss(
    log_temperature: jax.Array, entropy: jax.Array, target_entropy: float
) -> tuple[jax.Array, Metrics]:
    r"""Return the loss that raises the temperature while the entropy is below its target.

    $$\alpha (H - H_{\text{target}})$$

    All three arguments are scalars, and $H$ passes no gradient. The metrics hold $\alpha$. This is
    equation 18 of Haarnoja et al. 2018 (arXiv:1812.05905).
    """
    require_scalar("log_temperature", log_temperature)
    require_scalar("entropy", entropy)
    require_scalar("target_entropy", target_entropy)
    temperature = jnp.exp(log_temperature)
    loss = temperature * (jax.lax.stop_gradient(entropy) - target_entropy)
    return loss, {"temperature": temperature}


def sac_update(
    state: SACState, batches: Transition, key: jax.Array, model: SACModel, config: SACUpdateConfig
) -> tuple[SACState, Metrics]:
    """Step the critics on each of `batches [config.critic_steps, B, ...]` (algorithm 1).

    The actor and the temperature then take one step on the last batch, and the targets follow.
    """
    critic_key, actor_key = jax.random.split(key)
    state = state._replace(has_terminated=state.has_terminated | (batches.continues == 0).any())
    state, critic_metrics = step_critics(sac_critic_loss, state, batches, critic_key, model, config)

    batch = index(batches, -1)
    if isinstance(state.actor, SoftmaxActor):  # A few rows are enough to steer its temperature.
        policy: PyTree = model.policy(state.actor, index(batch.obs, slice(_ENTROPY_ROWS)))
        actor_metrics = _discrete_entropy(policy, config)
    else:
        state, actor_metrics = step_actor(
            lambda actor: sac_actor_loss(
                actor, state, batch.obs, actor_key, model, config, batch=batch
            ),
            state,
            config,
        )

    def temperature_loss(log_temperature: jax.Array) -> tuple[jax.Array, Metrics]:
        total, metrics = jnp.zeros(()), {}
        targets = {"": config.target_entropy, "discrete_": config.discrete_entropy}
        for x, (kind, target) in zip(log_temperature.ravel(), targets.items(), strict=False):
            if (entropy := actor_metrics.get(f"{kind}entropy")) is not None:
                loss, own = sac_temperature_loss(x, entropy, target)
                total, metrics[f"{kind}temperature"] = total + loss, own["temperature"]
        return total, metrics

    log_temperature, opt_state, metrics = gradient_step(
        temperature_loss,
        state.log_temperature,
        state.temperature_optimizer,
        _temperature_adam(config, state.log_temperature),
    )
    if log_temperature.ndim:
        least = math.log(min(_LEAST_TEMPERATURE, config.temperature))
        log_temperature = log_temperature.at[1].max(least)
    state = state._replace(
        log_temperature=log_temperature,
        temperature_optimizer=opt_state,
        target_critics=optax.incremental_update(state.critics, state.target_critics, config.tau),
    )
    del metrics["gradient_norm"]
    return state._replace(actor=_actor(state)), critic_metrics | actor_metrics | metrics


def _temperature_adam(config: SACUpdateConfig, like: jax.Array) -> optax.GradientTransformation:
    rates: PyTree = np.array([config.temperature_lr, config.discrete_temperature_lr], np.float32)
    return optax.adam(rates if like.ndim else config.temperature_lr)


def _actor(state: SACState) -> PyTree:
    """Return the actor. A softmax of the very target critics shares their pass through a batch."""
    if not isinstance(state.actor, SoftmaxActor):
        return state.actor
    return SoftmaxActor(state.target_critics, jnp.exp(state.log_temperature[1]))


def _discrete_entropy(policy: MixedPolicy, config: SACUpdateConfig) -> Metrics:
    entropy, most = policy.discrete.entropy().mean(), policy.most_entropy.mean()
    # A batch that leaves no choice says nothing about the temperature.
    fraction = jnp.where(most > 0, entropy / jnp.maximum(most, 1e-6), config.discrete_entropy)
    return {"discrete_entropy": fraction}


def _tempered(state: SACState, log_prob: jax.Array) -> jax.Array:
    """Return α log π, `[B]`. A `MixedPolicy` has two terms, each with its own α."""
    require(
        state.log_temperature.shape == log_prob.shape[1:],
        "A MixedPolicy needs sac_init(..., discrete=True), and no other policy takes that.",
    )
    weighted = jnp.exp(state.log_temperature) * log_prob
    return weighted.sum(-1) if state.log_temperature.ndim else weighted


def _model(
    network: Callable[..., jax.Array], critic: Callable[..., jax.Array], bounds: Bounds
) -> SACModel:
    def policy(params: PyTree, obs: PyTree) -> distrax.Distribution | MixedPolicy:
        outputs = network(params, obs)
        return outputs if isinstance(outputs, MixedPolicy) else squashed_policy(outputs)

    return SACModel(policy, critic, bounds)


def _sample(params: PyTree, obs: PyTree, key: jax.Array, model: SACModel) -> jax.Array:
    return model.sample(params, obs, key)[0]


def sac() -> Algorithm:
    """Return SAC as an `Algorithm`."""
    return Algorithm("sac", 2, _model, sac_init, _sample, sac_update, SACUpdateConfig)
