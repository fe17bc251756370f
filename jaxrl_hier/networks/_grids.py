"""An encoder for small grids of bits or one-hot codes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.networks._images import scaled
from jaxrl_hier.networks._mlp import dense

_KERNEL = 3
_LAYOUT_GAIN = 0.1


class GridEncoder(nn.Module):
    r"""Maps grids `[..., H, W, C]` to `[..., embedding]`.

    One padded 3 by 3 convolution with a ReLU has `64 * width` channels. Each gives its peak $m$,
    and $m$ times the peak's row and column within ±1. What is learned of an object in one cell then
    holds in all. A quarter of the channels also keep the whole layout:

    $$\operatorname{relu}(\operatorname{LN}(W_1 \, \text{peaks} + 0.1 \, W_2 \, \text{layout}))$$

    Without the small factor, the layout's many weights drown the peaks, and learning is far slower.
    """

    embedding: int
    width: float = 0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        *leading, rows, columns, layers = x.shape
        channels = scaled(64, self.width)
        shape = (_KERNEL, _KERNEL, layers, channels)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        bias = self.param("bias", nn.initializers.zeros, (channels,))

        # With the batch last, patches are copied in long runs, and the kernel's gradient needs no
        # transposition. On a CPU that takes a quarter less time than `Conv`, and a sixth of XLA's.
        planes = x.reshape(-1, rows, columns, layers).transpose(3, 1, 2, 0)
        planes = jnp.pad(planes, ((0, 0), (1, 1), (1, 1), (0, 0)))
        shifts = [planes[:, i : i + rows, j : j + columns] for i, j in np.ndindex(shape[:2])]
        patches = jax.lax.collapse(jnp.concatenate(shifts), 1)
        maps = (kernel.reshape(-1, channels).T @ patches).reshape(channels, rows * columns, -1)

        cell = _argmax(maps)
        peaks = nn.relu(jnp.take_along_axis(maps, cell[:, None], 1)[:, 0] + bias[:, None])
        row, column = cell // columns / max(rows - 1, 1), cell % columns / max(columns - 1, 1)
        peaks = jnp.concatenate([peaks, peaks * (2 * row - 1), peaks * (2 * column - 1)])
        kept = max(channels // 4, 1)
        layout = jax.lax.collapse(nn.relu(maps[:kept] + bias[:kept, None, None]), 0, 2)
        code = dense(self.embedding)(peaks.T) + _LAYOUT_GAIN * dense(self.embedding)(layout.T)
        return nn.relu(nn.LayerNorm()(code)).reshape(*leading, self.embedding)


def _argmax(maps: jax.Array) -> jax.Array:
    """Return where `maps [C, cells, B]` are largest, as `[C, B]`.

    A CPU finds a maximum far sooner than its index, so each number's last bits become its index.
    """
    last_bits = 2 ** (maps.shape[1] - 1).bit_length() - 1
    bits = jnp.float32(jax.lax.stop_gradient(maps) + 1).view(jnp.int32)  # A tagged 0 is denormal.
    tagged = bits & ~last_bits | jnp.arange(maps.shape[1], dtype=jnp.int32)[:, None]
    return tagged.view(jnp.float32).max(1).view(jnp.int32) & last_bits
