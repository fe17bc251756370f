"""Heads: from features to a distribution over a target."""

import math
from collections.abc import Callable
from typing import Literal

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier import distributions
from jaxrl_hier._errors import require
from jaxrl_hier.networks._mlp import Activation, dense, hidden_layers

Output = Literal[
    "gaussian",
    "squared_error",
    "truncated_gaussian",
    "squashed_gaussian",
    "deterministic",
    "bernoulli",
]
WITH_DEVIATION = ("gaussian", "truncated_gaussian", "squashed_gaussian")


class Head(nn.Module):
    """Maps features `[..., F]` to a distribution whose events have the target's `shape`.

    Attributes:
        shape: the target's shape. Log-probabilities are summed over its axes.
        hidden: widths of the layers before the linear one that gives the location m.
        output: the family. For "bernoulli", m is a logit.
        std: the standard deviation, or None to learn it: `softplus(linear + 0.55) + 0.01`.
        bounds: the limits of the truncated and squashed outputs.
        activation: the activation of the hidden layers.
        mean_activation: applied to m.
        body: a module that gives m `[..., *shape]` in place of those layers, such as an
            `ImageDecoder`. A learned `std` then has one value for each element of the shape.
        layer_norm: normalise each hidden layer.
    """

    shape: tuple[int, ...] = ()
    hidden: tuple[int, ...] = (100, 100)
    output: Output = "gaussian"
    std: float | None = 1.0
    bounds: tuple[float, float] = (-1.0, 1.0)
    activation: Activation = "relu"
    mean_activation: Callable[[jax.Array], jax.Array] | None = None
    body: nn.Module | None = None
    layer_norm: bool = False

    @nn.compact
    def __call__(self, features: jax.Array) -> distrax.Distribution:
        def linear(x: jax.Array, name: str) -> jax.Array:
            return dense(math.prod(self.shape), name)(x).reshape(x.shape[:-1] + self.shape)

        widths = () if self.body else self.hidden
        x = hidden_layers(features, widths, self.activation, layer_norm=self.layer_norm)
        loc = _widened(self.body(x) if self.body else linear(x, "loc"))
        loc = self.mean_activation(loc) if self.mean_activation else loc
        std: float | jax.Array | None = self.std
        if std is None:
            require(self.output in WITH_DEVIATION, f"A {self.output} head has no std to learn.")
            raw = self.param("std", nn.zeros_init(), self.shape) if self.body else linear(x, "std")
            std = nn.softplus(_widened(raw) + 0.55) + 0.01

        rank = len(self.shape)
        match self.output:
            case "gaussian":
                return distributions.Gaussian(loc, std, event_ndim=rank)
            case "squared_error":
                return distributions.SquaredError(loc, event_ndim=rank)
            case "truncated_gaussian":
                return distributions.TruncatedGaussian(loc, std, *self.bounds, event_ndim=rank)
            case "squashed_gaussian":
                return distributions.SquashedGaussian(loc, std, *self.bounds, event_ndim=rank)
            case "deterministic":
                return distributions.Deterministic(loc, event_ndim=rank)
        require(self.output == "bernoulli", f"A head has no output {self.output!r}.")
        return distributions.Bernoulli(loc, event_ndim=rank)


def _widened(x: jax.Array) -> jax.Array:
    """Layers may compute in bfloat16, but densities and bounds need more digits."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def point_prediction(distribution: distrax.Distribution) -> jax.Array:
    """Return a head's mean. A squashed Gaussian's has no closed form, so it gives its median."""
    squashed = isinstance(distribution, distributions.SquashedGaussian)
    return jnp.asarray(distribution.mode() if squashed else distribution.mean())
