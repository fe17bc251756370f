"""An encoder for small grids of bits or one-hot codes."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.networks._images import scaled
from jaxrl_hier.networks._mlp import dense

_KERNEL = 3


class GridEncoder(nn.Module):
    """Maps grids `[..., H, W, C]` to `[..., embedding]`.

    One 3 by 3 convolution without padding has `32 * width` channels. A dense layer with layer
    normalisation follows, and each of the two ends in a ReLU.
    """

    embedding: int
    width: float = 0.5

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        *leading, height, width, channels = x.shape
        shape = (_KERNEL, _KERNEL, channels, scaled(32, self.width))
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        bias = self.param("bias", nn.initializers.zeros, shape[-1:])

        # With the batch last, patches are copied in long runs, and the kernel's gradient needs no
        # transposition. On a CPU that takes a quarter less time than `Conv`, and a sixth of XLA's.
        planes = x.reshape(-1, height, width, channels).transpose(3, 1, 2, 0)
        rows, columns = height - _KERNEL + 1, width - _KERNEL + 1
        shifts = [planes[:, i : i + rows, j : j + columns] for i, j in np.ndindex(shape[:2])]
        patches = jax.lax.collapse(jnp.concatenate(shifts), 1)
        maps = nn.relu(kernel.reshape(-1, len(bias)).T @ patches + bias[:, None])
        features = maps.reshape(len(bias) * rows * columns, -1).T
        code = nn.relu(nn.LayerNorm()(dense(self.embedding)(features)))
        return code.reshape(*leading, self.embedding)
