"""Proximal policy optimisation (Schulman et al. 2017, arXiv:1707.06347)."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import distrax
import jax
import jax.numpy as jnp
import optax

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Checked,
    Horizon,
    Interval,
    NonNegative,
    Positive,
)
from jaxrl_hier.actor_critic._objectives import add_objectives
from jaxrl_hier.actor_critic._parameters import require_trainable
from jaxrl_hier.core import Metrics, OptimizerConfig, PyTree, fit_epochs, make_optimizer
from jaxrl_hier.core._batches import for_device
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.core._terms import Terms

PPOModel: TypeAlias = Callable[[PyTree, PyTree], tuple[distrax.Distribution, jax.Array]]
"""`(params, obs [B, ...]) -> (policy, values)`. Values are `[B]`, or `[B, K]` for K streams."""
_OBJECTIVES = Terms("objectives", "loss")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PPOUpdateConfig(Checked):
    """Settings of the loss and the optimiser."""

    clip: Positive = 0.2
    """The surrogate objective clips probability ratios to within this distance of 1."""
    value_weight: NonNegative = 0.5
    """The values' squared error has this weight in the loss."""
    entropy_weight: NonNegative = 0.003
    """The policy's entropy is rewarded with this weight."""
    kl_weight: NonNegative = 0.0
    """The exact KL divergence from the old policy to the new is penalised with this weight."""
    normalize_advantages: bool = True
    """Standardise the advantages, once over the whole rollout."""
    epochs: Horizon = 8
    """Each update takes this many passes over the rollout."""
    batch_size: BatchSize = 256
    """A minibatch has about this many transitions, adjusted to split the rollout evenly."""
    chunk_size: Interval = 256
    """At most this many transitions pass through a network at once, which bounds the memory. An
    accelerator takes 32 times as many."""
    lr: Positive = 1e-3
    """The networks are trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the networks. A pure update also takes an optax transformation."""
    adam_epsilon: Positive = 1e-5
    """This is added to Adam's denominator."""
    max_gradient_norm: Positive | None = 0.5
    """Larger gradients are scaled down to this norm."""
    objectives: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict, hash=False)
    """These further terms join the loss. Each name has an `id` such as mine.py:Term, a `scale`, and
    that class's settings. Its method is `loss(model, batch, key)`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "objectives", _OBJECTIVES.completed(self.objectives))

    def with_built_terms(self) -> Self:
        """Return the settings with each term built, so that no edit to its file can change it."""
        return dataclasses.replace(self, objectives=_OBJECTIVES.built(self.objectives))


class PPOBatch(NamedTuple):
    """Transitions of a rollout `[B, ...]`, or for a recurrent model sequences `[B, T, ...]`."""

    obs: PyTree
    action: PyTree
    """This is the action as it was drawn, before any clip."""
    log_prob: jax.Array
    """This is its log-probability under the policy that drew it."""
    advantage: jax.Array
    target: jax.Array
    """The values are regressed on this, which has their shape."""


class PPOState(NamedTuple):
    """The parameters, and the state of their optimiser."""

    params: PyTree
    optimizer: optax.OptState


def ppo_init(params: PyTree, config: PPOUpdateConfig) -> PPOState:
    """Start from the parameters of a `PPOModel`."""
    require_trainable("params", params)
    return PPOState(params, _optimizer(config).init(params))


def clipped_surrogate(log_ratio: jax.Array, advantage: jax.Array, *, clip: float) -> jax.Array:
    r"""Return PPO's clipped surrogate loss, a scalar. Both arrays are `[B]`.

    $$-\mathbb{E} \left[ \min(w A, \operatorname{clip}(w, 1 - \epsilon, 1 + \epsilon) A) \right]$$

    Here $w$ is `exp(log_ratio)`, $\epsilon$ is `clip`, and the mean is over the batch. This is the
    negative of equation 7 of Schulman et al. 2017 (arXiv:1707.06347).
    """
    shapes = Shapes()
    shapes.check("log_ratio", log_ratio, "...")
    shapes.check("advantage", advantage, "...")
    ratio = jnp.exp(jnp.minimum(log_ratio, 20))  # an infinity would make the gradient NaN
    return -jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - clip, 1 + clip) * advantage).mean()


def ppo_loss(
    params: PyTree,
    batch: PPOBatch,
    model: PPOModel,
    config: PPOUpdateConfig,
    *,
    old_policy: distrax.Distribution | None = None,
    key: jax.Array | None = None,
) -> tuple[jax.Array, Metrics]:
    r"""Return PPO's loss for a `batch [B]`, a scalar, and its metrics.

    $$
    L_{\text{clip}} + c_V \, \mathbb{E} \left[ \sum_{k=1}^{K} (V_k - y_k)^2 \right] - c_H \,
    \mathbb{E}[H(\pi)]
    $$

    The first term is the `clipped_surrogate`, $y$ is the batch's `target` for each of K reward
    streams, $c_V$ is `value_weight` and $c_H$ is `entropy_weight`. This is the negative of equation
    9 of Schulman et al. 2017 (arXiv:1707.06347).

    Given the `old_policy` that acted, the metrics gain `exact_kl`, the mean of
    $\operatorname{KL}(\pi_{\text{old}} \| \pi)$, and the loss gains `kl_weight` times that
    (equation 8). Any `objectives` are added, and need a `key`.
    """
    policy, values = model(params, batch.obs)
    log_ratio = _checked_log_prob(policy, values, batch) - batch.log_prob
    policy_loss = clipped_surrogate(log_ratio, batch.advantage, clip=config.clip)
    value_loss = ((values - batch.target) ** 2).sum() / log_ratio.size
    entropy = policy.entropy().mean()
    excess = jnp.expm1(jnp.minimum(log_ratio, 20))
    loss = policy_loss + config.value_weight * value_loss - config.entropy_weight * entropy
    metrics = {
        "policy_loss": policy_loss,
        "value_loss": value_loss,
        "entropy": entropy,
        "kl": (excess - log_ratio).mean(),
        "clipped": (jnp.abs(excess) > config.clip).mean(),
    }
    if old_policy is not None:
        metrics["exact_kl"] = old_policy.kl_divergence(policy).mean()
    if config.kl_weight:
        require("exact_kl" in metrics, "kl_weight needs the policy that acted.")
        loss += config.kl_weight * metrics["exact_kl"]
    if config.objectives:
        require(key is not None, "objectives need a key. Pass one to ppo_loss.")
        assert key is not None
        networks = functools.partial(model, params)
        loss, own = add_objectives(loss, _OBJECTIVES, config.objectives, networks, batch, key)
        metrics |= own
    return loss, metrics


def ppo_update(
    state: PPOState,
    rollout: PPOBatch,
    key: jax.Array,
    model: PPOModel,
    config: PPOUpdateConfig,
    *,
    old_outputs: PyTree = None,
    to_policy: Callable[[PyTree], distrax.Distribution] = lambda policy: policy,
) -> tuple[PPOState, Metrics]:
    """Take `epochs` passes over a rollout `[N, ...]`. The metrics are means over all steps.

    For the exact KL, `to_policy(old_outputs [N, ...])` must rebuild the policy that acted.
    """
    shapes = Shapes()
    shapes.check("rollout.log_prob", rollout.log_prob, "N, ...")
    shapes.check("rollout.advantage", rollout.advantage, "N, ...")
    shapes.check_tree("rollout", rollout, "N, *")
    shapes.check_tree("old_outputs", old_outputs, "N, *")
    if config.normalize_advantages:
        raw = rollout.advantage
        rollout = rollout._replace(advantage=(raw - raw.mean()) / (raw.std() + 1e-7))

    def loss(params: PyTree, key: jax.Array, data: PyTree) -> tuple[jax.Array, Metrics]:
        batch, outputs = data
        old_policy = None if outputs is None else to_policy(outputs)
        return ppo_loss(params, batch, model, config, old_policy=old_policy, key=key)

    params, optimizer, metrics = fit_epochs(
        loss,
        state.params,
        state.optimizer,
        _optimizer(config),
        key,
        (rollout, old_outputs),
        epochs=config.epochs,
        batch_size=config.batch_size,
        chunk_size=for_device(config.chunk_size),
    )
    return PPOState(params, optimizer), metrics


def _checked_log_prob(
    policy: distrax.Distribution, values: jax.Array, batch: PPOBatch
) -> jax.Array:
    """Check a model's outputs against a batch, and return the log-probabilities of its actions."""
    shapes, of_values = Shapes(), Shapes()
    shapes.check("batch.log_prob", batch.log_prob, "B, ...")
    shapes.check("batch.advantage", batch.advantage, "B, ...")
    of_values.check("batch.target", batch.target, "B, ...")
    of_values.check("The model's values", values, "B, ...")
    shapes.check("batch.target", batch.target, "B, *")

    def check_action(path: PyTree, action: jax.Array, event_shape: tuple[int, ...]) -> None:
        wanted = [*batch.log_prob.shape, *event_shape]
        require(
            list(action.shape) == wanted,
            f"batch.action{jax.tree_util.keystr(path)} must have shape {wanted} to fit "
            f"batch.log_prob and the policy, got {list(action.shape)}.",
        )

    jax.tree.map_with_path(check_action, batch.action, policy.event_shape)
    log_prob = policy.log_prob(batch.action)
    shapes.check("The policy's log-probability", log_prob, "B, ...")
    return log_prob


def _optimizer(config: PPOUpdateConfig) -> optax.GradientTransformation:
    return make_optimizer(
        config.optimizer,
        config.lr,
        adam_epsilon=config.adam_epsilon,
        max_norm=config.max_gradient_norm,
        flatten=True,
    )
