"""Strided convolutions that are fast on a CPU too.

XLA's CPU backend is 10 to 50 times slower than need be on the gradients of strided convolutions,
and worst inside loops. There they are matrix products over patches instead.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

_LAYOUT = ("NHWC", "HWIO", "NHWC")


class Conv(nn.Module):
    """A convolution with a square kernel, on `[..., H, W, C]`.

    A side n becomes ⌊(n - kernel) / stride⌋ + 1, or (n - 1) · stride + kernel if `transposed`. With
    `same` it becomes ⌈n / stride⌉, or n · stride. Parameters and values are those of Flax's `Conv`
    and `ConvTranspose`, with "VALID" or "SAME" padding.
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
    """Convolve: each output pixel is its patch of whole blocks times the kernel."""
    rows, columns = ((side - len(kernel)) // stride + 1 for side in x.shape[1:3])
    kernel = _blocked(kernel, stride)
    reach = len(kernel)
    x = _resized(x, (rows + reach - 1) * stride, (columns + reach - 1) * stride)
    x = _to_blocks(x, stride)
    shifted = [x[:, i : i + rows, j : j + columns] for i in range(reach) for j in range(reach)]
    return _product(jnp.concatenate(shifted, -1), kernel)


def _spread(x: jax.Array, kernel: jax.Array, stride: int) -> jax.Array:
    """Convolve transposed: one product for each row of the kernel's blocks, shifted and summed."""
    rows, columns = ((side - 1) * stride + len(kernel) for side in x.shape[1:3])
    stamp = kernel[::-1, ::-1]  # what one input pixel adds to the output
    if x.shape[1:3] == (1, 1):
        return jnp.tensordot(x[:, 0, 0], stamp, (1, 2))
    stamp = _blocked(stamp.swapaxes(2, 3), stride).swapaxes(2, 3)
    last = len(stamp) - 1
    shifted = [jnp.pad(x, [(0, 0), (0, 0), (j, last - j), (0, 0)]) for j in range(last + 1)]
    strips = jnp.concatenate(shifted, -1)
    blocks = [
        jnp.pad(_product(strips, row), [(0, 0), (i, last - i), (0, 0), (0, 0)])
        for i, row in enumerate(stamp)
    ]
    return _resized(_from_blocks(functools.reduce(jnp.add, blocks), stride), rows, columns)


def _product(x: jax.Array, kernel: jax.Array) -> jax.Array:
    flat = x.reshape(-1, x.shape[-1]) @ kernel.reshape(x.shape[-1], -1)
    return flat.reshape(*x.shape[:-1], -1)


def _resized(x: jax.Array, rows: int, columns: int) -> jax.Array:
    """Crop, or pad with zeros, at the bottom and the right."""
    growth = (0, rows - x.shape[1], columns - x.shape[2], 0)
    return jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, amount, 0) for amount in growth])


def _to_blocks(x: jax.Array, size: int) -> jax.Array:
    """Move each `size` by `size` block of pixels into the channels."""
    count, rows, columns, _ = x.shape
    x = x.reshape(count, rows // size, size, columns // size, -1).swapaxes(2, 3)
    return x.reshape(*x.shape[:3], -1)


def _from_blocks(x: jax.Array, size: int) -> jax.Array:
    count, rows, columns, _ = x.shape
    x = x.reshape(count, rows, columns, size, -1).swapaxes(2, 3)
    return x.reshape(count, rows * size, columns * size, -1)


def _blocked(kernel: jax.Array, size: int) -> jax.Array:
    """Return the kernel that does with stride 1 on blocks what this one does with stride `size`."""
    side = len(kernel) + -len(kernel) % size
    return jnp.moveaxis(_to_blocks(_resized(jnp.moveaxis(kernel, -1, 0), side, side), size), 0, -1)
