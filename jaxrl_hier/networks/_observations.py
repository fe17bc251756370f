"""Networks on a normalised observation: a "vector", and images and grids `[..., H, W, C]`."""

from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier.core._observations import image_names
from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._image_layers import IMAGE_LAYERS, ImageLayers, grid_codes
from jaxrl_hier.networks._images import scaled
from jaxrl_hier.networks._mlp import Activation, hidden_layers, leaky_relu, unit_dense
from jaxrl_hier.networks._recurrent import GRU

# (channels, kernel, stride). The Atari layers need a side of 36, and the small ones of 16.
_ATARI = [(32, 8, 4), (64, 4, 2), (64, 3, 1)]
_SMALL = [(32, 4, 2), (64, 3, 2), (64, 3, 1)]


class ObservationEncoder(nn.Module):
    """Maps an observation to `[..., embedding]`, with leaky ReLUs of slope 0.2 and a linear end.

    An image of any size passes convolutions, whose channels `width` multiplies: DQN's three, or by
    `image_layers` a `PatchEncoder` or a `PointEncoder`. The vector passes the `hidden` layers.
    """

    embedding: int
    hidden: tuple[int, ...] = (64,)
    width: float = 1.0
    image_layers: ImageLayers = "standard"

    @nn.compact
    def __call__(self, parts: Mapping[str, jax.Array]) -> jax.Array:
        codes = [
            self._vector(x) if name == "vector" else self._image(x)
            for name, x in sorted(parts.items())
        ]
        if self.image_layers != "standard" and list(parts) == ["image"]:
            return codes[0]
        return unit_dense(self.embedding)(jnp.concatenate(codes, -1))

    def _vector(self, x: jax.Array) -> jax.Array:
        return hidden_layers(x, self.hidden, leaky_relu, layer=unit_dense)

    def _image(self, x: jax.Array) -> jax.Array:
        if self.image_layers != "standard":
            return IMAGE_LAYERS[self.image_layers].encoder(self.embedding, self.width)(x)
        for channels, kernel, stride in _ATARI if min(x.shape[-3:-1]) >= 36 else _SMALL:
            x = leaky_relu(Conv(scaled(channels, self.width), kernel, stride)(x))
        return x.reshape(*x.shape[:-3], -1)


class ActorCritic(nn.Module):
    """Maps an observation to a policy's parameters `[..., outputs]` and values `[..., values]`.

    Attributes:
        outputs: the `param_size` of a `DistributionSpec`.
        values: one for each stream of rewards.
        hidden: widths of the layers on the vector and the images' embedding.
        activation: the activation of those layers.
        shared: the actor and the critic use the same layers. They always share the embedding.
        embedding: features of the images' `ObservationEncoder`, and of each "grid"'s `GridEncoder`.
        width: multiplies their channels.
        policy_init_scale: the norm of each policy output's first weights.
        layer_norm: normalise each hidden layer.
        encoder: a module `parts -> [..., features]`, in place of the vector and the embedding.
        actor: a module `features -> [..., outputs]`, in place of the policy's layers.
        critic: a module `features -> [..., values]`, in place of the values' layers.
        image_layers: the kind of the images' convolutions.
        memory: the size of a `GRU` before the layers, which `remembering` runs.
    """

    outputs: int
    values: int = 1
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    shared: bool = False
    embedding: int = 512
    width: float = 1.0
    policy_init_scale: float = 0.01
    layer_norm: bool = False
    encoder: nn.Module | None = None
    actor: nn.Module | None = None
    critic: nn.Module | None = None
    image_layers: ImageLayers = "standard"
    memory: int = 0

    @nn.compact
    def __call__(self, parts: Mapping[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        return self._heads(self._features(parts))

    @nn.compact
    def remembering(
        self,
        parts: Mapping[str, jax.Array],
        last_action: jax.Array,
        first: jax.Array,
        hidden: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Map sequences `[T, ...]` to the policy's parameters, the values and the hidden states.

        `last_action [T, ..., A]` is the code of the action that led to each observation, and
        `hidden [..., memory]` precedes the first step. Both count as 0 where `first` is true. One
        layer joins the observation and that action, and the heads read it and the GRU's state.
        """
        x = jnp.concatenate(
            [self._features(parts), jnp.where(first[..., None], 0, last_action)], -1
        )
        x = hidden_layers(x, (self.memory,), self.activation, layer=unit_dense)
        states = GRU(self.memory)(hidden, x, first)
        return *self._heads(jnp.concatenate([x, states], -1)), states

    def _heads(self, features: jax.Array) -> tuple[jax.Array, jax.Array]:
        def tower() -> jax.Array:
            return hidden_layers(
                features, self.hidden, self.activation, layer=unit_dense, layer_norm=self.layer_norm
            )

        shared = tower() if self.shared else None
        if self.actor:
            policy = self.actor(features)
        else:
            x = tower() if shared is None else shared
            policy = unit_dense(self.outputs, self.policy_init_scale, "policy")(x)
        if self.critic:
            return policy, self.critic(features)
        return policy, unit_dense(self.values, name="value")(tower() if shared is None else shared)

    def _features(self, parts: Mapping[str, jax.Array]) -> jax.Array:
        if self.encoder:
            return self.encoder(parts)
        inputs = [parts["vector"]] if "vector" in parts else []
        if images := {name: parts[name] for name in image_names(parts)}:
            encoder = ObservationEncoder(self.embedding, (), self.width, self.image_layers)
            inputs.append(encoder(images))
        return jnp.concatenate(inputs + grid_codes(parts, self.embedding, self.width), -1)


class ImageFeatures(nn.Module):
    """Joins the vector, tanh(LayerNorm(embedding of the images)) as in DrQ, and grids' codes."""

    embedding: int
    width: float = 1.0
    image_layers: ImageLayers = "standard"

    @nn.compact
    def __call__(self, parts: Mapping[str, jax.Array]) -> jax.Array:
        inputs = [parts["vector"]] if "vector" in parts else []
        if images := {name: parts[name] for name in image_names(parts)}:
            encoder = ObservationEncoder(self.embedding, (), self.width, self.image_layers)
            inputs.append(jnp.tanh(nn.LayerNorm()(encoder(images))))
        return jnp.concatenate(inputs + grid_codes(parts, self.embedding, self.width), -1)


class Encoded(nn.Module):
    """Passes an observation's parts through an `encoder`, and then with a context to a `body`."""

    encoder: nn.Module
    body: nn.Module

    def __call__(
        self, parts: Mapping[str, jax.Array], context: tuple[jax.Array, ...], *action: jax.Array
    ) -> jax.Array:
        return self.body(jnp.concatenate([self.encoder(parts), *context], -1), *action)
