"""Bootstrap ensembles of dynamics, over one encoder and one set of heads."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxrl_hier._errors import require
from jaxrl_hier.core import Metrics, PyTree
from jaxrl_hier.core._batches import row_count
from jaxrl_hier.core._shapes import Shapes
from jaxrl_hier.world_model._objective import Batch


def ensemble_spread(changes: jax.Array) -> jax.Array:
    r"""Return how far an ensemble's predictions `[M, ..., D]` lie apart, `[...]`.

    $$\sqrt{\frac{1}{D} \sum_d \operatorname{Var}_m \, x_{md}}$$

    Give each entry in units of its usual change, so that all count alike. MOPP (Zhan et al. 2022,
    arXiv:2105.07351) drops the plans on which such a measure passes a quantile of it on the data.
    """
    Shapes().check("changes", changes, "M, ..., D")
    return jnp.sqrt(changes.var(0).mean(-1))


def bootstrap_loss(
    key: jax.Array,
    member_loss: Callable[[PyTree, Batch, jax.Array, jax.Array], tuple[jax.Array, Metrics]],
    members: PyTree,
    batch: Batch,
    embeddings: jax.Array,
    *,
    views: int = 1,
) -> tuple[jax.Array, Metrics]:
    """Return the mean over members of `member_loss(params, batch, embeddings, key)`, and metrics.

    `members` holds their parameters, `[M, ...]`. Each draws B of the B sequences, with replacement.
    If the batch is several `views` of the same chunks, one after another, they are drawn together.
    """
    shapes = Shapes()
    shapes.check("batch.mask", batch.mask, "T, B")
    shapes.check_tree("batch", jax.tree.map(lambda x: x if jnp.ndim(x) else None, batch), "T, B, *")
    shapes.check("embeddings", embeddings, "T, B, *")
    shapes.check_tree("members", members, "M, *")
    chunks, spare = divmod(batch.mask.shape[1], views)
    require(not spare, f"views ({views}) must divide the {batch.mask.shape[1]} sequences.")

    def one(params: PyTree, keys: jax.Array) -> tuple[jax.Array, Metrics]:
        drawn = jax.random.randint(keys[0], (chunks,), 0, chunks)
        chosen = (chunks * jnp.arange(views)[:, None] + drawn).ravel()
        own = jax.tree.map(lambda x: jnp.take(x, chosen, 1) if jnp.ndim(x) else x, batch)
        return member_loss(params, own, jnp.take(embeddings, chosen, 1), keys[1])

    keys = jax.random.split(key, (row_count(members), 2))
    return jax.tree.map(jnp.mean, jax.vmap(one)(members, keys))
