"""Checks of arguments' shapes, whose errors name the argument. They cost nothing once compiled."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl_hier._errors import UsageError
from jaxrl_hier.core._protocol import PyTree

Shape = tuple[int, ...]


class Shapes:
    """The sizes of named axes within one call. The first array to have an axis decides its size.

    Axes are written as in docstrings, such as "T, B, E". One of them may be "...", for any number
    of axes that are the same in each array, or "*", for any axes at all.
    """

    def __init__(self) -> None:
        self._known: dict[str, tuple[Shape, str]] = {}

    def fix(self, axis: str, size: int, source: str) -> None:
        """Give an axis the size that the `source`, such as a setting, asks for."""
        self._known[axis] = (size,), source

    def check(self, name: str, array: Any, axes: str) -> None:
        """Refuse an array that does not have these axes."""
        names, shape = axes.split(", "), np.shape(array)
        sizes = _sizes_of_axes(names, shape)
        known = {axis: self._known[axis] for axis in names if axis in self._known}
        if sizes is None or any(sizes[axis] != size for axis, (size, _) in known.items()):
            raise UsageError(f"{name} must have shape {_wanted(names, known)}, got {list(shape)}.")
        for axis in sizes.keys() - {"*"}:
            self._known.setdefault(axis, (sizes[axis], name))

    def check_tree(self, name: str, tree: PyTree, axes: str) -> None:
        """Check each array of a PyTree."""
        for path, leaf in jax.tree.leaves_with_path(tree):
            self.check(name + jax.tree_util.keystr(path), leaf, axes)

    def mask(self, name: str, mask: ArrayLike, axes: str) -> jax.Array:
        """Check a mask, and return it `as_mask`."""
        self.check(name, mask, axes)
        return as_mask(mask)


def as_mask(mask: ArrayLike) -> jax.Array:
    """Return flags or numbers as flags. Any number but 0 is true."""
    return jnp.asarray(mask, bool)


def require_scalar(name: str, value: Any) -> None:
    if shape := np.shape(value):
        raise UsageError(f"{name} must be a scalar, of shape [], got {list(shape)}.")


def require_broadcasts(name: str, value: Any, shape: Shape, *, all_axes: bool = False) -> None:
    """Refuse a value that does not broadcast to a shape.

    With `all_axes`, any value but a scalar needs each axis, so that `[T]` never passes for `[B]`.
    """
    given = np.shape(value)
    has_rank = len(given) in (0, len(shape)) if all_axes else len(given) <= len(shape)
    if not has_rank or any(a not in (1, b) for a, b in zip(given[::-1], shape[::-1], strict=False)):
        wanted = "be a scalar or have" if all_axes else "broadcast to"
        raise UsageError(f"{name} must {wanted} shape {list(shape)}, got {list(given)}.")


def require_same_shapes(name: str, new: PyTree, old: PyTree) -> None:
    """Refuse the next state of a loop if one of its arrays has changed its shape."""
    before = dict(jax.tree.leaves_with_path(old))
    for path, leaf in jax.tree.leaves_with_path(new):
        if (wanted := np.shape(before.get(path, leaf))) != np.shape(leaf):
            raise UsageError(
                f"{name}{jax.tree_util.keystr(path)} must keep its shape {list(wanted)}, "
                f"got {list(np.shape(leaf))}."
            )


def _sizes_of_axes(names: list[str], shape: Shape) -> dict[str, Shape] | None:
    """Share a shape out among the named axes, or return None if it has too many or too few."""
    spare = len(shape) - len(names) + 1
    counts = [spare if axis in ("...", "*") else 1 for axis in names]
    if spare < 0 or sum(counts) != len(shape):
        return None
    sizes = {}
    for axis, count in zip(names, counts, strict=True):
        sizes[axis], shape = shape[:count], shape[count:]
    return sizes


def _wanted(names: list[str], known: dict[str, tuple[Shape, str]]) -> str:
    """Describe a shape by its axes, by the sizes that are known, and by where those came from."""
    sizes = [str(x) for axis in names for x in (known[axis][0] if axis in known else [axis])]
    by_name, by_size = (f"[{', '.join(x)}]".replace("*", "...") for x in (names, sizes))
    sources = " and ".join(dict.fromkeys(source for _, source in known.values()))
    return f"{by_name}, which is {by_size} to fit {sources}" if known else by_name
