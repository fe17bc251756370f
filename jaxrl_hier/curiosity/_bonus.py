"""Bonuses for surprise in a feature space (Burda et al. 2018, arXiv:1808.04355)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from gymnasium import Space

from jaxrl_hier._errors import require
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._batches import for_device, map_chunks
from jaxrl_hier.core._observations import Moments
from jaxrl_hier.curiosity._config import FORWARD_KINDS, CuriosityConfig
from jaxrl_hier.curiosity._features import Features
from jaxrl_hier.curiosity._learned import DEFAULTS, CuriosityState, LearnedBonus
from jaxrl_hier.curiosity._losses import action_code, disagreement, forward_error
from jaxrl_hier.curiosity._networks import ResidualMLP, UNet
from jaxrl_hier.networks import ObservationEncoder
from jaxrl_hier.networks._mlp import leaky_relu


class _Encoded(NamedTuple):
    """What a forward model reads and predicts, `[B, ...]`."""

    source: PyTree
    code: jax.Array
    target: jax.Array


class Curiosity(LearnedBonus):
    """A `Bonus` for transitions that a forward model predicts badly, or on which several disagree.

    All methods are pure. They take observations and actions as the environment has them, with any
    leading axes. `next_obs` is the observation before any reset.

    Attributes:
        predicts_images: the forward model is a U-Net, so `predict` works.
    """

    def __init__(
        self, observation_space: Space, action_space: Space, config: CuriosityConfig = DEFAULTS
    ) -> None:
        require(
            config.bonus in FORWARD_KINDS and not config.times,
            f"Curiosity's bonus is one of {FORWARD_KINDS}, with no times. Use make_bonus.",
        )
        super().__init__(observation_space, action_space, config)
        is_one_image = [*self._normalizer.shapes] == ["image"]
        self.predicts_images = config.features == "pixels" and is_one_image
        self._features = Features(config, action_space)
        self._forward = _Forward(config, self.predicts_images)
        self._fixed_features = config.features in ("random", "pixels")
        if self._fixed_features:
            self._freeze(fixed=("features",), learned=("forward",))
        else:
            self._freeze(fixed=(), learned=("features", "forward"))

    def init(self, key: jax.Array) -> CuriosityState:
        members = self.config.members if self.config.bonus == "disagreement" else 1
        key, *member_keys = jax.random.split(key, 1 + members)
        moments, rows = self._normalizer.init(), self._example_rows()
        params = {"features": self._features.init(key, self._normalized(moments, rows), key)}
        encoded, _ = self._encode(params, moments, key, rows)
        params["forward"] = [self._forward.init(key, encoded) for key in member_keys]  # type: ignore[assignment]
        return CuriosityState(params, moments, self._optimizer.init(params))

    def reward(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree
    ) -> jax.Array:
        """Return each transition's raw bonus, `[...]`. Its scale means nothing: normalise it."""

        def bonus(rows: PyTree) -> jax.Array:
            encoded, _ = self._encode(state.params, state.moments, jax.random.key(0), rows)
            predictions = self._predictions(state.params, encoded)
            if self.config.bonus == "disagreement":
                return disagreement(predictions)
            return forward_error(predictions[0], encoded.target)

        rows, leading = self._rows(obs, action, next_obs)
        if self.config.bonus == "constant":
            return jnp.ones(leading)
        return map_chunks(bonus, rows, for_device(self.config.chunk_size)).reshape(leading)

    def update(
        self, state: CuriosityState, obs: PyTree, action: PyTree, next_obs: PyTree, key: jax.Array
    ) -> tuple[CuriosityState, Metrics]:
        """Take `epochs` passes over transitions, on the forward error plus the features' loss."""
        config, state = self.config, self.observe(state, obs)
        rows, _ = self._rows(obs, action, next_obs)

        def encode(params: PyTree, key: jax.Array, rows: PyTree) -> tuple[_Encoded, jax.Array]:
            return self._encode(params, state.moments, key, rows)

        if once := config.features == "random" and not config.own_encoder:
            rows = map_chunks(
                lambda x: encode(state.params, key, x), rows, for_device(config.chunk_size)
            )

        def loss(params: PyTree, key: jax.Array, rows: PyTree) -> tuple[jax.Array, Metrics]:
            encoded, auxiliary = rows if once else encode(params, key, rows)
            errors = jax.vmap(forward_error, (0, None))(
                self._predictions(params, encoded), encoded.target
            )
            metrics = {"forward_loss": errors.mean()}
            if not self._fixed_features:
                metrics["feature_loss"] = auxiliary.mean()
            return errors.mean() + auxiliary.mean(), metrics

        return self._fit(state, loss, rows, key)

    def predict(self, state: CuriosityState, obs: PyTree, action: PyTree) -> jax.Array:
        """Return the U-Net's next image as uint8 `[..., H, W, C]`, with a stack's newest last."""
        require(self.predicts_images, "predict needs pixels as features, and one image to observe.")
        rows, leading = self._rows(obs, action, obs)
        encoded, _ = self._encode(state.params, state.moments, jax.random.key(0), rows)
        stats = state.moments["image"]
        image = self._predictions(state.params, encoded).mean(0).reshape(leading + stats.mean.shape)
        grey_levels = image * self._normalizer.image_std(stats) + stats.mean
        return jnp.uint8(jnp.clip(grey_levels + 0.5, 0, 255))

    def _encode(
        self, params: PyTree, moments: Moments, key: jax.Array, rows: PyTree
    ) -> tuple[_Encoded, jax.Array]:
        normalized = self._normalized(moments, rows)
        outputs: PyTree = self._features.apply(params["features"], normalized, key)
        now, later, auxiliary = outputs
        reads_obs = self.config.own_encoder or self.predicts_images
        source = normalized.obs if reads_obs else jax.lax.stop_gradient(now)
        return _Encoded(source, action_code(self._spaces[1], normalized.action), later), auxiliary

    def _predictions(self, params: PyTree, encoded: _Encoded) -> jax.Array:
        """Return `[members, B, D]`."""
        return jnp.array([self._forward.apply(member, encoded) for member in params["forward"]])


class _Forward(nn.Module):
    config: CuriosityConfig
    unet: bool

    @nn.compact
    def __call__(self, encoded: _Encoded) -> jax.Array:
        config, (x, code, target) = self.config, encoded
        if self.unet:
            return UNet(config.size, config.blocks, config.width)(x["image"], code).reshape(
                target.shape
            )
        if config.own_encoder:
            x = leaky_relu(ObservationEncoder(config.size, (config.hidden_size,), config.width)(x))
        return ResidualMLP(target.shape[-1], config.hidden_size, config.blocks)(x, code)
