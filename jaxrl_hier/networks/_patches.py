"""An image encoder and decoder that are cheap on a CPU, because they work on 4 by 4 patches."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._images import scaled
from jaxrl_hier.networks._mlp import dense

_PATCH = 4
_CELL = 4 * _PATCH
"""The coarsest layer has one cell for each square of this side."""


class PatchEncoder(nn.Module):
    """Maps images `[..., H, W, C]` of any size to `[..., embedding]`.

    Each 4 by 4 patch is mapped to `32 * width` channels. Two 3 by 3 convolutions of stride 2 and
    `64 * width` channels follow, and a linear layer. With the default width, three stacked colour
    frames of 64 by 64 take 1.1 million multiplications.
    """

    embedding: int
    width: float = 0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(Conv(scaled(32, self.width), _PATCH, _PATCH, same=True)(x))
        for _ in range(2):
            x = nn.relu(Conv(scaled(64, self.width), 3, 2, same=True)(x))
        return dense(self.embedding)(jax.lax.collapse(x, -3))


class PatchDecoder(nn.Module):
    """Maps features `[..., F]` to images `[..., *shape]`, as the mirror of a `PatchEncoder`.

    A linear layer gives a cell for each square of 16 by 16 pixels. Each cell is split into four,
    twice, and then into a patch of pixels. These are transposed convolutions that do not overlap.
    """

    shape: tuple[int, int, int]
    width: float = 0.5

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        height, width, channels = self.shape
        rows, columns = math.ceil(height / _CELL), math.ceil(width / _CELL)
        x = dense(rows * columns * scaled(128, self.width))(features)
        x = x.reshape(-1, scaled(128, self.width))
        for inner in (scaled(64, self.width), scaled(32, self.width)):
            x = dense(4 * inner)(nn.relu(x)).reshape(-1, inner)
        x = dense(_PATCH**2 * channels)(nn.relu(x))
        x = x.reshape(-1, rows, columns, 2, 2, 2, 2, _PATCH, _PATCH * channels)
        x = jnp.einsum("nrcabdeyx->nradycbex", x)  # a, d and y count rows, and b, e and x columns
        x = x.reshape(*features.shape[:-1], rows * _CELL, columns * _CELL, channels)
        return x[..., :height, :width, :]
