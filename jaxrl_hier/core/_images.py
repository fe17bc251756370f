"""Which observations are images, and how networks see them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require
from jaxrl_hier.core._protocol import PyTree
from jaxrl_hier.core._spaces import leaf_spaces, leaf_values, nest

_SMALLEST_SIDE = 16


def is_image(space: Space) -> bool:
    """Tell whether a space holds uint8 frames, at least 16 pixels each way."""
    if not (
        isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4
    ):
        return False
    return min(frames_shape(space)[1:3]) >= _SMALLEST_SIDE


def require_channels_last(space: Space) -> None:
    """Refuse a stack of channels-first frames, which would otherwise pass for a long vector."""
    shape = space.shape or ()
    is_stack = space.dtype == np.uint8 and len(shape) == 4 and min(shape[2:]) >= _SMALLEST_SIDE
    require(
        not is_stack or is_image(space),
        f"Frames of shape {shape} have their channels first. Transpose them to [K, H, W, C].",
    )


def frames_shape(space: Space) -> tuple[int, ...]:
    """Return an image space's (frames, height, width, channels).

    It may be `[H, W]`, `[H, W, C]`, or a stack with the newest last: `[K, H, W, C]`, or `[K, H, W]`
    if K is the smaller of its ends.
    """
    shape = space.shape or ()
    if len(shape) == 3:
        return (*shape, 1) if shape[0] < shape[2] else (1, *shape)
    return shape if len(shape) == 4 else (1, *shape, 1)


def channels_last(space: Space, x: jax.Array) -> jax.Array:
    """Return images with any leading axes as `[..., H, W, K * C]`, with the newest frame last."""
    leading = x.shape[: x.ndim - len(space.shape or ())]
    frames = jnp.moveaxis(jnp.reshape(x, leading + frames_shape(space)), -4, -2)
    return frames.reshape(*frames.shape[:-2], -1)


def resized_space(space: Space, size: Callable[[int, int], tuple[int, int]]) -> Space:
    """Return the space with each image as `[K, *size(H, W), C]`, without a K of 1."""

    def resized(part: Space) -> Space:
        count, height, width, channels = frames_shape(part)
        return spaces.Box(
            0, 255, (count,) * (count > 1) + (*size(height, width), channels), np.uint8
        )

    return nest_spaces(space, [resized(x) if is_image(x) else x for x in leaf_spaces(space)])


def nest_spaces(space: Space, leaves: list[Space]) -> Space:
    """Return a space that is nested like `space`, with other `leaves`."""

    def joined(parts: Any) -> Space:
        return spaces.Tuple(parts) if isinstance(parts, tuple) else spaces.Dict(**parts)

    return nest(space, leaves, joined)


def shrunk_size(height: int, width: int, *, side: int) -> tuple[int, int]:
    """Return the size of a frame whose square blocks are averaged, to a shorter side of `side`."""
    block = -(-min(height, width) // side)
    require(
        block == 1 or (min(height, width) == block * side and max(height, width) % block == 0),
        f"An image_side of {side} does not divide a frame of {height} by {width}.",
    )
    return height // block, width // block


def shrink(space: Space, small: Space, obs: PyTree) -> PyTree:
    """Average the images of observations, with any leading axes, down to those of `small`."""

    def averaged(part: Any, goal: Any, x: jax.Array) -> jax.Array:
        leading, (_, height, width, channels) = x.shape[: -len(part.shape)], frames_shape(part)
        block = height // goal.shape[-3]
        rows = x.reshape(-1, block, width * channels).astype(jnp.uint32)
        strips = sum(rows[:, i] for i in range(block))  # faster than a reduction on CPU
        total = sum(jnp.reshape(strips, (-1, block, channels))[:, i] for i in range(block))
        return jnp.uint8((total + block**2 // 2) // block**2).reshape(leading + goal.shape)

    parts = zip(leaf_spaces(space), leaf_spaces(small), leaf_values(space, obs), strict=True)
    return nest(space, [averaged(a, b, x) if is_image(a) else x for a, b, x in parts])
