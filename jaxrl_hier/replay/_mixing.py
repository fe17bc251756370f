"""Batches that draw on both an agent's own replay and a dataset."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl_hier.core import PyTree

Sampler = Callable[[jax.Array, int], PyTree]


def sample_mixed(
    key: jax.Array, count: int, own: Sampler, data: Sampler, *, fraction: float, axis: int = 0
) -> PyTree:
    """Draw `count` items, of which a `fraction` come from `data(key, n)` and the rest from `own`.

    Both samplers give PyTrees `[n, ...]`, or with the items along another `axis`. The two kinds
    alternate evenly along that axis, so each slice of the batch has the same fraction. One half is
    the symmetric sampling of RLPD (Ball et al. 2023, arXiv:2302.02948).
    """
    from_data = np.diff(np.floor(fraction * np.arange(count + 1) + 0.5)) > 0
    sources = zip((own, data), jax.random.split(key), (~from_data, from_data), strict=True)
    parts = [sample(key, int(taken.sum())) for sample, key, taken in sources if taken.any()]
    order = np.argsort(np.argsort(from_data, kind="stable"))
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis).take(order, axis), *parts)
