"""An image encoder and decoder for world models, which pass through points in the frame.

Plain convolutions give unrelated codes for a thin object in two nearby places, and dynamics on such
codes are slow to learn. A point's coordinates change smoothly as the object moves.
"""

import math

import flax.linen as nn
import jax

from jaxrl_hier.networks._conv import Conv
from jaxrl_hier.networks._images import scaled
from jaxrl_hier.networks._keypoints import CELL, KeypointDecoder, spatial_softmax
from jaxrl_hier.networks._mlp import dense

_SPREAD = 3.0
"""This brings the coordinates of a moving point to a standard deviation of about 1."""


class PointEncoder(nn.Module):
    """Maps images `[..., H, W, C]` of any size to `[..., embedding]`: the coordinates of points.

    Each 4 by 4 patch is mapped to `32 * width` channels, and those to a logit for each point, whose
    `spatial_softmax` is taken. A colour frame of 64 by 64 takes 0.3 million multiplications.
    """

    embedding: int = 32
    width: float = 0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        x = nn.relu(Conv(scaled(32, self.width), CELL, CELL, same=True)(x))
        points = spatial_softmax(nn.Dense(math.ceil(self.embedding / 2))(x))
        return _SPREAD * jax.lax.collapse(points, -2)[..., : self.embedding]


class PointDecoder(nn.Module):
    """Maps features `[..., F]` to `16 * width` points, and draws images `[..., *shape]` from them.

    A `KeypointDecoder` does the drawing, so each square of 2 by 2 pixels has one colour.
    """

    shape: tuple[int, int, int]
    width: float = 0.5

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        (height, width, colours), count = self.shape, scaled(16, self.width)
        x = dense(2 * count)(nn.silu(dense(scaled(128, self.width))(features)))
        points = x.reshape(*x.shape[:-1], count, 2) / _SPREAD
        even = (height + height % 2, width + width % 2, colours)
        x = KeypointDecoder(even, scaled(32, self.width))(points)
        return x.repeat(2, -3).repeat(2, -2)[..., :height, :width, :]
