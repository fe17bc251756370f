"""Which observations are small grids of bits or codes, and how networks and replays hold them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces

from jaxrl_hier.core._images import is_image
from jaxrl_hier.core._protocol import ACTION_MASK, PyTree
from jaxrl_hier.core._spaces import is_continuous, leaf_spaces, leaf_values, nest, zeros

_SIDES = range(5, 33)
_NEVER_GRIDS = (ACTION_MASK, "achieved_goal", "desired_goal")


def are_grids(space: Space) -> list[bool]:
    """Tell which of the `leaf_spaces` are grids.

    A grid has two sides of 5 to 32 cells, and perhaps an axis of layers. It is a MultiBinary, a
    MultiDiscrete, or a Box from 0 to 1 that is no image. Floats with no layers must form a square,
    since they are otherwise more often a table of measurements. Masks and goals are never grids.
    """
    if isinstance(space, spaces.Dict):
        named = space.items()
        return [x and name not in _NEVER_GRIDS for name, part in named for x in are_grids(part)]
    if isinstance(space, spaces.Tuple):
        return [x for part in space for x in are_grids(part)]
    shape = space.shape or ()
    if len(shape) not in (2, 3) or is_image(space):
        return [False]
    rows, columns = shape[1:] if _has_layers_first(shape) else shape[:2]
    is_table = is_continuous(space) and len(shape) == 2 and rows != columns
    is_bounded = not isinstance(space, spaces.Box) or bool(
        (space.low == 0).all() and (space.high == 1).all()
    )
    return [rows in _SIDES and columns in _SIDES and is_bounded and not is_table]


def grid_channels(space: Space, x: jax.Array) -> jax.Array:
    """Return grids with any leading axes as floats `[..., H, W, C]`.

    A layer of bits is one channel, and a layer of codes has a one-hot channel for each code.
    """
    shape = space.shape or ()

    def layers_last(x: Any) -> Any:
        if len(shape) == 2:
            return x[..., None]
        return x.swapaxes(-3, -2).swapaxes(-2, -1) if _has_layers_first(shape) else x

    x = layers_last(jnp.asarray(x))
    if isinstance(space, spaces.MultiDiscrete):
        starts = layers_last(space.start.astype(int))
        ends = starts + layers_last(space.nvec.astype(int))
        codes = map(np.arange, starts.min((0, 1)), ends.max((0, 1)))
        x = jnp.concatenate([x[..., i, None] == own for i, own in enumerate(codes)], -1)
    return x.astype(jnp.float32)


def pack_grids(space: Space, obs: PyTree) -> PyTree:
    """Return observations whose grids take less memory, with every bit and code exact.

    A Box of floats may hold fractions, so it becomes float16, which keeps three of their digits.
    """

    def packed(part: Space, x: jax.Array) -> jax.Array:
        if is_continuous(part):
            return x.astype(np.float16)
        if isinstance(part, spaces.MultiDiscrete):
            fits = part.start.min() >= -128 and (part.start.astype(int) + part.nvec).max() <= 128
            return x.astype(np.int8) if fits else x
        return x.astype(np.int8)

    parts = zip(leaf_spaces(space), leaf_values(space, obs), are_grids(space), strict=True)
    return nest(space, [packed(part, x) if is_grid else x for part, x, is_grid in parts])


def unpack_grids(space: Space, obs: PyTree) -> PyTree:
    """Invert `pack_grids`."""
    return jax.tree.map(lambda x, example: x.astype(example.dtype), obs, zeros(space))


def _has_layers_first(shape: tuple[int, ...]) -> bool:
    """Layers come last, unless the first axis is too short for a side or precedes a square."""
    return len(shape) == 3 and (shape[0] < _SIDES.start or shape[0] != shape[1] == shape[2])
