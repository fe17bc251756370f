"""Strided convolutions that are fast on a CPU too.

XLA's CPU backend is 10 to 50 times slower than need be on the gradients of strided convolutions,
and worst inside loops. There they are matrix products over patches instead, a few images at a time.
"""

import functools
import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core._batches import in_pieces

_LAYOUT = ("NHWC", "HWIO", "NHWC")
_CACHED_NUMBERS = 2**19


class Conv(nn.Module):
    r"""A convolution with a square kernel, on `[..., H, W, C]`.

    With kernel $k$ and stride $s$, a side $n$ becomes $\lfloor (n - k) / s \rfloor + 1$, or
    $(n - 1) s + k$ if `transposed`. With `same` it becomes $\lceil n / s \rceil$, or $n s$.
    Parameters and values are those of Flax's `Conv` and `ConvTranspose`, with "VALID" or "SAME"
    padding.
    """

    features: int
    kernel: int
    stride: int = 1
    transposed: bool = False
    same: bool = False

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.kernel, self.kernel, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.glorot_uniform(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        lowerings = (_spread, _native_transposed) if self.transposed else (_gather, _native)
        cpu, native = (functools.partial(f, stride=self.stride) for f in lowerings)
        images = x.reshape(-1, *x.shape[-3:])
        sides, window, strides = x.shape[-3:-1], shape[:2], (self.stride,) * 2
        if self.same and not self.transposed:
            padding = jax.lax.padtype_to_pads(sides, window, strides, "SAME")
            images = jnp.pad(images, [(0, 0), *padding, (0, 0)])
        y = jax.lax.platform_dependent(images, kernel, cpu=cpu, default=native) + bias
        if self.same and self.transposed:
            edge, (rows, columns) = (self.kernel - self.stride) // 2, sides
            y = y[:, edge : edge + rows * self.stride, edge : edge + columns * self.stride]
        return y.reshape(x.shape[:-3] + y.shape[1:])


def _native(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, "VALID", None, None, _LAYOUT)


def _native_transposed(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    padding = [(len(kernel) - 1,) * 2] * 2
    return jax.lax.conv_general_dilated(x, kernel, (1, 1), padding, (stride,) * 2, None, _LAYOUT)


def _gather(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolve: each output pixel is its patch times the kernel."""
    size, (rows, columns) = len(kernel), ((n - len(kernel)) // stride + 1 for n in x.shape[1:3])
    matrix = _widened(kernel, stride).reshape(-1, kernel.shape[-1])

    def convolve(x: jax.Array) -> jax.Array:
        return (_patches(x, size, stride) @ matrix).reshape(len(x), rows, columns, -1)

    return _piecewise(convolve, x, rows * columns * len(matrix), matrix.size)


def _spread(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolve transposed: each input pixel times the kernel is a patch, and the patches add up."""
    size, (_, rows, columns, channels) = len(kernel), x.shape
    stamp = kernel[::-1, ::-1]  # what one input pixel adds to the output
    if rows == columns == 1:
        return jnp.tensordot(x[:, 0, 0], stamp, (1, 2))
    matrix = jnp.moveaxis(_widened(stamp, stride), 2, 0).reshape(channels, -1)
    shape = ((rows - 1) * stride + size, (columns - 1) * stride + size, kernel.shape[-1])

    def convolve(x: jax.Array) -> jax.Array:
        patches = x.reshape(-1, channels) @ matrix
        images = jax.ShapeDtypeStruct((len(x), *shape), patches.dtype)
        return jax.linear_transpose(lambda y: _patches(y, size, stride), images)(patches)[0]

    return _piecewise(convolve, x, rows * columns * matrix.shape[1], matrix.size)


def _patches(x: jax.Array, size: int, stride: int) -> jax.Array:
    """Return a row for each place of the kernel. Patches are widened to whole strides.

    They are cut from plain slices alone: XLA copies strided or transposed ones number by number.
    """
    rows, columns = ((side - size) // stride + 1 for side in x.shape[1:3])
    reach = math.ceil(size / stride)
    x = _resized(x, (rows + reach - 1) * stride, (columns + reach - 1) * stride)
    planes = jnp.unstack(
        x.reshape(len(x), -1, stride, columns + reach - 1, stride * x.shape[3]), axis=2
    )
    runs = [
        planes[row % stride][:, row // stride : row // stride + rows, j : j + columns]
        for row, j in np.ndindex(size, reach)
    ]
    return jax.lax.collapse(jnp.concatenate(runs, -1), 0, 3)


def _piecewise(
    convolve: Callable[[jax.Array], jax.Array], x: jax.Array, patch_numbers: int, weights: int
) -> jax.Array:
    """Take a few images at a time, so that their patches stay in the cache and are never kept.

    The weights' gradient is summed once a piece, so many weights ask for larger pieces.
    """
    most = max(_CACHED_NUMBERS, 4 * weights) // patch_numbers
    if len(x) <= most:
        return convolve(x)
    one_piece = jax.checkpoint(convolve, prevent_cse=False)
    stacks = [jax.lax.map(one_piece, pieces) for pieces in in_pieces(x, most)]
    return jnp.concatenate([jax.lax.collapse(stack, 0, 2) for stack in stacks])


def _widened(kernel: jax.Array, stride: int) -> jax.Array:
    return jnp.pad(kernel, [(0, 0), (0, -len(kernel) % stride), (0, 0), (0, 0)])


def _resized(x: jax.Array, rows: int, columns: int) -> jax.Array:
    """Crop, or pad with zeros, at the bottom and the right."""
    growth = (0, rows - x.shape[1], columns - x.shape[2], 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, amount, 0) for amount in growth])
