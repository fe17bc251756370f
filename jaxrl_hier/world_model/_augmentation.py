"""Moving frames by a few pixels, as RAD (Laskin et al. 2020) and DrQ (Kostrikov et al. 2020) do."""

from typing import Literal, get_args

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.core._shapes import Shapes, require_broadcasts

AugmentKind = Literal["translate", "shift", "edge"]
_PADDINGS = {"shift": "symmetric", "edge": "edge"}


def draw_offsets(
    key: jax.Array, shape: tuple[int, ...], *, pad: int = 3, per_frame: bool = True
) -> jax.Array:
    """Draw offsets `[T, B, 2]` from 0 to `2 * pad`: for each frame, or once for each chunk."""
    drawn = jax.random.randint(key, (shape[0] if per_frame else 1, *shape[1:], 2), 0, 2 * pad + 1)
    return jnp.broadcast_to(drawn, (*shape, 2))


def augment(frames: jax.Array, offsets: jax.Array, *, kind: AugmentKind, pad: int = 3) -> jax.Array:
    """Move `frames [..., H, W, C]` by `offsets [..., 2]`, as x and y. (pad, pad) is the centre.

    "translate" pastes all but a border of `pad` pixels at the offset, on black. "shift" mirrors
    `pad` pixels onto each edge, and cuts a window at the offset. "edge" repeats the outermost
    pixels instead, as DrQ does. A stack along the channels moves as one frame.
    """
    shapes = Shapes()
    shapes.check("frames", frames, "..., H, W, C")
    shapes.fix("XY", 2, "an image")
    shapes.check("offsets", offsets, "*, XY")
    if frames.ndim > 3:  # A single frame may be moved in many ways.
        require_broadcasts("offsets", offsets, (*frames.shape[:-3], 2))
    require(2 * pad < min(frames.shape[-3:-1]), f"pad must be under half the side, got {pad}.")
    require(kind in get_args(AugmentKind), f"kind must be translate, shift or edge, got {kind!r}.")

    def move(frame: jax.Array, offset: jax.Array) -> jax.Array:
        corner = (offset[1], offset[0], jnp.zeros_like(offset[0]))
        if kind in _PADDINGS:
            padded = jnp.pad(frame, [(pad, pad), (pad, pad), (0, 0)], _PADDINGS[kind])
            return jax.lax.dynamic_slice(padded, corner, frame.shape)
        middle = frame[pad : frame.shape[0] - pad, pad : frame.shape[1] - pad]
        return jax.lax.dynamic_update_slice(jnp.zeros_like(frame), middle, corner)

    return jnp.vectorize(move, signature="(h,w,c),(2)->(h,w,c)")(frames, offsets)
