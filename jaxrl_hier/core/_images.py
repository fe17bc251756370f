"""Which observations are images, and how networks see them."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier._errors import require

_SMALLEST_SIDE = 16


def is_image(space: Space) -> bool:
    """Tell whether a space holds uint8 frames, at least 16 pixels each way."""
    if not (
        isinstance(space, spaces.Box) and space.dtype == np.uint8 and 2 <= len(space.shape) <= 4
    ):
        return False
    return min(frames_shape(space)[1:3]) >= _SMALLEST_SIDE


def require_channels_last(space: Space) -> None:
    """Refuse what is surely a stack of channels-first frames, lest it pass for a long vector."""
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
