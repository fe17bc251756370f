"""Contexts: the ordered vectors, such as a goal, on which a universal value function depends."""

from collections.abc import Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Context: TypeAlias = tuple[jax.Array, ...]


def merge_context(state: jax.Array, context: Context) -> jax.Array:
    """Join `state [..., S]` and the context's parts `[..., C_i]` along the last axis."""
    return jnp.concatenate([state, *context], -1)


def split_context(merged: jax.Array, sizes: Sequence[int]) -> tuple[jax.Array, Context]:
    """Invert `merge_context`, given the `sizes` of the context's parts.

    Return the state `[..., S]`, and the parts `[..., C_i]`.
    """
    starts = merged.shape[-1] - sum(sizes) + np.cumsum([0, *sizes])[:-1]
    state, *context = jnp.split(merged, starts, -1)
    return state, tuple(context)


def mix_context(first: Context, second: Context, indices: Sequence[Sequence[int]]) -> Context:
    """Take the entries that `indices` lists for each part from `second`, the rest from `first`.

    The parts of both contexts, and of the result, are `[..., C_i]`.
    """
    return tuple(
        jnp.where(np.isin(np.arange(a.shape[-1]), entries), b, a)
        for a, b, entries in zip(first, second, indices, strict=True)
    )
