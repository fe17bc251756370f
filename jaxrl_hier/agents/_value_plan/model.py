"""The networks behind `latent_model_loss`, and their training."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl_hier._errors import require
from jaxrl_hier._settings.bounds import (
    BatchSize,
    Bound,
    Checked,
    Few,
    Fraction,
    Horizon,
    Positive,
    Rate,
    Widths,
)
from jaxrl_hier.agents._parts.checks import Unused, unused
from jaxrl_hier.agents._parts.descent import Descent
from jaxrl_hier.agents._parts.encoders import Encoder
from jaxrl_hier.agents._parts.networks import own_network
from jaxrl_hier.agents._parts.pace import Pace
from jaxrl_hier.agents._parts.preprocessing import NetworkInputs
from jaxrl_hier.core import (
    Metrics,
    OptimizerConfig,
    PyTree,
    Reference,
    RunningStats,
    Transition,
    index,
)
from jaxrl_hier.hierarchy import merge_context
from jaxrl_hier.networks import MLP, GatedMLP
from jaxrl_hier.networks._mlp import Activation
from jaxrl_hier.world_model import LatentPrediction, ensemble_spread, latent_model_loss

_LEAST_CHANGE = 0.01
"""No feature's error is magnified more than if it changed by this much in a step."""
_FARTHEST = 10.0
"""Observations are normalised to within this. Products of larger predictions would overflow."""
_LONGEST_GRADIENT = 1.0
"""Unrolled products can have gradients so large that one would undo all learning."""
_RECENT_BATCHES = 1_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class LatentModelConfig(Checked):
    """Settings of the model, which predicts the next features, the reward and any end."""

    hidden: Widths = (128, 128)
    """The model's hidden layers have these widths. Each is normalised."""
    activation: Activation = "silu"
    """The model's hidden layers have this activation."""
    gated: Widths = ()
    """Gated blocks of these widths predict the features' change, and hold better beyond the data.
    So they do a regressed reward. The `hidden` layers then predict only the other outputs."""
    network: Reference | None = None
    """This Flax module `(x, action) -> [..., outputs]` replaces the model's layers. Its outputs are
    the features' change, then the reward's `bins`, the log-odds of going on, and with `robust` the
    log of the expected error."""
    members: Few = 1
    """An ensemble has this many models. Each draws its own batches, and they predict their mean."""
    horizon: Horizon = 2
    """The model learns to predict this many decisions ahead, from its own predictions."""
    decay: Fraction = 0.5
    """Each of those decisions weighs this much in the loss, relative to the one before."""
    batch_size: BatchSize = 64
    """Each gradient step takes this many windows."""
    updates_per_step: Rate = 0.5
    """The model takes this many gradient steps for each decision."""
    lr: Positive = 1e-3
    """The model, and any encoder, is trained with this learning rate."""
    optimizer: OptimizerConfig = OptimizerConfig()
    """This optimiser trains the model."""
    robust: bool = False
    """Minimise the errors' lengths, and not their squares, so that rare shocks blur nothing else.
    One more output then predicts that length, and `planner.support` counts it as disagreement."""
    reward_weight: Positive = 0.3
    """The reward's loss has this weight, where that of the next features has 1."""
    continues_weight: Positive = 1.0
    """The loss of predicting an end has this weight."""
    bins: Annotated[int, Bound(1, 100_000)] = 41
    """The reward is predicted as a two-hot value on this many bins. 1 regresses it."""
    limit: Positive = 7.0
    """The bins reach this far in the symlog of the normalised reward. 7 is a reward of ±1,096,
    which is the size of one that comes in a million steps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.hidden, "hidden needs at least one width")


class ModelParams(NamedTuple):
    encoder: PyTree
    dynamics: PyTree
    """An ensemble's has a leading axis of members."""
    change: RunningStats
    """These are the moments of the features' recent changes in one step."""
    any_terminated: jax.Array
    """Some batch has held a termination."""
    reward_loss: jax.Array | None = None
    """If the loss is `robust` and regresses the reward, this is the recent mean of that term."""


class ModelState(NamedTuple):
    params: ModelParams
    optimizer: optax.OptState


class _Gated(nn.Module):
    """Joins the features' `change`, and any regressed reward, to the other outputs' `logits`."""

    change: GatedMLP
    logits: MLP

    def __call__(self, x: jax.Array, action: jax.Array) -> jax.Array:
        x = x.clip(-_FARTHEST, _FARTHEST)
        change = self.change(jnp.concatenate([x, action], -1))
        return jnp.concatenate([change, self.logits(x, action)], -1)


class LatentModel:
    """Encodes the networks' inputs as features z, and predicts z' = z + scale · f(z, a).

    A plain vector is its own features, and each entry's scale is its usual change in a step. The
    features of an encoder's module have the scale 1. Any goal and any mask follow them.
    Actions lie within ±1, or are one-hot.
    """

    def __init__(
        self,
        config: LatentModelConfig,
        encoder: Encoder,
        pace: Pace,
        *,
        context_sizes: Sequence[int],
        action_size: int,
        trains_encoder: bool = True,
    ) -> None:
        self._config, self._encoder, self._trains_encoder = config, encoder, trains_encoder
        self.size = encoder.size + sum(context_sizes)
        self._example = {"x": jnp.zeros(self.size), "action": jnp.zeros(action_size)}
        outputs = self.size + config.bins + 1 + config.robust
        self._dynamics: nn.Module = MLP(outputs, config.hidden, config.activation, layer_norm=True)
        if config.gated:
            regressed = self.size + (config.bins == 1)
            logits = MLP(outputs - regressed, config.hidden, config.activation, layer_norm=True)
            self._dynamics = _Gated(GatedMLP(regressed, config.gated), logits)
        if config.network:
            self._dynamics, _ = own_network("model.network", config.network, self._example, outputs)
        self._descent = Descent.of(
            config.optimizer,
            config.lr,
            config.updates_per_step,
            pace,
            max_norm=_LONGEST_GRADIENT if config.gated else None,
        )

    def init(self, key: jax.Array) -> ModelState:
        encoder_key, dynamics_key = jax.random.split(key)
        module = self._encoder.module
        encoder = module.init(encoder_key, self._encoder.example) if module else None
        if (members := self._config.members) > 1:
            dynamics_key = jax.random.split(dynamics_key, members)
        init = self._for_members(lambda key: self._dynamics.init(key, *self._example.values()))
        dynamics = init(dynamics_key)
        params = ModelParams(encoder, dynamics, RunningStats.init((self.size,)), jnp.array(False))
        if self._config.robust and self._config.bins == 1:
            params = params._replace(reward_loss=jnp.ones(()))
        return ModelState(params, self._descent.optimizer.init((encoder, dynamics)))

    def encode(self, params: ModelParams, inputs: NetworkInputs) -> jax.Array:
        """Return the features `[..., size]`."""
        inputs, module = self._encoder.masked(inputs), self._encoder.module
        features: PyTree = module.apply(params.encoder, inputs.parts) if module else inputs.state
        return merge_context(features, inputs.context)

    def predict(
        self, params: ModelParams, features: jax.Array, action: jax.Array
    ) -> LatentPrediction:
        """Predict a step with the parameters of one member."""
        outputs: PyTree = self._dynamics.apply(params.dynamics, features, action)
        end = self.size + self._config.bins
        change, reward_logits = outputs[..., : self.size], outputs[..., self.size : end]
        following = features + self._scale(params) * change
        log_error = outputs[..., end + 1] if self._config.robust else None
        return LatentPrediction(following, reward_logits, outputs[..., end], log_error)

    def step(
        self, params: ModelParams, features: jax.Array, action: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Return the next features, the normalised reward and the probability of going on."""
        return self.step_with_spread(params, features, action)[:3]

    def step_with_spread(
        self, params: ModelParams, features: jax.Array, action: jax.Array, bias: ArrayLike = 0.0
    ) -> tuple[jax.Array, jax.Array, jax.Array, jax.Array]:
        """Return what `step` does, and the `ensemble_spread` plus any error that is expected.

        The next features lean toward each member's by its `bias [members, ..., 1]`.
        """

        def member(own: PyTree) -> tuple[jax.Array, ...]:
            step = self.predict(params._replace(dynamics=own), features, action)
            # Until an episode has ended, a plan could only exploit the errors in that probability.
            continues = jnp.where(params.any_terminated, jax.nn.sigmoid(step.continue_logit), 1)
            error = 0 * continues if step.log_error is None else jnp.exp(step.log_error)
            return step.latent, step.reward(self._config.limit), continues, error

        following, reward, continues, error = self._for_members(member)(params.dynamics)
        farthest = _FARTHEST if self._config.gated else jnp.inf
        if self._config.members == 1:
            return following.clip(-farthest, farthest), reward, continues, error
        spread = ensemble_spread((following - features) / self._scale(params))
        mean = following.mean(0)
        following = (mean + (bias * (following - mean)).sum(0)).clip(-farthest, farthest)
        return following, reward.mean(0), continues.mean(0), spread + error.mean(0)

    def is_cut(self, features: jax.Array) -> jax.Array:
        """Flag features `[...]` that lie at the bound, where no member tells of the error."""
        return (jnp.abs(features) >= _FARTHEST).any(-1) & bool(self._config.gated)

    def update(
        self,
        state: ModelState,
        sample: Callable[[jax.Array, int, int], tuple[Transition, jax.Array]],
        key: jax.Array,
        *,
        prefetch: int,
    ) -> tuple[ModelState, Metrics]:
        """Take one rollout's updates, on masked windows from `sample(key, count, length)`.

        Up to `prefetch` transitions are drawn at once.
        """
        config, start = self._config, state.params
        count = config.batch_size * config.members

        def joined(networks: PyTree, measured: PyTree) -> ModelParams:
            encoder = networks[0] if self._trains_encoder else start.encoder
            return ModelParams(encoder, networks[1], *measured)

        def loss(networks: PyTree, measured: PyTree, drawn: PyTree) -> PyTree:
            params = self._measure(joined(networks, measured), drawn[0])
            if config.members > 1:
                drawn = jax.tree.map(lambda x: jnp.stack(jnp.split(x, config.members, 1)), drawn)
            each = self._for_members(lambda own, x: self.loss(params._replace(dynamics=own), *x))
            total, metrics = jax.tree.map(jnp.mean, each(params.dynamics, drawn))
            if (recent := params.reward_loss) is not None:
                recent += (metrics["reward"] - recent) / _RECENT_BATCHES
            return total, params._replace(reward_loss=recent)[2:], metrics

        networks, opt_state, measured, metrics = self._descent.run(
            loss,
            start[:2],
            state.optimizer,
            start[2:],
            lambda key: sample(key, count, config.horizon),
            key,
            ahead=prefetch // (count * config.horizon),
        )
        return ModelState(joined(networks, measured), opt_state), metrics

    def loss(
        self, params: ModelParams, window: Transition, mask: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the `latent_model_loss` of a window `[H, B]` of the networks' inputs."""
        config, first = self._config, self.encode(params, index(window.obs, slice(1)))
        window = window._replace(obs=first, next_obs=self.encode(params, window.next_obs))
        weight: PyTree = config.reward_weight
        if params.reward_loss is not None:
            # Its gradient is then that of the root of a mean over many batches. So it does not
            # fade beside the robust term's as the error shrinks, and still seeks the mean reward.
            weight /= 2 * jnp.sqrt(params.reward_loss) + _LEAST_CHANGE
        loss, metrics = latent_model_loss(
            functools.partial(self.predict, params),
            window,
            mask,
            limit=config.limit,
            decay=config.decay,
            scale=self._scale(params),
            reward_weight=weight,
            continues_weight=config.continues_weight,
            robust=config.robust,
        )
        return loss, metrics | {"feature_std": first[0].std(0).mean()}

    def unused(self) -> Unused:
        config, layers = self._config, ("hidden", "activation", "gated")
        return {
            **unused(*layers, unless=not config.network, needs="a built-in network"),
            **unused("limit", unless=config.bins > 1, needs="several bins"),
            **unused("decay", unless=config.horizon > 1, needs="a horizon above 1"),
        }

    def _for_members(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        return jax.vmap(function) if self._config.members > 1 else function

    def _measure(self, params: ModelParams, window: Transition) -> ModelParams:
        has_ended = params.any_terminated | (window.continues == 0).any()
        params = params._replace(any_terminated=has_ended)
        if self._encoder.module:
            return params
        changes = self.encode(params, window.next_obs) - self.encode(params, window.obs)
        return params._replace(change=params.change.recent(changes[0], batches=_RECENT_BATCHES))

    def _scale(self, params: ModelParams) -> jax.Array:
        if self._encoder.module:
            return jnp.ones(())
        return jnp.maximum(params.change.rms, _LEAST_CHANGE)
