"""Parts of unequal sizes, as a few rectangular arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np


@dataclass(frozen=True)
class Groups:
    """Groups parts of like size, and pads each only to the largest of its group.

    Padding adds at most half to a group's choices, and 64 more. So the work follows the number of
    choices, and the number of groups grows with the logarithm of the largest size.

    Attributes:
        sizes: each part's number of choices, in row-major order.
        shape: the shape in which the parts are arranged. A single group keeps it, and several
            have one axis of parts each.
    """

    sizes: tuple[int, ...]
    shape: tuple[int, ...]

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """The indices of each group's parts."""
        sizes, members = np.array(self.sizes), []
        left = np.arange(len(sizes))
        while left.size:
            for smallest in np.unique(sizes[left]):
                group = left[sizes[left] >= smallest]
                if group.size * sizes[group].max() <= 1.5 * sizes[group].sum() + 64:
                    break
            members.append(group)
            left = np.setdiff1d(left, group)
        return members if len(members) > 1 else [members[0].reshape(self.shape)]

    @cached_property
    def _entries(self) -> list[np.ndarray]:
        """The indices of each group's choices `[*parts, size]`, which are -1 in the padding."""
        sizes = np.array(self.sizes)
        offsets = np.cumsum(sizes) - sizes
        entries = []
        for group in self._members:
            choices, own = np.arange(sizes[group].max()), group[..., None]
            entries.append(np.where(choices < sizes[own], offsets[own] + choices, -1))
        return entries

    def split_choices(self, x: jax.Array, padding: float) -> list[jax.Array]:
        """Turn `[..., sum(sizes)]` into each group's `[..., *parts, size]`."""
        return [jnp.where(i >= 0, _take(x, i.clip(0)), padding) for i in self._entries]

    def join_choices(self, groups: Sequence[jax.Array]) -> jax.Array:
        """Invert `split_choices`."""
        return _join(groups, self._entries)

    def split_parts(self, x: jax.Array) -> list[jax.Array]:
        """Turn `[..., *shape]` into each group's `[..., *parts]`."""
        return [_take(_flat(x, len(self.shape)), group) for group in self._members]

    def join_parts(self, groups: Sequence[jax.Array]) -> jax.Array:
        """Invert `split_parts`."""
        joined = _join(groups, self._members)
        return joined.reshape(joined.shape[:-1] + self.shape)


def _join(groups: Sequence[jax.Array], indices: list[np.ndarray]) -> jax.Array:
    """Put the groups' values along one axis, each at its index, and drop those at -1."""
    values = [_flat(x, index.ndim) for x, index in zip(groups, indices, strict=True)]
    places = np.concatenate([index.ravel() for index in indices])
    return _take(jnp.concatenate(values, -1), np.argsort(places)[(places < 0).sum() :])


def _take(x: jax.Array, index: np.ndarray) -> jax.Array:
    """Return `x[..., index]`, as a slice if it is one, since a gather's gradient is slow."""
    if (np.diff(index.ravel()) != 1).any():
        return x[..., index]
    first = index.min()
    return x[..., first : first + index.size].reshape(x.shape[:-1] + index.shape)


def _flat(x: jax.Array, axes: int) -> jax.Array:
    return jax.lax.collapse(x[..., None], x.ndim - axes)
