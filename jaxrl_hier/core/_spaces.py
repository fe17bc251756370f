"""Gymnasium spaces as PyTrees of arrays, and as flat vectors for networks."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import Space, spaces
from jax.typing import DTypeLike

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core._protocol import PyTree

_ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_FEW_CHOICES = 8


class Bounds(NamedTuple):
    """The box `center ± half_width`, both `[A]`."""

    center: jax.Array
    half_width: jax.Array

    @property
    def scale(self) -> jax.Array:
        """A unit of length for each dimension: its half-width, or 1 if that is 0."""
        return jnp.where(self.half_width > 0, self.half_width, 1)

    def clip(self, x: jax.Array) -> jax.Array:
        """Clip `[..., A]` to the box, dimension by dimension."""
        return jnp.clip(x, self.center - self.half_width, self.center + self.half_width)

    def sample(self, key: jax.Array) -> jax.Array:
        """Draw `[A]` uniformly from the box."""
        return self.from_unit(jax.random.uniform(key, self.center.shape, minval=-1, maxval=1))

    def from_unit(self, x: jax.Array) -> jax.Array:
        """Map `[..., A]` affinely from ±1 onto the box."""
        return self.center + self.half_width * x

    def to_unit(self, x: jax.Array) -> jax.Array:
        """Invert `from_unit`. A dimension of no width is only shifted."""
        return (x - self.center) / self.scale


def inner_limits(box: spaces.Box, dtype: DTypeLike) -> tuple[np.ndarray, np.ndarray]:
    """Return a float box's low and high in a dtype, rounded inward so that they stay in the box."""

    def rounded(limit: np.ndarray, inward: float) -> np.ndarray:
        with np.errstate(over="ignore"):
            near = limit.astype(dtype)
        outside = near < limit if inward > 0 else near > limit
        return np.where(outside, np.nextafter(near, np.array(inward, dtype)), near)

    return rounded(box.low, np.inf), rounded(box.high, -np.inf)


def _children(space: Space) -> dict[Any, Space] | None:
    if isinstance(space, spaces.Dict):
        return dict(space.spaces)
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def leaf_spaces(space: Space) -> list[Space]:
    """Return the spaces inside Dicts and Tuples, in the space's order."""
    return leaf_values(space, space)


def leaf_values(space: Space, x: PyTree) -> list[Any]:
    """Return the parts of a member that go with `leaf_spaces`."""
    if (children := _children(space)) is None:
        return [x]
    return [leaf for name, child in children.items() for leaf in leaf_values(child, x[name])]


def nest(space: Space, leaves: Iterable[Any], wrap: Callable[[Any], Any] = lambda x: x) -> PyTree:
    """Invert `leaf_values`. Each dict and tuple that is built passes through `wrap`."""
    leaves = iter(leaves)
    if (children := _children(space)) is None:
        return next(leaves)
    parts = {name: nest(child, leaves, wrap) for name, child in children.items()}
    return wrap(parts if isinstance(space, spaces.Dict) else tuple(parts.values()))


def zeros(space: Space) -> PyTree:
    """Return NumPy zeros with the structure, shapes and JAX dtypes of the space's members."""
    if isinstance(space, spaces.Dict):
        return {name: zeros(part) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(zeros(part) for part in space)
    if isinstance(space, _ARRAY_SPACES):
        return np.zeros(space.shape or (), jax.dtypes.canonicalize_dtype(space.dtype))
    raise UsageError(
        f"The space {space} is not supported. Wrap the environment so that it uses Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict or Tuple of them."
    )


def choice_sizes(space: Space) -> tuple[int, ...]:
    """Return how many values each discrete entry of a space has, in the space's order.

    A bit has two, and an integer Box has those between its bounds. An action mask has these values
    end to end.
    """
    sizes: list[int] = []
    for part in leaf_spaces(space):
        if not is_continuous(part):
            sizes += np.ravel(_choice_range(part)[1]).tolist()
    return tuple(sizes)


def is_continuous(part: Space) -> bool:
    return isinstance(part, spaces.Box) and part.dtype.kind == "f"


def first_choice(part: Space) -> np.ndarray:
    """Return the lowest value of each entry of a discrete space, in its shape."""
    return _choice_range(part)[0]


def _choice_range(part: Any) -> tuple[np.ndarray, np.ndarray]:
    match part:
        case spaces.Discrete():
            return np.asarray(part.start), np.asarray(part.n)
        case spaces.MultiDiscrete():
            return part.start, part.nvec
        case spaces.Box():
            return part.low.astype(int), part.high.astype(int) - part.low.astype(int) + 1
    return np.zeros(zeros(part).shape, int), np.full(zeros(part).shape, 2)


def is_supported(space: Space) -> bool:
    """Tell whether a space's members are arrays, or dicts and tuples of them."""
    return all(isinstance(leaf, _ARRAY_SPACES) for leaf in leaf_spaces(space))


def encode(space: Space, x: PyTree) -> jax.Array:
    """Flatten members of a space, with any leading axes, to float32 `[..., encoded_size(space)]`.

    Discrete values become one-hot, uint8 boxes are divided by 255, and the parts of a Dict or Tuple
    are joined in the space's order.
    """
    if isinstance(space, spaces.Dict):
        return jnp.concatenate([encode(part, x[name]) for name, part in space.items()], -1)
    if isinstance(space, spaces.Tuple):
        return jnp.concatenate([encode(part, x[i]) for i, part in enumerate(space)], -1)
    x = jnp.asarray(x)
    flat = x.reshape(*x.shape[: x.ndim - len(space.shape or ())], -1)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        index = flat - np.ravel(space.start)
        if len(sizes) > _FEW_CHOICES:
            return _one_hot_grid(index, sizes)
        return jnp.concatenate([jax.nn.one_hot(index[..., i], n) for i, n in enumerate(sizes)], -1)
    flat = flat.astype(jnp.float32)
    return flat / 255 if space.dtype == np.uint8 else flat


def _one_hot_grid(index: jax.Array, sizes: np.ndarray) -> jax.Array:
    """Join the one-hot codes of many choices `[..., N]`, in one operation and not in N."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    values = np.concatenate([np.arange(size) for size in sizes])
    return (index[..., owners] == values).astype(jnp.float32)


def encoded_size(space: Space) -> int:
    """Return the length of the vectors that `encode` makes."""
    return jax.eval_shape(lambda x: encode(space, x), zeros(space)).shape[-1]
