"""Multilayer perceptrons."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

Activation = Literal["relu", "elu", "silu", "tanh", "gelu", "leaky_relu"]

_hidden_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")


def _output_init(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
    return jax.random.uniform(key, shape, dtype, -0.003, 0.003)


class MLP(nn.Module):
    r"""An actor or a critic: layers of the `hidden` widths, then a linear one of `outputs`.

    Hidden weights start uniform within $\pm 1 / \sqrt{n}$ for $n$ inputs, output weights within
    ±0.003, and biases at 0. Before the last layer come any residual `blocks`, as in BRO (Nauman et
    al. 2024, arXiv:2405.16158), with $f$ the activation and LN layer normalisation:

    $$x' = x + \operatorname{LN}(W_2 f(\operatorname{LN}(W_1 x)))$$
    """

    outputs: int
    hidden: tuple[int, ...]
    activation: Activation = "relu"
    layer_norm: bool = False
    blocks: int = 0

    @nn.compact
    def __call__(self, x: jax.Array, action: jax.Array | None = None) -> jax.Array:
        """Map `[..., X]` to `[..., outputs]`. An `action [..., A]` enters every hidden layer."""
        layer = functools.partial(nn.Dense, kernel_init=_hidden_init)
        x = hidden_layers(
            x,
            self.hidden,
            self.activation,
            layer=layer,
            layer_norm=self.layer_norm,
            extra_input=action,
        )
        for _ in range(self.blocks):
            inner = hidden_layers(x, x.shape[-1:], self.activation, layer=layer, layer_norm=True)
            x += nn.LayerNorm()(layer(x.shape[-1])(inner))
        return nn.Dense(self.outputs, kernel_init=_output_init)(x)


class GatedMLP(nn.Module):
    r"""A linear map of `[..., X]` to `[..., outputs]`, to which gated blocks add products.

    $$h' = h + W_3 \left( \operatorname{silu}(W_1 h) \odot W_2 h \right)$$

    This is SwiGLU (Shazeer 2020, arXiv:2002.05202). The laws of machines are mostly products of
    their states, which such blocks carry on beyond the data, where normalised layers level off.
    There is one block for each of the `hidden` widths, and $h$ has the first.
    """

    outputs: int
    hidden: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        layer = functools.partial(nn.Dense, kernel_init=_hidden_init)
        x = layer(self.hidden[0])(x)
        for width in self.hidden:
            gate, value = jnp.split(layer(2 * width)(x), 2, -1)
            x += layer(x.shape[-1])(nn.silu(gate) * value)
        return nn.Dense(self.outputs, kernel_init=_output_init)(x)


def dense(features: int, name: str | None = None) -> nn.Dense:
    """Return an affine layer with Glorot-uniform weights, as world models have."""
    return nn.Dense(features, kernel_init=nn.initializers.glorot_uniform(), name=name)


def unit_dense(features: int, length: float = 1.0, name: str | None = None) -> nn.Dense:
    """Return an affine layer whose units' weights each start as a random vector of that length."""

    def init(key: jax.Array, shape: tuple[int, ...], dtype: DTypeLike) -> jax.Array:
        draws = jax.random.normal(key, shape, dtype)
        return length * draws / jnp.linalg.norm(draws, axis=0)

    return nn.Dense(features, kernel_init=init, name=name)


def leaky_relu(x: jax.Array) -> jax.Array:
    return nn.leaky_relu(x, 0.2)


def hidden_layers(
    x: jax.Array,
    widths: Sequence[int],
    activation: Activation | Callable[[jax.Array], jax.Array],
    *,
    layer: Callable[[int], nn.Module] = dense,
    layer_norm: bool = False,
    extra_input: jax.Array | None = None,
) -> jax.Array:
    """Inside a compact module, apply the hidden layers of a perceptron. Every network uses this.

    `layer` sets how the weights start, and an `extra_input` joins the input of each layer. With
    `layer_norm`, each layer is normalised before its activation.
    """
    activate = getattr(nn, activation) if isinstance(activation, str) else activation
    for width in widths:
        if extra_input is not None:
            x = jnp.concatenate([x, extra_input], -1)
        x = layer(width)(x)
        x = activate(nn.LayerNorm()(x) if layer_norm else x)
    return x


class VectorEncoder(nn.Module):
    """Maps `[..., X]` through the `hidden` layers, then a linear one, to `[..., embedding]`."""

    hidden: tuple[int, ...] = (1024, 1024)
    embedding: int = 1024
    activation: Activation = "relu"
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = hidden_layers(x, self.hidden, self.activation, layer_norm=self.layer_norm)
        return dense(self.embedding)(x)
