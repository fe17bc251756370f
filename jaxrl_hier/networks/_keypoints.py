"""An autoencoder whose code is a few points in the frame, which follow whatever moves.

Coordinates run from -1 to 1, between the centres of the outermost cells. Each pair is (x, y), with
x to the right and y down.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl_hier.networks._conv import Conv

CELL = 4
"""The networks work on a grid with one cell for each square of this many pixels a side."""


def spatial_softmax(logits: jax.Array) -> jax.Array:
    r"""Return the keypoints `[..., K, 2]` of maps `[..., H, W, K]`.

    $$\sum_{i,j} p_{ijk} \, (x_j, y_i)$$

    Here $p$ is the softmax of map $k$ over all its cells. The coordinates run from -1 to 1, with
    $x$ to the right and $y$ down. The source is Finn et al. 2016 (arXiv:1509.06113).
    """
    rows, columns, _ = logits.shape[-3:]
    grid = jnp.stack(jnp.meshgrid(jnp.linspace(-1, 1, columns), jnp.linspace(-1, 1, rows)), -1)
    weights = jax.nn.softmax(jax.lax.collapse(logits, -3, -1), -2)
    return jnp.einsum("...nk,nd->...kd", weights, grid.reshape(-1, 2))


def concentration(logits: jax.Array) -> jax.Array:
    r"""Return how concentrated `[..., K]` the softmax $p$ of each map `[..., H, W, K]` is.

    $$\sum_{i,j} p_{ijk}^2$$

    That is 1 if $p$ is on one cell, and $1 / N$ if it is uniform over $N$. A map that rests on one
    cell gives a point that jumps from cell to cell. As a penalty, this keeps maps spread, so that
    their points move by fractions of a pixel.
    """
    return jnp.sum(jax.nn.softmax(jax.lax.collapse(logits, -3, -1), -2) ** 2, -2)


def heatmaps(points: jax.Array, rows: int, columns: int, *, std: ArrayLike = 1.0) -> jax.Array:
    r"""Return the Gaussian maps `[..., rows, columns, K]` of points `[..., K, 2]`.

    $$\exp \left( -\frac{d^2}{2 \sigma^2} \right)$$

    Here $d$ is a cell's distance from the point, in cells, and the `std` $\sigma$ is a number or
    `[K]`. The source is Jakab et al. 2018 (arXiv:1806.07823).
    """

    def along(coordinate: jax.Array, cells: int) -> jax.Array:
        distance = jnp.arange(cells)[:, None] - (coordinate[..., None, :] + 1) * (cells - 1) / 2
        return jnp.exp(-0.5 * (distance / std) ** 2)

    across, down = along(points[..., 0], columns), along(points[..., 1], rows)
    return down[..., :, None, :] * across[..., None, :, :]


def pixel_positions(points: jax.Array, height: int, width: int) -> jax.Array:
    """Return the column and row `[..., 2]`, in a frame, of a `KeypointEncoder`'s points."""
    sides = jnp.array([width, height])
    cells = -(-sides // CELL)
    padding = (cells * CELL - sides) // 2
    return (points + 1) / 2 * (cells - 1) * CELL + (CELL - 1) / 2 - padding


class KeypointEncoder(nn.Module):
    """Maps frames `[..., H, W, C]` of any size to points `[..., count, 2]`.

    Each 2 by 2 patch is mapped to `channels`, and overlapping averages halve the sides again, so
    that the points jitter less as an object crosses the patches. A 3 by 3 convolution, a linear
    layer and `spatial_softmax` follow. A colour frame of 64 by 64 takes 0.9 million
    multiplications.
    """

    count: int = 16
    channels: int = 16

    def __call__(self, frames: jax.Array) -> jax.Array:
        return spatial_softmax(self.logits(frames))

    @nn.compact
    def logits(self, frames: jax.Array) -> jax.Array:
        """Return each point's map, `[..., rows, columns, count]`."""
        x = nn.relu(Conv(self.channels, CELL // 2, CELL // 2, same=True)(frames))
        x = nn.avg_pool(x, (3, 3), (2, 2), "SAME")
        x = nn.relu(Conv(self.channels, 3, same=True)(x))
        return nn.Dense(self.count)(x)


class KeypointDecoder(nn.Module):
    """Draws frames of this `shape` from points `[..., K, 2]`, at half the side, rounded down.

    The points' `heatmaps` have learned widths. They pass a 3 by 3 convolution with a bias for each
    cell, and a linear layer gives the cell's pixels. So an object can be drawn only near a point.
    """

    shape: tuple[int, int, int]
    channels: int = 16

    @nn.compact
    def __call__(self, points: jax.Array) -> jax.Array:
        (height, width, colours), half = self.shape, CELL // 2
        rows, columns = math.ceil(height / CELL), math.ceil(width / CELL)
        log_std = self.param("log_std", nn.initializers.zeros, points.shape[-2:-1])
        bias = self.param("bias", nn.initializers.zeros, (rows, columns, self.channels))
        x = heatmaps(points, rows, columns, std=jnp.exp(log_std))
        x = nn.relu(Conv(self.channels, 3, same=True)(x) + bias)
        x = nn.Dense(half**2 * colours)(x).reshape(-1, rows, columns, half, half * colours)
        x = x.swapaxes(2, 3).reshape(*points.shape[:-2], rows * half, columns * half, colours)
        return x[..., : height // 2, : width // 2, :]
