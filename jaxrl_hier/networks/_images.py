"""PlaNet's image encoders and decoders, and its preprocessing of pixels."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._mlp import Activation, dense, hidden_layers

# side: (channels, kernel, stride) of each layer. 0 channels stands for those of the image.
_ENCODERS = {
    32: [(32, 4, 2), (64, 4, 1), (128, 4, 2), (256, 4, 1)],
    64: [(32, 4, 2), (64, 4, 2), (128, 4, 2), (256, 4, 2)],
    96: [(32, 8, 2), (64, 5, 2), (72, 5, 2), (128, 5, 2), (1024, 3, 1)],
    128: [
        *[(32, 4, 2), (32, 3, 1), (64, 3, 2), (64, 3, 1)],
        *[(128, 3, 2), (128, 3, 1), (256, 3, 2), (256, 3, 2)],
    ],
}
_DECODERS = {
    32: [(128, 5, 1), (64, 4, 2), (32, 4, 1), (0, 4, 2)],
    64: [(128, 5, 2), (64, 5, 2), (32, 6, 2), (0, 6, 2)],
    96: [(128, 5, 2), (64, 5, 2), (32, 6, 2), (0, 9, 3)],
    128: [
        *[(256, 4, 1), (256, 4, 1), (128, 4, 1), (128, 3, 1)],
        *[(64, 4, 2), (64, 4, 1), (32, 4, 2), (32, 4, 1), (0, 4, 2)],
    ],
}
SIDES = tuple(_ENCODERS)


def require_side(height: int, width: int) -> None:
    require(
        height == width and height in SIDES,
        f"The image side must be one of {SIDES}, but the image is {height} by {width}.",
    )


def scaled(channels: int, width: float) -> int:
    return max(round(channels * width), 1)


class ImageEncoder(nn.Module):
    """Maps `[..., side, side, C]` to `[..., embedding]`, for a side of 32, 64, 96 or 128.

    `width` multiplies every layer's channels. The convolutions end in about `1024 * width`
    features, and a linear layer follows if `embedding` asks for another number.
    """

    embedding: int | None = None
    width: float = 1.0

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        side = x.shape[-3]
        require_side(side, x.shape[-2])
        *layers, last = (Conv(scaled(c, self.width), k, s) for c, k, s in _ENCODERS[side])
        for layer in layers:
            x = nn.elu(layer(x)) if side == 96 else nn.relu(layer(x))
        x = last(x) if side == 96 else nn.relu(last(x))
        x = x.reshape(*x.shape[:-3], -1)
        return dense(self.embedding)(x) if self.embedding and self.embedding != x.shape[-1] else x


class ImageDecoder(nn.Module):
    """Maps features `[..., F]` to images `[..., side, side, channels]`. See `ImageEncoder`."""

    side: int
    channels: int = 3
    width: float = 1.0

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        require_side(self.side, self.side)
        x = dense(scaled(1024, self.width))(features)[..., None, None, :]
        *layers, (_, kernel, stride) = _DECODERS[self.side]
        for c, k, s in layers:
            x = nn.relu(Conv(scaled(c, self.width), k, s, transposed=True)(x))
        return Conv(self.channels, kernel, stride, transposed=True)(x)


class DenseImageEncoder(nn.Module):
    """Maps `[..., H, W, C]`, flattened, through the `hidden` layers to `[..., embedding]`."""

    hidden: tuple[int, ...]
    embedding: int
    activation: Activation

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = hidden_layers(x.reshape(*x.shape[:-3], -1), self.hidden, self.activation)
        return dense(self.embedding)(x)


class DenseImageDecoder(nn.Module):
    """Maps features `[..., F]` through the `hidden` layers to images `[..., *shape]`."""

    hidden: tuple[int, ...]
    shape: tuple[int, int, int]
    activation: Activation

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        x = dense(math.prod(self.shape))(hidden_layers(features, self.hidden, self.activation))
        return x.reshape(*x.shape[:-1], *self.shape)


def preprocess_pixels(key: jax.Array, pixels: jax.Array, *, bits: int = 5) -> jax.Array:
    r"""Reduce uint8 `pixels` of any shape to $b$ `bits`, dequantise them, and centre them.

    $$\frac{\lfloor p / 2^{8-b} \rfloor + u}{2^b} - \frac{1}{2}, \qquad u \sim U(0, 1)$$

    Each pixel has its own $u$. The source is PlaNet (Hafner et al. 2019, arXiv:1811.04551).
    """
    return ((pixels >> (8 - bits)) + jax.random.uniform(key, pixels.shape)) / 2**bits - 0.5


def restore_pixels(x: jax.Array, *, bits: int = 5) -> jax.Array:
    """Invert `preprocess_pixels`, to the lowest uint8 of each bin."""
    return jnp.clip(jnp.floor(2**bits * (x + 0.5)) * 2 ** (8 - bits), 0, 255).astype(jnp.uint8)
